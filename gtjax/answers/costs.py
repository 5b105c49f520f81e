"""What each candidate panel costs, and whether it is allowed."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gtjax.errors import DesignError, is_number, plural, quote
from gtjax.tables import frames


class Costs(NamedTuple):
    """A row for each candidate. The `parts` are summed; `resources` are only recorded."""

    parts: pd.DataFrame
    resources: pd.DataFrame
    description: str


def priced(cost: Any, candidates: pd.DataFrame) -> Costs:
    """From a price per rating, a table of cost parts, or a function that gives either kind of total."""
    description, resources = "a table of costs", dict[str, Any]()
    if callable(cost):
        cost, description = cost(candidates.copy()), "a function of the candidates"
    elif np.ndim(cost) == 0 and not isinstance(cost, Mapping):
        if not (is_number(cost) and 0 <= cost < math.inf):
            raise DesignError(
                f"cost is a price per rating, zero or more; got {quote(cost)}. It may also be a table "
                "of cost parts, or a function of the candidates."
            )
        cost, description = {"ratings": cost * candidates["total_ratings"]}, f"{cost:g} a rating"
    elif isinstance(cost, Mapping) and len(candidates) > 1 and all(map(is_number, cost.values())):
        raise DesignError(
            "A table of costs holds each candidate's totals, so these would all cost the same. Pass "
            "one price per rating, or a function such as lambda c: 0.01 * c.total_ratings + 5."
        )
    if isinstance(cost, Mapping) and "costs" in cost:
        if unknown := set(cost) - {"costs", "resources", "assumptions"}:
            raise DesignError(f'Put the cost part {quote(unknown.pop())} inside "costs".')
        description = str(cost.get("assumptions", description))
        cost, resources = cost["costs"], cost.get("resources", resources)
    parts = _amounts(cost, "cost", len(candidates))
    if parts.columns.empty:
        raise DesignError("The table of costs has no columns. Give at least one cost part.")
    return Costs(parts, _amounts(resources, "resource", len(candidates)), description)


def violations(constraints: Any, candidates: pd.DataFrame) -> np.ndarray:
    """For each candidate, the constraints that it does not meet. An unknown one is not met."""
    broken = pd.Series("", index=candidates.index)
    if constraints is not None:
        given = constraints(candidates.copy()) if callable(constraints) else constraints
        for name, column in _columns(given, "constraint", len(candidates)).items():
            if not (wrong := column[column.notna() & ~column.isin([True, False])]).empty:
                raise DesignError(
                    f"The constraint {quote(name)} must be true or false for each candidate; "
                    f"candidate {wrong.index[0]} has {quote(wrong.iloc[0])}."
                )
            texts = np.where(column.isna(), f", {name} (unknown)", f", {name}")
            broken += np.where(column.isin([True]), "", texts)
    return broken.str.removeprefix(", ").to_numpy()


def _amounts(given: Any, what: str, rows: int) -> pd.DataFrame:
    amounts = pd.DataFrame(index=range(rows))
    for name, column in _columns(given, what, rows).items():
        amounts[name] = pd.to_numeric(column, errors="coerce").astype(float)
        if (wrong := ~amounts[name].between(0, 1e300)).any():
            row = int(np.argmax(wrong))
            problem = "negative" if amounts[name][row] < 0 else "missing or not a finite number"
            raise DesignError(
                f"The {what} {quote(name)} of candidate {row} is {problem} ({quote(column[row])}). "
                "Give every candidate an amount, zero or more."
            )
    return amounts


def _columns(given: Any, what: str, rows: int) -> dict[str, pd.Series]:
    """A table, a dict or one column, with a value for each candidate in their order."""
    if hasattr(given, "columns"):
        given = frames.select(given)
    columns = {}
    for name, values in (given if isinstance(given, Mapping) else {what: given}).items():
        array = np.asarray(values, dtype=object)
        if array.shape not in ((), (rows,)):
            raise DesignError(
                f"There are {plural(rows, 'candidate')}, but the {what} {quote(name)} has "
                f"{plural(array.size, 'value')}. Give one for each, in their order."
            )
        columns[str(name)] = pd.Series(np.broadcast_to(array, rows), dtype=object)
    return columns
