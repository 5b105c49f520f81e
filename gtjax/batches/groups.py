"""A table split into groups, and the grids that they lie on, found without a loop over groups."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from gtjax.batches.seating import SPARSEST, object_axis, on_grid, padded_objects, seated
from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.family import Family, FamilyLike, by_outcome
from gtjax.declare.names import Names, as_names
from gtjax.errors import DataError, DesignError, listing
from gtjax.panel.grouping import Codes, Grouping, combine, first_rows
from gtjax.panel.ids import Ids, require_named
from gtjax.panel.labels import label_codes
from gtjax.panel.panel import columns_of, is_array
from gtjax.tables import cells

MAX_GROUPS = 1_000_000


@dataclass(frozen=True, eq=False)
class Groups:
    """Each row's group, and each group's label."""

    design: Design
    outcomes: tuple[str, ...]
    families: Mapping[str, Family]
    columns: Mapping[str, pd.Series]
    by: tuple[str, ...]
    group: Codes
    labels: pd.Index

    @classmethod
    def of(
        cls, data: Any, outcomes: Names, design: Design, family: FamilyLike, by: Names | None
    ) -> "Groups":
        keys = as_names(by, "by") or ("group",) * is_array(data)
        if not keys:
            raise DesignError('Name the column that tells the groups apart, as in by="task".')
        names, columns = columns_of(data, outcomes, design, keys)
        if shared := [key for key in keys if key in (*design.columns, *names)]:
            raise DesignError(
                f"{listing(shared)} is constant in each group, so take it out of the design and outcomes."
            )
        ids, rows = {key: Ids.of(key, columns[key]) for key in keys}, len(columns[keys[0]])
        require_named(ids, np.ones(rows, dtype=bool))
        group, count = combine((own.part(slice(None)) for own in ids.values()), rows)
        if count > MAX_GROUPS:
            raise DataError(f"There are {count:,} groups; the limit is {MAX_GROUPS:,}. Check by=.")
        first = first_rows(group, count)
        labels = pd.MultiIndex.from_arrays(
            [own.labels[own.codes[first]] for own in ids.values()], names=keys
        )
        families = dict(zip(names, by_outcome(family, names), strict=True))
        return cls(
            design,
            names,
            families,
            columns,
            keys,
            group,
            labels if len(keys) > 1 else labels.get_level_values(0),
        )

    @functools.cached_property
    def _rows(self) -> list[Codes]:
        return np.split(
            np.argsort(self.group, kind="stable"), np.cumsum(np.bincount(self.group))[:-1]
        )

    def table(self, group: int) -> pd.DataFrame:
        """One group's ratings."""
        return pd.DataFrame(
            {name: column.array[self._rows[group]] for name, column in self.columns.items()}
        )


@dataclass(frozen=True, eq=False)
class Grids:
    """Every group's rated rows, seated on a grid of its own: the design's columns, then repeats.

    A group is `plain` unless it holds something that `gt.fit` would question.
    """

    design: Design
    families: Mapping[str, Family]  # With the labels of all the groups.
    values: np.ndarray
    seats: list[Codes]
    order: Codes  # Of the rows, by group and seat.
    rows: Codes  # In each group.
    sizes: Int[np.ndarray, "axis group"]
    plain: np.ndarray
    full: np.ndarray

    @classmethod
    def of(cls, groups: Groups) -> "Grids | None":
        """None if the groups can only be read one by one."""
        design, count = groups.design, len(groups.labels)
        if design.batch:
            return None
        try:
            ids = {column: Ids.of(column, groups.columns[column]) for column in design.columns}
            coded = [_coded(name, groups.columns[name], f) for name, f in groups.families.items()]
        except DataError:
            return None
        columns, doubts, families = zip(*coded, strict=True)
        values = np.column_stack(columns)
        rated = ~np.isnan(values).all(axis=1)
        unnamed = rated & np.any([own.codes < 0 for own in ids.values()], axis=0)
        plain = np.bincount(groups.group, unnamed | np.any(doubts, axis=0)) == 0
        if not (keep := rated & plain[groups.group]).any():
            return None
        kept = slice(None) if keep.all() else keep
        values, group = values[kept], groups.group[kept]
        parts = {column: own.part(kept) for column, own in ids.items()}
        grouping = Grouping.of(design, parts, within=(group, count))
        cell = combine([(group, count), grouping.groups(design.columns)], len(group))
        seats, order = seated(design, grouping, cell)
        sizes = np.zeros((len(seats), count), dtype=np.int32)
        for own, codes in zip(sizes, seats, strict=True):
            np.maximum.at(own, group, (codes + 1).astype(np.int32))
        rows = np.bincount(group, minlength=count)
        plain &= (sizes[:-1] > 1).all(axis=0) & (sizes[-1] <= design.replicates)
        full = rows == sizes.prod(axis=0, dtype=float)
        full &= np.bincount(group, np.isnan(values).any(axis=1), count) == 0
        named = dict(zip(groups.outcomes, families, strict=True))
        return cls(design, named, values, seats, order, rows, sizes, plain, full)

    @functools.cached_property
    def _starts(self) -> Codes:
        return np.cumsum(self.rows) - self.rows

    def _by_shape(self, sizes: np.ndarray, chosen: np.ndarray) -> Iterator[tuple[list[int], Codes]]:
        shapes, shape = np.unique(sizes.T[chosen], axis=0, return_inverse=True)
        for index, own in enumerate(shapes.tolist()):
            yield own, np.flatnonzero(chosen)[shape == index]

    def complete(self) -> Iterator[tuple[dict[str, int], Codes, np.ndarray]]:
        """For each shape of complete panel: its sizes, its groups, and scores by row and group."""
        for sizes, members in self._by_shape(self.sizes, self.plain & self.full):
            rows = self._starts[members] + np.arange(self.rows[members[0]])[:, None]
            scores = self.values[self.order[rows]]
            if (varied := np.ptp(scores, axis=0).all(axis=1)).any():
                axes = dict(zip((*self.design.columns, REPLICATES), sizes, strict=True))
                yield axes, members[varied], scores[:, varied]

    def padded(self, wanted: np.ndarray) -> Iterator[tuple[list[int], Codes]]:
        """The sizes of a few grids, and the wanted groups that each holds."""
        axis, sizes = object_axis(self.design), self.sizes.copy()
        wanted = wanted & self.plain & (sizes.prod(axis=0, dtype=float) <= SPARSEST * self.rows)
        sizes[axis] = 1
        for others, members in self._by_shape(sizes, wanted):
            sizes[axis, members] = padded_objects(self.sizes[axis, members], math.prod(others))
        return self._by_shape(sizes, wanted)

    def values_on(self, sizes: Sequence[int], members: Codes, index: int) -> np.ndarray:
        """The values of one of these groups, on a grid with these sizes."""
        start = self._starts[members[index]]
        rows = self.order[start : start + self.rows[members[index]]]
        return on_grid(self.values[rows], [codes[rows] for codes in self.seats], sizes)


def _coded(name: str, column: pd.Series, family: Family) -> tuple[np.ndarray, np.ndarray, Family]:
    """An outcome's values, the rows that `gt.fit` would question, and its settled family."""
    if family.is_discrete:
        values, family, _ = label_codes(name, column, family, str)
        return values, np.zeros(len(values), bool), family
    if column.dtype.kind in "biuf":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column.astype(str))
        values = np.append(cells.as_numbers(distinct), np.nan)[codes]
    low, high = family.range or (-1e100, 1e100)
    return values, ~((values >= low) & (values <= high)) & column.notna().to_numpy(), family
