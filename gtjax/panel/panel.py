"""The panel: ratings checked against a design and coded for the engines."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES, RESIDUAL, Design, Names, as_names
from gtjax.declare.family import Family, FamilyLike, by_outcome
from gtjax.declare.formula import Term
from gtjax.errors import DataError, DesignError, listing, plural, quote
from gtjax.panel import labels
from gtjax.panel import outcomes as outcome_columns
from gtjax.panel.grouping import Codes, Grouping
from gtjax.tables import frames

MAX_ROWS = 100_000_000


@dataclass(frozen=True, eq=False)
class Ids:
    """One design column: each row's code, and the user's label for each code."""

    codes: Codes
    labels: pd.Index


@dataclass(frozen=True, eq=False)
class Panel:
    """The rows that hold at least one rating.

    `values` has a column for each outcome: the score or the index of the label, NaN if missing.
    `rows` gives each row's position in the user's table, and `ids` covers that whole table.
    """

    design: Design
    outcomes: tuple[str, ...]
    families: tuple[Family, ...]
    values: np.ndarray
    grouping: Grouping
    replicates: int
    rows: Codes
    ids: Mapping[str, Ids]
    notes: tuple[str, ...]

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether every cell of the grid holds the same number of full rows."""
        full = self.grouping.grid_cells * self.replicates
        return len(self.values) == full and not np.isnan(self.values).any()

    @property
    def terms(self) -> tuple[Term, ...]:
        return estimable_terms(self.design, self.replicates > 1)

    @property
    def object_side(self) -> Term:
        return self.design.closure(self.design.objects)

    @property
    def sources(self) -> tuple[str, ...]:
        return source_names(self.design, self.terms)

    def describe(self, row: int | np.integer, columns: Iterable[str]) -> str:
        """A panel row's labels, as in "item 7, judge 'gpt'"."""
        return _describe(self.ids, int(self.rows[row]), columns)


def estimable_terms(design: Design, replicated: bool) -> tuple[Term, ...]:
    """The design's sources, then the residual: every column, and the replicate if there is one."""
    cell = frozenset(design.columns)
    if replicated:
        return (*design.terms, cell | {REPLICATES})
    return (*(term for term in design.terms if term != cell), cell)


def source_names(design: Design, terms: Sequence[Term]) -> tuple[str, ...]:
    """Names for `estimable_terms`."""
    return (*map(design.name, terms[:-1]), RESIDUAL)


def build(data: Any, outcomes: Names | None, design: Design, family: FamilyLike) -> Panel:
    """Check a long table or an array against a design."""
    if not isinstance(design, Design):
        raise DesignError(
            f'Expected a design such as gt.Design("item", ["judge"]); got {type(design).__name__}. '
            "The arguments go: data, outcomes, design."
        )
    names = as_names(outcomes, "outcomes")
    if not names:
        raise DesignError("Name at least one outcome: the column that holds the ratings.")
    if shared := [name for name in names if name in design.columns]:
        raise DesignError(
            f"{listing(shared)} is both an outcome and a column of the design. Outcomes hold the "
            "ratings; the design's columns say who rated what."
        )
    if (hasattr(data, "ndim") and not hasattr(data, "columns")) or isinstance(data, list):
        data = _long_table(data, names, design)
    columns = frames.select(data, [*design.columns, *names])
    if not 0 < len(columns[names[0]]) <= MAX_ROWS:
        raise DataError(
            f"The table has {len(columns[names[0]]):,} rows; a fit takes 1 to {MAX_ROWS:,}. "
            "Check any filter applied to it."
        )
    ids = {column: _code_ids(column, columns[column]) for column in design.columns}

    def describe(row: int) -> str:
        return f"row {row + 1:,} ({_describe(ids, row, design.columns)})"

    families, notes = list(by_outcome(family, names)), []
    values = np.empty((len(columns[names[0]]), len(names)))
    for index, (name, own) in enumerate(zip(names, families, strict=True)):
        if own.is_discrete:
            values[:, index], families[index], remarks = labels.label_codes(
                name, columns[name], own, describe
            )
            notes += remarks
        else:
            values[:, index] = outcome_columns.gaussian_scores(name, columns[name], own, describe)
            outcome_columns.require_variation(name, values[:, index], columns[name])

    rated = ~np.isnan(values).all(axis=1)
    for column, coded in ids.items():
        if (unnamed := rated & (coded.codes < 0)).any():
            raise DataError(
                f"{quote(column)} is blank in {plural(unnamed.sum(), 'rated row')}, first in "
                f"{describe(int(np.argmax(unnamed)))}. Fill it in, or remove those rows."
            )
    keep = slice(None) if rated.all() else rated
    grouping = Grouping.of(design, {c: (ids[c].codes[keep], len(ids[c].labels)) for c in ids})
    rows_per_cell = np.bincount(grouping.groups(design.columns)[0])
    replicates, rows = int(rows_per_cell.max()), np.flatnonzero(rated)
    panel = Panel(
        design, names, tuple(families), values[keep], grouping, replicates, rows, ids, tuple(notes)
    )
    if replicates > design.replicates:
        raise _too_many_rows(panel, rows_per_cell)
    return panel


