"""How much gt.read takes. Past these sizes it refuses, before memory runs out."""

from gtjax.errors import DataError

MAX_BYTES = 2_000_000_000
MAX_ROW_BYTES = 2_000_000
MAX_FILES = 50_000
MAX_ROWS = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 500_000_000
MAX_DEPTH = 32


def require_size(rows: int, columns: int) -> None:
    """Refuse a table that is too long, too wide or both."""
    for count, most, what in (
        (rows, MAX_ROWS, "rows"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if count > most:
            raise DataError(
                f"The table has {count:,} {what} or more; the limit is {most:,}. "
                "Keep only the ids and the ratings, or read it in parts."
            )


def too_deep() -> DataError:
    """The refusal of objects or lists that are nested past the limit."""
    return DataError(
        f"Values are nested more than {MAX_DEPTH} deep. Keep only the ids and the ratings."
    )
