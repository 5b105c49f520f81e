"""The correlation of residuals within a call, by distance and by level of a facet.

Residuals come from sweeping out the sources that hold the object, which keeps a share `kept` of
their variance. The rest is replaced by the same objects' errors in other calls, so a pair's
covariance shrinks or not according to how often that pair recurs; the estimates allow for it.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES
from gtjax.engines.moments import Likeness
from gtjax.panel.grouping import Codes, combine, compact
from gtjax.panel.panel import Panel

_SWEEPS = 12


class _Residuals(NamedTuple):
    """`baseline` is the covariance that centring each condition took from every pair."""

    values: np.ndarray
    call: Codes
    kept: float
    baseline: float
    together: float  # How often two objects that share a call share another.

    @property
    def variance(self) -> float:
        return (np.sum(self.values**2) / len(self.values) + self.baseline) / self.kept

    def covariance(
        self,
        call: Codes,
        products: np.ndarray,
        pairs: np.ndarray,
        recurs: float,
        elsewhere: float = 0.0,
    ) -> tuple[float, float, float]:
        """A mean product, its standard error with calls as clusters, and the number of pairs."""
        if not pairs.sum():
            return math.nan, math.nan, 0
        mean, lost = products.sum() / pairs.sum(), 1.0 - self.kept
        errors = np.bincount(call, products - mean * pairs) / pairs.sum()
        response = self.kept * (self.kept + lost * recurs)
        borrowed = self.kept * lost * max(self.together - recurs, 0.0) * elsewhere
        se = math.sqrt(errors @ errors * (1.0 + recurs * lost / self.kept)) / response
        return (mean + self.baseline - borrowed) / response, se, pairs.sum()

    def at_any_distance(self) -> tuple[float, float, float]:
        sizes = np.bincount(self.call)
        totals = sum(np.bincount(self.call, column) ** 2 for column in self.values.T)
        products = totals - np.bincount(self.call, np.sum(self.values**2, axis=1))
        return self.covariance(
            np.arange(len(sizes)), products / 2, sizes * (sizes - 1) / 2, self.together
        )


def correlations(panel: Panel) -> pd.DataFrame | None:
    """A row for each outcome and distance or level, if the design asks for any."""
    batch, calls = panel.design.batch, panel.calls
    if batch is None or calls is None or not (batch.reach or batch.by):
        return None
    rows = []
    for index, outcome in enumerate(panel.outcomes):
        scores = panel.scored(index)
        rated = ~np.isnan(scores)
        whole = _residuals(panel, index, rated)
        found = [("call", math.nan, None, whole.variance, *whole.at_any_distance())]
        owner = panel.grouping.groups(panel.object_side)[0][rated]
        for distance in range(1, min(batch.reach, int(calls.position.max())) + 1):
            reaches = {"sequential": batch.sequential, "neighbor": batch.neighbor}
            pattern = " and ".join(name for name, reach in reaches.items() if distance <= reach)
            estimate = _at_distance(whole, owner, calls.position[rated], distance, found[0][4])
            found.append((pattern, distance, None, whole.variance, *estimate))
        if batch.by:
            ids = panel.ids[batch.by]
            for code in np.unique(ids.codes[panel.rows[rated]]):
                chosen = ids.codes[panel.rows] == code
                own = _residuals(panel, index, rated & chosen)
                # Inside one level, the objects' other interactions cannot be swept out of the variance.
                variance = whole._replace(values=whole.values[chosen[rated]]).variance
                found.append(
                    (batch.by, math.nan, ids.labels[code], variance, *own.at_any_distance())
                )
        rows += [
            (
                outcome,
                pattern,
                distance,
                level,
                covariance / (variance + 1e-300),
                se / (variance + 1e-300),
                int(pairs),
            )
            for pattern, distance, level, variance, covariance, se, pairs in found
        ]
    return pd.DataFrame(
        rows, columns=["outcome", "pattern", "distance", "level", "correlation", "se", "pairs"]
    )


def _residuals(panel: Panel, outcome: int, keep: np.ndarray) -> _Residuals:
    assert panel.calls is not None
    design, scores = panel.design, panel.scored(outcome)[keep]
    grouping = panel.grouping.subset(keep)
    nominal = panel.families[outcome].name == "categorical"
    values = (scores[:, None] == np.unique(scores)) * 1.0 if nominal else scores[:, None].copy()
    call = compact(panel.calls.call[keep], len(panel.calls.sizes))[0]

    varying = frozenset(
        c
        for c in design.columns
        if np.ptp(panel.ids[c].codes[panel.rows[keep]]) or c in design.nested
    )
    inner = dict.fromkeys(
        term & varying for term in design.terms if term.issuperset(design.objects)
    )
    swept = [term for term in inner if grouping.levels(term) < grouping.rows]
    kept = 1.0
    if swept:
        df = Likeness.of(grouping, [*swept, varying | {REPLICATES}]).df
        kept = min(df[-1] / df.sum(), 1.0)
    # The columns that stay the same throughout a call make its condition.
    steady = frozenset(
        c
        for c in design.columns
        if combine([grouping.groups(design.closure([c])), (call, len(call))], len(call))[1]
        == call.max() + 1
    )
    centre = not any(steady & varying <= term for term in swept)
    for term in [*swept, *[steady] * centre] * _SWEEPS:
        level = grouping.groups(term)[0]
        for column in values.T:
            column -= (np.bincount(level, column) / np.bincount(level))[level]

    condition, sizes = grouping.groups(steady)[0], np.bincount(call)
    others = np.sum(np.bincount(condition)[condition] - sizes[call])
    squares = sum(np.sum(np.bincount(call, column) ** 2) for column in values.T)
    owner = grouping.groups(design.closure(design.objects))[0]
    order = np.argsort(call, kind="stable")
    # Each rating with the next in its call is a fair sample of the pairs that share one.
    first, second = (rows[np.diff(call[order]) == 0] for rows in (order[:-1], order[1:]))
    seated = pd.Index(call * len(call) + owner).unique()
    by_object = np.argsort(owner, kind="stable")
    another = np.empty(len(call), dtype=int)
    another[by_object] = np.where(
        np.diff(owner[by_object], append=-1) == 0, np.roll(by_object, -1), -1
    )
    tried = another[first] >= 0
    met = seated.get_indexer(call[another[first][tried]] * len(call) + owner[second][tried]) >= 0
    return _Residuals(
        values,
        call,
        kept,
        squares / others if centre and others else 0.0,
        met.mean() if tried.any() else 0.0,
    )


def _at_distance(
    residuals: _Residuals, owner: Codes, position: Codes, distance: int, elsewhere: float
) -> tuple[float, float, float]:
    seats = pd.Index(residuals.call * (2 * position.max() + 1) + position)
    later = seats.get_indexer(seats + distance)
    first, second = np.flatnonzero(later >= 0), later[later >= 0]
    if not len(first):
        return math.nan, math.nan, 0
    low, high = np.sort([owner[first], owner[second]], axis=0)
    pair = combine([(low, owner.max() + 1), (high, owner.max() + 1)], len(low))[0]
    recurs = np.sum(np.bincount(pair)[pair] - 1) / max(np.sum(np.bincount(owner)[low] - 1), 1)
    products = np.sum(residuals.values[first] * residuals.values[second], axis=1)
    return residuals.covariance(
        residuals.call[first], products, np.ones(len(first)), recurs, elsewhere
    )
