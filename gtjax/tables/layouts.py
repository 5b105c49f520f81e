"""A wide table, with a column for each judge or run, becomes a long one."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gtjax.errors import DataError, listing, quote
from gtjax.tables import cells, limits
from gtjax.tables.patterns import Fields, Pattern
from gtjax.tables.raw import TEXT, RawTable, joined, text_column

# The column that ratings are stacked into. As a field, it names an outcome in place of a level.
SCORE = "score"

_ID_NAME = re.compile(r"(^|[\W_])id$", re.IGNORECASE)
_OBJECT_NAMES = ("item", "subject", "target", "person", "sample", "case", "question", "index")


def lengthened(table: RawTable, pattern: Pattern) -> RawTable:
    """A row for each row of the table and each combination of fields in its column names."""
    matched = _rating_columns(table, pattern)
    facets = [name for name in pattern.names if name != SCORE]
    slots: dict[tuple[str, ...], dict[str, str]] = {}
    spelling: dict[tuple[str, str], str] = {}
    for column, written in matched.items():
        # Column names match in any case, so GPT_run1 and gpt_run2 are one judge's.
        fields = {
            field: spelling.setdefault((field, cells.fold(label)), label)
            for field, label in ({SCORE: SCORE} | written).items()
        }
        outcome, slot = fields[SCORE], slots.setdefault(tuple(map(fields.__getitem__, facets)), {})
        if slot.setdefault(outcome, column) != column:
            raise DataError(
                f"{quote(pattern.text)} does not tell {listing([slot[outcome], column])} apart. "
                "Add a field for what differs or, if that is only letter case, rename one."
            )
    outcomes = [label for (field, _), label in spelling.items() if field == SCORE]
    kept = [name for name in table.columns if name not in matched]
    _require_new_names([*facets, *outcomes], kept, pattern)
    limits.require_size(table.rows * len(slots), len(kept) + len(facets) + len(outcomes))

    row, place = np.divmod(np.arange(table.rows * len(slots)), len(slots))
    columns = {name: table.columns[name].take(row) for name in kept}
    for facet, labels in zip(facets, zip(*slots, strict=True), strict=True):
        columns[facet] = text_column(labels).take(place)
    blank = pa.chunked_array([pa.nulls(table.rows)])
    for outcome in outcomes:
        parts = [table.columns[s[outcome]] if outcome in s else blank for s in slots.values()]
        columns[outcome] = joined(parts).take(place * table.rows + row)
    return replace(table, columns=columns, ids=frozenset([*kept, *facets]))


def _rating_columns(table: RawTable, pattern: Pattern) -> dict[str, Fields]:
    if not pattern.names:
        raise DataError(
            f"wide={quote(pattern.text)} has no field. Put a name in braces for the part that "
            "differs between columns, as in '{judge}_run{run}'."
        )
    names = list(table.columns)
    if not pattern.listed:
        names = [name for name in names if not _ID_NAME.search(name)]
    if not pattern.listed and not "".join(pattern.parts[::2]):
        names = _after_the_id(table, names, pattern)
    if not (matched := pattern.fields_of(names)):
        raise DataError(
            f"No column matches wide={quote(pattern.text)}. The columns are "
            f"{listing(table.columns, 20)}. Correct the pattern."
        )
    if len(matched) == len(table.columns):
        raise DataError(
            f"Every column matches wide={quote(pattern.text)}, so none says what was rated. Add a "
            f"column called 'id'. If {quote(next(iter(matched)))} is that column, "
            f"{_list_them(pattern)}"
        )
    _require_none_left_out([name for name in names if name not in matched], matched, pattern)
    free = [field for field in pattern.names if field != SCORE and field not in pattern.listed]
    for column, fields in matched.items():
        if any(cells.fold(fields[field]) in cells.SUMMARIES for field in free):
            raise DataError(
                f"{quote(column)} matches wide={quote(pattern.text)}, but looks like a summary of "
                f"the ratings. Remove it, or {_list_them(pattern)}"
            )
    return matched


def _require_none_left_out(
    others: list[str], matched: Mapping[str, Fields], pattern: Pattern
) -> None:
    """A column typed as 'gpt run2', among others like 'gpt_run1', would lose its ratings."""
    known = {cells.fold(label) for fields in matched.values() for label in fields.values()}
    has_word = any(map(str.isalpha, "".join(pattern.parts[::2])))
    for name, fields in pattern.nearly_matching(others).items():
        if has_word or known.intersection(map(cells.fold, fields.values())):
            raise DataError(
                f"{quote(name)} nearly matches wide={quote(pattern.text)}. If it holds ratings, "
                f"spell it like {quote(next(iter(matched)))}; if not, rename it."
            )


def _after_the_id(table: RawTable, names: list[str], pattern: Pattern) -> list[str]:
    """A bare `{judge}` matches any name, so the cells must show which column is the id."""
    first = next(iter(table.columns))
    ids = {
        name: table.columns[name] for name in table.columns if name == first or name not in names
    }
    rest = [name for name in names if name != first]
    distinct = pa.table({n: c.cast(TEXT) for n, c in ids.items()}).group_by(list(ids)).aggregate([])
    numbers = {name: _numbers(table.columns[name]) for name in names}
    ratings = np.concatenate([[], *map(numbers.__getitem__, rest)])
    is_named = first not in names or cells.fold(first) in _OBJECT_NAMES
    if len(distinct) < table.rows or (not is_named and _could_be_ratings(numbers[first], ratings)):
        raise DataError(
            f"wide={quote(pattern.text)} matches any column, and {listing(ids)} is not an id: it "
            "repeats, or looks like ratings. Add a column called 'id', or "
            f"{_list_them(pattern)}"
        )
    kinds = {name: np.isnan(numbers[name]) for name in rest}
    text = [name for name, is_text in kinds.items() if len(is_text) and is_text.all()]
    if text and not all(is_text.all() for is_text in kinds.values()):
        raise DataError(
            f"wide={quote(pattern.text)} would stack the text in {listing(text)} with the numbers "
            f"in other columns. To say which columns hold ratings, {_list_them(pattern)}"
        )
    return rest


def _could_be_ratings(numbers: np.ndarray, ratings: np.ndarray) -> bool:
    """Whether numbers lie among the ratings, and are not a plain numbering of the rows."""
    if not len(numbers) or not np.isfinite(numbers).all() or (np.diff(np.sort(numbers)) == 1).all():
        return False
    return bool((ratings <= numbers.max()).any() and (ratings >= np.median(numbers)).any())


def _numbers(column: pa.ChunkedArray) -> np.ndarray:
    """The distinct values that are not missing, with NaN for text."""
    values = pc.unique(column.cast(TEXT)).drop_null().to_pylist()
    filled = [v.replace(",", ".") for v in values if cells.fold(v) not in cells.MISSING]
    return cells.as_numbers(pd.Index(filled, dtype=object))


def _list_them(pattern: Pattern) -> str:
    field = next((name for name in pattern.names if name != SCORE), SCORE)
    example = pattern.text.replace(f"{{{field}}}", f"{{{field}:first|second}}")
    return f"list the field's values, as in wide={example!r}."


def _require_new_names(new: list[str], kept: list[str], pattern: Pattern) -> None:
    taken: Mapping[str, str] = {cells.fold(name): name for name in kept}
    for name in new:
        if cells.fold(name) in taken:
            raise DataError(
                f"wide={quote(pattern.text)} makes a column {quote(name)}, but there is already "
                f"{quote(taken[cells.fold(name)])}. Rename that column, or the field."
            )
        taken = {**taken, cells.fold(name): name}
