"""Integer codes for a design's columns, and the groups of rows that each source makes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from jaxtyping import Int

from gtjax.declare.design import Design
from gtjax_kernels import linalg

Codes = Int[np.ndarray, " row"]


def compact(keys: Codes, bound: int) -> tuple[Codes, int]:
    """Renumber keys below `bound` from zero, in order and without gaps; also count them."""
    if bound > 8 * len(keys) + 4096:
        distinct, codes = np.unique(keys, return_inverse=True)
        return codes, len(distinct)
    used = np.zeros(bound, dtype=bool)
    used[keys] = True
    if used.all():
        return keys, bound
    return (np.cumsum(used) - 1)[keys], int(used.sum())


def combine(parts: Iterable[tuple[Codes, int]], rows: int) -> tuple[Codes, int]:
    """Compact codes for the combinations of several coded columns, the first varying slowest."""
    keys, bound = np.zeros(rows, dtype=np.int64), 1
    for codes, size in parts:
        if bound * size >= 2**62:
            keys, bound = compact(keys, bound)
        keys, bound = keys * size + codes, bound * size
    return compact(keys, bound)


def rank_within(parent: Codes, child: Codes, children: int) -> Codes:
    """Each row's rank of child among those of its parent. A child has one parent."""
    parent_of = np.zeros(children, dtype=np.int64)
    parent_of[child] = parent
    order = np.argsort(parent_of, kind="stable")
    ordered = parent_of[order]
    rank = np.empty(children, dtype=np.int64)
    rank[order] = np.arange(children) - np.searchsorted(ordered, ordered)
    return rank[child]


def first_rows(codes: Codes, count: int) -> Codes:
    """The first row of each group."""
    rows = np.zeros(count, dtype=np.int64)
    rows[codes[::-1]] = np.arange(len(codes))[::-1]
    return rows


@dataclass(frozen=True, eq=False)
class Grouping:
    """Where each row lies in the design, without labels or ratings.

    A nested column is coded within its parent, so restarting and unique labels look alike, and a
    balanced nested design fills the grid of `sizes` just as a crossed one does.

    A trace cannot drop rows, so there `present` is one for each row that is rated, and zero for the
    others. `rows` and `levels` are then the shapes of arrays, and the `rated_` methods their counts.
    """

    codes: Mapping[str, Codes]
    sizes: Mapping[str, int]
    _groups: dict[frozenset[str], tuple[Codes, int]] = field(default_factory=dict, repr=False)
    present: Any = None

    @classmethod
    def of(
        cls,
        design: Design,
        labels: Mapping[str, tuple[Codes, int]],
        within: tuple[Codes, int] | None = None,
    ) -> "Grouping":
        """From each column's label codes and their bound. Codes restart in each group of `within`."""
        rows = len(labels[design.columns[0]][0])
        codes = {}
        for column in design.columns:
            ancestors = design.closure([column]) - {column}
            if above := [
                *filter(None, [within]),
                *(labels[c] for c in design.columns if c in ancestors),
            ]:
                parent = combine(above, rows)
                codes[column] = rank_within(parent[0], *combine([parent, labels[column]], rows))
            else:
                codes[column] = compact(*labels[column])[0]
        sizes = {column: int(codes[column].max()) + 1 for column in codes}
        return cls({c: codes[c].astype(np.int32) for c in codes}, sizes)

    @property
    def rows(self) -> int:
        return len(next(iter(self.codes.values())))

    @property
    def grid_cells(self) -> int:
        return math.prod(self.sizes.values())

    def groups(self, columns: Iterable[str]) -> tuple[Codes, int]:
        """Each row's level of a source, and the number of levels. Include any ancestors."""
        term = frozenset(columns)
        if term not in self._groups:
            parts = ((self.codes[c], self.sizes[c]) for c in self.codes if c in term)
            self._groups[term] = combine(parts, self.rows)
        return self._groups[term]

    def levels(self, columns: Iterable[str]) -> int:
        return self.groups(columns)[1]

    def masked(self, present: Any) -> "Grouping":
        return replace(self, present=present.astype(float))

    @property
    def rated_rows(self) -> Any:
        return self.rows if self.present is None else self.present.sum()

    def ratings_by_level(self, columns: Iterable[str]) -> Any:
        codes, count = self.groups(columns)
        if self.present is None:
            return np.bincount(codes, minlength=count).astype(float)
        return linalg.totals(codes, self.present, count)

    def rated_levels(self, columns: Iterable[str]) -> Any:
        if self.present is None:
            return self.levels(columns)
        return (self.ratings_by_level(columns) > 0).sum()

    def subset(self, keep: np.ndarray | slice) -> "Grouping":
        """Some of the rows, with a cache of their own."""
        return Grouping({column: codes[keep] for column, codes in self.codes.items()}, self.sizes)
