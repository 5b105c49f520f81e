"""Whatever table the user holds, as pandas columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from gtjax.errors import DataError, listing, quote, suggestion
from gtjax.tables.cells import fold


def select(table: Any, names: Sequence[str] | None = None) -> dict[str, pd.Series]:
    """Named columns, or all, of a pandas, polars or pyarrow table or a dict of lists."""
    if isinstance(table, Mapping):
        try:
            table = pd.DataFrame(dict(table))
        except ValueError as error:
            raise DataError(f"A dict of columns needs lists of one length: {error}.") from None
    if isinstance(table, pd.DataFrame):
        if names is not None and any(n in table.index.names and n not in table for n in names):
            table = table.reset_index()
        available = list(table.columns)
        return {
            name: table.iloc[:, _position(name, available)].reset_index(drop=True)
            for name in (available if names is None else names)
        }
    import narwhals

    try:
        frame = narwhals.from_native(table, eager_only=True)
    except TypeError:
        step = "Read it first, with gt.read(path)." if isinstance(table, str) else ""
        raise DataError(
            f"Expected a pandas, polars or pyarrow table; got {type(table).__name__}. {step}".strip()
        ) from None
    columns = {}
    for name in frame.columns if names is None else names:
        series = frame.get_column(frame.columns[_position(name, frame.columns)])
        if narwhals.is_ordered_categorical(series):
            order = series.cat.get_categories().to_list()
            columns[name] = pd.Series(pd.Categorical(series.to_list(), order, ordered=True))
        elif series.dtype == narwhals.Categorical:
            columns[name] = pd.Series(series.cast(narwhals.String).to_numpy())
        else:
            columns[name] = pd.Series(series.to_numpy())
    return columns


def _position(name: str, available: list[Any]) -> int:
    """Where a column is. Letter case and surrounding space matter only to break a tie."""
    found = [index for index, column in enumerate(available) if column == name] or [
        index for index, column in enumerate(available) if fold(column) == fold(name)
    ]
    if not found:
        raise DataError(f"There is no column {quote(name)}. {suggestion(name, available)}")
    if len(found) > 1:
        twins = listing(available[index] for index in found)
        raise DataError(f"Several columns could be {quote(name)}: {twins}. Rename all but one.")
    return found[0]
