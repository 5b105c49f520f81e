"""Which ratings shared a call: read from the data, or cut from the order of the objects."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gtjax.declare.batch import Batch
from gtjax.declare.design import CALL, Design
from gtjax.errors import DataError, listing, plural, quote
from gtjax.panel.grouping import Codes, Grouping, combine, compact, first_rows, rank_within
from gtjax.panel.ids import Ids, describe, require_named
from gtjax.tables import cells

# A column of the engines' own: objects that are linked by calls, directly or through others.
BATCH = ":batch"


@dataclass(frozen=True, eq=False)
class Calls:
    """Each rated row's call and place in it. `absorbed` names a source that they coincide with."""

    call: Codes
    position: Codes
    recorded: bool
    absorbed: str | None

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.call)

    @property
    def note(self) -> str:
        """What became of the declaration."""
        low, high = self.sizes.min(), self.sizes.max()
        origin = "as recorded" if self.recorded else "inferred from the order of the objects"
        found = (
            f"{plural(len(self.sizes), 'call')} of {f'{low} to ' * int(low < high)}{high}, {origin}"
        )
        if self.absorbed:
            return (
                f"Calls are not modelled apart ({found}): they group the ratings just as "
                f"{self.absorbed} does, which holds their variance."
            )
        return f"Calls are modelled as the source {CALL} ({found})."


def find(
    design: Design,
    ids: Mapping[str, Ids],
    columns: Mapping[str, pd.Series],
    rated: np.ndarray,
    sources: Mapping[str, tuple[Codes, int]],
) -> Calls:
    """Check a declaration against the table. A failed rating keeps its place in its call."""
    batch = design.batch
    assert batch is not None
    own = {name: ids.get(name) or Ids.of(name, columns[name]) for name in batch.id or ()}
    every = {**ids, **own}
    require_named(every, rated)
    rows = np.flatnonzero(np.array([coded.codes >= 0 for coded in every.values()]).all(axis=0))
    table = Grouping.of(design, {column: coded.part(rows) for column, coded in ids.items()})
    order = _order(batch, columns, rows)
    if batch.id:
        call, count = combine((coded.part(rows) for coded in own.values()), len(rows))
        _require_proper(design, every, table, rows, call, count)
    else:
        call, order = _inferred(design, ids, table, rows, order)
    turn = np.argsort(np.argsort(order, kind="stable"))
    position = rank_within(call, turn, len(turn))[rated[rows]]
    call, count = compact(call[rated[rows]], len(rows))
    alike = (
        name
        for name, (codes, levels) in sources.items()
        if levels == count == combine([(codes, levels), (call, count)], len(call))[1]
    )
    return Calls(call, position, bool(batch.id), next(alike, None))


def with_calls(design: Design, grouping: Grouping, calls: Calls) -> Grouping:
    """A grouping with a column for the calls and, if they form several, for the batches."""
    owner, objects = grouping.groups(design.closure(design.objects))
    label = np.arange(objects)
    while True:
        by_call, joined = np.full(len(calls.sizes), objects), label.copy()
        np.minimum.at(by_call, calls.call, label[owner])
        np.minimum.at(joined, label[owner], by_call[calls.call])
        while not np.array_equal(joined, joined[joined]):
            joined = joined[joined]
        if np.array_equal(joined[label], label):
            break
        label = joined[label]
    batch, batches = compact(label[owner], objects)
    first = {BATCH: (batch, batches)} if batches > 1 else {}
    own = {column: (codes, grouping.sizes[column]) for column, codes in grouping.codes.items()}
    parts = first | own | {CALL: (calls.call, len(calls.sizes))}
    return Grouping(
        {c: codes for c, (codes, _) in parts.items()}, {c: n for c, (_, n) in parts.items()}
    )


def _order(batch: Batch, columns: Mapping[str, pd.Series], rows: Codes) -> np.ndarray:
    if batch.order is None:
        return rows.astype(float)
    order = cells.as_numbers(pd.Index(columns[batch.order]))[rows]
    if np.isnan(order).any():
        row = rows[np.argmax(np.isnan(order))]
        raise DataError(
            f"{quote(batch.order)} gives the order in a call, so it needs a number in every row; "
            f"row {row + 1:,} has {quote(columns[batch.order].iloc[row])}. Correct it."
        )
    return order


def _inferred(
    design: Design, ids: Mapping[str, Ids], table: Grouping, rows: Codes, order: np.ndarray
) -> tuple[Codes, np.ndarray]:
    """Consecutive objects share a call under each condition, and again in each repeat."""
    assert design.batch is not None and design.batch.size is not None
    owner, objects = table.groups(design.closure(design.objects))
    own = order[first_rows(owner, objects)]
    if design.batch.order and (changes := own[owner] != order).any():
        raise DataError(
            f"{quote(design.batch.order)} varies for "
            f"{describe(ids, rows[np.argmax(changes)], design.objects)}, so the calls cannot be "
            "inferred. Record each rating's call in a column, and name it in gt.Batch(id=)."
        )
    turn = np.argsort(np.argsort(own, kind="stable"))[owner]
    repeat = rank_within(table.groups(design.columns)[0], np.arange(len(rows)), len(rows))
    parts = [(turn // design.batch.size, objects), table.groups(design.facets), (repeat, len(rows))]
    return combine(parts, len(rows))[0], turn


def _require_proper(
    design: Design, ids: Mapping[str, Ids], table: Grouping, rows: Codes, call: Codes, count: int
) -> None:
    assert design.batch is not None
    named, first = list(design.batch.id or ()), first_rows(call, count)

    def label(row: np.integer, columns: list[str]) -> str:
        return describe(ids, rows[row], columns)

    for facet in (facet for facet in design.facets if facet in design.conditions):
        codes = ids[facet].codes[rows]
        if (stray := codes != codes[first][call]).any():
            row = np.argmax(stray)
            whole = [
                *(f for f in design.facets if f in design.conditions and f not in named),
                *named,
            ]
            raise DataError(
                f"The call with {label(row, named)} spans conditions: {label(first[call[row]], [facet])} "
                f"and {label(row, [facet])}. A call has one level of each facet. If call ids restart "
                f"in each condition, pass id=[{listing(whole, 14)}]."
            )
    seat, seats = combine([(call, count), table.groups(design.columns)], len(rows))
    if seats < len(rows):
        row = np.argmax(np.bincount(seat)[seat] > 1)
        raise DataError(
            f"The call with {label(row, named)} repeats {label(row, list(design.objects))}. A call "
            "rates each object once. If repeats were separate calls, add their column to id=."
        )
    sizes = np.bincount(call)
    if design.batch.size and sizes.max() > design.batch.size:
        raise DataError(
            f"The call with {label(first[np.argmax(sizes)], named)} holds {sizes.max():,} ratings, "
            f"which exceeds the size of {design.batch.size}. Raise the size, leave it out, or "
            "check id=."
        )
