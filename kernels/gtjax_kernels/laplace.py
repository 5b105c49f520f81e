"""The marginal likelihood by Laplace's method, which is exact for Gaussian scores.

At the mode f of the random effects, with slope a = inv(K) f and precision W there,

    deviance = -2 loglik(f) + a'f + logdet(I + K W).

The mode moves with the parameters, and only the last term feels that to first order. Derivatives
follow it by the implicit function theorem; no iteration is differentiated.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from gtjax_kernels import blocks, linalg, search, sites, strata
from gtjax_kernels.blocks import Factors, Plan, Slots
from gtjax_kernels.cone import Cone, Matrix, Point, implicit
from gtjax_kernels.search import Evaluation
from gtjax_kernels.sites import Parameters, Ratings

MODE_TOLERANCE = 1e-8
_MODE_STEPS = 150
# Past this, labels are a step function of the effects and the likelihood is flat.
MAX_LATENT_VARIANCE = 1e4


class Likelihood(NamedTuple):
    """Ratings and their elimination, with a balanced design of about the same size."""

    plan: Plan
    ratings: Ratings
    restricted: Float[Any, ""]  # One for REML, which only Gaussian scores have.
    df: Float[Any, " stratum"]
    loadings: Float[Any, "stratum source"]
    gap_counts: Float[Any, " gap"]  # About the number of ratings that inform each gap.


class Mode(NamedTuple):
    """The most likely latent predictor of each slot."""

    predictor: Slots
    mean: Float[Array, " dim"]
    error: Float[Array, ""]  # The size of the last Newton step.
    noise: Float[Array, "dim dim"]  # The residual covariance of an equally informative score.


def parameters(likelihood: Likelihood, point: Point) -> Parameters:
    """Unpack a point: covariances, then offsets and log gaps. A Gaussian mean is eliminated."""
    sources, ratings = likelihood.loadings.shape[1], likelihood.ratings
    dimension = sum(len(group.dimensions) for group in ratings.groups)
    size = sources * dimension * (dimension + 1) // 2
    covariances, rest = linalg.unpack(point[:size].reshape(sources, -1)), point[size:]
    if ratings.gaussian:
        return Parameters(covariances, jnp.zeros(dimension), rest)
    return Parameters(covariances, rest[:dimension], rest[dimension:])


class _Climb(NamedTuple):
    """A point on the way to the mode, and the step that is being tried from it."""

    effects: Slots
    slope: Slots  # inv(K) times the effects, carried along because K may be singular.
    objective: Float[Array, ""]
    step: Slots
    slope_step: Slots
    length: Float[Array, ""]
    error: Float[Array, ""]
    factors: Factors
    precision: blocks.Precisions  # The one that was factorised.
    stale: Array
    steps: Array


def find_mode(
    likelihood: Likelihood, values: Parameters, guess: Slots
) -> tuple[Slots, Array, Array]:
    """Newton's method from a guess, halving any step that does not climb.

    A factorisation costs many solves, so it is kept for as long as steps shrink fast. Returns
    the effects, the mean and the size of the last step.
    """
    plan, ratings, zero = likelihood.plan, likelihood.ratings, jnp.zeros_like(guess)

    def factorise(precision: blocks.Precisions) -> Factors:
        return blocks.factorise(plan, values.covariances, precision)[1]

    if ratings.gaussian:
        site = sites.expand(ratings, values, zero)
        return *blocks.solve_with_mean(plan, factorise(site.precision), site.slope), jnp.zeros(())

    one = jnp.ones(())

    def climb(state: _Climb) -> _Climb:
        effects = state.effects + state.length * state.step
        slope = state.slope + state.length * state.slope_step
        site = sites.expand(ratings, values, effects)
        objective = 0.5 * jnp.vdot(slope, effects) - site.loglik
        # The guess has no slope under this K, so its objective is unknown and its step is trusted.
        objective = jnp.where(state.steps == 0, jnp.inf, objective)
        better = objective <= state.objective + 1e-11 * jnp.abs(state.objective)
        factors, precision = jax.lax.cond(
            state.stale & better,
            lambda: (factorise(site.precision), site.precision),
            lambda: (state.factors, state.precision),
        )
        linear = site.slope + linalg.times(precision, effects)
        target = blocks.solve(plan, factors, linear)
        step, slope_step = target - effects, linear - linalg.times(precision, target) - slope
        error = jnp.max(jnp.abs(linalg.take(step, ratings.slot)))
        slow = (error > 0.3 * state.error) | (error > 0.5)
        shared: Any = {"factors": factors, "precision": precision, "steps": state.steps + 1}
        moved = _Climb(
            effects, slope, objective, step, slope_step, one, error, stale=slow, **shared
        )
        halved = state._replace(length=0.5 * state.length, stale=jnp.asarray(True), **shared)
        return jax.tree.map(
            lambda new, old: new if new is old else jnp.where(better, new, old), moved, halved
        )

    def unsettled(state: _Climb) -> Array:
        return (state.error > MODE_TOLERANCE) & (state.steps < _MODE_STEPS)

    precision = zero[:, :, None] * zero[:, None, :]
    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(factorise, precision))
    infinity = jnp.asarray(jnp.inf, float)
    first = _Climb(
        guess,
        zero,
        infinity,
        zero,
        zero,
        one,
        infinity,
        nothing,
        precision,
        jnp.asarray(True),
        jnp.asarray(0),
    )
    last = jax.lax.while_loop(unsettled, climb, first)
    return last.effects + last.step, values.offsets, last.error


def _at_mode(likelihood: Likelihood, point: Point, effects: Slots) -> tuple[Point, Any]:
    """The deviance's total gradient, given the mode; also its value, the site and the factors."""
    plan, ratings = likelihood.plan, likelihood.ratings

    def expand(point: Point, effects: Slots) -> sites.Site:
        return sites.expand(ratings, parameters(likelihood, point), effects)

    def volume(point: Point, precision: blocks.Precisions) -> tuple[Array, Factors]:
        covariances = parameters(likelihood, point).covariances
        (logdet, mean_logdet), factors = blocks.factorise(plan, covariances, precision)
        return logdet + likelihood.restricted * mean_logdet, factors

    site, pull_back = jax.vjp(expand, point, effects)
    (logdet, factors), (direct, marginals) = jax.value_and_grad(volume, (0, 1), has_aux=True)(
        point, site.precision
    )
    # The mode moves by (I - C W) dK a + C da, where C is the posterior covariance. With v the
    # log-determinant's gradient in the mode, one solve for C v serves every parameter.
    response = partner = jnp.zeros_like(effects)
    if not ratings.gaussian:
        sensitivity = pull_back(sites.Site(jnp.zeros(()), response, marginals))[1]
        response = blocks.solve(plan, factors, sensitivity)
        partner = sensitivity - linalg.times(site.precision, response)
    through_sites = pull_back(sites.Site(-2.0 * jnp.ones(()), response, marginals))[0]
    both = jnp.concatenate([site.slope, partner - site.slope], axis=1)
    left, right = jnp.split(blocks.level_sums(plan, both), 2, axis=1)
    through_prior = (plan.owners @ linalg.pack(left[:, :, None] * right[:, None, :])).ravel()
    gradient = direct + through_sites + jnp.pad(through_prior, (0, len(point) - len(through_prior)))
    value = -2.0 * site.loglik + jnp.vdot(site.slope, effects) + logdet
    return gradient, (value, site, factors)


