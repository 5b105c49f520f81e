"""Columns of text become numbers where that loses nothing, and missing ratings become NaN.

A reader cannot know which columns are ids, so `001`, and `1.1` beside `1.10`, stay text, and so
does `NA` among other text. A fit reads such cells again once it knows that they are ratings.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gtjax.tables import cells
from gtjax.tables.raw import TEXT, RawTable

# The key in a frame's `attrs` under which `to_frame` says what it read as missing.
BLANKED = "gtjax_blanked"

_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"
_SPACE = " \t\r\n\u00a0\u2007\u200b\u202f\u3000\ufeff"


class _Column(NamedTuple):
    values: pd.Series
    blanked: Sequence[str | None] = ()  # Every spelling that became NaN.


def to_frame(table: RawTable, missing: Mapping[str, Sequence[Any]]) -> pd.DataFrame:
    """The table with its types settled. `missing` has the user's codes by column."""

    def settle(name: str) -> _Column:
        column, codes = table.columns[name], missing.get(name, ())
        return _settled(column, codes, name in table.ids, table.decimal_comma)

    columns = dict(zip(table.columns, _in_parallel(settle, table.columns), strict=True))
    frame = pd.DataFrame({name: column.values for name, column in columns.items()}, copy=False)
    # With one spelling for all its gaps, a column can be put back whatever rows are left of it.
    blanked = {n: c.blanked[0] for n, c in columns.items() if len(c.blanked) == 1 and c.blanked[0]}
    if blanked:
        frame.attrs[BLANKED] = blanked
    return frame


def restored(column: pd.Series, spelling: str) -> pd.Series:
    """A column that proved to hold ids, with the id that was taken for a missing rating."""
    text = pa.chunked_array([pa.array(column, from_pandas=True)]).cast(TEXT).fill_null(spelling)
    return _settled(text, (), is_id=True, decimal_comma=False).values


def _settled(
    column: pa.ChunkedArray, missing: Sequence[Any], is_id: bool, decimal_comma: bool
) -> _Column:
    if column.type != TEXT and not missing:
        nullable = {pa.bool_(): pd.BooleanDtype()} if column.null_count else {}
        return _Column(column.to_pandas(types_mapper=nullable.get))
    if pa.types.is_dictionary(column.type):
        labels = column.to_pandas()
        levels = labels.cat.categories
        text = pa.array(levels.astype(str), TEXT)
        declared = _declared(pc.utf8_lower(text), cells.as_numbers(levels), missing)
        return _Column(labels.cat.remove_categories(levels[declared]))
    column = column.cast(TEXT)
    if not missing and _is_plain_text(column):
        return _Column(column.to_pandas())
    if not is_id and (measurements := _measurements(column, missing)) is not None:
        return _Column(measurements)
    return _from_text(column, missing, is_id, decimal_comma)


def _is_plain_text(column: pa.ChunkedArray) -> bool:
    """Labels with nothing to trim, blank or convert, which need not be looked at one by one."""
    first = pc.utf8_lower(column[:100])
    words = ~(_matches(first, _NUMBER) | _among(first, cells.MISSING | {"true", "false"}))
    if column.null_count or not words.any() or pc.min(pc.binary_length(column)).as_py() == 0:
        return False
    # As signed bytes, all but ASCII is negative. Spaces, quotes and the comma sort before "-".
    texts = (np.frombuffer(chunk.buffers()[2], np.int8) for chunk in column.chunks if len(chunk))
    return all(text.min() >= ord("-") for text in texts)


def _measurements(column: pa.ChunkedArray, missing: Sequence[Any]) -> pd.Series | None:
    """Numbers with long fractions, which are not ids, and too many to look at one by one."""
    if not _matches(column[:100], r"^-?\d\d?\.\d{4}|\d\.\d{6}").any():
        return None
    gaps = pa.array(["", "NA", "N/A", "null", *map(str, missing)], TEXT)

    def parse(text: pa.Array) -> pa.Array:
        absent = pc.is_in(text, gaps)
        return (pc.if_else(absent, None, text) if absent.true_count else text).cast(pa.float64())

    try:
        parts = _in_parallel(parse, column.chunks)
    except pa.ArrowInvalid:
        return None
    numbers = pa.chunked_array(parts).to_pandas()
    return numbers.mask(numbers.isin(_numeric(missing))) if missing else numbers


