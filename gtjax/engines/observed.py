"""Components of the labels as scored: 0 and 1, category scores, or class indicators."""

import functools
from typing import NamedTuple

import numpy as np

from gtjax.declare.family import Family
from gtjax.engines import resampling
from gtjax.engines.moments import Likeness
from gtjax.engines.pairing import Pairing, outcome_pairs
from gtjax.engines.resampling import Bootstrap, Spread
from gtjax.results import draws, implied
from gtjax.results.implied import score_covariance
from gtjax_kernels import linalg, pairs

_MOST_CUTS = 6
_SHIFT = 1010


class Moments(NamedTuple):
    """Two outcomes' covariance in each kind of pair, up to a constant."""

    covariances: np.ndarray
    slopes: np.ndarray  # In the tables.
    solver: np.ndarray

    @property
    def components(self) -> np.ndarray:
        return self.solver @ self.covariances


class Observed:
    """Symmetric-sums estimates (Koch, 1968), which on a complete panel are the ANOVA's.

    Within one outcome they use squared differences, which are not upset when the objects that were
    rated most differ from the rest. A categorical outcome gives the sum over its class indicators.
    """

    def __init__(self, pairing: Pairing) -> None:
        self.pairing, self.families = pairing, pairing.panel.families
        self.likeness = Likeness.of(pairing.grouping, pairing.terms)
        self.tables = {pair: pairing.tables(*pair) for pair in outcome_pairs(self.families)}
        self.moments = {pair: self._moments(*pair, self._products(*pair)) for pair in self.tables}

    @property
    def raw(self) -> np.ndarray:
        """Unconstrained covariances by source."""
        parts = {pair: own.components for pair, own in self.moments.items()}
        return resampling.symmetric(parts, len(self.families))

    @functools.cached_property
    def influences(self) -> dict[tuple[int, int], np.ndarray]:
        return {
            pair: self.pairing.influence(*pair, own.slopes) for pair, own in self.moments.items()
        }

    @functools.cached_property
    def bootstrap(self) -> Bootstrap:
        own = self.pairing.xp.hstack(
            [
                self.influences[a, a] / abs(self.moments[a, a].covariances[0])
                for a in range(len(self.families))
            ]
        )
        return Bootstrap(own @ np.sqrt(np.arange(2, own.shape[1] + 2)), self.pairing)

    @functools.cached_property
    def conditional(self) -> dict[tuple[int, int], Spread]:
        """Each pair of outcomes' components, bootstrapped with the facets' levels held fixed."""
        parts, inner = {}, self.pairing.inner_kinds.copy()
        inner[-1] = False
        for (a, b), own in self.moments.items():
            influence = self.influences[a, b]
            roots = own.solver @ influence.T
            # What matters to a coefficient is the residual's share.
            lead = roots[-1] - roots.sum(axis=0) * own.components[-1] / (
                own.components.sum() + 1e-300
            )
            drawn = own.covariances[:, None] + self.bootstrap.deviations(influence, lead)
            if a == b and self.families[a].is_discrete:
                informative = resampling.informative_objects(self.pairing, a)
                signal = np.array(
                    [term <= self.pairing.panel.object_side for term in self.pairing.terms]
                )
                share = own.components[signal].sum() / (own.components.sum() + 1e-300)
                drawn += resampling.another_like_the_strongest(influence, (signal - share) @ roots)
                apart = resampling.smooth(-drawn, -drawn[0], self.pairing.objects, informative)
                drawn = self.pairing.xp.where(inner[:, None], -apart, drawn)
            parts[a, b] = Spread(own.components, own.solver @ drawn, roots)
        return parts

    def spread(self) -> Spread:
        """The packed components, with the uncertainty from objects and from facets."""
        within = resampling.assemble(self.conditional, len(self.families))
        whole = resampling.with_facets(within, within.raw, self.pairing, self.likeness)
        diagonal = np.flatnonzero(linalg.pack(np.eye(len(self.families))))
        xp, drawn = self.pairing.xp, list(whole.draws.swapaxes(0, 1))
        for a, entry in enumerate(diagonal):
            if self.families[a].is_discrete:
                raw = whole.raw[:, entry, None]
                change = self._with_other_levels(a, drawn[entry] - raw)
                drawn[entry] = xp.where(self.pairing.inner[:, None], drawn[entry], raw) + change
        return whole._replace(draws=xp.stack(drawn, axis=1))

    def means(self, a: int) -> np.ndarray:
        """An outcome's mean score, or each class's share."""
        family, xp = self.families[a], self.pairing.xp
        if not family.is_discrete:
            return xp.nanmean(self.pairing.panel.values[:, a], keepdims=True)
        shares = self.shares(a)
        return shares if family.scores is None else (shares @ np.array(family.scores))[None]

    def shares(self, a: int) -> np.ndarray:
        """How common each of an outcome's labels is."""
        counts = self.pairing.label_counts(a)
        return counts / counts.sum()

    def class_components(self, a: int) -> np.ndarray:
        """A categorical outcome's components, for each class's indicator."""
        indicators = np.eye(self.pairing.features[a].size)
        return self.pairing.xp.array(
            [self._moments(a, a, _half_squared_differences(row)).components for row in indicators]
        )

    def _products(self, a: int, b: int) -> np.ndarray:
        """What a pair contributes, as a matrix over the two rows' features."""
        first, second = self.pairing.features[a], self.pairing.features[b]
        if self.families[a].name == "categorical":
            return np.eye(first.size) - 1.0
        products, squares = first.score[:, None] * second.score, first.square[:, None] * second.one
        return products if a != b else products - (squares + squares.T) / 2

    def _moments(self, a: int, b: int, products: np.ndarray) -> Moments:
        ones = np.outer(self.pairing.features[a].one, self.pairing.features[b].one)
        xp = self.pairing.xp
        counts = xp.tensordot(self.tables[a, b], ones)
        divisors = xp.where(counts > 0, counts, np.inf)
        means = xp.tensordot(self.tables[a, b], products) / divisors
        slopes = (products - means[:, None, None] * ones) / divisors[:, None, None]
        return Moments(means, slopes, self.pairing.solver(counts))

    def _with_other_levels(self, a: int, moves: np.ndarray) -> np.ndarray:
        """How every component would change if the facets' universe were as each draw has it.

        Unlike a Gaussian score's, a label's variance depends on how common it is and on how much
        judges differ, and a few judges tell little of either. A probit model that reproduces the
        components says how much that matters.
        """
        xp, family, shares = self.pairing.xp, self.families[a], self.shares(a)
        if family.name != "categorical":
            components, (cuts, steps) = self.moments[a, a].components, _coarse_cuts(family, shares)
            return self._through_probit(components, cuts, steps, moves, draws.normal(_SHIFT))
        by_class, total = self.class_components(a), self.moments[a, a].components.sum()
        ranks = linalg.ranks(by_class.sum(axis=1).round(12))
        normals = xp.array([draws.normal(_SHIFT + rank) for rank in range(len(ranks))])[ranks]
        changes = [
            self._through_probit(
                components,
                -abs(pairs.normal_quantile(share[None])),
                np.ones(1),
                moves * components.sum() / total,
                normal,
            )
            for components, share, normal in zip(by_class, shares, normals, strict=True)
        ]
        return xp.stack(changes).sum(axis=0)

    def _through_probit(
        self,
        components: np.ndarray,
        cuts: np.ndarray,
        steps: np.ndarray,
        moves: np.ndarray,
        normal: np.ndarray,
    ) -> np.ndarray:
        xp, terms, outer = self.pairing.xp, self.pairing.terms, ~self.pairing.inner
        within = implied.containment(terms)
        variance = score_covariance(cuts, steps, np.ones(()))
        units = components.sum() / variance
        shares = implied.match_steps(cuts, steps, components, terms)
        slope = (steps @ xp.exp(-(cuts**2) / 2)) ** 2 / (2 * np.pi)
        drawn = xp.where(
            outer[:, None],
            xp.maximum(shares[:, None] + moves / (units * slope), 0.0),
            shares[:, None],
        )
        total = drawn.sum(axis=0)
        mean_error = (outer * self.likeness.loadings[0] / self.pairing.grouping.rated_rows) @ drawn
        # Reliability peaks where labels are evenly split. A draw that would pass that peak stops on it,
        # or no interval could reach a truth that lies there.
        shift = xp.minimum(xp.sqrt(mean_error) * normal, -(cuts @ steps) / steps.sum())
        moved = (cuts + shift[:, None]) / xp.sqrt(total)[:, None]
        change = (
            score_covariance(moved[None], steps, within @ drawn / total)
            - score_covariance(cuts[None], steps, within @ shares)[:, None]
        )
        return units * np.linalg.inv(within) @ change


def _half_squared_differences(scores: np.ndarray) -> np.ndarray:
    return -((scores[:, None] - scores[None, :]) ** 2) / 2


def _coarse_cuts(family: Family, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At most a few thresholds with their steps in score, facing the way in which labels are rare."""
    cuts = pairs.normal_quantile(shares.cumsum()[:-1])
    steps = np.abs(np.diff(np.array(family.scores, dtype=float))) + 1e-12
    group = np.arange(len(cuts)) * min(_MOST_CUTS, len(cuts)) // len(cuts)
    merged = np.bincount(group, steps)
    cuts = linalg.totals(group, cuts * steps, len(merged)) / merged
    return linalg.namespace(cuts).where(cuts @ merged <= 1e-12, cuts, -cuts), merged
