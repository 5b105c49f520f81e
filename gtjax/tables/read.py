"""Ratings as people hold them, read into one long table."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gtjax.errors import DataError, quote, require_choice
from gtjax.tables import (
    delimited,
    documents,
    frames,
    inspect_ai,
    layouts,
    limits,
    patterns,
    raw,
    spreadsheets,
    values,
)
from gtjax.tables.cells import fold
from gtjax.tables.patterns import Fields, Pattern
from gtjax.tables.raw import RawTable

FORMATS = ("csv", "tsv", "xlsx", "parquet", "json", "jsonl", *documents.TOOLS)

_BY_SUFFIX = {
    **{name: name for name in ("xlsx", "parquet", "json", "jsonl")},
    **{"xlsm": "xlsx", "xls": "xlsx", "pq": "parquet", "ndjson": "jsonl"},
    "eval": "inspect",
}


def read(
    source: Any,
    *,
    format: str | None = None,
    wide: str | None = None,
    missing: Iterable[Any] | Mapping[str, Any] = (),
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read ratings into a long table, with one row for each.

    Parameters
    ----------
    source
        A path; a pattern such as ``"runs/{judge}/{prompt}.jsonl"``, whose fields become columns;
        or a pandas, polars or pyarrow table.
    format
        ``"csv"``, ``"tsv"``, ``"xlsx"``, ``"parquet"``, ``"json"``, ``"jsonl"``, ``"inspect"``,
        ``"promptfoo"`` or ``"labelstudio"``. By default the suffix decides, and an evaluation log
        is known by its structure.
    wide
        A pattern such as ``"{judge}_run{run}"``. The columns that match are stacked into
        ``score``, and the fields become columns. A field called ``{score}`` names the outcome.
    missing
        Codes that mean "no rating", besides an empty cell, NA, N/A, NaN and null. A dict gives
        them by column.
    sheet
        The sheet of a workbook that has several, or a pattern such as ``"{judge}"`` to stack them.

    Examples
    --------
    >>> table = {"item": ["q1", "q2"], "a_run1": [4, 2], "a_run2": [5, -1]}
    >>> read(table, wide="{judge}_run{run}", missing=[-1])
      item judge  run  score
    0   q1     a    1    4.0
    1   q1     a    2    5.0
    2   q2     a    1    2.0
    3   q2     a    2    NaN
    """
    if format is not None:
        format = fold(format).removeprefix(".")
        require_choice(format, FORMATS, "format")
    if not isinstance(wide, str | None):
        raise DataError(f"wide takes a pattern such as '{{judge}}_run{{run}}'; got {quote(wide)}.")
    layout = None if wide is None else Pattern(wide.strip())
    if isinstance(source, str | os.PathLike):
        table = _from_files(os.fspath(source), format, layout, sheet)
    else:
        table = _long(frames.to_table(source), layout, {})
    return values.to_frame(table, _codes_by_column(missing, table))


def _from_files(
    source: str, format: str | None, layout: Pattern | None, sheet: str | None
) -> RawTable:
    tables, rows = {}, 0
    for path, fields in patterns.files(source).items():
        with _naming(path):
            for name, (table, own) in _sheets(path, format, sheet).items():
                table = raw.labelled(_long(table, layout, own), fields)
                tables[f"{path} {name}".strip()], rows = table, rows + table.rows
                limits.require_size(rows, len(table.columns))
    return raw.stacked(tables)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    """Say which file an error is about."""
    try:
        yield
    except OSError as error:
        step = "Check the path."
        if path.is_dir():
            step = f"For the files in it, pass a pattern such as {str(path / '{judge}.csv')!r}."
        raise DataError(f"Cannot open {str(path)!r}: {error.strerror or error}. {step}") from None
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}. {error}") from None
    except pa.ArrowInvalid as error:
        raise DataError(
            f"Cannot read {str(path)!r}: {error}. Check that every quote is closed, and that no row "
            f"is longer than the limit of {limits.MAX_ROW_BYTES:,} bytes."
        ) from None
    except ValueError as error:  # Such as half a surrogate pair, or an integer of 5,000 digits.
        raise DataError(f"Cannot read {str(path)!r}: {error}. Correct that value.") from None


def _long(table: RawTable, layout: Pattern | None, fields: Fields) -> RawTable:
    if not table.rows:
        raise DataError("It has no rows of ratings. Check that it is the right table.")
    return raw.labelled(table if layout is None else layouts.lengthened(table, layout), fields)


def _sheets(
    path: Path, format: str | None, sheet: str | None
) -> dict[str, tuple[RawTable, Fields]]:
    """A file's tables by name. Only a workbook has several."""
    if (size := path.stat().st_size) > limits.MAX_BYTES:
        raise DataError(
            f"It has {size:,} bytes; the limit is {limits.MAX_BYTES:,}. Keep only the ids and the "
            "ratings, or split it and pass a pattern."
        )
    suffix = path.suffix.lower().removeprefix(".")
    kind = format or _BY_SUFFIX.get(suffix, "csv")
    if kind == "xlsx":
        return spreadsheets.read(path, sheet)
    if sheet is not None:
        raise DataError("It is not a workbook, so it has no sheets. Leave sheet out.")
    if kind == "parquet":
        table = frames.read_parquet(path)
    elif kind == "inspect" and suffix == "eval":
        table = inspect_ai.read_archive(path)
    elif kind in ("csv", "tsv"):
        table = delimited.read(_utf8(path), "\t" if format == "tsv" else delimited.SEPARATORS)
    else:
        table = documents.read(_utf8(path).decode(), format)
    return {"": (table, {})}


def _utf8(path: Path) -> bytes:
    import charset_normalizer

    text = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0, preemptive_behaviour=False
    ).best()
    if text is None or "\0" in str(text):
        raise DataError(
            "It is not text in UTF-8, UTF-16 or Windows-1252, or holds a NUL character. Name its "
            "format, or save it as CSV in UTF-8."
        )
    return bytes(text.raw) if text.encoding == "utf_8" and not text.bom else str(text).encode()


def _codes_by_column(missing: Any, table: RawTable) -> dict[str, list[Any]]:
    if not isinstance(missing, Mapping):
        missing = dict.fromkeys(table.columns.keys() - table.ids, _as_list(missing))
    names = list(table.columns)
    return {names[frames.position(name, names)]: _as_list(missing[name]) for name in missing}


def _as_list(codes: Any) -> list[Any]:
    if codes is None:
        return []
    return list(codes) if isinstance(codes, Iterable) and not isinstance(codes, str) else [codes]
