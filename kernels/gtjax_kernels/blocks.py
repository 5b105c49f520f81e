"""Gaussian elimination of random effects, along a chain of ever coarser blocks.

The latent predictor f has prior covariance K, a sum over sources. Each cell of the design carries
a precision W. `factorise` gives logdet(I + K W), and `solve` multiplies by inv(inv(K) + W), the
posterior covariance. Every likelihood without strata is built on those two. Neither inverts nor
factorises a source's covariance, so both are smooth where it is singular.

The chain has two phases:

* *Inner* levels lie inside one object. Objects that met the same conditions share a *tile*, an
  array in which a missing rating is W = 0. The precision stays diagonal minus low rank, so nothing
  of size conditions x conditions is stored for an object.
* *Outer* levels (strata, then everything) hold their precision as a dense *front*.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, UInt

from gtjax_kernels import linalg
from gtjax_kernels.linalg import product

Slots = Float[Array, "slot dim"]
Precisions = Float[Array, "slot dim dim"]


class Prior(NamedTuple):
    """The sources that one level eliminates.

    A block's *effects* are the levels of its finest sources; a coarser source is carried by them.
    """

    sources: UInt[Any, " own"]
    shared: Bool[Any, "own *block effect effect"]  # Whether two effects share a source's level.

    def covariance(self, covariances: Float[Array, "source dim dim"]) -> Float[Array, "*block n n"]:
        own = linalg.take(covariances, self.sources)
        return _flat(jnp.tensordot(self.shared.astype(float), own, (0, 0)).swapaxes(-3, -2))


class Boundary(NamedTuple):
    """The effects of the next front that a block touches, as flat positions in the fronts."""

    loadings: Float[Any, "*block position touched"] | None  # None where they are the positions.
    effect: UInt[Any, "*block touched"]
    pair: UInt[Any, "*block touched touched"]


class Inner(NamedTuple):
    """A level inside the objects. Its blocks are consecutive runs of a tile's cells."""

    loadings: Float[Any, "tile block cell effect"] | None  # None for one effect on every cell.
    prior: Prior
    boundary: Boundary


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Tiles:
    """Tiles of one size, with their levels from the finest to the whole object."""

    levels: tuple[Inner, ...]
    shape: tuple[int, int, int] = linalg.static()  # Tiles, objects in each, cells of each.

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Outer(NamedTuple):
    """A level with a dense front. The last one's boundary is the mean, if that is eliminated."""

    prior: Prior
    boundary: Boundary | None


class Plan(NamedTuple):
    """A whole elimination. Slots are the cells of all tiles in order, padding included."""

    tiles: tuple[Tiles, ...]
    outer: tuple[Outer, ...]
    effects: UInt[Any, "source slot"]  # Each slot's level of each source, numbered throughout.
    owners: Float[Any, "source level"]  # One where a level belongs to a source.


class Factors(NamedTuple):
    """What `solve` needs of a factorisation."""

    inner: tuple[tuple[tuple[Array, Array], ...], ...]  # Posterior covariance and gain.
    outer: tuple[tuple[Array, Array], ...]  # inv(I + K A) and K.
    mean_covariance: Float[Array, "1 dim dim"] | None


class Priors(NamedTuple):
    """A matrix for every block of every level."""

    inner: list[list[Array]]
    outer: list[Array]


