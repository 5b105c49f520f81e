"""Ratings files, as people save them."""

import csv
import io
import os
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import pandas as pd

from gtjax.errors import DataError, quote, require_choice
from gtjax.tables import cells

_SAMPLE_LINES = 60


def read(
    source: str | os.PathLike[str], *, format: str | None = None, missing: Iterable[Any] = ()
) -> pd.DataFrame:
    """Read a table of ratings, one row for each.

    The separator, decimal commas and the encoding (UTF-8, UTF-16 or Windows-1252) are detected.
    Blank rows and a title above the header are skipped.

    Parameters
    ----------
    source
        The path of a CSV or TSV file.
    format
        ``"csv"`` or ``"tsv"``.
    missing
        Codes that mean "no rating", besides an empty cell, NA, N/A, NaN and null.
    """
    if format is not None:
        require_choice(format, ("csv", "tsv"), "format")
    codes = (
        list(missing)
        if isinstance(missing, Iterable) and not isinstance(missing, str)
        else [missing]
    )
    path = Path(source)
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise DataError(
            f"Cannot open {quote(str(path))}: {error.strerror}. Check the path."
        ) from None
    text = charset_normalizer.from_bytes(
        raw, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0
    ).best()
    if text is None:
        raise DataError(f"{quote(path.name)} is not a text file. Save it as CSV, in UTF-8.")
    try:
        return _delimited(io.StringIO(str(text), newline=None), codes)
    except (ValueError, csv.Error) as error:
        reason = str(error).strip().removeprefix("Error tokenizing data. C error: ")
        raise DataError(
            f"Cannot read {quote(path.name)}: {reason}.\nIt needs one header row, then one row for "
            "each rating, with quotes around any cell that holds the separator."
        ) from None


def _delimited(stream: io.StringIO, missing: list[Any]) -> pd.DataFrame:
    sample = [stream.readline() for _ in range(_SAMPLE_LINES)]
    dialect = clevercsv.Detector().detect("".join(sample), delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    header = _header_row(list(csv.reader(sample, delimiter=separator, skipinitialspace=True)))
    stream.seek(0)
    table = pd.read_csv(
        stream,
        sep=separator,
        header=None,
        skiprows=header,
        dtype=object,
        keep_default_na=False,
        skipinitialspace=True,
    )
    names = [str(name).strip() for name in table.iloc[0]]
    columns: dict[str, pd.Series] = {}
    for position, name in enumerate(names):
        if name in columns:
            raise ValueError(f"two columns are called {quote(name)}")
        column = table.iloc[1:, position]
        if name or column.str.strip().any():
            columns[name or f"column {position + 1}"] = column
    filled = pd.DataFrame(columns)
    filled = filled[(filled != "").any(axis=1)].reset_index(drop=True)
    if filled.empty:
        raise ValueError("there are no rows under the header")
    return filled.apply(cells.typed, missing=missing, decimal_comma=separator == ";")


def _header_row(rows: list[list[str]]) -> int:
    """The first row that is as full as most: a title above it has fewer cells."""
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        raise ValueError("it is empty")
    usual = max(statistics.multimode(count for count in filled if count))
    # An exported index column has no name.
    return next(
        index
        for index, (row, count) in enumerate(zip(rows, filled, strict=True))
        if count >= usual or (count > 1 and count + (not row[0].strip()) >= usual)
    )
