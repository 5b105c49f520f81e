"""Choosing the order in which sources are eliminated.

A chain is a sequence of ever smaller column sets. Each source is eliminated in the blocks of the
first set that it contains. Costs are rough nanoseconds for one factorisation: only their order
matters.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from gtjax.declare.design import Design
from gtjax.declare.formula import Term
from gtjax.panel.grouping import Grouping

EVERYTHING: Term = frozenset()

# Each level adds to compile time, so it has to save this much to be worth having.
_LEVEL = 4e5
_FLOP = 0.03


class Level(NamedTuple):
    """The columns that make a level's blocks, and the sources eliminated in them."""

    block: Term
    sources: tuple[Term, ...]


class Chain(NamedTuple):
    """Levels inside one object, then levels with dense fronts."""

    inner: tuple[Level, ...]
    outer: tuple[Level, ...]


def carriers(block: Term, sources: Sequence[Term], cells: Grouping) -> tuple[Term, ...]:
    """The fewest effects that can carry these sources in a block: the finest, or their cells."""
    widened = list(dict.fromkeys(source | block for source in sources)) or [block]
    finest = tuple(term for term in widened if not any(term < other for other in widened))
    joined = block.union(*finest)
    return (joined,) if cells.levels(joined) <= sum(map(cells.levels, finest)) else finest


def choose(design: Design, sources: Sequence[Term], cells: Grouping, dimension: int) -> Chain:
    """The cheapest chain, by dynamic programming over the intersections of the sources."""
    blocks = {EVERYTHING}
    for source in sources:
        blocks |= {source} | {source & block for block in blocks}
    # A fixed order, so that ties do not depend on how strings hash.
    candidates = sorted(blocks, key=sorted)

    def width(block: Term, members: Sequence[Term]) -> float:
        effects = sum(map(cells.levels, carriers(block, members, cells)))
        return dimension * effects / cells.levels(block)

    def between(finer: Term | None, block: Term) -> tuple[Term, ...]:
        return tuple(s for s in sources if block <= s and not (finer is not None and finer <= s))

    def inversion(block: Term, side: float) -> float:
        return cells.levels(block) * (2 if side == 1 else 500 + 20 * side**2 + 8 * _FLOP * side**3)

    @functools.cache
    def outer(finer: Term) -> tuple[float, tuple[Level, ...]]:
        if not finer:
            return 0.0, ()
        left = between(finer, EVERYTHING)
        return min(
            (
                (
                    _LEVEL + inversion(block, width(block, left)) + outer(block)[0],
                    (Level(block, between(finer, block)), *outer(block)[1]),
                )
                for block in candidates
                if block < finer and (between(finer, block) or not block)
            ),
            key=lambda option: option[0],
        )

    @functools.cache
    def inner(block: Term, top: Term) -> tuple[float, tuple[Level, ...]]:
        touched = width(block, between(top, EVERYTHING))
        options = []
        for finer in [None, *(other for other in candidates if block < other)]:
            if members := between(finer, block):
                side = width(block, members)
                cost = _LEVEL + inversion(block, side)
                cost += cells.rows * dimension * side * (6 + 8 * _FLOP * side)
                cost += cells.levels(block) * 2 * _FLOP * side * touched**2
                earlier = (0.0, ()) if finer is None else inner(finer, top)
                options.append((cost + earlier[0], (*earlier[1], Level(block, members))))
        return min(options, key=lambda option: option[0])

    seeds = [design.closure([column]) for column in design.columns] + [
        design.closure(design.objects)
    ]
    holders = ([source for source in sources if seed <= source] for seed in seeds)
    tops = dict.fromkeys(frozenset.intersection(*found) for found in holders if found)
    top = min(tops, key=lambda top: inner(top, top)[0] + outer(top)[0])
    return Chain(inner(top, top)[1], outer(top)[1])
