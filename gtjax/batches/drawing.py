"""The ratings of each attempt in a batch, drawn alike on the host and on a device."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int, UInt64

from gtjax.answers import simulate
from gtjax.answers.generator import Generator
from gtjax.batches.seating import object_axis, on_grid
from gtjax.declare.family import Family
from gtjax.panel.grouping import Codes, first_rows
from gtjax.panel.panel import Panel
from gtjax.results.study import Study
from gtjax_kernels import linalg

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def key_of(*seed: int) -> UInt64[np.ndarray, " 1"]:
    return np.random.SeedSequence(seed).generate_state(1, np.uint64)


def _splitmix(state: Any, position: Any) -> Any:
    """The output at any position of SplitMix64 (Steele, Lea & Flood, 2014)."""
    bits = state + (position + np.uint64(1)) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


class Random:
    """One attempt's random numbers, with the methods of NumPy's generator that gtjax uses.

    NumPy's own cannot be traced, and JAX's would compile to replay one attempt. These also do not
    change when an array is padded with further rows.
    """

    def __init__(self, key: UInt64[Any, " 1"], attempt: Any) -> None:
        self.xp = linalg.namespace(key, attempt)
        self._state = _splitmix(key, self.xp.asarray(attempt, np.uint64)[None])
        self._streams = itertools.count()

    def random(self, shape: Sequence[int]) -> Any:
        stream = _splitmix(self._state, np.array([next(self._streams)], np.uint64))
        bits = _splitmix(stream, self.xp.arange(math.prod(shape), dtype=np.uint64))
        return ((bits >> np.uint64(12)).astype(float).reshape(shape) + 0.5) / 2.0**52

    def standard_normal(self, shape: Sequence[int]) -> Any:
        radius = self.xp.sqrt(-2.0 * self.xp.log(self.random(shape)))
        return radius * self.xp.cos(math.pi * self.random(shape))

    def gumbel(self, size: Sequence[int]) -> Any:
        return -self.xp.log(-self.xp.log(self.random(size)))


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Simulated:
    """New ratings from a study's model, for the same rows in every attempt."""

    key: UInt64[Any, " 1"]
    roots: Float[Any, "source dim dim"]
    coef: list[Float[Any, " coef"]]
    levels: Int[Any, "source row"]
    rated: Bool[Any, "#seat #outcome"]
    row_of_seat: Int[Any, " seat"] | None
    counts: tuple[int, ...] = linalg.static()
    families: tuple[Family, ...] = linalg.static()

    @classmethod
    def of(
        cls, study: Study, generator: Generator, codes: Mapping[str, Codes], key: np.ndarray
    ) -> Self:
        levels, counts = zip(*simulate.source_levels(study, codes), strict=True)
        return cls(
            key,
            generator.roots(),
            generator.coef,
            np.array(levels, np.int32),
            np.ones((1, 1), bool),
            None,
            counts,
            study.families,
        )

    def on_grid(self, seats: Codes, grid: Panel) -> Self:
        """The same draws, in these rows of a grid. Every shape is then the grid's."""
        rows = len(grid.values)
        row_of_seat = np.full(rows, -1)
        row_of_seat[seats] = np.arange(len(seats))
        return replace(
            self,
            levels=np.pad(self.levels, ((0, 0), (0, rows - len(seats)))),
            rated=row_of_seat[:, None] >= 0,
            row_of_seat=row_of_seat,
            counts=(*map(grid.grouping.levels, grid.terms[:-1]), rows),
        )

    def values(self, attempt: Any) -> Float[Any, "seat outcome"]:
        random, levels = Random(self.key, attempt), zip(self.levels, self.counts, strict=True)
        drawn = simulate.values(self.families, self.roots, self.coef, levels, random)
        drawn = drawn if self.row_of_seat is None else drawn[self.row_of_seat]
        return random.xp.where(self.rated, drawn, np.nan)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resampler:
    """Draws levels of the last object column with replacement, each within its own stratum."""

    key: UInt64[Any, " 1"]
    by_stratum: Int[Any, " object"]
    first: Int[Any, " object"]  # Where an object's stratum starts in `by_stratum`.
    peers: Int[Any, " object"]

    @classmethod
    def of(cls, panel: Panel, key: np.ndarray) -> Self:
        design, grouping = panel.design, panel.grouping
        strata = design.closure(design.objects[-1:]) - {design.objects[-1]}
        stratum = grouping.groups(strata)[0][first_rows(*panel.objects)]
        peers = np.bincount(stratum)
        first = np.cumsum(peers) - peers
        return cls(key, np.argsort(stratum, kind="stable"), first[stratum], peers[stratum])

    def drawn(self, attempt: Any) -> Int[Any, " object"]:
        """The object that takes each one's place."""
        chances = Random(self.key, attempt).random(self.peers.shape)
        return self.by_stratum[self.first + (chances * self.peers).astype(int)]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Resampled:
    """A panel's resampled ratings, on a grid: each drawn object takes the seats of the one it replaces."""

    resampler: Resampler
    grid: Float[Any, "seat outcome"]
    owner: Int[Any, " seat"]  # Where a ragged stratum has no object, one more than the last.
    offset: Int[Any, " object"]  # Of an object's seats from those of the first in its stratum.

    @classmethod
    def of(
        cls, panel: Panel, resampler: Resampler, seats: Sequence[Codes], sizes: Sequence[int]
    ) -> Self:
        design, (owner, objects) = panel.design, panel.objects
        grid, lineage = on_grid(panel.values, seats, sizes), design.closure(design.objects[-1:])
        examples, own = first_rows(owner, objects), np.isin([*design.columns, ""], list(lineage))
        owners = np.full(np.where(own, sizes, 1), objects)
        owners[tuple(codes[examples] * kept for codes, kept in zip(seats, own, strict=True))] = (
            range(objects)
        )
        axis = object_axis(design)
        offset = seats[axis][examples].astype(int) * math.prod(sizes[axis + 1 :])
        return cls(resampler, grid, np.broadcast_to(owners, sizes).ravel(), offset)

    def values(self, attempt: Any) -> Float[Any, "seat outcome"]:
        xp = linalg.namespace(attempt)
        moves = xp.append(self.offset[self.resampler.drawn(attempt)] - self.offset, 0)
        return self.grid[xp.arange(len(self.grid)) + moves[self.owner]]