def _in_parallel(function: Callable[[Any], Any], inputs: Iterable[Any]) -> list[Any]:
    """Arrow works without the interpreter's lock, so threads help."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, inputs))


def _from_text(
    column: pa.ChunkedArray, missing: Sequence[Any], is_id: bool, decimal_comma: bool
) -> _Column:
    """Each distinct spelling is read once."""
    encoded = pc.dictionary_encode(column, null_encoding="encode").combine_chunks()
    codes, written = encoded.indices.to_numpy(), encoded.dictionary.fill_null("")
    if not missing and pc.all(pc.ascii_is_decimal(written)).as_py():
        lengths, padded = pc.binary_length(written).to_numpy(), pc.starts_with(written, "0")
        if lengths.max() < 16 and not (padded.to_numpy(False) & (lengths > 1)).any():
            return _Column(pd.Series(written.cast(pa.int64()).to_numpy().take(codes), copy=False))
    if not pc.all(pc.string_is_ascii(written)).as_py():
        # An accent typed as one character or as two is the same accent.
        written = pa.array(pd.Series(written.to_pylist()).str.normalize("NFC"), TEXT)
    trimmed = pc.utf8_trim(written, _SPACE)
    if not trimmed.equals(written):
        # After a typed space, the parser takes quotes for part of the cell.
        trimmed = pc.utf8_trim(pc.replace_substring_regex(written, r'^ +"(.*)" *$', r"\1"), _SPACE)
    folded = pc.utf8_lower(trimmed)
    digits = _with_decimal_points(folded, decimal_comma)
    is_number = pc.match_substring_regex(digits, _NUMBER)
    numbers = pc.if_else(is_number, digits, None).cast(pa.float64()).to_numpy(False)
    empty = _among(folded, [""]) | _declared(folded, numbers, missing)
    absent = empty if is_id else empty | _among(folded, cells.MISSING)

    def spellings(chosen: np.ndarray) -> list[str | None]:
        return pc.unique(trimmed.filter(chosen)).to_pylist()

    if not absent.all() and (absent | _among(folded, ["true", "false"])).all():
        truth = pd.arrays.BooleanArray(_among(folded, ["true"])[codes], absent[codes])
        return _Column(pd.Series(truth, dtype="boolean" if absent.any() else bool))
    present = numbers[~absent]
    numeric = not np.isnan(present).any()
    if numeric and _is_lossless(digits.filter(~absent), present):
        whole = not absent.any() and np.all(np.isfinite(present) & (present == present.round()))
        values = numbers.astype(np.int64) if whole else np.where(absent, np.nan, numbers)
        return _Column(pd.Series(values.take(codes), copy=False), spellings(absent))
    labels = trimmed
    if not digits.equals(folded):
        labels = pc.if_else(is_number, digits, labels)
    # Labels that differ only in space are kept apart, for the fit to ask which was meant.
    if not trimmed.equals(written) and not numeric and _has_twins(trimmed, written, ~absent):
        labels = written
    labels = pc.if_else(empty, None, labels)
    text = column if labels.equals(encoded.dictionary) else labels.take(encoded.indices)
    return _Column(text.to_pandas(), spellings(empty))


def _has_twins(trimmed: pa.Array, written: pa.Array, chosen: np.ndarray) -> bool:
    return len(pc.unique(trimmed.filter(chosen))) < len(pc.unique(written.filter(chosen)))


def _is_lossless(digits: pa.Array, numbers: np.ndarray) -> bool:
    """Whether numbers would show every id as it was written, and keep them all apart."""
    if _matches(digits, r"^0\d").any() or (np.abs(numbers[np.isfinite(numbers)]) >= 2**53).any():
        return False
    distinct = len(pd.unique(numbers))
    # 7 and 7.0 are one id that has been through a column of floats, and rounding leaves -0.0.
    return distinct == len(numbers) or distinct == len(
        pc.unique(pc.replace_substring_regex(digits, r"^-(0)(?:\.0*)?$|\.0*$", r"\1"))
    )


def _with_decimal_points(text: pa.Array, decimal_comma: bool) -> pa.Array:
    """Turn 3,5 into 3.5, unless a comma or a point could be grouping thousands."""
    if not pc.any(pc.match_substring_regex(text, "[,\u2212]")).as_py():
        return text
    text = pc.replace_substring(text, "\u2212", "-")
    commas = _matches(text, r"^[-+]?\d*,\d+(e[-+]?\d+)?$")
    points = _matches(text, r"^[-+]?\d*\.\d")
    grouped = _matches(text, _THOUSANDS % ",") | _matches(text, _THOUSANDS % r"\.")
    if points.any() and grouped.any():
        return text
    if not decimal_comma and grouped[commas].all():
        return text
    return pc.if_else(commas, pc.replace_substring(text, ",", "."), text)


def _declared(folded: pa.Array, numbers: np.ndarray, missing: Sequence[Any]) -> np.ndarray:
    """Where the user's codes are: -1 is also -1.0, and 'skip' is also 'Skip'."""
    words = [str(code).strip().lower() for code in missing]
    return _among(folded, words) | np.isin(numbers, _numeric(missing))


def _numeric(codes: Sequence[Any]) -> np.ndarray:
    return cells.as_numbers(pd.Index([str(code) for code in codes], dtype=object))


def _among(text: pa.Array | pa.ChunkedArray, words: Iterable[str]) -> np.ndarray:
    return np.asarray(pc.is_in(text, pa.array(list(words), TEXT)), dtype=bool)


def _matches(text: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False), dtype=bool)
