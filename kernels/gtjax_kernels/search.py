"""Minimisers over the cone, written as one evaluation a step.

`advance` takes the objective's value at the last trial point and proposes the next. `minimise`
loops it inside a trace; a caller with a slow objective loops it from Python, where it can show
progress and be interrupted. Either way the objective is compiled once. All but L-BFGS
also run on host arrays, with nothing to compile.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from gtjax_kernels import flow, linalg
from gtjax_kernels.cone import Cone, Curvature, Matrix, Point, join, minimise_model, stationarity

Method = Literal["newton", "bfgs", "lbfgs"]

_SECANT_PAIRS = 24
_MOST_REJECTIONS = 24
# A deviance is a long sum, so its last few digits are noise.
_NOISE = 1e-12
_HIDDEN = 1e-4


class Evaluation(NamedTuple):
    """An objective at one point."""

    value: Float[Array, ""]
    gradient: Point
    information: Matrix  # A positive definite stand-in for the Hessian.
    hessian: Matrix | None = None  # Only Newton's method asks for it.


class Search(NamedTuple):
    """The best point so far, and the next to try."""

    point: Point
    best: Evaluation
    trial: Point
    stationarity: Float[Array, ""]
    rejections: Float[Array, ""]  # Grows with each failed step and decays with each good one.
    evaluations: Int[Array, ""]
    memory: Any

    def unfinished(self, tolerance: ArrayLike, max_steps: ArrayLike) -> Bool[Array, ""]:
        hopeful = (self.rejections < _MOST_REJECTIONS) & (self.evaluations <= max_steps)
        return hopeful & ~(self.stationarity <= tolerance)


class Optimum(NamedTuple):
    """Where a search ended."""

    point: Point
    deviance: Float[Array, ""]
    stationarity: Float[Array, ""]
    steps: Int[Array, ""]
    curvature: Curvature


class _Secants(NamedTuple):
    """Recent steps and the changes of gradient along them, oldest first."""

    steps: Float[Array, "pair parameter"]
    changes: Float[Array, "pair parameter"]


class _Factors(NamedTuple):
    """L-BFGS moves symmetric roots of the scaled covariances, which need no constraint."""

    roots: Point
    direction: Point
    length: Float[Array, ""]
    scales: Point
    optax_state: Any


def begin(start: Point, method: Method) -> Search:
    """A search whose first trial is `start`."""
    xp = linalg.namespace(start)
    zeros, square, infinity = xp.zeros_like(start), xp.eye(len(start)), xp.asarray(xp.inf)
    memory: Any = None
    if method == "bfgs":
        empty = xp.zeros((_SECANT_PAIRS, len(start)))
        memory = _Secants(empty, empty)
    elif method == "lbfgs":
        memory = _Factors(zeros, zeros, xp.asarray(1.0), zeros, _lbfgs().init(start))
    nothing = Evaluation(infinity, zeros, square, square if method == "newton" else None)
    return Search(start, nothing, start, infinity, xp.asarray(0.0), xp.asarray(0), memory)


def advance(search: Search, evaluation: Evaluation, cone: Cone, method: Method) -> Search:
    """Keep the trial point if it is no worse, and propose another."""
    xp, scales = linalg.namespace(evaluation.gradient), cone.scales(evaluation.information)
    distance = stationarity(cone, search.trial, evaluation.gradient, scales)
    # Where rounding hides a gain in value, a gain in stationarity still shows it.
    allowance = xp.where(distance < search.stationarity, _HIDDEN, _NOISE * xp.abs(evaluation.value))
    kept = xp.isfinite(evaluation.value + distance) & (
        evaluation.value <= search.best.value + allowance
    )
    point, best, distance = flow.choose(
        kept, (search.trial, evaluation, distance), (search.point, search.best, search.stationarity)
    )
    scales = cone.scales(best.information)
    moved = search._replace(
        point=point,
        best=best,
        stationarity=distance,
        rejections=xp.where(kept, xp.maximum(search.rejections - 1, 0), search.rejections + 1.5),
        evaluations=search.evaluations + 1,
    )
    if method == "lbfgs":
        return _propose_lbfgs(moved, kept, cone, scales)
    if method == "bfgs":
        informative = xp.isfinite(evaluation.value + search.best.value) & kept
        pair = _Secants(search.trial - search.point, evaluation.gradient - search.best.gradient)
        shifted = jax.tree.map(lambda old, new: xp.vstack([old[1:], new]), search.memory, pair)
        moved = moved._replace(memory=flow.choose(informative, shifted, search.memory))
        metric = _bfgs_metric(best.information, moved.memory)
    else:
        # Far from the optimum the Hessian is often indefinite, and Fisher scoring does better.
        near = (moved.stationarity < 0.5) & (moved.rejections == 0)
        metric = xp.where(near, best.hessian, best.information)
    damping = 0.03 * (3.0**moved.rejections - 1.0)
    return moved._replace(trial=minimise_model(cone, point, best.gradient, metric, scales, damping))


def settle(search: Search, cone: Cone, method: Method) -> Point:
    """The final point. L-BFGS only tends to the boundary, so it takes one projected step."""
    if method != "lbfgs":
        return search.point
    scales = cone.scales(search.best.information)
    stepped = search.point / scales - cone.restrict(search.best.gradient * scales)
    return jnp.where(
        search.stationarity < 1e-3, cone.complete(cone.project(stepped) * scales), search.point
    )


def minimise(
    evaluate: Callable[[Point], Evaluation],
    start: Point,
    cone: Cone,
    method: Method,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
) -> Search:
    """Search until the distance from optimality is within `tolerance` standard errors."""
    return flow.repeat(
        lambda search: search.unfinished(tolerance, max_steps),
        lambda search: advance(search, evaluate(search.trial), cone, method),
        begin(start, method),
    )


def _bfgs_metric(information: Matrix, secants: _Secants) -> Matrix:
    """BFGS updates, replayed on today's information matrix.

    A variance's curvature falls with its square, so a metric carried over from far away is badly
    scaled. Powell's damping keeps each update positive definite.
    """

    xp = linalg.namespace(information)

    def update(metric: Matrix, step: Point, change: Point) -> Matrix:
        image = metric @ step
        expected, found = step @ image, step @ change
        trust = xp.where(found < 0.2 * expected, 0.8 * expected / (expected - found), 1.0)
        change = trust * change + (1.0 - trust) * image
        updated = metric - xp.outer(image, image) / expected
        updated += xp.outer(change, change) / (step @ change)
        return xp.where(expected > 0, updated, metric)

    return flow.fold(update, information, *secants)


def _lbfgs() -> Any:
    import optax  # Slow to import, and only this method needs it.

    return optax.scale_by_lbfgs(memory_size=2 * _SECANT_PAIRS)


def _propose_lbfgs(search: Search, kept: Array, cone: Cone, scales: Point) -> Search:
    """An L-BFGS direction after a good step; half the length after a bad one."""
    memory, first = search.memory, search.evaluations == 1
    scales = jnp.where(first, scales, memory.scales)

    def square(roots: Point) -> Point:
        entries, rest = cone.split(roots)
        root = linalg.unpack(entries)
        return cone.complete(join(linalg.pack(root @ root), rest) * scales)

    # The gradient vanishes at a zero root whatever the truth, so start just inside the cone.
    entries, rest = cone.split(search.point / scales)
    values, vectors = linalg.eigh(linalg.unpack(entries))
    inside = (vectors * jnp.sqrt(jnp.maximum(values, 0.1))[:, None, :]) @ vectors.mT
    roots = jnp.where(kept, memory.roots + memory.length * memory.direction, memory.roots)
    roots = jnp.where(first, join(linalg.pack(inside), rest), roots)

    (gradient,) = jax.vjp(square, roots)[1](search.best.gradient)
    ascent, state = _lbfgs().update(gradient, memory.optax_state, roots)
    restart = ~(ascent @ gradient > 0)
    ascent = jnp.where(restart, 0.01 * gradient, ascent)
    state = flow.choose(restart, _lbfgs().init(roots), state)
    memory = flow.choose(
        kept & ~first,
        _Factors(roots, -ascent, jnp.asarray(1.0), scales, state),
        memory._replace(roots=roots, length=memory.length / 2.0, scales=scales),
    )
    # The nudged start is taken whatever its value, unless the start was already optimal.
    best = search.best._replace(value=jnp.where(first, jnp.inf, search.best.value))
    trial = square(memory.roots + memory.length * memory.direction)
    return search._replace(best=best, trial=trial, memory=memory)