def _describe(ids: Mapping[str, Ids], row: int, columns: Iterable[str]) -> str:
    wanted = set(columns)
    return ", ".join(
        f"{column} {quote(coded.labels[coded.codes[row]]) if coded.codes[row] >= 0 else 'blank'}"
        for column, coded in ids.items()
        if column in wanted
    )


def _code_ids(name: str, column: pd.Series) -> Ids:
    """Sorted codes, so that nothing depends on the order of the rows."""
    try:
        codes, names = pd.factorize(column, sort=True)
    except TypeError:
        raise DataError(
            f"{quote(name)} should hold one plain label in each row, but has values such as "
            f"{quote(column.iloc[0])}. Convert it to text."
        ) from None
    names = pd.Index(np.asarray(names))
    if not pd.api.types.is_numeric_dtype(names):
        folded = names.astype(str).str.strip().str.casefold()
        codes = np.where(np.append(folded == "", False)[codes], -1, codes)
        if (twins := folded.duplicated(keep=False) & (folded != "")).any():
            alike = names[folded == folded[twins][0]]
            raise DataError(
                f"{quote(name)} has ids that differ only in case, space or type: {listing(alike)}. "
                "If they are the same, spell them alike; if not, give them distinct names."
            )
    return Ids(codes.astype(np.int32), names)


def _too_many_rows(panel: Panel, rows_per_cell: np.ndarray) -> DataError:
    design, cells = panel.design, panel.grouping.groups(panel.design.columns)[0]
    rows = np.flatnonzero(cells == cells[np.argmax(rows_per_cell[cells])])
    return DataError(
        f"{panel.describe(rows[0], design.columns)} has {len(rows):,} ratings (rows "
        f"{listing(panel.rows[rows] + 1, most=4)}), but the design allows {design.replicates} in a "
        f"cell; {(rows_per_cell > design.replicates).sum():,} of {len(rows_per_cell):,} cells hold "
        f"more.\nIf they are repeated runs, pass replicates={len(rows)} to the design (--replicates "
        f"{len(rows)}). If another column tells them apart, add it to the facets. If they are "
        "accidental copies, remove them."
    )


def _long_table(array: Any, outcomes: Sequence[str], design: Design) -> pd.DataFrame:
    """An array's axes are the design's columns, any replicates, then optionally the outcomes."""
    axes = [*design.columns, *([REPLICATES] if design.replicates > 1 else [])]
    try:
        values = np.ma.filled(np.ma.asarray(array, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise DataError("An array must be rectangular and numeric. Pass a long table.") from None
    if values.ndim == len(axes) and len(outcomes) == 1:
        values = values[..., None]
    if values.ndim != len(axes) + 1 or values.shape[-1] != len(outcomes):
        raise DataError(
            f"The array has shape {np.shape(array)}, but its axes should be {listing(axes, 13)}, "
            f"then {plural(len(outcomes), 'outcome')} (optional if there is one). Reshape it, or "
            "pass a long table."
        )
    shape = values.shape[:-1]
    positions = np.indices(shape, dtype=np.int32).reshape(len(shape), math.prod(shape))
    table = dict(zip(design.columns, positions, strict=False))
    table.update(zip(outcomes, values.reshape(-1, len(outcomes)).T, strict=True))
    return pd.DataFrame(table, copy=False)
