"""An outcome column becomes numbers, with NaN where a rating is missing."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from gtjax.declare.family import Family
from gtjax.errors import DataError, plural, quote
from gtjax.tables import cells

DescribeRow = Callable[[int], str]


class NoVariationError(DataError):
    """Every rating of an outcome is the same."""


def tally(column: pd.Series, wrong: np.ndarray, describe: DescribeRow) -> str:
    """The offending values with their counts, and the first row that holds one."""
    counts = column[wrong].astype(object).value_counts(sort=True)
    shown = ", ".join(f"{quote(value)} ({plural(n, 'row')})" for value, n in counts[:8].items())
    more = f" and {plural(len(counts) - 8, 'other value')}" if len(counts) > 8 else ""
    return f"{shown}{more}.\nThe first is {describe(int(np.argmax(wrong)))}."


def gaussian_scores(
    name: str, column: pd.Series, family: Family, describe: DescribeRow
) -> np.ndarray:
    """Finite numbers inside any declared range. A column of verdicts, such as pass or fail, is 1 or 0."""
    if pd.api.types.is_numeric_dtype(column) and not pd.api.types.is_complex_dtype(column):
        scores = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column.astype(str).where(column.notna(), ""))
        numbers = cells.as_numbers(distinct)
        folded = cells.fold_all(distinct)
        for negative, positive in cells.VERDICTS:
            # With both words there, a stray label is the fault, and not they.
            has_both = negative in folded and positive in folded and np.isnan(numbers).all()
            if has_both or folded.isin([negative, positive, *cells.MISSING]).all():
                numbers = np.select([folded == negative, folded == positive], [0.0, 1.0], np.nan)
        text = np.isnan(numbers) & ~folded.isin(cells.MISSING)
        if text.any():
            raise DataError(
                f"{quote(name)} should hold numbers, but has {tally(column, text[codes], describe)} "
                "Correct them, or name those that mean no rating in gt.read(missing=). If the "
                'ratings are labels, set family to "binary", "ordinal" or "categorical".'
            )
        scores = numbers[codes]
    # Beyond this, squares overflow.
    if (huge := np.abs(scores) > 1e100).any():
        raise DataError(
            f"{quote(name)} has infinite or enormous values: {tally(column, huge, describe)} "
            "Correct them, or leave those cells empty to mark the ratings as missing."
        )
    if family.range is not None:
        low, high = family.range
        if (outside := (scores < low) | (scores > high)).any():
            raise DataError(
                f"{quote(name)} has scores outside its range of {low:g} to {high:g}: "
                f"{tally(column, outside, describe)} Correct them or, if they mark a failed "
                "rating, name them in gt.read(missing=)."
            )
    return scores


def require_variation(name: str, values: np.ndarray, column: pd.Series) -> None:
    """Refuse an outcome whose ratings are absent or all alike."""
    rated = ~np.isnan(values)
    if not rated.any():
        raise DataError(f"{quote(name)} holds no ratings. Check that it is the right column.")
    if np.nanmin(values) == np.nanmax(values):
        raise NoVariationError(
            f"Every rating in {quote(name)} is {quote(column.iloc[int(np.argmax(rated))])} "
            f"({plural(rated.sum(), 'row')}). Agreement is 100%, but reliability is undefined: the "
            "items do not vary. Rate items that differ, or leave this outcome out."
        )