def evaluate(
    likelihood: Likelihood,
    point: Point,
    guess: Slots,
    directions: Float[Array, "direction parameter"] | None = None,
    count: ArrayLike = 0,
) -> tuple[Evaluation, Mode, Float[Array, "direction parameter"] | None]:
    """The deviance and its gradient, and the Hessian times the first `count` directions.

    All are exact. The value is infinite where the mode was not found. `count` may be traced, so
    that one compiled function serves both the search and the standard errors.
    """
    plan, values = likelihood.plan, parameters(likelihood, point)
    effects, mean, error = find_mode(likelihood, values, guess - values.offsets[None])
    gradient, change_gradient, (value, site, factors) = jax.linearize(
        functools.partial(_at_mode, likelihood), point, effects, has_aux=True
    )
    noise = linalg.invert_definite(site.precision.sum(axis=0) / likelihood.ratings.weight.sum())[0]
    value = jnp.where(error <= MODE_TOLERANCE, value, jnp.inf)
    evaluation = Evaluation(value, gradient, _information(likelihood, values, noise))
    mode = Mode(effects + values.offsets[None], mean, error, noise)
    if directions is None:
        return evaluation, mode, None

    def slope(point: Point) -> Slots:
        return sites.expand(likelihood.ratings, parameters(likelihood, point), effects).slope

    change_slope, sums = jax.linearize(slope, point)[1], blocks.level_sums(plan, site.slope)

    def product(index: Array, products: Array) -> Array:
        direction = directions[index]
        changes = jnp.tensordot(
            plan.owners, parameters(likelihood, direction).covariances[:-1], (0, 0)
        )
        pushed = linalg.take(linalg.times(changes, sums), plan.effects).sum(axis=0)
        linear = change_slope(direction) - linalg.times(site.precision, pushed)
        moved = pushed + blocks.solve(plan, factors, linear)
        return products.at[index].set(change_gradient(direction, moved))

    return evaluation, mode, jax.lax.fori_loop(0, count, product, jnp.zeros_like(directions))


