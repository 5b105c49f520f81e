"""Grids of planned counts."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gtjax.errors import DataError, DesignError, quote, suggestion, whole_number
from gtjax.tables import frames

MAX_ALLOCATIONS = 100_000


def read(grid: Any, what: str) -> dict[Any, Any] | pd.DataFrame:
    """A grid in any form, as a dict of lists to be crossed or a pandas frame of rows."""
    if isinstance(grid, Mapping | pd.Series):
        return dict(grid.items())
    try:
        return pd.DataFrame(frames.select(pd.DataFrame(grid) if isinstance(grid, list) else grid))
    except DataError:
        raise DesignError(
            f'{what} takes counts by facet, as in {{"judge": [1, 2, 3]}}, or a table with a row '
            f"for each plan; got {quote(grid)}."
        ) from None


def expand(grid: Any, names: Collection[str], what: str) -> dict[str, np.ndarray]:
    """Columns of whole counts, with a row for each allocation."""
    given = read({} if grid is None else grid, what)
    crossed = isinstance(given, dict)
    lists = {
        key: values if isinstance(values, range) or np.ndim(values) else [values]
        for key, values in given.items()
    }
    rows = (math.prod if crossed else max)([1, *map(len, lists.values())])
    if rows > MAX_ALLOCATIONS:
        raise DesignError(
            f"{what} has {rows:,} allocations; the limit is {MAX_ALLOCATIONS:,}. Use fewer counts."
        )
    columns: dict[str, np.ndarray] = {}
    for key, values in lists.items():
        # A result's own `n_judge` column can be fed back.
        name = key if key in names else str(key).removeprefix("n_")
        if name not in names or name in columns:
            problem = "twice" if name in columns else "which is not a facet of this study"
            raise DesignError(f"{what} names {quote(key)}, {problem}. {suggestion(key, names)}")
        columns[name] = _whole(values, f"The count of {quote(name)}")
    if not crossed:
        return columns
    mesh = np.meshgrid(*columns.values(), indexing="ij")
    return {name: values.ravel() for name, values in zip(columns, mesh, strict=True)}


def _whole(values: Any, what: str) -> np.ndarray:
    if len(values) == 0:
        raise DesignError(f"{what} is an empty list. Give at least one number.")
    for value in values if isinstance(values, list | tuple) else pd.unique(np.ravel(values)):
        whole_number(value, what)
    return np.asarray(values, dtype=float)
