"""Whatever table the user holds, as pandas columns."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from gtjax.errors import DataError, listing, quote, suggestion
from gtjax.tables import limits, records, values
from gtjax.tables.cells import fold
from gtjax.tables.raw import TEXT, RawTable


def select(
    table: Any, names: Sequence[str] | None = None, *, ids: Collection[str] = ()
) -> dict[str, pd.Series]:
    """Named columns, or all, of a pandas, polars or pyarrow table or a dict of lists.

    The columns in `ids` get back an id, such as 99 or NA, that gt.read took for a missing rating.
    """
    if isinstance(table, Mapping):
        try:
            table = pd.DataFrame(dict(table))
        except ValueError as error:
            raise DataError(f"A dict of columns needs lists of one length: {error}.") from None
    if isinstance(table, pd.DataFrame):
        if levels := [n for n in names or () if n in table.index.names and n not in table]:
            table = table.reset_index(levels)
        available = list(table.columns)
        columns = {
            name: table.iloc[:, position(name, available)].reset_index(drop=True)
            for name in (available if names is None else names)
        }
        blanked = table.attrs.get(values.BLANKED, {})
        for name in ids:
            if columns[name].name in blanked and columns[name].hasnans:
                columns[name] = values.restored(columns[name], blanked[columns[name].name])
        return columns
    import narwhals.stable.v2 as narwhals

    try:
        frame = narwhals.from_native(table, eager_only=True)
    except TypeError:
        step = "Read it first, with gt.read(path)." if isinstance(table, str) else ""
        raise DataError(
            f"Expected a pandas, polars or pyarrow table; got {type(table).__name__}. {step}".strip()
        ) from None
    columns = {}
    for name in frame.columns if names is None else names:
        series = frame.get_column(frame.columns[position(name, frame.columns)])
        if narwhals.is_ordered_categorical(series):
            order = series.cat.get_categories().to_list()
            columns[name] = pd.Series(pd.Categorical(series.to_list(), order, ordered=True))
        elif series.dtype == narwhals.Categorical:
            columns[name] = pd.Series(series.cast(narwhals.String).to_numpy())
        elif series.dtype.is_integer() and series.null_count() and _is_long(series):
            columns[name] = pd.Series(series.to_list(), dtype=object)
        else:
            columns[name] = pd.Series(series.to_numpy())
    return columns


def _is_long(integers: Any) -> bool:
    """Whether some would merge as the floats that NumPy needs to show a gap."""
    return max(integers.max() or 0, -(integers.min() or 0)) >= 2**53


def to_table(table: Any) -> RawTable:
    """A table in memory, ready for reshaping. An index counts as columns if it says anything."""
    if isinstance(table, pa.Table):
        table = table.to_pandas(integer_object_nulls=True)
    if isinstance(table, pd.DataFrame):
        if isinstance(table.columns, pd.MultiIndex):
            table = table.set_axis(
                [".".join(map(str, c)).strip(".") for c in table.columns], axis=1
            )
        levels = [name for name in table.index.names if name is not None and name not in table]
        if levels or (table.index.names == [None] and table.index.dtype.kind not in "iu"):
            table = table.reset_index(levels or None)
    columns: dict[str, pa.ChunkedArray] = {}
    for name, column in select(table).items():
        limits.require_size(len(column), len(columns) + 1)
        for own, cells in _arrow_columns(str(name).strip(), column).items():
            if columns.setdefault(own, cells) is not cells:
                raise DataError(f"Two columns are called {quote(own)}. Rename one of them.")
    return RawTable(columns)


def read_parquet(path: Path) -> RawTable:
    """A Parquet file, with the index and the order of levels that pandas saves in one."""
    from pyarrow import parquet

    try:
        with path.open("rb") as stream, parquet.ParquetFile(stream) as file:
            limits.require_size(file.metadata.num_rows, file.metadata.num_columns)
            return to_table(file.read())
    except pa.ArrowException as error:
        raise DataError(f"It is not readable as Parquet: {error} Export it again.") from None


def _arrow_columns(name: str, column: pd.Series) -> Mapping[str, pa.ChunkedArray]:
    """One column as it is, or a column for each field of its structs and lists."""
    # Arrow refuses values of several types, and bytes that are not text.
    with contextlib.suppress(pa.ArrowException, OverflowError):
        cells = pa.table({name: column}).column(0)
        # Integers with gaps would become floats, in which long ids merge.
        has_gaps = pa.types.is_integer(cells.type) and cells.null_count
        keeps_type = getattr(column.dtype, "ordered", False) or pa.types.is_primitive(cells.type)
        if not pa.types.is_nested(cells.type):
            return {name: cells if keeps_type and not has_gaps else cells.cast(TEXT)}
    objects = column.astype(object).where(column.notna(), None).tolist()
    return records.to_table([{name: value} for value in objects]).columns


def position(name: str, available: list[Any]) -> int:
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
