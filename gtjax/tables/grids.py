"""Finding the table in a grid of cells: its header, and the rows and columns that hold data."""

import itertools
import statistics
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gtjax.errors import DataError, quote
from gtjax.tables import cells, limits
from gtjax.tables.raw import TEXT, RawTable

# The header is looked for among this many rows.
SAMPLE_ROWS = 60


def empty() -> DataError:
    return DataError("It is empty, or starts with nothing but blank rows. Check the file.")


def header_row(rows: Sequence[Sequence[str]]) -> int:
    """The first row that is as full as most: a title above it has fewer cells."""
    filled = [[cell for cell in row if cell.strip()] for row in rows]
    if not any(filled):
        raise empty()
    occupied = [index for index, row in enumerate(filled) if row]
    # A preamble may be longer than a short table, so the lower half of the rows sets the norm.
    lower = [len(filled[index]) for index in occupied[len(occupied) // 2 :]]
    usual = statistics.median_high([count for count in lower if count > 1] or lower)
    first = next(index for index in occupied if len(filled[index]) >= usual)
    # A header with an unnamed column, such as an exported index, is less full than its data.
    above = first - 1
    if first and len(filled[above]) > (usual > 2 or bool(rows[above] and rows[above][0].strip())):
        is_indexed = not rows[above][0].strip() and len(filled[above]) == usual - 1
        if is_indexed or (2 * len(filled[above]) > usual and _is_data(rows[first], rows[first:])):
            return above
    return first


def _is_data(row: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Whether a row has a number, or a label that other rows have in the same column."""
    others = (other for other in rows if any(map(str.__ne__, row, other)))
    recurs = any(a == b and a.strip() for other in others for a, b in zip(row, other, strict=False))
    return recurs or not np.isnan(cells.as_numbers(pd.Index(row))).all()


def from_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> RawTable:
    """The table of rows that are no longer than their header. Short ones end in empty cells."""
    limits.require_size(len(rows), len(header))
    columns = itertools.zip_longest(header, *rows, fillvalue="")
    return from_columns(
        header,
        [pa.chunked_array([pa.array(c[1:], TEXT)]) for c in itertools.islice(columns, len(header))],
    )


def from_columns(header: Sequence[str], columns: Sequence[pa.ChunkedArray]) -> RawTable:
    """The table without its blank rows, unnamed blank columns and repeats of its header."""
    named: dict[str, pa.ChunkedArray] = {}
    for position, (heading, column) in enumerate(zip(header, columns, strict=True)):
        name = " ".join(heading.replace("\ufeff", "").split())
        if name in named:
            raise DataError(f"Two columns are called {quote(name)}. Rename one of them.")
        if name or not _equals(column, "").all():
            named[name or f"column {position + 1}"] = column
    limits.require_size(len(columns[0]), len(named))
    table = pa.table(named)
    if len(spare := _spare_rows(table)):
        table = table.filter(~np.isin(np.arange(len(table)), spare))
    _require_no_summary(table)
    return RawTable(dict(zip(named, table.columns, strict=True)))


def _equals(column: pa.ChunkedArray, text: str) -> np.ndarray:
    return np.asarray(pc.equal(pc.utf8_trim(column, " \t\u00a0\ufeff"), text), dtype=bool)


def _spare_rows(table: pa.Table) -> np.ndarray:
    """Rows that are blank, or the header again, as files leave when they are pasted together."""
    first, last = table.columns[0], table.columns[-1]
    # Only text that is empty or starts with space sorts before "!".
    suspects = pc.or_(pc.less(first, "!"), pc.equal(last, table.column_names[-1]))
    rows = np.flatnonzero(np.asarray(suspects, dtype=bool))
    if not len(rows):
        return rows
    part = table.take(rows)
    blank = [_equals(column, "") for column in part.columns]
    again = [
        _equals(column, name) | (unfilled & name.startswith("column "))
        for name, column, unfilled in zip(part.column_names, part.columns, blank, strict=True)
    ]
    return rows[np.all(blank, axis=0) | np.all(again, axis=0)]


def _require_no_summary(table: pa.Table) -> None:
    """A row of totals under a table would be fitted as one more item. SD, Min and Max may follow."""
    for row in table[-6:].to_pylist():
        name, label = next((cell for cell in row.items() if cell[1].strip()), ("", ""))
        is_summary = cells.fold(label).removesuffix(":") in cells.SUMMARIES
        if is_summary and pc.sum(pc.equal(table[name], label)).as_py() == 1:
            raise DataError(
                f"The row {quote(label)} at its end looks like a summary of the ratings. Remove "
                f"that row or, if it is a real {name}, give it another name."
            )