def factorise(
    plan: Plan,
    covariances: Float[Array, "source dim dim"],
    precisions: Precisions,
    more: Priors | None = None,
) -> tuple[Float[Array, " 2"], Factors]:
    """logdet(I + K W) and the log-determinant of the mean's precision, with the factors.

    `more` is added to the blocks' prior covariances, so that a caller can differentiate in them.
    """
    dimension = precisions.shape[-1]
    front, logdet, inner = _empty_front(plan, 0, dimension), jnp.zeros(()), list[Any]()
    for tiles, own in zip(plan.tiles, _by_tiles(plan, precisions), strict=True):
        done: list[tuple[Array, Array]] = []
        for level in tiles.levels:
            # The precision that is left, times this level's design matrix.
            coupling = _in_blocks(level, own)
            if level.loadings is not None:
                coupling = coupling[..., None, :] * level.loadings[:, None, :, :, None, :, None]
            coupling = coupling.reshape(*own.shape[:4], -1)
            for finer, (_, gain) in zip(tiles.levels, done, strict=False):
                coupling = _eliminate(finer, gain, coupling)[1]
            coupling = _in_blocks(level, coupling)
            prior = level.prior.covariance(covariances)[:, None]
            prior = prior if more is None else prior + more.inner[len(inner)][len(done)]
            inverse, logdets = _shrinkage(prior, _collect(level, coupling))
            posterior = product(inverse, prior)
            done.append((posterior, product(_rows(coupling), posterior)))
            logdet += jnp.sum(logdets)

            outward = _rows(_sum_onto(level.boundary.loadings, coupling))
            passed = -jnp.einsum("gtbik,gtbjk->gbij", product(outward, posterior), outward)
            if len(done) == 1:
                passed += _diagonal(level.boundary, _in_blocks(level, own).sum(axis=1))
            front = _add_to_front(front, level.boundary, passed)
        inner.append(tuple(done))

    outer, mean_covariance, mean_logdet = [], None, jnp.zeros(1)
    for depth, stage in enumerate(plan.outer):
        precision, prior = _flat(front.swapaxes(2, 3)), stage.prior.covariance(covariances)
        prior = prior if more is None else prior + more.outer[depth]
        inverse, logdets = _shrinkage(prior, precision)
        outer.append((inverse, prior))
        logdet += jnp.sum(logdets)
        if stage.boundary is not None:
            left, right = (
                _columns_onto(stage.boundary, m, dimension) for m in (precision, inverse)
            )
            front = _empty_front(plan, depth + 1, dimension)
            front = _add_to_front(front, stage.boundary, left.mT @ right)
    if plan.outer[-1].boundary is not None:
        mean_covariance, mean_logdet = linalg.invert_definite(front[:, 0, 0])
    logdets = jnp.stack([logdet, mean_logdet[0]])
    return logdets, Factors(tuple(inner), tuple(outer), mean_covariance)


def solve(plan: Plan, factors: Factors, linear: Slots) -> Slots:
    """The posterior mean of f (with the overall mean, if eliminated) given a linear term."""
    return solve_with_mean(plan, factors, linear)[0]


def solve_with_mean(
    plan: Plan, factors: Factors, linear: Slots
) -> tuple[Slots, Float[Array, " dim"]]:
    """`solve`, and the overall mean by itself; zero if the plan does not eliminate it."""
    dimension = linear.shape[-1]
    pull = jnp.zeros((*_front_shape(plan, 0), dimension))
    inner_pulls = []
    for tiles, done, left in zip(
        plan.tiles, factors.inner, _by_tiles(plan, linear[..., None]), strict=True
    ):
        pulls = []
        for level, (_, gain) in zip(tiles.levels, done, strict=True):
            collected, left = _eliminate(level, gain, left)
            pulls.append(collected)
        inner_pulls.append(pulls)
        pull = _add_to_pull(pull, tiles.levels[-1].boundary, left.sum(axis=1)[:, None, ..., 0])

    outer_pulls = []
    for depth, (stage, (inverse, prior)) in enumerate(zip(plan.outer, factors.outer, strict=True)):
        column = pull.reshape(len(pull), -1, 1)
        outer_pulls.append(prior @ column)
        if stage.boundary is not None:
            passed = (column.mT @ inverse).reshape(pull.shape)
            pull = jnp.zeros((*_front_shape(plan, depth + 1), dimension))
            pull = _add_to_pull(pull, stage.boundary, passed)

    effects = jnp.zeros((1, 1, dimension))
    if factors.mean_covariance is not None:
        effects = pull @ factors.mean_covariance
    overall = effects[0, 0]
    for stage, (inverse, _), own in reversed(
        [*zip(plan.outer, factors.outer, outer_pulls, strict=True)]
    ):
        if stage.boundary is not None:
            own += read_front(effects, stage.boundary).reshape(own.shape)
        effects = (inverse @ own).reshape(len(own), -1, dimension)

    means = []
    for tiles, done, pulls in zip(plan.tiles, factors.inner, inner_pulls, strict=True):
        shared = read_front(effects, tiles.levels[-1].boundary)
        mean = jnp.broadcast_to(shared, (*tiles.shape, dimension))
        for level, (posterior, gain), own in reversed(
            [*zip(tiles.levels, done, pulls, strict=True)]
        ):
            blocks = _in_blocks(level, mean)
            drawn = product(posterior, own).mT - product(
                blocks.reshape(*blocks.shape[:3], 1, -1), gain
            )
            mean = add_effects(level, mean, drawn.reshape(*blocks.shape[:3], -1, dimension))
        means.append(mean.reshape(-1, dimension))
    return jnp.concatenate(means), overall


def add_effects(
    level: Inner, values: Array, effects: Float[Array, "tile object block effect k"]
) -> Array:
    """Values by tile, object and cell, plus the effects that each cell has at this level."""
    if level.loadings is not None:
        effects = jnp.einsum("gbmk,gtbkd->gtbmd", level.loadings, effects)
    return (_in_blocks(level, values) + effects).reshape(values.shape)


