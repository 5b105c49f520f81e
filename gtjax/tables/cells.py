"""What the text in a cell means: a number, a label, or no rating."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#name?", "#null!", "#num!", "#ref!", "#value!")
# "None" is left out: it is a common label, as in none, mild, strong.
MISSING = frozenset({"", "na", "n/a", "nan", "null", *_SPREADSHEET_ERRORS})
# What people call a row or column that is worked out from the ratings.
SUMMARIES = frozenset(
    {"total", "totals", "grand total", "subtotal", "sum", "mean", "average", "avg", "median"}
)
# Labels whose order needs no declaring, the negative first.
VERDICTS = (
    ("false", "true"),
    ("no", "yes"),
    ("n", "y"),
    ("fail", "pass"),
    ("incorrect", "correct"),
)


def fold(value: Any) -> str:
    """A name or label without its letter case, its surrounding space, and what cannot be seen."""
    return unicodedata.normalize("NFC", str(value)).replace("\u00a0", " ").strip().casefold()


def fold_all(values: pd.Index) -> pd.Index:
    """`fold` of each value, at Arrow's speed where they are all ASCII."""
    text = pa.array(values.astype(str), pa.large_string())
    if not pc.all(pc.string_is_ascii(text)).as_py():
        return values.map(fold)
    return pd.Index(pc.ascii_lower(pc.ascii_trim_whitespace(text)).to_pandas())


def as_numbers(values: pd.Index) -> np.ndarray:
    """Floats, with NaN for whatever is not a number."""
    return np.asarray(pd.to_numeric(values.astype(object), errors="coerce"), dtype=float)
