"""G and Phi as functions of the variance components, with their standard errors and intervals."""

import functools
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtjax_kernels import flow, linalg

# Allocations evaluated together: their draws then stay in cache.
CHUNK = 64


class Answer(NamedTuple):
    """Estimates with their uncertainty; NaN where there is none to give."""

    estimate: Float[Array, "*batch"]
    se: Float[Array, "*batch"]
    lower: Float[Array, "*batch"]
    upper: Float[Array, "*batch"]


def canonical_forms(
    components: Float[Array, "source entry"], weights: Float[Array, "3 source"]
) -> Float[Array, "2 dim entry"]:
    """The directions in which universe and error covariances are both diagonal, for G and for Phi.

    A score of several dimensions (a categorical outcome) is as reliable as these are on average:
    the mean eigenvalue of inv(U + E) U, whatever the reference class. Holding the directions
    fixed changes neither that mean nor its first derivatives.
    """
    sums = linalg.unpack((weights @ linalg.frozen(components)).cumsum(axis=0))
    values, vectors = linalg.eigh(sums[1:])
    whitening = vectors * values[:, None, :] ** -0.5
    directions = (whitening @ linalg.eigh(whitening.mT @ sums[:1] @ whitening)[1]).mT
    return linalg.pack(directions[..., :, None] * directions[..., None, :])


def coefficients(
    components: Float[Array, "source entry *draw"],
    weights: Float[Array, "3 source"],
    forms: Float[Array, "2 dim entry"] | None = None,
) -> Float[Array, "2 *draw"]:
    """G and Phi. `forms`, from `canonical_forms`, is for a score of several dimensions.

    The rows of `weights` sum the components into universe variance, relative error, and the
    further error in an absolute score. Flooring those sums, and not each component, is what keeps
    intervals honest when drawn components are negative.
    """
    xp = linalg.namespace(components, weights)
    sums = xp.tensordot(weights, components, axes=1)
    sums = sums[:, None] if forms is None else xp.einsum("cke,pe...->pck...", forms, sums)
    universe, relative, further = xp.where(sums.real > 0, sums, 0.0)
    totals = universe + relative + xp.stack([xp.zeros_like(further[0]), further[-1]])
    return xp.mean(universe / xp.where(totals.real > 0, totals, 1.0), axis=1)


def chi_square_quantiles(
    probabilities: Float[Any, " draw"], df: Float[Any, ""]
) -> Float[Any, " draw"]:
    """Invert the chi-square distribution by integrating the density of t = log(x / df)."""
    xp = linalg.namespace(probabilities)
    # Tail bounds (Laurent & Massart, 2000) leave a mass under 1e-7 beyond this reach.
    reach = 8.0 / xp.sqrt(df) + 32.0 / df
    edges = xp.linspace(-reach, xp.log1p(reach), 4097)
    middle = (edges[1:] + edges[:-1]) / 2.0
    mass = xp.cumsum(xp.exp(df / 2.0 * (middle - xp.expm1(middle))))
    return df * xp.exp(xp.interp(probabilities, mass / mass[-1], edges[1:]))


def pivotal_map(
    mean_squares: Float[Any, "stratum entry"],
    expected: Float[Any, " stratum"],
    df: Float[Any, " stratum"],
    loadings: Float[Any, "stratum source"],
) -> Float[Any, "source entry stratum"]:
    """Times draws of df / chi-square, this gives generalized pivotal draws (Weerahandi, 1993).

    Each stratum's variance is its sum of squares over a chi-square. Where there are more strata
    than sources they are combined by generalized least squares, at the fitted `expected`.
    """
    xp = linalg.namespace(mean_squares)
    if loadings.shape[0] == loadings.shape[1]:
        solver = xp.linalg.inv(loadings)
    else:
        precision = (xp.sqrt(df) / xp.maximum(expected, 1e-12 * expected.max() + 1e-300))[:, None]
        scales = xp.linalg.norm(precision * loadings, axis=0)[None, :]
        solver = xp.linalg.pinv(precision * loadings / scales) * precision.T / scales.T
    return solver[:, None, :] * mean_squares.T[None]


def _lower_quantile(draws: Float[Array, "k draw"], probability: float) -> Float[Array, " k"]:
    """Hazen's quantile, by selection: XLA sorts slowly on CPU, and selects fastest in float32."""
    position = max(probability * draws.shape[-1] - 0.5, 0.0)
    below = math.floor(position)
    if linalg.namespace(draws) is np:
        pair: Any = np.sort(draws)[:, below : below + 2]
    else:
        order = jax.lax.top_k(-draws.astype(jnp.float32), below + 2)[1]
        pair = jnp.take_along_axis(draws, order[:, below:], axis=-1)
    return pair[:, 0] + (position - below) * (pair[:, 1] - pair[:, 0])


def _jacobian(function: Callable[[Array], Array], point: Any) -> Float[Array, "k parameter"]:
    """On the host by complex steps, which are exact too: the function takes them as its draws."""
    if linalg.namespace(point) is jnp:
        return jax.jacrev(function)(point).reshape(-1, point.size)
    step = 1e-20 * abs(point).max()
    return (
        function(point[..., None] + 1j * step * np.eye(point.size).reshape(*point.shape, -1)).imag
        / step
    )


