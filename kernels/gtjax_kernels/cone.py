"""Geometry of the parameter space: a positive semidefinite matrix for each source.

A point is a flat vector: every source's packed covariance, then any unconstrained parameters.
With gradient g, a point z is optimal exactly when the *natural residual* z - project(z - g)
vanishes, which says that z and g are both positive semidefinite and g z = 0. That one map gives
the stationarity test, the Newton step (Qi & Sun's semismooth method) and the sampling covariance,
all valid on the boundary.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from gtjax_kernels import flow, linalg

Point = Float[Array, " parameter"]
Matrix = Float[Array, "parameter parameter"]

# An eigenvalue this many standard errors from zero is rounding error.
_NEGLIGIBLE = 1e-10
_MODEL_STEPS = 8
# A scaled eigenvalue of the Hessian below this marks a saddle point.
SADDLE = -1e-6


class Cone(NamedTuple):
    """What each source's covariance may be.

    `free` projects a packed matrix onto its structure: all of it, its diagonal, a multiple of the
    identity, or nothing. Each of those is closed under taking a matrix's positive part, so one
    code path serves them all. `held` is added back, and holds the covariances that are fixed.
    """

    free: Float[Any, "source entry entry"]
    held: Float[Any, "source entry"]

    def split(self, point: Point) -> tuple[Float[Array, "source entry"], Float[Array, " rest"]]:
        size = np.size(self.held)
        return point[:size].reshape(np.shape(self.held)), point[size:]

    def _structured(self, entries: Float[Any, "source entry"]) -> Float[Any, "source entry"]:
        return (self.free @ entries[:, :, None])[:, :, 0]

    def impose(self, entries: Float[Any, "source entry"]) -> Float[Any, "source entry"]:
        """Packed matrices with their structures imposed and the fixed covariances put back."""
        return self._structured(entries) + self.held

    def restrict(self, direction: Point) -> Point:
        """The part of a direction that keeps every structure."""
        entries, rest = self.split(direction)
        return join(self._structured(entries), rest)

    def complete(self, point: Point) -> Point:
        """`impose`, for a point."""
        entries, rest = self.split(point)
        return join(self.impose(entries), rest)

    def project(self, point: Point) -> Point:
        """The nearest point whose matrices are positive semidefinite."""
        entries, rest = self.split(point)
        return join(linalg.pack(linalg.positive_part(linalg.unpack(entries))), rest)

    def scales(self, information: Matrix) -> Point:
        """About one standard error of each parameter.

        Entry (a, b) is scaled by c[a] c[b], a congruence, so the cone keeps its shape.
        """
        entries, rest = self.split(linalg.diagonal(information))
        rows, columns = linalg.entry_positions(linalg.packed_dimension(entries.shape[-1]))
        xp, diagonal = linalg.namespace(information), np.flatnonzero(rows == columns)
        tied = (self.free[:, diagonal][:, :, diagonal] @ entries[:, diagonal, None])[:, :, 0]
        root = xp.where(tied > 0, tied, 1.0) ** -0.25
        return join(root[:, rows] * root[:, columns], xp.where(rest > 0, rest, 1.0) ** -0.5)


def join(entries: Float[Array, "source entry"], rest: Float[Array, " rest"]) -> Point:
    """The inverse of `Cone.split`."""
    return linalg.namespace(entries, rest).concatenate([entries.ravel(), rest])


class Face(NamedTuple):
    """The natural residual at a point, and the directions in which that point is free to move."""

    residual: Point
    root: Float[Array, "source entry entry"]  # Square root of the projection's derivative.
    ranks: Int[Array, " source"]

    def apply(self, vectors: Float[Array, "parameter *k"]) -> Float[Array, "parameter *k"]:
        sources, entries, _ = self.root.shape
        head, tail = vectors[: sources * entries], vectors[sources * entries :]
        moved = self.root @ head.reshape(sources, entries, -1)
        return linalg.namespace(moved).concatenate([moved.reshape(head.shape), tail])

    def reduce(self, hessian: Matrix) -> Matrix:
        """The Hessian along the face, bent by the cone's curvature; the identity across it."""
        identity = linalg.namespace(hessian).eye(len(hessian))
        return identity + self.apply(self.apply(hessian - identity).T)


