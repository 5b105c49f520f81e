"""The panel: ratings checked against a design and coded for the engines."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.batch import Batch
from gtjax.declare.design import CALL, REPLICATES, RESIDUAL, Design
from gtjax.declare.family import Family, FamilyLike, by_outcome
from gtjax.declare.formula import Term
from gtjax.declare.names import Names, as_names
from gtjax.errors import DataError, DesignError, listing, plural
from gtjax.panel import calls
from gtjax.panel import outcomes as outcome_columns
from gtjax.panel.calls import BATCH, Calls
from gtjax.panel.grouping import Codes, Grouping
from gtjax.panel.ids import Ids, describe, require_named
from gtjax.panel.labels import label_codes
from gtjax.tables import frames

MAX_ROWS = 100_000_000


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
    calls: Calls | None = None

    @functools.cached_property
    def is_complete(self) -> bool:
        """Whether every cell of the grid holds the same number of full rows."""
        cells = math.prod(self.grouping.sizes[column] for column in self.design.columns)
        return len(self.values) == cells * self.replicates and not np.isnan(self.values).any()

    @functools.cached_property
    def axes(self) -> dict[str, int] | None:
        """Its shape as an array, if it is complete and any calls are equal, fixed batches."""
        design, sizes = self.design, self.grouping.sizes
        axes = {column: sizes[column] for column in design.columns}
        axes |= {REPLICATES: self.replicates} if self.replicates > 1 else {}
        if not self.is_complete or not self.has_calls:
            return axes if self.is_complete else None
        item, batches = design.objects[0], sizes.get(BATCH, 1)
        size = sizes[item] // batches
        plain = self.object_side <= {item, BATCH} and design.conditions == set(design.facets)
        even = size * batches == sizes[item] and np.all(
            np.bincount(self.grouping.codes[CALL]) == size
        )
        if not (plain and even and sizes[CALL] * size == len(self.values) and batches > 1):
            return None
        return {BATCH: batches, **axes, item: size}

    @property
    def has_calls(self) -> bool:
        return CALL in self.grouping.codes

    @property
    def has_labels(self) -> bool:
        return any(family.is_discrete for family in self.families)

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        """Each source's columns, with all those that it determines among the calls' own."""
        terms = estimable_terms(self.design, self.replicates > 1, self.has_calls)
        if not self.has_calls:
            return terms
        grouping, batch = self.grouping, self.object_side & {BATCH}
        constant = (
            column
            for column in grouping.codes
            if grouping.levels(self.design.closure([column]) | {CALL}) == grouping.sizes[CALL]
        )
        inside = (
            term | batch if term.issuperset(self.design.objects) else term for term in terms[:-2]
        )
        return (*inside, frozenset(constant), terms[-1] | batch | {CALL})

    @property
    def object_side(self) -> Term:
        """The columns that an object determines."""
        return self.design.closure(self.design.objects) | ({BATCH} & set(self.grouping.codes))

    @property
    def objects(self) -> tuple[Codes, int]:
        """Each row's level of the last object column, which is what gets resampled, and their number."""
        return self.grouping.groups(self.design.closure(self.design.objects[-1:]))

    @property
    def sources(self) -> tuple[str, ...]:
        return source_names(self.design, self.terms)

    def describe(self, row: int | np.integer, columns: Iterable[str]) -> str:
        """A panel row's labels, as in "item 7, judge 'gpt'"."""
        return describe(self.ids, self.rows[row], columns)

    def labels(self, column: str, rows: Codes) -> pd.Index:
        """Some panel rows' labels in one column."""
        return self.ids[column].labels[self.ids[column].codes[self.rows[rows]]]

    def scored(self, outcome: int) -> np.ndarray:
        """An outcome's observed scores; for unordered labels, their positions."""
        column, scores = self.values[:, outcome], self.families[outcome].scores
        if scores is None:
            return column
        return np.append(scores, np.nan)[np.nan_to_num(column, nan=-1).astype(int)]

    def as_table(self) -> tuple[pd.DataFrame, Design]:
        """The rated rows with codes for ids, and a design under which they fit as this panel does."""
        table: dict[str, Any] = {c: coded.codes[self.rows] for c, coded in self.ids.items()}
        for outcome, family, column in zip(
            self.outcomes, self.families, self.values.T, strict=True
        ):
            table[outcome] = column
            if family.is_discrete:
                codes = np.nan_to_num(column, nan=-1).astype(int)
                table[outcome] = pd.Categorical.from_codes(codes, latent.levels(family))
        if self.calls is None:
            return pd.DataFrame(table), self.design
        return pd.DataFrame({**table, BATCH: self.calls.call}), self.design.with_batch(
            Batch(id=BATCH)
        )


def estimable_terms(design: Design, replicated: bool, has_calls: bool) -> tuple[Term, ...]:
    """The design's sources, any calls, then the residual: every column, and any replicate."""
    cell, call = frozenset(design.columns), [design.conditions | {CALL}] * has_calls
    if replicated:
        return (*design.terms, *call, cell | {REPLICATES})
    return (*(term for term in design.terms if term != cell), *call, cell)


def source_names(design: Design, terms: Sequence[Term]) -> tuple[str, ...]:
    """Names for `estimable_terms`."""
    return (*(CALL if CALL in term else design.name(term) for term in terms[:-1]), RESIDUAL)