def _from_zero(likelihood: Likelihood, point: Point, *hessian: Any) -> Any:
    offsets = parameters(likelihood, point).offsets
    guess = jnp.zeros((likelihood.plan.effects.shape[1], len(offsets)))
    return evaluate(likelihood, point, guess, *hessian)


def second_order(likelihood: Likelihood, point: Point) -> tuple[Evaluation, Mode, Matrix]:
    """`evaluate`, with the whole Hessian."""
    return _from_zero(likelihood, point, jnp.eye(len(point)), len(point))


def deviance(likelihood: Likelihood, point: Point) -> Float[Array, ""]:
    """The deviance as a differentiable function: of Gaussian scores too, and for labels twice."""
    if likelihood.ratings.gaussian:
        return _from_zero(likelihood, point)[0].value
    return _value(linalg.frozen(likelihood), point)


@jax.custom_jvp
def _value(likelihood: Likelihood, point: Point) -> Array:
    return _from_zero(likelihood, point)[0].value


@jax.custom_jvp
def _gradient(likelihood: Likelihood, point: Point) -> Array:
    return _from_zero(likelihood, point)[0].gradient


@_value.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    return _value(*primals), _gradient(*primals) @ tangents[1]


@_gradient.defjvp
def _(primals: Any, tangents: Any) -> tuple[Array, Array]:
    evaluation, _, hessian = second_order(*primals)
    return evaluation.gradient, hessian @ tangents[1]


def fit(
    likelihood: Likelihood,
    start: Point,
    cone: Cone,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
    differentiable: bool = True,
) -> tuple[Point, Float[Array, " dim"], Float[Array, ""], Bool[Array, ""]]:
    """A whole search inside a trace: the optimum, the mean, the deviance, and whether it converged.

    For Gaussian scores the first three can be differentiable in the scores.
    """
    fixed, cone = linalg.frozen((likelihood, cone))
    gaussian = likelihood.ratings.gaussian
    aim = tolerance * (1e-5 if gaussian else 1e-2)
    ended = search.minimise(
        lambda point: _from_zero(fixed, point)[0],
        linalg.frozen(start),
        cone,
        "bfgs",
        aim,
        max_steps,
    )
    point, converged = ended.point, ended.stationarity <= tolerance
    if not gaussian:
        bounded = jnp.max(cone.split(point)[0]) <= MAX_LATENT_VARIANCE
        return point, parameters(fixed, point).offsets, ended.best.value, converged & bounded
    if differentiable:
        point = implicit(
            cone, lambda at: _from_zero(likelihood, at)[0].gradient, point, ended.best.information
        )
    evaluation, mode, _ = _from_zero(likelihood, point)
    return point, mode.mean, evaluation.value, converged


def _information(likelihood: Likelihood, values: Parameters, noise: Array) -> Matrix:
    """The information in a balanced Gaussian panel like this one: a cheap metric for the search."""
    covariances = linalg.pack(values.covariances.at[-1].set(noise))
    metric = strata.information(covariances, likelihood.df, likelihood.loadings)
    if likelihood.ratings.gaussian:
        return metric
    of_mean = linalg.invert_definite(linalg.unpack(likelihood.loadings[0] @ covariances))[0]
    offsets = 2.0 * likelihood.ratings.weight.sum() * of_mean
    return jax.scipy.linalg.block_diag(metric, offsets, jnp.diag(2.0 * likelihood.gap_counts))