def level_sums(plan: Plan, values: Float[Array, "slot k"]) -> Float[Array, "level k"]:
    """Sums over the slots of every level of every source."""
    return linalg.add_at(
        jnp.zeros((plan.owners.shape[1], values.shape[1])), plan.effects, values[None]
    )


def _shrinkage(prior: Array, precision: Array) -> linalg.Inverse:
    identity = np.eye(prior.shape[-1])[(None,) * (precision.ndim - 2)]
    return linalg.invert(product(prior, precision) + identity)


def _by_tiles(plan: Plan, values: Array) -> list[Array]:
    ends = np.cumsum([tiles.size for tiles in plan.tiles])
    return [
        values[end - tiles.size : end].reshape(*tiles.shape, *values.shape[1:])
        for tiles, end in zip(plan.tiles, ends, strict=True)
    ]


def _in_blocks(level: Inner, values: Float[Array, "tile object cell *rest"]) -> Array:
    blocks = level.prior.shared.shape[2]
    return values.reshape(*values.shape[:2], blocks, -1, *values.shape[3:])


def _rows(values: Float[Array, "*batch position dim column"]) -> Float[Array, "*batch n column"]:
    return values.reshape(*values.shape[:-3], -1, values.shape[-1])


def _flat(matrices: Float[Array, "*batch a dim b dim"]) -> Float[Array, "*batch n n"]:
    side = matrices.shape[-2] * matrices.shape[-1]
    return matrices.reshape(*matrices.shape[:-4], side, side)


def _sum_onto(loadings: Array | None, values: Array) -> Array:
    return values if loadings is None else jnp.einsum("gbmk,gtbmdc->gtbkdc", loadings, values)


def _collect(level: Inner, values: Float[Array, "tile object block cell dim column"]) -> Array:
    return (
        values.sum(axis=3) if level.loadings is None else _rows(_sum_onto(level.loadings, values))
    )


def _eliminate(level: Inner, gain: Array, values: Array) -> tuple[Array, Array]:
    """Linear terms summed by this level's effects, and what is left once those are integrated."""
    collected = _collect(level, _in_blocks(level, values))
    return collected, values - product(gain, collected).reshape(values.shape)


def _diagonal(boundary: Boundary, precisions: Float[Array, "tile block cell dim dim"]) -> Array:
    """The cells' own precisions, as a matrix over the boundary."""
    loadings = boundary.loadings
    if loadings is None:
        identity = jnp.eye(precisions.shape[2])[None, None, :, None, :, None]
        return _flat(precisions[..., None, :] * identity)
    return _flat(jnp.einsum("gbms,gbmde,gbmu->gbsdue", loadings, precisions, loadings))


def _front_shape(plan: Plan, depth: int) -> tuple[int, ...]:
    return plan.outer[depth].prior.shared.shape[1:3] if depth < len(plan.outer) else (1, 1)


def _empty_front(plan: Plan, depth: int, dimension: int) -> Array:
    fronts, effects = _front_shape(plan, depth)
    return jnp.zeros((fronts, effects, effects, dimension, dimension))


def _add_to_front(front: Array, boundary: Boundary, matrices: Array) -> Array:
    effect, dimension = boundary.effect, front.shape[-1]
    entries = matrices.reshape(*effect.shape, dimension, -1, dimension).swapaxes(-3, -2)
    return linalg.add_at(front.reshape(-1, dimension, dimension), boundary.pair, entries).reshape(
        front.shape
    )


def _columns_onto(boundary: Boundary, matrices: Float[Array, "front n n"], dimension: int) -> Array:
    if boundary.loadings is None:
        return matrices
    split = matrices.reshape(*matrices.shape[:2], -1, dimension)
    return jnp.einsum("fnkd,fks->fnsd", split, boundary.loadings).reshape(*matrices.shape[:2], -1)


def _add_to_pull(pull: Array, boundary: Boundary, values: Array) -> Array:
    values = values if boundary.loadings is None else boundary.loadings.mT @ values
    return linalg.add_at(pull.reshape(-1, pull.shape[-1]), boundary.effect, values).reshape(
        pull.shape
    )


def read_front(effects: Float[Array, "front effect dim"], boundary: Boundary) -> Array:
    """What a front's effects add to each position of the blocks below it."""
    values = linalg.take(effects.reshape(-1, effects.shape[-1]), boundary.effect)
    return values if boundary.loadings is None else boundary.loadings @ values