def bca_limits(
    estimate: Float[Array, " k"],
    drawn: Float[Array, "k draw"],
    left_out: Float[Array, "k object"],
    level: float,
) -> Float[Array, "2 k"]:
    """Bootstrap quantiles, moved for the draws' median bias and the jackknife's skewness (BCa)."""
    special, count = jax.scipy.special, drawn.shape[-1]
    below = jnp.mean(1.0 + jnp.sign(estimate[:, None] - drawn), axis=-1) / 2.0
    bias = special.ndtri(jnp.clip(below, 0.5 / count, 1.0 - 0.5 / count))[:, None]
    influence = left_out.mean(axis=-1, keepdims=True) - left_out
    squares, cubes = (jnp.sum(influence**power, axis=-1, keepdims=True) for power in (2, 3))
    acceleration = cubes / (6.0 * squares**1.5 + 1e-300)
    shifted = bias + special.ndtri((1.0 + level) / 2.0) * jnp.array([[-1.0, 1.0]])
    chances = special.ndtr(bias + shifted / jnp.maximum(1.0 - acceleration * shifted, 1e-6))
    positions = (jnp.arange(count) + 0.5) / count
    return jax.vmap(jnp.interp, (0, None, 0))(chances, positions, jnp.sort(drawn)).T


def answer(
    function: Callable[[Array], Array],
    components: Float[Array, "source entry"],
    vcov: Float[Array, "parameter parameter"],
    draws: Float[Array, "source entry draw"] | None,
    level: float,
    bounded: bool = True,
    left_out: Float[Array, "source entry object"] | None = None,
) -> Answer:
    """Attach uncertainty to any function of the components that is positive, or `bounded` by 1.

    Standard errors are its Jacobian against `vcov`. Limits are quantiles of its values over
    `draws`, widened to hold the estimate; without draws they are Wald limits on the logit,
    or the log. With `left_out`, the components without each object, they are BCa limits.
    """
    estimate = function(components)
    xp = linalg.namespace(estimate, vcov, draws)
    jacobian = _jacobian(function, xp.asarray(components))
    se = xp.sqrt(xp.maximum(xp.sum((jacobian @ vcov) * jacobian, axis=-1), 0.0))
    se = xp.where(estimate > 0, se, np.nan)
    tail = (1.0 - level) / 2.0
    reach = -statistics.NormalDist().inv_cdf(tail) * se / estimate
    if draws is None and not bounded:
        return Answer(estimate, se, estimate / xp.exp(reach), estimate * xp.exp(reach))
    if draws is None:
        reach = xp.where(estimate < 1, reach / (1.0 - estimate), 0.0)
        lower, upper = (
            estimate / (estimate + (1.0 - estimate) * xp.exp(r)) for r in (reach, -reach)
        )
        return Answer(estimate, se, lower, upper)
    drawn = function(draws)
    if left_out is None:
        lower, negated = _lower_quantile(xp.concatenate([drawn, -drawn]), tail).reshape(2, -1)
        upper = -negated
    else:
        lower, upper = bca_limits(estimate, drawn, function(left_out), level)
    return Answer(estimate, se, xp.minimum(lower, estimate), xp.maximum(upper, estimate))


def study(
    weights: Float[Array, "allocation 3 source"],
    components: Float[Array, "source entry"],
    vcov: Float[Array, "parameter parameter"],
    draws: Float[Array, "source entry draw"] | None,
    level: float,
    left_out: Float[Array, "source entry object"] | None = None,
) -> Answer:
    """G and Phi for every allocation of a grid, each field shaped (allocation, 2)."""

    def one(row: Float[Array, "3 source"]) -> Answer:
        # Tied directions are arbitrary. A trace of one draw settles them, in any basis alike.
        nudged = components if draws is None else components + 1e-7 * draws[..., 0]
        forms = canonical_forms(nudged, row) if components.shape[1] > 1 else None
        function = functools.partial(coefficients, weights=row, forms=forms)
        return answer(function, components, vcov, draws, level, left_out=left_out)

    return flow.each(one, weights, CHUNK)


def errors(
    weights: Float[Array, "target 2 source"],
    components: Float[Array, "source 1"],
    vcov: Float[Array, "source source"],
    draws: Float[Array, "source 1 draw"] | None,
    normal: Float[Array, " draw"],
    level: float,
) -> Answer:
    """Each target's reliability, error SD and margin of error, each field shaped (target, 3).

    The rows of `weights` sum the components into its universe and error variances. The margin
    allows for the error in the SD itself, as Student's t does.
    """

    def one(row: Float[Array, "2 source"]) -> Answer:
        def sums(values: Array) -> Array:
            return jnp.maximum(jnp.tensordot(row, values[:, 0], axes=1), 1e-300)

        reliability = answer(
            lambda v: sums(v)[:1] / sums(v).sum(axis=0)[None], components, vcov, draws, level
        )
        sd = answer(lambda v: jnp.sqrt(sums(v)[1:]), components, vcov, draws, level, bounded=False)
        margin = jax.scipy.special.ndtri((1.0 + level) / 2.0) * sd.estimate
        if draws is not None:
            sizes = jnp.sqrt(sums(draws)[1:]) * jnp.abs(normal)[None]
            margin = jnp.maximum(margin, -_lower_quantile(-sizes, 1.0 - level))
        return Answer(
            *(jnp.concatenate([*pair, margin]) for pair in zip(reliability, sd, strict=True))
        )

    return jax.lax.map(one, weights, batch_size=CHUNK)
