"""The effects given the components and the ratings: their predictions, errors and draws.

With V the covariance of the data and z a level's indicator, that level's effect has posterior mean
S z'inv(V) y and covariance S - S z'inv(V) z S. The last product is the slope of logdet(V) in that
one level's prior covariance, so a single backward pass gives it for every level.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gtjax_kernels import blocks, laplace, linalg, sites
from gtjax_kernels.blocks import Plan, Precisions, Prior, Slots
from gtjax_kernels.cone import Point

# Drawing this share from the prior bounds the weights where Laplace's normal is too narrow.
_FROM_PRIOR = 0.1


class Posterior(NamedTuple):
    """The mode of the effects. `variance` is of the chosen source's level in each slot."""

    mean: Float[Array, " dim"]
    effects: Slots
    levels: Float[Array, "level dim"]
    variance: Slots


def predict(likelihood: laplace.Likelihood, point: Point, source: ArrayLike) -> Posterior:
    """Exact for Gaussian scores, where it counts the mean's error too; Laplace's for labels."""
    plan, values = likelihood.plan, laplace.parameters(likelihood, point)
    zero = jnp.zeros((plan.effects.shape[1], len(values.offsets)))
    effects, mean, _ = laplace.find_mode(likelihood, values, zero)
    site = sites.expand(likelihood.ratings, values, effects)
    by_level = jnp.tensordot(plan.owners, values.covariances[:-1], (0, 0))
    levels = linalg.times(by_level, blocks.level_sums(plan, site.slope))
    own = values.covariances[source]
    information = level_information(plan, values.covariances, site.precision, source)
    variance = jnp.diag(own)[None] - jnp.einsum("da,sab,db->sd", own, information, own)
    return Posterior(mean, effects, levels, variance)


def level_information(
    plan: Plan,
    covariances: Float[Array, "source dim dim"],
    precisions: Precisions,
    source: ArrayLike,
) -> Precisions:
    """z'inv(V) z for the level of one source that each slot belongs to."""
    dimension = precisions.shape[-1]
    factors = jax.eval_shape(blocks.factorise, plan, covariances, precisions)[1]
    priors = blocks.Priors(
        [[posterior for posterior, _ in done] for done in factors.inner],
        [prior for _, prior in factors.outer],
    )
    slopes = jax.grad(lambda more: blocks.factorise(plan, covariances, precisions, more)[0].sum())(
        jax.tree.map(jnp.zeros_like, priors)
    )

    def by_effect(prior: Prior, slope: Array) -> Array:
        """Each effect's level sums the slopes over the effects that share it."""
        shared = jnp.tensordot((prior.sources == source).astype(float), prior.shared * 1.0, 1)
        shared = shared if shared.ndim == slope.ndim else shared[:, None]
        split = slope.reshape(*slope.shape[:-2], shared.shape[-1], dimension, -1, dimension)
        summed = jnp.einsum("...ea,...adbf,...eb->...edf", shared, split, shared)
        return summed.reshape(*summed.shape[:-2], -1)

    front = jnp.zeros((1, 1, dimension**2))
    for stage, slope in reversed([*zip(plan.outer, slopes.outer, strict=True)]):
        above = 0.0 if stage.boundary is None else blocks.read_front(front, stage.boundary)
        front = by_effect(stage.prior, slope) + above
    parts = []
    for tiles, own in zip(plan.tiles, slopes.inner, strict=True):
        shape = (*tiles.shape, dimension**2)
        total = jnp.broadcast_to(blocks.read_front(front, tiles.levels[-1].boundary), shape)
        for level, slope in zip(tiles.levels, own, strict=True):
            total = blocks.add_effects(level, total, by_effect(level.prior, slope))
        parts.append(total.reshape(-1, dimension, dimension))
    return linalg.unpack(linalg.pack(jnp.concatenate(parts)))


def log_weights(
    likelihood: laplace.Likelihood, point: Point, seed: ArrayLike, count: int
) -> Float[Array, " draw"]:
    """Logs of weights whose mean is the marginal likelihood over Laplace's approximation to it.

    Laplace's normal is the exact posterior of a quadratic log-likelihood, so one solve turns a
    draw from the prior into a draw from it, and no prior covariance is inverted.
    """
    plan, values = likelihood.plan, laplace.parameters(likelihood, point)
    zero = jnp.zeros((plan.effects.shape[1], len(values.offsets)))
    mode = laplace.find_mode(likelihood, values, zero)[0]
    site = sites.expand(likelihood.ratings, values, mode)
    (logdet, _), factors = blocks.factorise(plan, values.covariances, site.precision)
    roots = jnp.tensordot(plan.owners, linalg.square_root(values.covariances[:-1]), (0, 0))
    site_roots = linalg.square_root(site.precision)
    # Laplace's log marginal likelihood, less the log-likelihood at the mode.
    volume = -0.5 * (jnp.vdot(site.slope, mode) + logdet)

    def one(key: Array) -> Array:
        first, second, third = jax.random.split(key, 3)
        levels = linalg.times(roots, jax.random.normal(first, roots.shape[:2]))
        prior = linalg.take(levels, plan.effects).sum(axis=0)
        noise = linalg.times(site_roots, jax.random.normal(second, zero.shape))
        normal = prior - blocks.solve(plan, factors, linalg.times(site.precision, prior) + noise)
        step = jnp.where(jax.random.uniform(third) < _FROM_PRIOR, prior - mode, normal)
        quadratic = jnp.vdot(site.slope - 0.5 * linalg.times(site.precision, step), step)
        exact = sites.expand(likelihood.ratings, values, mode + step).loglik - site.loglik
        return exact - jnp.logaddexp(
            math.log(1 - _FROM_PRIOR) + quadratic, math.log(_FROM_PRIOR) + volume
        )

    return jax.lax.map(one, jax.random.split(jax.random.key(seed), count))
