"""How the ratings were collected: all that coefficients need to know of the data."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.formula import Term
from gtjax.errors import DesignError
from gtjax.panel.grouping import Grouping, first_rows
from gtjax.panel.panel import Panel, estimable_terms, source_names


@dataclass(frozen=True, eq=False)
class Layout:
    """The number of levels of each column (for a nested one, per parent) and of replicates.

    An incomplete panel also keeps where its rows lie and which outcomes each has, without labels
    or ratings, since its objects then met different numbers of judges, and different ones.
    """

    design: Design
    counts: Mapping[str, float]
    replicated: bool  # Whether the residual is that of repeats, apart from every interaction.
    grouping: Grouping | None = None
    rated: np.ndarray | None = None
    _subsets: dict[bytes, "Layout"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, panel: Panel) -> "Layout":
        design, grouping, replicated = panel.design, panel.grouping, panel.replicates > 1
        if panel.is_complete:
            return cls(design, {**grouping.sizes, REPLICATES: panel.replicates}, replicated)
        lineages = {column: design.closure([column]) for column in design.columns}
        counts = {
            c: grouping.levels(own) / grouping.levels(own - {c}) for c, own in lineages.items()
        }
        counts[REPLICATES] = panel.replicates
        return cls(design, counts, replicated, grouping, ~np.isnan(panel.values))

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        return estimable_terms(self.design, self.replicated)

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        return source_names(self.design, self.terms)

    @property
    def mean_weights(self) -> np.ndarray:
        """Each source's weight in the sampling variance of the overall mean."""
        if self.grouping is not None:
            return np.array([self.concentration(frozenset(), term) for term in self.terms])
        return np.array(
            [1 / math.prod(self.counts.get(c, math.inf) for c in term) for term in self.terms]
        )

    def having(self, outcomes: np.ndarray) -> "Layout":
        """The rows that have all of these outcomes."""
        if self.grouping is None or self.rated is None or self.rated[:, outcomes].all():
            return self
        keep = self.rated[:, outcomes].all(axis=1)
        if not keep.any():
            raise DesignError("No row has all the weighted outcomes, so they have no composite.")
        if keep.tobytes() not in self._subsets:
            subset = replace(self, grouping=self.grouping.subset(keep), rated=None)
            self._subsets[keep.tobytes()] = subset
        return self._subsets[keep.tobytes()]

    def concentration(self, objects: Term, facets: Term) -> float:
        """The mean over objects of the sum of squared shares of their ratings at each level.

        This is one over the effective number of levels that rate an object.
        """
        assert self.grouping is not None
        _, shares = self._shares(objects, facets)
        return float(shares @ shares) / self.grouping.levels(objects)

    def overlap(self, objects: Term, facets: Term, within: Term) -> float:
        """How much of a source's error two objects have in common: one if they met the same levels."""
        if self.grouping is None:
            return 1.0
        rows, shares = self._shares(objects, facets)
        totals = np.bincount(self.grouping.groups(within | facets)[0][rows], shares)
        peers = np.bincount(
            self.grouping.groups(within)[0][first_rows(*self.grouping.groups(objects))]
        )
        common = (totals @ totals - shares @ shares) / max(peers @ (peers - 1), 1)
        return min(round(float(common) * peers.sum() / float(shares @ shares), 12), 1.0)

    def _shares(self, objects: Term, facets: Term) -> tuple[np.ndarray, np.ndarray]:
        """For each pairing of an object with a level: one of its rows, and its share of the object's."""
        assert self.grouping is not None
        owner = self.grouping.groups(objects)[0]
        if REPLICATES in facets:
            return np.arange(len(owner)), 1.0 / np.bincount(owner)[owner]
        pairing, count = self.grouping.groups(objects | facets)
        rows = first_rows(pairing, count)
        return rows, np.bincount(pairing) / np.bincount(owner)[owner[rows]]
