"""How the ratings were collected: all that coefficients need to know of the data."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gtjax.declare.design import CALL, REPLICATES, Design
from gtjax.declare.formula import Term
from gtjax.errors import DesignError
from gtjax.panel.grouping import Grouping, first_rows
from gtjax.panel.panel import Panel, estimable_terms, source_names
from gtjax_kernels import linalg


class CallSummary(NamedTuple):
    """What became of a declaration of calls, and the most objects in one."""

    modelled: bool
    size: int
    note: str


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
    calls: CallSummary | None = None
    _subsets: dict[bytes, "Layout"] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, panel: Panel) -> "Layout":
        design, grouping, replicated = panel.design, panel.grouping, panel.replicates > 1
        found = panel.calls
        calls = CallSummary(panel.has_calls, int(found.sizes.max()), found.note) if found else None
        if panel.is_complete and not panel.has_calls:
            return cls(
                design, {**grouping.sizes, REPLICATES: panel.replicates}, replicated, calls=calls
            )
        counts = {**_mean_counts(design, grouping), REPLICATES: panel.replicates}
        return cls(design, counts, replicated, grouping, ~np.isnan(panel.values), calls)

    def on_rows(self, grouping: Grouping) -> "Layout":
        """In a trace, the layout of the rows that are present."""
        counts = {**self.counts, **_mean_counts(self.design, grouping)}
        return replace(self, counts=counts, grouping=grouping, rated=None)

    @property
    def present(self) -> Any:
        return None if self.grouping is None else self.grouping.present

    @property
    def has_calls(self) -> bool:
        return bool(self.calls and self.calls.modelled)

    @property
    def notes(self) -> list[str]:
        """What became of any declaration of calls."""
        return [self.calls.note] if self.calls else []

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        return estimable_terms(self.design, self.replicated, self.has_calls)

    @functools.cached_property
    def rating_terms(self) -> tuple[Term, ...]:
        """The sources as one object meets them: each of its ratings is in a call of its own."""
        rating = frozenset([*self.design.columns, REPLICATES])
        return tuple(rating if CALL in term else term for term in self.terms)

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
        keep = np.asarray(self.rated[:, outcomes].all(axis=1))
        if not keep.any():
            raise DesignError("No row has all the weighted outcomes, so they have no composite.")
        if keep.tobytes() not in self._subsets:
            subset = replace(self, grouping=self.grouping.subset(keep), rated=None)
            self._subsets[keep.tobytes()] = subset
        return self._subsets[keep.tobytes()]

    def concentration(self, objects: Term, facets: Term) -> Any:
        """The mean over objects of the sum of squared shares of their ratings at each level.

        This is one over the effective number of levels that rate an object.
        """
        _, shares, rated = self.shares(objects, facets)
        return shares @ shares / rated.sum()

    def overlap(self, objects: Term, facets: Term, within: Term) -> Any:
        """How much of a source's error two objects have in common: one if they met the same levels."""
        if self.grouping is None:
            return 1.0
        (rows, shares, rated), groups = self.shares(objects, facets), self.grouping.groups
        xp = linalg.namespace(shares)
        level, levels = groups(within | facets)
        stratum, strata = groups(within)
        totals = linalg.totals(level[rows], shares, levels)
        peers = linalg.totals(stratum[first_rows(*groups(objects))], rated, strata)
        common = (totals @ totals - shares @ shares) / xp.maximum(peers @ (peers - 1), 1)
        return xp.minimum(xp.round(common * peers.sum() / (shares @ shares), 12), 1.0)

    def crowding(self, objects: Term) -> Any:
        """The number of an object's ratings that share a call: one, unless it is measured over items."""
        if self.grouping is None:
            return 1.0
        by_call, by_row = (self.concentration(objects, frozenset([c])) for c in (CALL, REPLICATES))
        return by_call / by_row

    def shares(self, objects: Term, facets: Term) -> tuple[np.ndarray, Any, Any]:
        """For each pairing of an object with a level, one of its rows and its share of the object's.

        Also one for each object that has any rating.
        """
        assert self.grouping is not None
        owner, ratings = self.grouping.groups(objects)[0], self.grouping.ratings_by_level(objects)
        divisors, rated = linalg.namespace(ratings).maximum(ratings, 1.0), (ratings > 0) * 1.0
        if REPLICATES in facets:
            present = 1.0 if self.present is None else self.present
            return np.arange(len(owner)), present / divisors[owner], rated
        rows = first_rows(*self.grouping.groups(objects | facets))
        return rows, self.grouping.ratings_by_level(objects | facets) / divisors[owner[rows]], rated


def _mean_counts(design: Design, grouping: Grouping) -> dict[str, Any]:
    lineages = {column: design.closure([column]) for column in design.columns}
    return {
        column: grouping.rated_levels(own) / grouping.rated_levels(own - {column})
        for column, own in lineages.items()
    }
