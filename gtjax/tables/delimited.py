"""CSV and TSV, as spreadsheets save them and as people type them."""

import csv
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gtjax.errors import DataError, plural, quote
from gtjax.tables import grids, limits
from gtjax.tables.raw import TEXT, RawTable

SEPARATORS = ",;\t|"

_SAMPLE_CHARACTERS = 20_000


def read(content: bytes, separators: str) -> RawTable:
    """The table in UTF-8 text whose separator is one of `separators`."""
    import clevercsv

    sample = "".join(itertools.islice(_lines(content), grids.SAMPLE_ROWS))[:_SAMPLE_CHARACTERS]
    if not sample.strip():
        raise grids.empty()
    # Only the double quote quotes here; the detector would also try the apostrophe.
    dialect = clevercsv.Detector().detect(sample.replace("'", ""), delimiters=list(separators))
    if dialect is None or not (separator := dialect.delimiter):
        raise DataError(
            "Its columns cannot be told apart. Save it as CSV, with a header row and one separator "
            "throughout: a comma, a semicolon, a tab or a bar."
        )
    with _cells_of_any_length():
        reader = csv.reader(_lines(content), delimiter=separator, skipinitialspace=True)
        top = [(row, reader.line_num) for row in itertools.islice(reader, grids.SAMPLE_ROWS)]
        header, line = top[grids.header_row([row for row, _ in top])]
        limits.require_size(1, len(header))
        start = sum(len(text.encode()) for text in itertools.islice(_lines(content), line))
        body, quoted = pa.py_buffer(content)[start:], b'"' in content
        columns = _columns(body, separator, len(header), quoted)
    if quoted and any(map(_has_line_breaks, columns)):
        _require_closed_quotes(content, separator)
    return replace(grids.from_columns(header, columns), decimal_comma=separator == ";")


def _lines(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


@contextmanager
def _cells_of_any_length() -> Iterator[None]:
    """A judge's reasoning can be longer than the csv module allows by default."""
    before = csv.field_size_limit(limits.MAX_BYTES)
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _has_line_breaks(column: pa.ChunkedArray) -> bool:
    texts = (chunk.buffers()[2].to_pybytes() for chunk in column.chunks if len(chunk))
    return any(b"\n" in text or b"\r" in text for text in texts)


def _require_closed_quotes(content: bytes, separator: str) -> None:
    """A stray quote is harmless within a line, but across lines it would swallow ratings."""
    ends = rf"\x{ord(separator):02x}\r\n"
    within_line = rf'"(?:[^"\r\n]|"")*"[^"{ends}][^{ends}]*'
    cell = rf'(?:"(?:[^"]|"")*" *|{within_line}|(?:[^"{ends}][^{ends}]*)?)'
    bounds = pa.py_buffer(np.array([0, len(content)], np.int64))
    whole = pa.Array.from_buffers(pa.large_binary(), 1, [None, bounds, pa.py_buffer(content)])
    if not pc.match_substring_regex(whole, rf"\A{cell}(?:[{ends}]{cell})*\z")[0].as_py():
        sound = pc.extract_regex(whole, rf"\A(?P<rows>(?:{cell}[{ends}])*)")
        line = len((sound[0]["rows"].as_py() + b'"').splitlines())
        raise DataError(
            f"A quote opens in line {line:,} and is not closed. Close it, and write any quote "
            'inside a quoted cell twice ("").'
        )


def _columns(
    body: pa.Buffer, separator: str, width: int, quoted: bool, threads: bool = True
) -> list[pa.ChunkedArray]:
    """Every cell as text. A row that stops short ends in empty cells."""
    names, uneven = list(map(str, range(width))), []

    def set_aside(row: arrow_csv.InvalidRow) -> str:
        uneven.append(row)
        return "skip"

    table = arrow_csv.read_csv(
        body if body.size else pa.py_buffer(b"\n"),
        arrow_csv.ReadOptions(
            use_threads=threads, block_size=limits.MAX_ROW_BYTES, column_names=names
        ),
        arrow_csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=quoted,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        arrow_csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
    )
    if not uneven:
        return table.columns
    if threads:  # Arrow numbers its rows only when it reads them in turn.
        return _columns(body, separator, width, quoted, threads=False)
    cells = zip(*(_fitted(row, separator, width) for row in uneven), strict=True)
    table = pa.concat_tables([table, pa.table([pa.array(c, TEXT) for c in cells], names)])
    is_uneven = np.isin(np.arange(len(table)), [row.number - 1 for row in uneven])
    return table.take(np.argsort(np.argsort(is_uneven, kind="stable"))).columns


def _fitted(row: arrow_csv.InvalidRow, separator: str, width: int) -> list[str]:
    cells = next(csv.reader(io.StringIO(row.text), delimiter=separator, skipinitialspace=True))
    if "".join(cells[width:]).strip():
        raise DataError(
            f"Row {row.number:,} under the header has {plural(len(cells), 'cell')}, but the header "
            f"has {width:,}: {quote(row.text)}. Name every column, and put quotes around any cell "
            f"that holds {separator!r}."
        )
    return (cells + [""] * width)[:width]
