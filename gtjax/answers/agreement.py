"""`gt.agreement`: raw agreement, Fleiss' kappa and Krippendorff's alpha."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import Design
from gtjax.declare.family import Family, FamilyLike, by_outcome
from gtjax.declare.names import Names
from gtjax.errors import DataError, quote
from gtjax.panel.grouping import Codes, combine, compact, first_rows
from gtjax.panel.outcomes import NoVariationError
from gtjax.panel.panel import Panel, coded, columns_of, require_room
from gtjax.tables import cells
from gtjax.views import table
from gtjax.views.table import Result, Table

_METRICS = {
    "gaussian": "interval",
    "ordinal": "ordinal",
    "binary": "nominal",
    "categorical": "nominal",
}
_COLUMNS = [
    *("outcome", "metric", "agreement", "kappa", "alpha"),
    *("alpha_nominal", "alpha_ordinal", "alpha_interval", "items", "ratings"),
]


@dataclass(frozen=True, eq=False, repr=False)
class Agreement(Result):
    """A row for each outcome."""

    panels: tuple[Panel, ...]
    _frame: pd.DataFrame
    _notes: tuple[str, ...]

    def to_frame(self) -> pd.DataFrame:
        """`agreement`, `kappa`, and `alpha` in the family's `metric` and in each that applies."""
        return self._frame.copy()

    def _tables(self) -> list[Table]:
        frame = self._frame
        columns = {
            "Outcome": list(frame["outcome"]),
            "Agreement": [f"{share:.1%}" for share in frame["agreement"]],
            "Fleiss' kappa": table.decimals(frame["kappa"]),
            "Krippendorff's alpha": table.decimals(frame["alpha"]),
            "Metric": list(frame["metric"]),
        }
        note = (
            "These describe one rating, and count every disagreement alike whatever its source. "
            "Agreement and kappa need ratings to match exactly."
        )
        return [Table("Agreement between two ratings of one object", columns, [*self._notes, note])]


def agreement(
    data: Any, outcome: Names, design: Design, *, family: FamilyLike | None = None
) -> Agreement:
    """The usual agreement statistics among all the ratings of each object. Gaps are allowed.

    Parameters
    ----------
    data, outcome, design
        As for `fit`.
    family
        Sets the metric of `alpha`: interval for ``"gaussian"``, ordinal for ``"ordinal"``, and
        otherwise nominal. By default numbers are scores, an ordered categorical is ordinal, and
        text is nominal.

    Examples
    --------
    >>> labels = [[1, 1], [1, 0], [0, 0], [0, 0]]
    >>> found = agreement(labels, "pass", Design("item", ["judge"])).to_frame()
    >>> found[["agreement", "kappa", "alpha"]].round(3).values.tolist()
    [[0.75, 0.467, 0.533]]
    """
    names, columns = columns_of(data, outcome, design)
    families = (
        [_guess(columns[name]) for name in names] if family is None else by_outcome(family, names)
    )
    panels, rows, notes = [], [], []
    for name, own in zip(names, families, strict=True):
        row = {"outcome": name, "metric": _METRICS[own.name]}
        try:
            panels.append(coded((name,), columns, design, [own]))
        except NoVariationError:
            notes.append(f"Kappa and alpha are undefined for {quote(name)}: the items do not vary.")
            rows.append(row | {"agreement": 1.0})
            continue
        require_room(panels[-1])
        found, single = _statistics(panels[-1])
        rows.append(row | found | {"alpha": found[f"alpha_{row['metric']}"]})
        if single:
            notes.append(
                f"Objects with one rating of {quote(name)} have no pair to count: {single:,}."
            )
    return Agreement(tuple(panels), pd.DataFrame(rows, columns=_COLUMNS), tuple(notes))


def _guess(column: pd.Series) -> Family:
    """Any number makes it a column of scores, so that stray text among them is an error."""
    if getattr(column.dtype, "ordered", False):
        return Family("ordinal")
    if pd.api.types.is_numeric_dtype(column):
        return Family("gaussian")
    numbers = cells.as_numbers(pd.Index(column.dropna().astype(str).unique()))
    return Family("categorical" if np.isnan(numbers).all() else "gaussian")


def _statistics(panel: Panel) -> tuple[dict[str, Any], int]:
    """Also the number of objects that were rated once."""
    owner, objects = panel.grouping.groups(panel.object_side)
    paired = np.bincount(owner)[owner] > 1
    if not paired.any():
        raise DataError(
            f"No {' x '.join(panel.design.objects)} has two ratings of {quote(panel.outcomes[0])}, so "
            "there is nothing to agree. Have some of them rated twice or more."
        )
    owner, items = compact(owner[paired], objects)
    label, distinct = pd.factorize(panel.values[paired, 0], sort=True)
    sizes, totals = np.bincount(owner), np.bincount(label)
    cell, count = combine([(owner, items), (label, len(distinct))], len(owner))
    votes = np.bincount(cell)
    alike = np.bincount(owner[first_rows(cell, count)], votes * (votes - 1)) / (sizes * (sizes - 1))
    # With gaps, each object weighs alike in kappa (Gwet, 2014), and each rating in alpha.
    shares = np.bincount(label, 1.0 / sizes[owner]) / items
    by_chance = totals @ (totals - 1) / (len(owner) * (len(owner) - 1))
    found = {
        "agreement": alike.mean(),
        "kappa": _gain(1 - alike.mean(), 1 - shares @ shares),
        "alpha_nominal": _gain(1 - alike @ sizes / len(owner), 1 - by_chance),
        "items": items,
        "ratings": len(owner),
    }
    if panel.families[0].name != "categorical":
        # Krippendorff's ordinal distance is that between mid-ranks.
        found["alpha_ordinal"] = _interval_alpha((np.cumsum(totals) - totals / 2)[label], owner)
        found["alpha_interval"] = _interval_alpha(panel.scored(0)[paired], owner)
    return found, objects - items


def _interval_alpha(scores: np.ndarray, owner: Codes) -> float:
    within = pd.Series(scores).groupby(owner).var().to_numpy()
    return _gain(np.average(within, weights=np.bincount(owner)), scores.var(ddof=1))


def _gain(observed: Any, expected: Any) -> float:
    """How much less ratings disagree than chance would have them."""
    return 1.0 - observed / expected if expected > 1e-14 * observed and expected else math.nan
