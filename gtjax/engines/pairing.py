"""Tables of pairs of ratings, sorted by the sources that the two share, in linear time.

Pairs that share *at least* some columns are counted from each group's totals. Pairs that share
*exactly* those follow by inclusion and exclusion. No pair is ever listed.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gtjax.declare import latent
from gtjax.declare.family import Family
from gtjax.declare.formula import Term
from gtjax.errors import DesignError
from gtjax.panel.grouping import Codes, compact
from gtjax.panel.panel import Panel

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

    index: Codes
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

    *Inner* kinds and sources lie within one object; the others are *outer*.
    """

    def __init__(self, panel: Panel) -> None:
        grouping, self.terms = panel.grouping, panel.terms
        self.grouping, self.panel = grouping, panel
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
        self.exactly = np.round(np.linalg.inv([[a <= b for b in self.kinds] for a in self.kinds]))
        self.shares = np.array(
            [[term <= kind for term in self.terms] for kind in self.kinds], dtype=float
        )

        object_side = panel.design.closure(panel.design.objects)
        unit = frozenset().union(*(term for term in self.terms[:-1] if term <= object_side))
        self.inner_kinds = np.array([unit <= kind for kind in self.kinds])
        self.inner = np.array([unit <= term for term in self.terms])
        self.owner, self.objects = grouping.groups(unit)
        # An object's pairs then weigh as much as its ratings, not as their square.
        self.row_weights = np.bincount(self.owner)[self.owner] ** -0.5
        self.features = list(map(self._features, panel.families, panel.values.T))
        self._totals = functools.cache(self._group_totals)

    def tables(self, a: int, b: int) -> np.ndarray:
        """For each kind, the weighted sum over its pairs of two outcomes' features' products."""
        first, second = self.features[a], self.features[b]
        at_least = [self._totals(a, kind).T @ self._totals(b, kind) for kind in self.kinds[:-1]]
        cells = first.index[:, :, None] * second.size + second.index[:, None, :]
        products = (
            first.value[:, :, None]
            * second.value[:, None, :]
            * self.row_weights[:, None, None] ** 2
        )
        same_row = np.bincount(cells.ravel(), products.ravel(), first.size * second.size)
        at_least.append(same_row.reshape(first.size, -1))
        tables = np.tensordot(self.exactly, at_least, axes=1)
        counts, bound = (first.one @ t @ second.one for t in (tables, np.array(at_least)))
        return np.where((counts > 1e-11 * bound)[:, None, None], tables, 0.0)

    def margins(self, a: int) -> np.ndarray:
        """The sum of an outcome's features over all rows."""
        own = self.features[a]
        return np.bincount(own.index.ravel(), own.value.ravel(), own.size)

    def influence(self, a: int, b: int, slopes: np.ndarray) -> np.ndarray:
        """How each kind's statistic moves with each object's weight, given its slopes in `tables`."""
        left = self._one_side(a, b, slopes)
        both = left + (left if a == b else self._one_side(b, a, slopes.mT))
        return both * np.where(self.inner_kinds, 0.5, 1.0)

    def margin_influence(self, a: int, slopes: np.ndarray) -> np.ndarray:
        """The same through `margins`."""
        return self._sum_by(self.features[a], self.owner, self.objects, 1.0) @ slopes.T

    def solver(self, counts: np.ndarray) -> np.ndarray:
        """The matrix that takes each kind's covariance to the components, by least squares.

        A pair's covariance is the sum of the sources it shares, plus a constant due to centring.
        """
        root = np.sqrt(counts)[:, None]
        design = root * np.column_stack([np.ones(len(counts)), self.shares])
        scales = np.maximum(np.linalg.norm(design, axis=0), 1e-300)
        return (np.linalg.pinv(design / scales, rcond=1e-13) * root.T / scales[:, None])[1:]

    def _one_side(self, a: int, b: int, slopes: np.ndarray) -> np.ndarray:
        own, other = self.features[a], self.features[b]
        by_row = np.zeros((len(self.kinds), len(self.owner)))
        for kind, signs in zip(self.kinds[:-1], self.exactly.T, strict=False):
            places = self.grouping.groups(kind)[0][:, None] * own.size + own.index
            for exact in np.flatnonzero(signs):
                paired = (self._totals(b, kind) @ (signs[exact] * slopes[exact].T)).ravel()[places]
                by_row[exact] += np.einsum("rj,rj->r", paired, own.value)
        places = own.index[:, :, None] * other.size + other.index[:, None, :]
        products = own.value[:, :, None] * other.value[:, None, :] * self.row_weights[:, None, None]
        for exact in np.flatnonzero(self.exactly[:, -1]):
            by_row[exact] += self.exactly[exact, -1] * np.einsum(
                "rjk,rjk->r", slopes[exact].ravel()[places], products
            )
        return np.transpose([np.bincount(self.owner, row * self.row_weights) for row in by_row])

    def _group_totals(self, a: int, kind: Term) -> np.ndarray:
        return self._sum_by(
            self.features[a], *self.grouping.groups(kind), self.row_weights[:, None]
        )

    @staticmethod
    def _sum_by(
        own: Features, group: Codes, groups: int, weights: np.ndarray | float
    ) -> np.ndarray:
        places = (group[:, None] * own.size + own.index).ravel()
        return np.bincount(places, (own.value * weights).ravel(), groups * own.size).reshape(
            groups, -1
        )

    def _features(self, family: Family, column: np.ndarray) -> Features:
        rated = ~np.isnan(column)
        if not family.is_discrete:
            centred = np.nan_to_num(column - np.nanmean(column))
            index = np.broadcast_to(np.arange(3), (len(column), 3))
            return Features(
                index, np.column_stack([rated, centred, centred**2]), *np.eye(3), bins=1
            )
        labels, levels = np.nan_to_num(column).astype(int), len(latent.levels(family))
        if family.name == "categorical":
            bin_of_row, bins, scores = np.zeros_like(labels), 1, np.zeros(levels)
        else:
            bin_of_row, bins = self._bins(
                labels, rated, min(_MOST_BINS, max(_MOST_FEATURES // levels, 3))
            )
            scores = np.array(family.scores, dtype=float)
            scores -= scores[labels[rated]].mean()
        index, value = (bin_of_row * levels + labels)[:, None], rated[:, None].astype(float)
        return Features(
            index,
            value,
            np.ones(bins * levels),
            np.tile(scores, bins),
            np.tile(scores**2, bins),
            bins,
        )

    def _bins(self, labels: Codes, rated: np.ndarray, most: int) -> tuple[Codes, int]:
        """Group conditions that are about equally severe.

        A few judges' effects are far from normal, which would distort correlations computed on one
        set of thresholds. What a bin leaves over is small, and the outer kinds of pair measure it.
        """
        left = np.where(rated, labels - labels[rated].mean(), 0.0)
        severity, conditions = np.zeros(len(labels)), frozenset[str]()
        for term in itertools.compress(self.terms, ~self.inner):
            level, levels = self.grouping.groups(term)
            if rated.sum() >= _ENOUGH_RATINGS * levels:
                means = (np.bincount(level, left) / (np.bincount(level, rated) + 3.0))[level]
                severity, left, conditions = (
                    severity + means,
                    left - means * rated,
                    conditions | term,
                )
        count, span = self.grouping.levels(conditions), np.ptp(severity)
        if count <= most:
            return self.grouping.groups(conditions)
        # An odd number of equal bins about the middle treats a reversed scale alike.
        reach = (most - 1) // 2
        position = (severity - severity.min() - span / 2) / (span + 1e-12) * (2 * reach + 0.999)
        return compact(np.round(position).astype(int) + reach, most)[0], 2 * reach + 1


def outcome_pairs(families: Sequence[Family]) -> list[tuple[int, int]]:
    """Each outcome with itself, then the pairs that both have scores."""
    scored = [index for index, family in enumerate(families) if family.name != "categorical"]
    return [*((a, a) for a in range(len(families))), *itertools.combinations(scored, 2)]
