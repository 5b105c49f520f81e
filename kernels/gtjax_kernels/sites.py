"""Each rating's log-likelihood given its latent predictor, with its slope and curvature."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt

from gtjax_kernels import linalg

# A threshold so far out that both links put no mass beyond it.
FAR = 1e4
# Added to a residual covariance of unit-variance scores, so that zero is an ordinary boundary.
RESIDUAL_FLOOR = 1e-7


class Site(NamedTuple):
    """A second-order expansion of the log-likelihood."""

    loglik: Float[Array, "*n"]
    slope: Float[Array, "n dim"]
    precision: Float[Array, "n dim dim"]


class Parameters(NamedTuple):
    """All that the likelihood depends on. The residual's covariance is last."""

    covariances: Float[Array, "source dim dim"]
    offsets: Float[Array, " dim"]
    log_gaps: Float[Array, " gap"]  # Between neighbouring thresholds.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Scores:
    """Gaussian outcomes, any of which a row may lack."""

    values: Float[Any, "row own"]
    pattern: UInt[Any, " row"]
    patterns: Float[Any, "pattern own"]  # One where an outcome is present.
    dimensions: tuple[int, ...] = linalg.static()

    def expand(self, predictor: Float[Array, "row own"], parameters: Parameters) -> Site:
        noise, identity = parameters.covariances[-1], np.eye(len(self.dimensions))[None]
        if len(noise) > len(self.dimensions):
            noise = noise[np.ix_(self.dimensions, self.dimensions)]
        noise = noise[None] + RESIDUAL_FLOOR * identity
        both = self.patterns[:, :, None] * self.patterns[:, None, :]
        inverse, logdet = linalg.invert_definite(both * noise + (1.0 - both) * identity)
        constant = logdet + math.log(2 * math.pi) * self.patterns.sum(axis=1)
        precision, error = linalg.take(both * inverse, self.pattern), self.values - predictor
        slope = jnp.sum(precision * error[:, None, :], axis=-1)
        return Site(
            -0.5 * (linalg.take(constant, self.pattern) + jnp.sum(slope * error, axis=-1)),
            slope,
            precision,
        )


def log_cdf(x: Array, link: str) -> Array:
    """The log of the link's distribution function, accurate far into the lower tail."""
    if link == "logit":
        return jax.nn.log_sigmoid(x)
    far = jnp.minimum(x, -30.0)
    series = (1.0 + (-1.0 + (3.0 - 15.0 / far**2) / far**2) / far**2) / -far
    mass = jnp.where(x < -30.0, series, 0.5 * jax.lax.erfc(-x * math.sqrt(0.5)))
    return jnp.log(mass) + jnp.where(x < -30.0, _log_pdf(far, link), 0.0)


def _log_pdf(x: Array, link: str) -> Array:
    if link == "logit":
        return 2.0 * jax.nn.log_sigmoid(x) - x
    return -0.5 * (x**2 + math.log(2 * math.pi))


def _log_pdf_slope(x: Array, link: str) -> Array:
    return -jnp.tanh(0.5 * x) if link == "logit" else -x


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def interval(lower: Array, upper: Array, link: str) -> tuple[Array, Array, Array]:
    """log P(lower < noise <= upper), and the density at each end over that probability."""
    # By symmetry, work in whichever tail keeps the difference accurate.
    low, high = jnp.minimum(lower, -upper), jnp.minimum(upper, -lower)
    top = log_cdf(high, link)
    loglik = top + jnp.log1p(-jnp.exp(log_cdf(low, link) - top))
    return loglik, jnp.exp(_log_pdf(lower, link) - loglik), jnp.exp(_log_pdf(upper, link) - loglik)


