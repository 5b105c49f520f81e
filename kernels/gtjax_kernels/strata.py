"""The exact Gaussian likelihood of a complete panel.

Its covariance is a sum over sources of Kronecker products of identity and all-ones factors. These
share their eigenspaces, the *strata*: one for each subset of the panel's axes. The data enter only
through a cross-product matrix for each stratum (Searle, Casella & McCulloch, 1992, ch. 4), so
nothing after the first pass depends on the number of items.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gtjax_kernels import linalg, search
from gtjax_kernels.cone import Cone, Matrix, Point, curvature


class Strata(NamedTuple):
    """A panel's sufficient statistics. The last stratum holds the residual alone."""

    mean_squares: Float[Any, "stratum entry"]
    df: Float[Any, " stratum"]
    loadings: Float[Any, "stratum source"]  # Expected mean squares are `loadings @ covariances`.


def cross_products(
    scores: Float[Any, "... dim"], batch: int = 0
) -> Float[Any, "subset *batch dim dim"]:
    """Sums of squares and products in each stratum. `batch` axes may stand before the last.

    A subset's index has one bit for each axis, the first axis highest. A Householder reflection
    along an axis puts its mean first and orthonormal contrasts after it, so no large sums are
    differenced and the cost is linear in the rows.
    """
    xp, axes = linalg.namespace(scores), scores.ndim - 1 - batch
    # One piece for each subset of the axes handled so far; the others are still to be split.
    pieces = [scores[None]]
    for size in scores.shape[:axes]:
        root, split = math.sqrt(size), []
        for piece in pieces:
            total = xp.sum(piece, axis=1) / root
            contrasts = piece[:, 1:] - ((piece[:, 0] + total) / (1.0 + root))[:, None]
            split += [total, contrasts.reshape((-1, *total.shape[1:]))]
        pieces = split
    flat = [xp.moveaxis(piece, 0, -2) for piece in pieces]
    return xp.stack([piece.mT @ piece for piece in flat])


def expand(
    covariances: Float[Any, "source entry"], strata: Strata
) -> tuple[Float[Any, ""], Point, Float[Any, "stratum dim dim"], Float[Any, "stratum dim dim"]]:
    """The deviance and its gradient, with each stratum's P and P M P.

    With P the inverse of its expectation, a mean square M adds tr(P M) - logdet(P) for each degree
    of freedom. The grand mean's stratum has none under REML, and one under ML.
    """
    inverse, logdet = linalg.invert_definite(linalg.unpack(strata.loadings @ covariances))
    weighted = linalg.product(linalg.product(inverse, linalg.unpack(strata.mean_squares)), inverse)
    value = strata.df @ (logdet + (linalg.pack(inverse) * strata.mean_squares).sum(axis=1))
    gradient = (strata.df[:, None] * strata.loadings).T @ linalg.pack(inverse - weighted)
    return value, gradient.ravel(), inverse, weighted


def deviance(covariances: Float[Any, "source entry"], strata: Strata) -> Float[Any, ""]:
    """Minus twice the log-likelihood, up to a constant."""
    return expand(covariances, strata)[0]


def _curvature(
    inverse: Float[Any, "stratum dim dim"],
    other: Float[Any, "stratum dim dim"],
    df: Any,
    loadings: Any,
) -> Matrix:
    """The quadratic form tr(P X Q X) in a change X to each expectation, spread over the sources."""
    strata, sources = loadings.shape
    basis: Any = linalg.symmetric_basis(inverse.shape[-1])[None]
    blocks = linalg.pack(linalg.product(linalg.product(inverse[:, None], basis), other[:, None]))
    spread = (df[:, None] * loadings).T @ (loadings[:, None, :, None] * blocks[:, :, None]).reshape(
        strata, -1
    )
    return spread.reshape(sources * blocks.shape[-1], -1)


def information(covariances: Float[Any, "source entry"], df: Any, loadings: Any) -> Matrix:
    """The Hessian's expectation: its value when the mean squares are as expected."""
    inverse = linalg.invert_definite(linalg.unpack(loadings @ covariances))[0]
    return _curvature(inverse, inverse, df, loadings)


def fit(
    strata: Strata,
    start: Float[Array, "source entry"],
    cone: Cone,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
    method: search.Method = "newton",
) -> search.Optimum:
    """Minimise the deviance over the cone, from the admissible point nearest to `start`."""

    def evaluate(point: Point, exact: bool = method == "newton") -> search.Evaluation:
        value, gradient, inverse, weighted = expand(point.reshape(start.shape), strata)
        spread = functools.partial(_curvature, inverse, df=strata.df, loadings=strata.loadings)
        hessian = spread(2.0 * weighted - inverse) if exact else None
        return search.Evaluation(value, gradient, spread(inverse), hessian)

    first = cone.complete(cone.project(cone.restrict(start.ravel())))
    ended = search.minimise(evaluate, first, cone, method, tolerance, max_steps)
    point = search.settle(ended, cone, method)
    best = ended.best if method == "newton" else evaluate(point, exact=True)
    assert best.hessian is not None
    second_order = curvature(cone, point, best.gradient, best.hessian, best.information)
    return search.Optimum(
        point, best.value, ended.stationarity, ended.evaluations - 1, second_order
    )


def wishart_factors(
    key: Array, df: Float[Array, " stratum"], dimension: int
) -> Float[Array, "stratum dim dim"]:
    """Bartlett's factors T, for which T T' is standard Wishart, of rank `df` where that is lower."""
    left = df[:, None] - jnp.arange(dimension)[None]
    squares, normals = jax.random.split(key)
    diagonal = jnp.sqrt(jax.random.chisquare(squares, jnp.maximum(left, 1.0)))
    factors = diagonal[:, :, None] * jnp.eye(dimension)[None]
    if dimension > 1:
        factors += jnp.tril(jax.random.normal(normals, factors.shape), -1)
    return factors * (left > 0)[:, None, :]
