"""A table whose text is still as it was written, and how several become one.

Types are settled only once every file is in, so that `001` in one file and `1` in the next are
seen together.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gtjax.errors import DataError, listing, quote
from gtjax.tables import limits
from gtjax.tables.cells import fold

TEXT = pa.large_string()


@dataclass(frozen=True)
class RawTable:
    """Columns of text, or of whatever type a frame gave them."""

    columns: Mapping[str, pa.ChunkedArray]
    ids: frozenset[str] = frozenset()  # Columns known not to hold ratings.
    decimal_comma: bool = False  # Whether 1,234 is known to be a decimal.
    is_log: bool = False

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def text_column(values: Sequence[Any]) -> pa.ChunkedArray:
    """Python values as a column of text."""
    return pa.chunked_array([pa.array(list(map(cell_text, values)), TEXT)])


def cell_text(value: Any) -> str | None:
    """A Python value as the text that a CSV file would hold."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float):
        return None if value != value else str(value).removesuffix(".0")
    return str(value)


def joined(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Columns end to end: as text, unless they agree on their type and any order of levels."""
    chunks = [chunk for part in parts for chunk in part.chunks]
    filled = [chunk for chunk in chunks if chunk.null_count < len(chunk)] or chunks
    first = filled[0]
    alike = all(
        chunk.type == first.type
        and (not pa.types.is_dictionary(first.type) or chunk.dictionary.equals(first.dictionary))
        for chunk in filled
    )
    kind = first.type if alike else TEXT
    return pa.chunked_array(
        [c.cast(kind) if c.null_count < len(c) else pa.nulls(len(c), kind) for c in chunks], kind
    )


def labelled(table: RawTable, fields: Mapping[str, str]) -> RawTable:
    """A table with a column for each field of the name of its file or sheet."""
    own = {fold(name): name for name in table.columns}
    others = dict(table.columns)
    for field, label in fields.items():
        if fold(field) not in own:
            continue
        inside = pc.unique(others.pop(own[fold(field)]).cast(TEXT)).drop_null().to_pylist()
        if differing := [value for value in inside if fold(value) not in ("", fold(label))]:
            raise DataError(
                f"Its name gives {field} {quote(label)}, but its column {quote(own[fold(field)])} "
                f"holds {listing(differing, 3)}. Give the pattern's field another name."
            )
    added = {
        field: pa.chunked_array([pa.repeat(pa.scalar(label, TEXT), table.rows)])
        for field, label in fields.items()
    }
    return replace(table, columns=added | others, ids=table.ids.union(fields))


def stacked(tables: Mapping[str, RawTable]) -> RawTable:
    """Named tables, one under another. A column that only some have is empty in the rest."""
    if len(tables) == 1:
        return next(iter(tables.values()))
    spelling: dict[str, str] = {}
    by_key = {name: _by_folded_name(name, table) for name, table in tables.items()}
    for table in tables.values():
        spelling = {fold(name): name for name in table.columns} | spelling
    keys = list(dict.fromkeys(key for columns in by_key.values() for key in columns))
    limits.require_size(sum(table.rows for table in tables.values()), len(keys))
    _require_no_renaming({n: by_key[n] for n in tables if not tables[n].is_log}, spelling)
    columns = {
        spelling[key]: joined(
            [
                by_key[name][key] if key in by_key[name] else pa.chunked_array([pa.nulls(t.rows)])
                for name, t in tables.items()
            ]
        )
        for key in keys
    }
    return RawTable(
        columns,
        frozenset(spelling[fold(name)] for table in tables.values() for name in table.ids),
        all(table.decimal_comma for table in tables.values()),
        all(table.is_log for table in tables.values()),
    )


def _by_folded_name(name: str, table: RawTable) -> dict[str, pa.ChunkedArray]:
    columns = {fold(column): values for column, values in table.columns.items()}
    if twins := [c for c in table.columns if columns[fold(c)] is not table.columns[c]]:
        raise DataError(
            f"{quote(name)} has several columns like {quote(twins[0])}, which differ only in case. "
            "Rename all but one."
        )
    return columns


def _require_no_renaming(keys: Mapping[str, Collection[str]], spelling: Mapping[str, str]) -> None:
    """Two files that each have a column of their own may well mean one column by both."""
    widest = max(keys, key=lambda name: len(keys[name]), default="")
    for name, own in keys.items():
        if extra := [spelling[key] for key in own if key not in keys[widest]]:
            lacking = [spelling[key] for key in keys[widest] if key not in own]
            raise DataError(
                f"{quote(name)} has {listing(extra)} where {quote(widest)} has {listing(lacking)}. "
                "If they are the same, name them alike; if not, read these apart and join them "
                "with pandas.concat."
            )