def face(cone: Cone, point: Point, gradient: Point) -> Face:
    """Linearise the natural residual at a scaled point."""
    xp = linalg.namespace(point, gradient)
    shifted, rest = cone.split(point - cone.restrict(gradient))
    values, vectors = linalg.eigh(linalg.unpack(shifted))
    inside = values > _NEGLIGIBLE
    positive = xp.where(inside, values, 0.0)
    projected = linalg.pack((vectors * positive[:, None, :]) @ vectors.mT)
    # In the eigenbasis, the derivative of a spectral function is its divided differences.
    rows, columns = linalg.entry_positions(values.shape[-1])
    spread = xp.abs(values[:, rows]) + xp.abs(values[:, columns])
    slopes = (positive[:, rows] + positive[:, columns]) / xp.maximum(spread, _NEGLIGIBLE)
    rotation = linalg.congruence(vectors)
    root = (rotation * xp.sqrt(slopes)[:, None, :]) @ rotation.mT @ cone.free
    return Face(point - join(projected, rest), root, inside.sum(axis=-1))


def stationarity(cone: Cone, point: Point, gradient: Point, scales: Point) -> Float[Array, ""]:
    """Distance from optimality, in standard errors."""
    scaled = point / scales
    return abs(scaled - cone.project(scaled - cone.restrict(gradient * scales))).max()


def minimise_model(
    cone: Cone, point: Point, gradient: Point, hessian: Matrix, scales: Point, damping: Array
) -> Point:
    """Minimise a damped quadratic model over the cone; NaN if it is not convex there.

    Newton's equation for the natural residual F is (I - J + J H) d = -F, with J the derivative of
    the projection. With R the root of J and d = R y - F, it becomes the symmetric system
    (I + R (H - I) R) y = R (H - I) F. As damping grows, the step tends to a projected gradient
    step, which always descends.
    """
    xp, origin = linalg.namespace(point, gradient), point / scales
    gradient = gradient * scales / (1.0 + damping)
    hessian = (hessian * xp.outer(scales, scales) + damping * xp.eye(len(point))) / (1 + damping)

    def newton_step(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        current, _, longest, count = state
        here = face(cone, current, gradient + hessian @ (current - origin))
        pull = here.apply(hessian @ here.residual - here.residual)
        step = here.apply(linalg.solve_definite(here.reduce(hessian), pull)) - here.residual
        length = abs(step).max()
        return current + step, length, xp.maximum(longest, length), count + 1

    def moving(state: tuple[Array, Array, Array, Array]) -> Array:
        _, length, longest, count = state
        return (length > 1e-3 * longest) & (count < _MODEL_STEPS)

    first = (origin, xp.asarray(xp.inf), xp.asarray(0.0), xp.asarray(0))
    solution = flow.repeat(moving, newton_step, first)[0]
    return cone.complete(cone.project(solution) * scales)


class Curvature(NamedTuple):
    """Second-order facts about an optimum."""

    vcov: Matrix  # Sampling covariance, with the boundary held.
    smallest: Float[Array, ""]  # Negative at a saddle point.
    ranks: Int[Array, " source"]


def curvature(
    cone: Cone, point: Point, gradient: Point, hessian: Matrix, information: Matrix
) -> Curvature:
    """Invert a deviance's Hessian along the face of the cone on which its optimum lies."""
    xp, scales = linalg.namespace(point, gradient), cone.scales(information)
    here = face(cone, point / scales, gradient * scales)
    outer = xp.outer(scales, scales)
    values, vectors = linalg.eigh(here.reduce(hessian * outer))
    half = here.apply(vectors / xp.sqrt(xp.maximum(values, _NEGLIGIBLE))[None, :])
    return Curvature(2.0 * outer * (half @ half.T), xp.min(values), here.ranks)


def implicit(
    cone: Cone, gradient: Callable[[Point], Point], optimum: Point, information: Matrix
) -> Point:
    """An optimum, made differentiable in whatever `gradient` closes over.

    The natural residual stays zero as those change, so a component on the boundary stays there
    and the others move as the implicit function theorem says.
    """
    scales = linalg.frozen(cone.scales(information))

    def residual(point: Point) -> Point:
        shifted = cone.complete(point) / scales - cone.restrict(gradient(point) * scales)
        entries, rest = cone.split(shifted)
        projected = join(linalg.pack(linalg.smooth_positive_part(linalg.unpack(entries))), rest)
        return (point - cone.complete(projected * scales)) / scales

    def solve(linear: Callable[[Point], Point], change: Point) -> Point:
        return scales * jnp.linalg.solve(jax.vmap(linear)(jnp.diag(scales)).T, change)

    return jax.lax.custom_root(residual, linalg.frozen(optimum), lambda _, known: known, solve)
