"""Laying a chain out as the arrays of `gtjax_kernels.blocks`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gtjax.declare.design import Design
from gtjax.declare.formula import Term
from gtjax.engines import chain as chains
from gtjax.engines.chain import Chain, Level, carriers
from gtjax.panel.grouping import Codes, Grouping, combine, compact, first_rows, rank_within
from gtjax.runtime import padded_size, roomy_size
from gtjax_kernels import blocks

# Tiles of another size compile separately, which costs as much as this many padded slots.
_SIZE_CLASS = 60_000
# Copies of a level's arrays that are alive while the Hessian is taken.
_COPIES = 24
_FEW_SLOTS = 16_384

Require = Callable[[float, Term], None]


class Tiling(NamedTuple):
    """An elimination plan, the slot of each row, and the memory that the plan will need."""

    plan: blocks.Plan
    slots: Codes
    bytes: float


class _Effects(NamedTuple):
    """For each carrier, every cell's effect, numbered within its block."""

    carriers: tuple[Term, ...]
    positions: list[Codes]
    size: int


def lay_out(
    design: Design,
    sources: Sequence[Term],
    rows: Grouping,
    dimension: int,
    eliminate_mean: bool,
    require: Require,
) -> Tiling:
    """Plan the elimination. `require` sees each memory estimate, and its cause, before it is spent."""
    cell_of_row, count = rows.groups(frozenset().union(*sources))
    cells = rows.subset(first_rows(cell_of_row, count))
    builder = _Builder(
        sources, chains.choose(design, sources, cells, dimension), cells, dimension, require
    )
    outer = builder.outer(eliminate_mean)
    tiles, slot_of_cell = builder.tiles()

    sizes, slots = list(map(cells.levels, sources)), sum(part.size for part in tiles)
    sizes[-1] += room_for(sum(sizes), slots) - sum(sizes)
    effects = np.zeros((len(sources), slots), dtype=np.uint32)
    for index, source in enumerate(sources):
        effects[index, slot_of_cell] = sum(sizes[:index]) + cells.groups(source)[0]
    owners = np.repeat(np.eye(len(sources)), sizes, axis=1)
    return Tiling(
        blocks.Plan(tiles, outer, effects, owners), slot_of_cell[cell_of_row], builder.bytes
    )