@interval.defjvp
def _(link: str, primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> Any:
    """The three outputs are closed under differentiation, so no order repeats the special functions."""
    (lower, upper), (d_lower, d_upper) = primals, tangents
    _, below, above = outputs = interval(lower, upper, link)
    change = above * d_upper - below * d_lower
    d_below = below * (_log_pdf_slope(lower, link) * d_lower - change)
    return outputs, (change, d_below, above * (_log_pdf_slope(upper, link) * d_upper - change))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Ordered:
    """Binary and ordinal outcomes with one link. A missing label spans every threshold."""

    lower: UInt[Any, "row own"]  # The thresholds on either side of the label.
    upper: UInt[Any, "row own"]
    anchors: Float[Any, " threshold"]
    spacing: Float[Any, "threshold gap"]
    dimensions: tuple[int, ...] = linalg.static()
    link: str = linalg.static()

    def expand(self, predictor: Float[Array, "row own"], parameters: Parameters) -> Site:
        thresholds = self.anchors + self.spacing @ jnp.exp(parameters.log_gaps)
        lower = linalg.take(thresholds, self.lower) - predictor
        upper = linalg.take(thresholds, self.upper) - predictor
        loglik, below, above = interval(lower, upper, self.link)
        slope = below - above
        bend = below * _log_pdf_slope(lower, self.link) - above * _log_pdf_slope(upper, self.link)
        precision = (bend + slope**2)[:, :, None] * np.eye(len(self.dimensions))[None]
        return Site(loglik.sum(axis=1), slope, precision)


def class_log_probabilities(contrasts: Float[Array, "row own"]) -> Float[Array, "row own+1"]:
    """Softmax over the reference class, which comes first, and the others."""
    return jax.nn.log_softmax(jnp.pad(contrasts, ((0, 0), (1, 0))), axis=1)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Classes:
    """One categorical outcome, as contrasts with its reference class."""

    chosen: Float[Any, "row own+1"]  # One-hot; all zero if missing.
    dimensions: tuple[int, ...] = linalg.static()

    def expand(self, predictor: Float[Array, "row own"], parameters: Parameters) -> Site:
        logs = class_log_probabilities(predictor)
        chance = jnp.exp(logs[:, 1:])
        expected = chance * self.chosen.sum(axis=1, keepdims=True)
        precision = expected[:, :, None] * (np.eye(len(self.dimensions))[None] - chance[:, None, :])
        return Site(jnp.sum(self.chosen * logs, axis=1), self.chosen[:, 1:] - expected, precision)


class Ratings(NamedTuple):
    """Distinct rows, with the slot that each belongs to and the number of times it occurs."""

    slot: UInt[Any, " row"]
    weight: Float[Any, " row"]
    groups: tuple[Scores | Ordered | Classes, ...]

    @property
    def gaussian(self) -> bool:
        return all(isinstance(group, Scores) for group in self.groups)


def expand(ratings: Ratings, parameters: Parameters, effects: Float[Array, "slot dim"]) -> Site:
    """The total log-likelihood at these random effects, and its derivatives slot by slot."""
    predictor = linalg.take(effects, ratings.slot) + parameters.offsets[None]
    dimension, loglik, columns = effects.shape[1], jnp.zeros(()), jnp.zeros(())
    for group in ratings.groups:
        if len(ratings.groups) == 1:
            site = group.expand(predictor, parameters)
        else:
            place = np.eye(dimension)[list(group.dimensions)]
            site = group.expand(predictor @ place.T, parameters)
            spread = jnp.einsum("nab,ad,be->nde", site.precision, place, place)
            site = Site(site.loglik, site.slope @ place, spread)
        loglik += ratings.weight @ site.loglik
        columns += jnp.concatenate([site.slope[:, None], site.precision], axis=1)
    sums = jnp.zeros((len(effects), dimension + 1, dimension))
    sums = linalg.add_at(sums, ratings.slot, ratings.weight[:, None, None] * columns)
    return Site(loglik, sums[:, 0], sums[:, 1:])


def level_probabilities(
    predictor: Float[Array, "row own"], thresholds: Float[Array, " threshold"], link: str
) -> Float[Array, "row level"]:
    """Each label's probability. Under softmax the reference class comes first."""
    if link == "softmax":
        return jnp.exp(class_log_probabilities(predictor))
    bounds = jnp.pad(thresholds, 1, constant_values=(-FAR, FAR))[None] - predictor
    return jnp.exp(interval(bounds[:, :-1], bounds[:, 1:], link)[0])
