"""What the text in a cell means: a number, a label, or no rating."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

# "None" is left out: it is a common label, as in none, mild, strong.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null"})


def fold(value: Any) -> str:
    """A name or label without its letter case and surrounding space."""
    return str(value).strip().casefold()


def as_numbers(values: pd.Index) -> np.ndarray:
    """Floats, with NaN for whatever is not a number."""
    return np.asarray(pd.to_numeric(values.astype(object), errors="coerce"), dtype=float)


def typed(text: pd.Series, missing: Collection[Any], decimal_comma: bool) -> pd.Series:
    """A column of raw text as numbers if that loses nothing, and as text otherwise.

    A reader cannot know which columns are ids, so `001`, and `1.1` beside `1.10`, stay text, and
    so does `NA` among other text. A fit reads such cells again once it knows they are ratings.
    """
    codes, raw = pd.factorize(text, use_na_sentinel=False)
    cells = raw.fillna("").str.strip()
    folded = cells.str.casefold()
    numbers = as_numbers(_with_decimal_points(cells, decimal_comma))
    declared = folded.isin([fold(code) for code in missing]) | np.isin(
        numbers, as_numbers(pd.Index(list(missing), dtype=object)).tolist()
    )
    absent = declared | folded.isin(MISSING)
    present = numbers[~absent]
    lossless = not (
        np.isnan(present).any()
        or cells.str.match(r"0\d").any()
        or len(np.unique(present)) < cells[~absent].nunique()
        or (np.abs(present[np.isfinite(present)]) >= 2**53).any()
    )
    if lossless:
        whole = not absent.any() and bool(
            np.all(np.isfinite(present) & (present == present.round()))
        )
        values = numbers.astype(np.int64) if whole else np.where(absent, np.nan, numbers)
        return pd.Series(values[codes], index=text.index)
    if not np.isnan(present).any():
        cells = _with_decimal_points(cells, decimal_comma)
    # Labels that differ only in space are kept apart, for the fit to ask which was meant.
    labels = cells if cells[~absent].is_unique else raw
    return pd.Series(labels.where(~(declared | (cells == ""))).take(codes), index=text.index)


def _with_decimal_points(cells: pd.Index, decimal_comma: bool) -> pd.Index:
    """Turn 3,5 into 3.5, unless the comma could be grouping thousands."""
    with_comma = cells[cells.str.contains(",", regex=False)]
    if with_comma.empty or cells.str.contains(".", regex=False).any():
        return cells
    if not decimal_comma and with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+").all():
        return cells
    return cells.str.replace(",", ".", regex=False)
