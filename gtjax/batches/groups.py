"""A table split into groups, and the complete panels among them, found without a loop over groups."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.family import Family, FamilyLike, by_outcome
from gtjax.declare.names import Names, as_names
from gtjax.errors import DataError, DesignError, listing
from gtjax.panel.grouping import Codes, Grouping, combine, first_rows
from gtjax.panel.ids import Ids, require_named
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

    def complete(self) -> Iterator[tuple[dict[str, int], Codes, np.ndarray]]:
        """For each shape of flawless Gaussian panel: its sizes, its groups, and scores by row and group."""
        design, group, count = self.design, self.group, len(self.labels)
        try:
            ids = {column: Ids.of(column, self.columns[column]) for column in design.columns}
        except DataError:
            return
        if design.batch:
            return
        values = np.column_stack([self._numbers(name) for name in self.outcomes])
        flawed = np.isnan(values).any(axis=1) | np.any(
            [own.codes < 0 for own in ids.values()], axis=0
        )
        parts = {
            column: (np.maximum(own.codes, 0), max(len(own.labels), 1))
            for column, own in ids.items()
        }
        grouping = Grouping.of(design, parts, within=(group, count))
        cell, cell_count = combine(
            [(group, count), *zip(grouping.codes.values(), grouping.sizes.values(), strict=True)],
            len(group),
        )
        sizes = np.zeros((len(design.columns) + 1, count), dtype=np.int32)
        for own, codes in zip(
            sizes, (*grouping.codes.values(), np.bincount(cell)[cell] - 1), strict=True
        ):
            np.maximum.at(own, group, (codes + 1).astype(np.int32))
        rows = np.bincount(group)
        sound = (rows == sizes.prod(axis=0, dtype=float)) & (np.bincount(group, flawed) == 0)
        sound &= (sizes[:-1] > 1).all(axis=0) & (sizes[-1] <= design.replicates)
        order = (
            np.argsort(cell, kind="stable")
            if cell_count < len(cell)
            else first_rows(cell, cell_count)
        )
        shapes, shape = np.unique(sizes.T[sound], axis=0, return_inverse=True)
        starts = np.cumsum(rows) - rows
        for index, own in enumerate(shapes.tolist()):
            members = np.flatnonzero(sound)[shape == index]
            scores = values[order[starts[members] + np.arange(rows[members[0]])[:, None]]]
            if (varied := np.ptp(scores, axis=0).all(axis=1)).any():
                yield (
                    dict(zip((*design.columns, REPLICATES), own, strict=True)),
                    members[varied],
                    scores[:, varied],
                )

    def _numbers(self, outcome: str) -> np.ndarray:
        """NaN for anything that `gt.fit` would question."""
        column, (low, high) = self.columns[outcome], self.families[outcome].range or (-1e100, 1e100)
        if column.dtype.kind in "biuf":
            numbers = column.to_numpy(dtype=float, na_value=np.nan)
        else:
            codes, distinct = pd.factorize(column.astype(str))
            numbers = np.append(cells.as_numbers(distinct), np.nan)[codes]
        return np.where((numbers >= low) & (numbers <= high), numbers, np.nan)
