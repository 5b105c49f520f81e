"""Tables of pairs of ratings, sorted by the sources that the two share, in linear time.

Pairs that share *at least* some columns are counted from each group's totals. Pairs that share
*exactly* those follow by inclusion and exclusion. No pair is ever listed.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gtjax.declare import latent
from gtjax.declare.control import Control
from gtjax.declare.design import CALL
from gtjax.declare.family import Family
from gtjax.declare.formula import Term
from gtjax.engines.problem import require_memory
from gtjax.errors import DesignError
from gtjax.panel.grouping import Codes
from gtjax.panel.panel import Panel
from gtjax_kernels import linalg

MAX_KINDS = 512
# A source's levels get thresholds of their own when they average this many ratings.
_ENOUGH_RATINGS = 30
_MOST_BINS = 9
_MOST_FEATURES = 64


class Features(NamedTuple):
    """An outcome as a few nonzero features in each row.

    A label is one-hot over its bin of conditions and its level. A Gaussian score is 1, y and y
    squared. Either way, dot products with `one`, `score` and `square` recover those three.
    """

    place: Codes
    value: np.ndarray
    one: np.ndarray
    score: np.ndarray
    square: np.ndarray
    bins: int

    @property
    def size(self) -> int:
        return len(self.one)


class Pairing:
    """The kinds of pair in a panel. The first shares nothing; the last is a row with itself.

    *Inner* kinds and sources lie within one object; the others are *outer*. Only the latent scale
    needs its labels `binned`. In a trace, choices are made from the shapes, and `ignores_padding`
    says whether the rated rows alone would have led to the same.
    """

    def __init__(self, panel: Panel, control: Control, binned: bool = True) -> None:
        grouping, self.terms = panel.grouping, panel.terms
        self.grouping, self.panel, self.xp = grouping, panel, linalg.namespace(panel.values)
        kinds = {frozenset[str]()}
        for term in self.terms[:-1]:
            kinds |= {kind | term for kind in kinds}
            if len(kinds) > MAX_KINDS:
                raise DesignError(
                    f"These sources make over {MAX_KINDS} kinds of pair, the limit for labels. "
                    "Join related facets into one column, or list fewer sources with random=."
                )
        shared = sorted(
            (k for k in kinds if grouping.levels(k) < grouping.rows),
            key=lambda k: (len(k), sorted(k)),
        )
        self.kinds: list[Term] = [*shared, self.terms[-1]]
        self.binned = binned
        self.ignores_padding = self.xp.array(
            [grouping.rated_levels(kind) < grouping.rated_rows for kind in shared]
        ).all()
        self.exactly = np.round(np.linalg.inv([[a <= b for b in self.kinds] for a in self.kinds]))
        self.shares = np.array(
            [[term <= kind for term in self.terms] for kind in self.kinds], dtype=float
        )

        unit = frozenset().union(*(term for term in self.terms[:-1] if term <= panel.object_side))
        self.inner_kinds = np.array([unit <= kind for kind in self.kinds])
        self.inner = np.array([unit <= term for term in self.terms])
        self.owner, ratings = grouping.groups(unit)[0], grouping.ratings_by_level(unit)
        self.is_rated, self.objects = ratings > 0, grouping.rated_levels(unit)
        # An object's pairs then weigh as much as its ratings, not as their square.
        self.row_weights = (self.xp.maximum(ratings, 1.0) ** -0.5)[self.owner]
        self.features = list(map(self._features, panel.families, panel.values.T))
        self._totals = functools.cache(self._group_totals)
        totals = sum(map(grouping.levels, shared)) * sum(own.size for own in self.features)
        self.bytes = 8.0 * (totals + grouping.rows * (2 * len(self.kinds) + 8 * len(self.features)))
        step = "Fit fewer outcomes together, merge labels, or list fewer sources with random=."
        require_memory(self.bytes, control, "tables of pairs of labels", step)

    def tables(self, a: int, b: int) -> np.ndarray:
        """For each kind, the weighted sum over its pairs of two outcomes' features' products."""
        first, second = self.features[a], self.features[b]
        at_least = [self._totals(a, kind).T @ self._totals(b, kind) for kind in self.kinds[:-1]]
        cells = first.place[:, :, None] * second.size + second.place[:, None, :]
        products = (
            first.value[:, :, None]
            * second.value[:, None, :]
            * self.row_weights[:, None, None] ** 2
        )
        same_row = linalg.totals(cells.ravel(), products.ravel(), first.size * second.size)
        stacked = self.xp.stack([*at_least, same_row.reshape(first.size, -1)])
        tables = self.xp.tensordot(self.exactly, stacked, axes=1)
        counts, bound = (first.one @ t @ second.one for t in (tables, stacked))
        return self.xp.where((counts > 1e-11 * bound)[:, None, None], tables, 0.0)

    def margins(self, a: int) -> np.ndarray:
        """The sum of an outcome's features over all rows."""
        own = self.features[a]
        return linalg.totals(own.place.ravel(), own.value.ravel(), own.size)

    def label_counts(self, a: int) -> np.ndarray:
        """How often each of an outcome's labels occurs."""
        return self.margins(a).reshape(self.features[a].bins, -1).sum(axis=0)

    def influence(self, a: int, b: int, slopes: np.ndarray) -> np.ndarray:
        """How each kind's statistic moves with each object's weight, given its slopes in `tables`."""
        left = self._one_side(a, b, slopes)
        both = left + (left if a == b else self._one_side(b, a, slopes.mT))
        return both * np.where(self.inner_kinds, 0.5, 1.0)

    def margin_influence(self, a: int, slopes: np.ndarray) -> np.ndarray:
        """The same through `margins`."""
        return self._sum_by(self.features[a], self.owner, len(self.is_rated), 1.0) @ slopes.T

    def solver(self, counts: np.ndarray) -> np.ndarray:
        """The matrix that takes each kind's covariance to the components, by least squares.

        A pair's covariance is the sum of the sources it shares, plus a constant due to centring.
        """
        xp, root = self.xp, counts[:, None] ** 0.5
        design = root * np.column_stack([np.ones(len(counts)), self.shares])
        scales = xp.maximum(xp.linalg.norm(design, axis=0), 1e-300)
        return (xp.linalg.pinv(design / scales, rtol=1e-13) * root.T / scales[:, None])[1:]

    def _one_side(self, a: int, b: int, slopes: np.ndarray) -> np.ndarray:
        own, other = self.features[a], self.features[b]
        by_row: list[Any] = [0.0] * len(self.kinds)
        for kind, signs in zip(self.kinds[:-1], self.exactly.T, strict=False):
            places = self.grouping.groups(kind)[0][:, None] * own.size + own.place
            for exact in np.flatnonzero(signs):
                paired = (self._totals(b, kind) @ (signs[exact] * slopes[exact].T)).ravel()[places]
                by_row[exact] += _row_dots(paired, own.value)
        places = own.place[:, :, None] * other.size + other.place[:, None, :]
        products = own.value[:, :, None] * other.value[:, None, :] * self.row_weights[:, None, None]
        for exact in np.flatnonzero(self.exactly[:, -1]):
            by_row[exact] += _row_dots(
                (self.exactly[exact, -1] * slopes[exact]).ravel()[places], products
            )
        objects = len(self.is_rated)
        return self.xp.stack(
            [linalg.totals(self.owner, row * self.row_weights, objects) for row in by_row], axis=1
        )

    def _group_totals(self, a: int, kind: Term) -> np.ndarray:
        return self._sum_by(
            self.features[a], *self.grouping.groups(kind), self.row_weights[:, None]
        )

    @staticmethod
    def _sum_by(
        own: Features, group: Codes, groups: int, weights: np.ndarray | float
    ) -> np.ndarray:
        places = (group[:, None] * own.size + own.place).ravel()
        return linalg.totals(places, (own.value * weights).ravel(), groups * own.size).reshape(
            groups, -1
        )

    def _features(self, family: Family, column: np.ndarray) -> Features:
        xp = self.xp
        rated = ~xp.isnan(column)
        if not family.is_discrete:
            centred = xp.nan_to_num(column - xp.nanmean(column))
            index = np.broadcast_to(np.arange(3), (len(column), 3))
            one, score, square = np.eye(3)
            return Features(
                index, xp.column_stack([rated, centred, centred**2]), one, score, square, 1
            )
        labels, levels = xp.nan_to_num(column).astype(int), len(latent.levels(family))
        bin_of_row, bins, scores = np.zeros(len(labels), int), 1, np.zeros(levels)
        if family.name != "categorical":
            if self.binned:
                most = min(_MOST_BINS, max(_MOST_FEATURES // levels, 3))
                bin_of_row, bins = self._bins(labels, rated, most)
            scores = xp.array(family.scores, dtype=float)
            scores -= xp.mean(scores[labels], where=rated)
        index, value = (bin_of_row * levels + labels)[:, None], rated[:, None].astype(float)
        return Features(
            index,
            value,
            np.ones(bins * levels),
            xp.tile(scores, bins),
            xp.tile(scores**2, bins),
            bins,
        )

    def _bins(self, labels: Codes, rated: np.ndarray, most: int) -> tuple[Codes, int]:
        """Group conditions that are about equally severe.

        A few judges' effects are far from normal, which would distort correlations computed on one
        set of thresholds. What a bin leaves over is small, and the outer kinds of pair measure it.
        """
        xp, weights = self.xp, rated.astype(float)
        left = weights * (labels - xp.mean(labels, where=rated))
        severity, conditions = np.zeros(len(labels)), frozenset[str]()
        for term in itertools.compress(self.terms, ~self.inner):
            level, levels = self.grouping.groups(term)
            enough = len(labels) >= _ENOUGH_RATINGS * levels
            self.ignores_padding &= enough == (
                self.grouping.rated_rows >= _ENOUGH_RATINGS * self.grouping.rated_levels(term)
            )
            if enough and CALL not in term:
                total, rows = (linalg.totals(level, values, levels) for values in (left, weights))
                means = (total / (rows + 3.0))[level]
                severity = severity + means
                left = left - means * weights
                conditions = conditions | term
        count = self.grouping.levels(conditions)
        self.ignores_padding &= self.grouping.rated_levels(conditions) == count
        if count <= most:
            return self.grouping.groups(conditions)
        # An odd number of equal bins about the middle treats a reversed scale alike.
        reach, span = (most - 1) // 2, xp.ptp(severity)
        position = (severity - severity.min() - span / 2) / (span + 1e-12) * (2 * reach + 0.999)
        return xp.round(position).astype(int) + reach, 2 * reach + 1


def _row_dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return (left * right).reshape(len(left), -1).sum(axis=1)


def outcome_pairs(families: Sequence[Family]) -> list[tuple[int, int]]:
    """Each outcome with itself, then the pairs that both have scores."""
    scored = [index for index, family in enumerate(families) if family.name != "categorical"]
    return [*((a, a) for a in range(len(families))), *itertools.combinations(scored, 2)]
