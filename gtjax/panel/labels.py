"""A column of labels becomes their positions among the levels, with NaN where one is missing."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.family import Family
from gtjax.errors import DataError, listing, plural, quote
from gtjax.panel.outcomes import DescribeRow, require_variation, tally
from gtjax.tables import cells

MAX_LEVELS = 101


def _key(label: Any) -> float | str:
    """What a label is matched by: 1, 1.0, '1' and 'True' are one label, as are 'Yes' and 'yes '."""
    text = cells.fold(label)
    try:
        number = float({"true": 1, "false": 0}.get(text, text))
    except ValueError:
        return text
    return number if np.isfinite(number) and "_" not in text else text


def label_codes(
    name: str, column: pd.Series, family: Family, describe: DescribeRow
) -> tuple[np.ndarray, Family, list[str]]:
    """The codes, the family with its levels and scores settled, and notes for the printout."""
    codes, distinct = pd.factorize(column)
    found = [label.item() if hasattr(label, "item") else label for label in distinct]
    keys = list(map(_key, found))
    declared = family.levels
    if declared is None and getattr(column.dtype, "ordered", False):
        declared = tuple(column.cat.categories.tolist())
    absent = cells.MISSING.difference(map(_key, declared or ()))

    def rows_with(chosen: list[bool]) -> np.ndarray:
        return np.array([*chosen, False])[codes]

    rated = rows_with([key not in absent for key in keys])
    numbered = pd.factorize(pd.Series(keys, dtype=object))[0]
    require_variation(name, np.where(rated, np.append(numbered, -1)[codes], np.nan), column)
    spelling = {
        key: label for key, label in reversed([*zip(keys, found, strict=True)]) if key not in absent
    }
    if declared is None:
        declared = _infer_levels(name, spelling, family, tally(column, rated, describe))
    order = list(map(_key, declared))
    if len(set(order)) < len(order):
        raise DataError(
            f"Some levels of {quote(name)} differ only in case or type: {listing(declared)}."
        )
    if (stray := rows_with([key in spelling and key not in order for key in keys])).any():
        raise DataError(
            f"{quote(name)} has labels outside its levels ({listing(declared, 12)}): "
            f"{tally(column, stray, describe)} Correct them, add them to the levels or, if they "
            "mark a failed rating, name them in gt.read(missing=)."
        )

    used = [index for index, key in enumerate(order) if key in spelling]
    notes = []
    if unused := [label for index, label in enumerate(declared) if index not in used]:
        notes.append(
            f"No rating in {quote(name)} is {listing(unused)}, so the model leaves that out."
        )
    if len(used) > MAX_LEVELS:
        raise DataError(
            f"{quote(name)} has {plural(len(used), 'different label')}; the limit is {MAX_LEVELS}. "
            "Merge some or, if they are scores, leave the family Gaussian."
        )
    position = {order[index]: float(rank) for rank, index in enumerate(used)}
    values = np.array([*(position.get(key, np.nan) for key in keys), np.nan])[codes]
    return values, settled(family, declared, used), notes


def settled(family: Family, declared: Any, used: list[int]) -> Family:
    """A family with the levels that are used, their scores and any reference filled in."""
    keys, levels = list(map(_key, declared)), [declared[index] for index in used]
    if family.name == "categorical":
        wanted = keys[used[0]] if family.reference is None else _key(family.reference)
        if wanted not in keys:
            raise DataError(
                f"The reference {quote(family.reference)} is not among {listing(declared)}."
            )
        reference = declared[keys.index(wanted)] if keys.index(wanted) in used else levels[0]
        return replace(family, levels=levels, reference=reference)
    scores: Any = replace(family, levels=declared).scores
    if scores is None and all(isinstance(key, float) for key in keys):
        scores = keys
    elif scores is None:
        scores = np.arange(len(keys), dtype=float) + (family.name == "ordinal")
    return replace(family, levels=levels, scores=[scores[index] for index in used])


def _infer_levels(name: str, spelling: dict[Any, Any], family: Family, counted: str) -> list[Any]:
    numeric = all(isinstance(key, float) for key in spelling)
    order = sorted(spelling) if numeric else sorted(spelling, key=str)
    if family.name == "binary" and len(order) > 2:
        raise DataError(
            f"{quote(name)} is declared binary, but has {len(order):,} labels: {counted} Correct "
            'them, name failed ratings in gt.read(missing=), or use "ordinal" or "categorical".'
        )
    if family.name == "ordinal" and not numeric:
        raise DataError(
            f"{quote(name)} is declared ordinal, but its labels are text with no order: {counted} "
            'List them from low to high, in gt.Family("ordinal", levels=[...]) or --levels.'
        )
    if family.name == "ordinal" and not all(key.is_integer() for key in order):
        raise DataError(
            f"{quote(name)} is declared ordinal, but has fractional scores among {counted} If they "
            "are averages, leave the family Gaussian; if they are grades, list them in levels=."
        )
    order = next((list(pair) for pair in cells.VERDICTS if set(pair) == set(order)), order)
    labels = [spelling[key] for key in order]
    return [
        int(label) if isinstance(label, float) and label.is_integer() else label for label in labels
    ]