def columns_of(
    data: Any, outcomes: Names | None, design: Design, more: Sequence[str] = ()
) -> tuple[tuple[str, ...], dict[str, pd.Series]]:
    """The outcomes' names, and the columns of a long table or an array that a fit reads."""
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
    if is_array(data):
        data = _long_table(data, names, design, more)
    calls_ids = (design.batch and design.batch.id) or ()
    wanted = [*more, *design.columns, *names, *(design.batch.columns if design.batch else ())]
    columns = frames.select(
        data, list(dict.fromkeys(wanted)), ids=[*more, *design.columns, *calls_ids]
    )
    if not 0 < len(columns[names[0]]) <= MAX_ROWS:
        raise DataError(
            f"The table has {len(columns[names[0]]):,} rows; a fit takes 1 to {MAX_ROWS:,}. "
            "Check any filter applied to it."
        )
    return names, columns


def is_array(data: Any) -> bool:
    return (hasattr(data, "ndim") and not hasattr(data, "columns")) or isinstance(data, list)


def build(data: Any, outcomes: Names | None, design: Design, family: FamilyLike) -> Panel:
    """Check a long table or an array against a design."""
    names, columns = columns_of(data, outcomes, design)
    panel = coded(names, columns, design, by_outcome(family, names))
    require_room(panel)
    return with_calls(panel, columns)


def coded(
    names: tuple[str, ...],
    columns: Mapping[str, pd.Series],
    design: Design,
    declared: Sequence[Family],
) -> Panel:
    """Ids and ratings as numbers, before any check of the cells or the calls."""
    ids = {column: Ids.of(column, columns[column]) for column in design.columns}

    def locate(row: int) -> str:
        return f"row {row + 1:,} ({describe(ids, row, design.columns)})"

    families, notes = list(declared), []
    values = np.empty((len(columns[names[0]]), len(names)))
    for index, (name, own) in enumerate(zip(names, declared, strict=True)):
        if own.is_discrete:
            values[:, index], families[index], remarks = label_codes(
                name, columns[name], own, locate
            )
            notes += remarks
        else:
            values[:, index] = outcome_columns.gaussian_scores(name, columns[name], own, locate)
            outcome_columns.require_variation(name, values[:, index], columns[name])

    rated = np.asarray(~np.isnan(values).all(axis=1))
    require_named(ids, rated)
    keep = slice(None) if rated.all() else rated
    grouping = Grouping.of(design, {column: own.part(keep) for column, own in ids.items()})
    replicates = int(np.bincount(grouping.groups(design.columns)[0]).max())
    rows = np.flatnonzero(rated)
    return Panel(
        design, names, tuple(families), values[keep], grouping, replicates, rows, ids, tuple(notes)
    )


def with_calls(panel: Panel, columns: Mapping[str, pd.Series]) -> Panel:
    """Check the design's `Batch` against the table, and add its calls."""
    design, grouping = panel.design, panel.grouping
    if design.batch is None:
        return panel
    rated, rows = np.zeros(len(columns[panel.outcomes[0]]), bool), grouping.rows
    rated[panel.rows] = True
    sources = {
        "the overall mean": grouping.groups(()),
        **dict(zip(panel.sources, map(grouping.groups, panel.terms), strict=True)),
        RESIDUAL: (np.arange(rows), rows),
    }
    found = calls.find(design, panel.ids, columns, rated, sources)
    if not found.absorbed:
        grouping = calls.with_calls(design, grouping, found)
    return replace(panel, grouping=grouping, calls=found)


def require_room(panel: Panel) -> None:
    """Refuse cells that hold more rows than the design declares."""
    if panel.replicates <= panel.design.replicates:
        return
    design, cells = panel.design, panel.grouping.groups(panel.design.columns)[0]
    rows_per_cell = np.bincount(cells)
    rows = np.flatnonzero(cells == cells[np.argmax(rows_per_cell[cells])])
    raise DataError(
        f"{panel.describe(rows[0], design.columns)} has {len(rows):,} ratings (rows "
        f"{listing(panel.rows[rows] + 1, most=4)}), but the design allows {design.replicates} in a "
        f"cell; {(rows_per_cell > design.replicates).sum():,} of {len(rows_per_cell):,} cells hold "
        f"more.\nIf they are repeated runs, pass replicates={len(rows)} to the design (--replicates "
        f"{len(rows)}). If another column tells them apart, add it to the facets. If they are "
        "accidental copies, remove them."
    )


def _long_table(
    array: Any, outcomes: Sequence[str], design: Design, more: Sequence[str]
) -> pd.DataFrame:
    """An array's axes are the design's columns, any replicates, then optionally the outcomes."""
    axes = [*more, *design.columns, *([REPLICATES] if design.replicates > 1 else [])]
    try:
        values: np.ndarray = np.ma.filled(np.ma.asarray(array, dtype=float), np.nan)
    except (TypeError, ValueError):
        raise DataError("An array must be rectangular and numeric. Pass a long table.") from None
    if values.ndim == len(axes) and len(outcomes) == 1:
        values = values[..., None]
    if values.ndim != len(axes) + 1 or values.shape[-1] != len(outcomes):
        raise DataError(
            f"The array has shape {np.shape(array)}, but its axes should be {listing(axes, 14)}, "
            f"then {plural(len(outcomes), 'outcome')} (optional if there is one). Reshape it, or "
            "pass a long table."
        )
    shape = values.shape[:-1]
    positions = np.indices(shape, dtype=np.int32).reshape(len(shape), math.prod(shape))
    table = dict(zip([*more, *design.columns], positions, strict=False))
    table.update(zip(outcomes, values.reshape(-1, len(outcomes)).T, strict=True))
    return pd.DataFrame(table, copy=False)
