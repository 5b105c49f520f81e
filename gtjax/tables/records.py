"""Nested records become rows: {"scores": {"tone": [4, 5]}} gives scores.tone.1 and scores.tone.2."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gtjax.errors import DataError, listing, quote
from gtjax.tables import limits
from gtjax.tables.cells import fold
from gtjax.tables.raw import RawTable, text_column

Record = Mapping[str, Any]


def to_table(records: Sequence[Record]) -> RawTable:
    """A row for each record. Keys that differ only in case are one, unless a record has both."""
    found: dict[str, dict[int, Any]] = {}
    for row, record in enumerate(records):
        _gather(record.items(), "", 1, row, found)
        limits.require_size(len(records), len(found))
    columns: dict[str, dict[int, Any]] = {}
    spelling: dict[str, str] = {}
    parents = {name.rpartition(".")[0] for name in found}
    for name, values in found.items():
        first = spelling.setdefault(fold(name), name)
        if first != name and columns[first].keys().isdisjoint(values):
            columns[first].update(values)
        else:
            columns[name] = values
    for name in parents.intersection(columns):
        # A null where other records have an object or a list is a gap, not a column.
        if all(value is None for value in columns[name].values()):
            del columns[name]
    rows = range(len(records))
    return RawTable({name: text_column(list(map(c.get, rows))) for name, c in columns.items()})


def from_log(rows: Sequence[Record], ids: Iterable[str]) -> RawTable:
    """The table of an evaluation log, whose id columns are known."""
    return RawTable(to_table(rows).columns, frozenset(ids), is_log=True)


def plain(fields: Record | None) -> Record:
    """The fields that could name a group. Lists and objects would make columns without end."""
    return {key: v for key, v in (fields or {}).items() if not isinstance(v, list | dict)}


def outcomes(values: Record, reserved: Iterable[str]) -> dict[str, Any]:
    """Ratings by the user's names, with `score.` before any that a fixed column has taken."""
    taken = set(reserved)
    return {f"score.{key}" if fold(key) in taken else key: values[key] for key in values}


def _gather(
    pairs: Iterable[tuple[Any, Any]],
    prefix: str,
    depth: int,
    row: int,
    found: dict[str, dict[int, Any]],
) -> None:
    if depth > limits.MAX_DEPTH:
        raise limits.too_deep()
    for key, value in pairs:
        name = prefix + str(key).strip()
        if isinstance(value, dict):
            _gather(value.items(), f"{name}.", depth + 1, row, found)
        elif isinstance(value, (list, tuple, np.ndarray)):
            _gather(enumerate(value, 1), f"{name}.", depth + 1, row, found)
        elif (first := found.setdefault(name, {}).setdefault(row, value)) is not value:
            raise DataError(
                f"Record {row + 1:,} has two values for {quote(name)}: {listing([first, value])}. "
                "Rename one of the keys."
            )