def room_for(size: int, slots: int) -> int:
    """Pad a count of rows or levels to follow the slots, so that it seldom compiles anything anew."""
    return (
        -(-size // slots) * slots
        if slots <= _FEW_SLOTS and size <= 4 * slots
        else padded_size(size)
    )


def _rank(cells: Grouping, block: Term, term: Term) -> Codes:
    """Each cell's level of a term, numbered within its block."""
    return rank_within(cells.groups(block)[0], *cells.groups(block | term))


def _effects(cells: Grouping, block: Term, terms: tuple[Term, ...]) -> _Effects:
    positions, count = [], 0
    for term in terms:
        positions.append(count + _rank(cells, block, term))
        count = int(positions[-1].max()) + 1
    return _Effects(terms, positions, count)


def _filled(
    shape: tuple[int, ...], fill: float, index: tuple[Codes, ...], values: Codes | float
) -> np.ndarray:
    array = np.full(shape, fill, dtype=np.int32 if isinstance(fill, int) else float)
    array[index] = values
    return array


class _Builder:
    """Builds each level's arrays from the cells, keeping count of their memory."""

    def __init__(
        self,
        sources: Sequence[Term],
        chain: Chain,
        cells: Grouping,
        dimension: int,
        require: Require,
    ) -> None:
        self.sources, self.chain, self.cells = list(sources), chain, cells
        self.dimension, self.require = dimension, require
        self.bytes, self.largest = 0.0, (0.0, sources[0])
        self.fronts = []
        for depth, level in enumerate(chain.outer):
            left = [source for later in chain.outer[depth:] for source in later.sources]
            effects = _effects(cells, level.block, carriers(level.block, left, cells))
            self.fronts.append(effects)
            self.spend(cells.levels(level.block) * effects.size**2, left)

    def spend(self, entries: float, sources: Sequence[Term]) -> None:
        """Count some dim x dim entries against the memory limit."""
        if sources:
            self.largest = max(
                self.largest, (entries, max(sources, key=self.cells.levels)), key=lambda x: x[0]
            )
        self.bytes += 8.0 * _COPIES * entries * self.dimension**2
        self.require(self.bytes, self.largest[1])

    def spend_on_boundary(self, blocks: float, touched: int) -> None:
        """A boundary's matrix is made and used in one step, so few copies of it are alive."""
        self.spend(blocks * touched**2 / 4, self.chain.outer[0].sources)

    def prior(
        self,
        level: Level,
        cells: Grouping,
        strip: Term,
        effects: _Effects,
        block: Codes,
        count: int,
    ) -> blocks.Prior:
        """Labels for a level's sources. `strip` holds the columns that a tile's objects do not share."""
        labels = np.full((len(level.sources), count, effects.size), -1, dtype=np.int32)
        for own, source in zip(labels, level.sources, strict=True):
            carrier = next(i for i, term in enumerate(effects.carriers) if source - strip <= term)
            own[block, effects.positions[carrier]] = cells.groups(source - strip)[0]
        shared = (labels[..., None] == labels[..., None, :]) & (labels[..., None] >= 0)
        return blocks.Prior(
            np.array(list(map(self.sources.index, level.sources)), np.uint32), shared
        )

    def outer(self, eliminate_mean: bool) -> tuple[blocks.Outer, ...]:
        cells, stages = self.cells, []
        for depth, (level, effects) in enumerate(zip(self.chain.outer, self.fronts, strict=True)):
            block, count = cells.groups(level.block)
            boundary = None
            if depth + 1 < len(self.fronts):
                above = self.fronts[depth + 1]
                front = cells.groups(self.chain.outer[depth + 1].block)[0]
                # Each effect above is fed by one carrier here that determines it.
                feeders = [
                    next(
                        p
                        for own, p in zip(effects.carriers, effects.positions, strict=True)
                        if term <= own
                    )
                    for term in above.carriers
                ]
                boundary = _boundary(
                    (count, effects.size),
                    block,
                    feeders,
                    front,
                    above.size,
                    above.positions,
                    whole=len(effects.carriers) == 1,
                )
            elif eliminate_mean:
                zero = np.zeros(cells.rows, dtype=int)
                boundary = _boundary(
                    (1, effects.size),
                    block,
                    effects.positions[:1],
                    zero,
                    1,
                    [zero],
                    whole=len(effects.carriers) == 1,
                )
            prior = self.prior(level, cells, chains.EVERYTHING, effects, block, count)
            stages.append(blocks.Outer(prior, boundary))
        return tuple(stages)

    def tiles(self) -> tuple[tuple[blocks.Tiles, ...], Codes]:
        """Tiles of each size, and every cell's slot."""
        cells, top = self.cells, self.chain.inner[-1].block
        columns = frozenset().union(*self.sources)
        # Objects can share a tile only if the outer sources cannot tell them apart.
        shared = top & frozenset().union(*self.fronts[0].carriers)
        options = [(key, *_size_classes(cells, top, key, columns)) for key in (shared, top)]
        key, _, class_of_cell = min(options, key=lambda option: option[1])
        parts, slots = list[blocks.Tiles](), np.zeros(cells.rows, dtype=np.int64)
        for size_class in range(int(class_of_cell.max()) + 1):
            members = np.flatnonzero(class_of_cell == size_class)
            offset = sum(part.size for part in parts)
            part, slots[members] = self._tiles_of(members, top, key, columns)
            slots[members] += offset
            parts.append(part)
        return tuple(parts), slots

    def _tiles_of(
        self, members: Codes, top: Term, key: Term, columns: Term
    ) -> tuple[blocks.Tiles, Codes]:
        """Objects with the same `key` share a *pattern*: the union of the conditions they met."""
        cells = self.cells if len(members) == self.cells.rows else self.cells.subset(members)
        strip, levels = top - key, self.chain.inner
        condition, conditions = cells.groups(columns - strip)
        examples = first_rows(condition, conditions)
        grid = cells.subset(examples)
        pattern, patterns = grid.groups(key)

        # Cells are ordered by ever finer blocks, so that each level's blocks are runs of them.
        nests = [level.block - strip for level in reversed(levels)] + [columns - strip]
        ranks = [_rank(grid, coarse, fine) for coarse, fine in itertools.pairwise(nests)]
        shape = [int(rank.max()) + 1 for rank in ranks]
        position, width = np.ravel_multi_index(ranks, shape), math.prod(shape)

        rank = _rank(cells, key, top)
        objects = np.zeros(patterns, dtype=np.int64)
        np.maximum.at(objects, pattern[condition], rank + 1)
        if patterns == 1:
            finest = carriers(top, levels[-1].sources, self.cells)
            effects_each = sum(map(cells.levels, finest)) / cells.levels(top)
            height = roomy_size(
                int(objects[0]), width * self.dimension**2 * max(effects_each / 8, 1)
            )
        else:
            height = _tile_height(objects, width)
        tiles_each = -(-objects // height)
        tile_patterns = np.repeat(np.arange(patterns), tiles_each)
        tile_patterns = np.pad(
            tile_patterns, (0, padded_size(len(tile_patterns)) - len(tile_patterns))
        )
        slots = ((np.cumsum(tiles_each) - tiles_each)[pattern[condition]] * height + rank) * width
        volume = len(tile_patterns) * height * width

        def by_tile(array: np.ndarray, axis: int = 0) -> np.ndarray:
            split = array.reshape(*array.shape[:axis], patterns, -1, *array.shape[axis + 1 :])
            return split.take(tile_patterns, axis=axis)

        origins = members[examples]
        front = self.cells.groups(self.chain.outer[0].block)[0][origins]
        targets = [positions[origins] for positions in self.fronts[0].positions]
        built = []
        for depth, level in enumerate(levels):
            run = math.prod(shape[len(levels) - 1 - depth :])
            block, cell = np.divmod(pattern * width + position, run)
            count = patterns * width // run
            own = tuple(term - strip for term in carriers(level.block, level.sources, self.cells))
            effects = _effects(grid, level.block - strip, own)
            self.spend(
                volume * (1 + effects.size) / 2 + volume / run * effects.size**2, level.sources
            )
            loadings = None
            if effects.size > 1:
                index = (block[None], cell[None], np.array(effects.positions))
                loadings = by_tile(_filled((count, run, effects.size), 0.0, index, 1.0))
            prior = self.prior(level, grid, strip, effects, block, count)
            boundary = _boundary(
                (count, run),
                block,
                [cell] * len(targets),
                front,
                self.fronts[0].size,
                targets,
                functools.partial(self.spend_on_boundary, volume / height / run),
            )
            boundary = blocks.Boundary(
                *(None if array is None else by_tile(array) for array in boundary)
            )
            built.append(
                blocks.Inner(loadings, prior._replace(shared=by_tile(prior.shared, 1)), boundary)
            )
        tiles = blocks.Tiles(tuple(built), (len(tile_patterns), height, width))
        return tiles, slots + position[condition]


def _boundary(
    shape: tuple[int, int],
    block: Codes,
    positions: Sequence[Codes],
    front: Codes,
    front_size: int,
    targets: Sequence[Codes],
    spend: Callable[[int], None] = lambda touched: None,
    whole: bool = True,
) -> blocks.Boundary:
    """Position `positions[i]` of each cell's block feeds effect `targets[i]` of its front.

    Unless the positions are the `whole` block, the others must be kept from feeding anything.
    """
    fronts = _filled((shape[0], 1), 0, (block, np.zeros_like(block)), front)
    blocks_ = np.tile(block, len(targets))
    position = np.concatenate(positions)
    target = np.concatenate(targets)
    pairs = combine([(blocks_, shape[0]), (target, int(target.max()) + 1)], len(target))
    local = rank_within(blocks_, *pairs)
    touched = int(local.max()) + 1
    if whole and len(targets) == 1 and 2 * touched > shape[1]:
        spend(shape[1])
        loadings, effect = None, _filled(shape, 0, (block, position), target)
    else:
        spend(touched)
        loadings = _filled((*shape, touched), 0.0, (blocks_, position, local), 1.0)
        effect = _filled((shape[0], touched), 0, (blocks_, local), target)
    flat = (fronts * front_size + effect).astype(np.uint32)
    pair = flat[:, :, None] * np.uint32(front_size) + effect[:, None, :].astype(np.uint32)
    return blocks.Boundary(loadings, flat, pair)


def _tile_height(objects: Codes, width: float) -> int:
    """Objects in a tile: taller tiles pad more, and shorter ones write to the front more often."""
    tallest = padded_size(int(objects.max()))
    heights = [tallest, *(2**power for power in range(tallest.bit_length() - 1))]
    return min(heights, key=lambda height: np.sum(-(-objects // height)) * (height + width / 16))


def _size_classes(cells: Grouping, top: Term, key: Term, columns: Term) -> tuple[float, Codes]:
    """Group patterns of like width, so that a few wide ones do not pad all the rest."""
    pattern, patterns = cells.groups(key)
    widths, objects = (
        np.bincount(pattern[first_rows(*cells.groups(term))], minlength=patterns)
        for term in (columns - top | key, top)
    )
    options = []
    for ratio in (math.inf, 32.0, 8.0, 3.0):
        classes, count = compact((np.log(widths.max() / widths) / math.log(ratio)).astype(int), 64)
        cost = 0.0
        for index in range(count):
            width, own = float(widths[classes == index].max()), objects[classes == index]
            height = _tile_height(own, width)
            slots = np.sum(-(-own // height)) * width
            cost += _SIZE_CLASS + slots * (height * (1 + width / 1000) + width / 16)
        options.append((cost, classes[pattern]))
    return min(options, key=lambda option: option[0])
