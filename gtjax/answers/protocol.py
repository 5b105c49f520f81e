"""A planned way of rating, and the part that each source plays in its scores."""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.answers import grid
from gtjax.declare.design import CALL, REPLICATES, ancestry, parse_nesting
from gtjax.declare.formula import Term
from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError, listing, quote, require_choice, whole_number
from gtjax.results.layout import Layout
from gtjax_kernels import linalg

_MAX_WEIGHTS = 20_000_000


@dataclass(frozen=True, eq=False)
class Protocol:
    """What is measured, how many of each facet rate it, and which universe they stand for.

    Attributes
    ----------
    objects
        The measured columns, with the strata above them.
    within
        The strata inside which objects are compared.
    planned
        A column of counts for each facet that does not stay as collected.
    nesting
        The design's nesting, with the plan's added.
    universe
        The sizes of the finite facets.
    crossed
        Whether every object meets the same levels, however much they rotated in the data.
    """

    layout: Layout
    objects: Term
    within: Term
    planned: Mapping[str, np.ndarray]
    nesting: Mapping[str, tuple[str, ...]]
    universe: Mapping[str, float]
    crossed: bool

    @classmethod
    def of(
        cls,
        layout: Layout,
        *,
        counts: Any = None,
        nested: Mapping[str, Names] | None = None,
        universe: Mapping[str, float] | None = None,
        fixed: Names | None = None,
        object: Names | None = None,
        within: Names | None = None,
    ) -> "Protocol":
        """Check the keywords that every answer shares."""
        objects, inside = _object_side(layout, object, within)
        facets = [column for column in layout.design.columns if column not in objects]
        planned = grid.expand(counts, [*facets, REPLICATES], "counts")
        if unknown := [f for f in facets if f not in planned and f not in layout.counts]:
            raise DesignError(f"Say how many levels of {listing(unknown)} there are, in counts.")
        if not layout.replicated and np.any(planned.get(REPLICATES, 1) > 1):
            raise DesignError(
                "These data have one rating per cell, so nothing says how much error a rerun would "
                "remove. Collect a pilot with repeats, and declare them with replicates=."
            )
        protocol = cls(
            layout,
            objects,
            inside,
            planned,
            _planned_nesting(layout, nested, facets),
            _universe(layout, universe, as_names(fixed, "fixed"), planned, facets),
            crossed=nested is not None and not nested,
        )
        if protocol.rows * len(layout.terms) > _MAX_WEIGHTS:
            raise DesignError(
                f"With {len(layout.terms):,} sources, a grid may have "
                f"{_MAX_WEIGHTS // len(layout.terms):,} allocations at most. Use fewer counts."
            )
        if not (facets or layout.replicated):
            raise DesignError(
                f"Each {protocol.object_name} was rated only once, so its error is unknown. Measure "
                f"one column over the other, as in object={quote(layout.design.objects[0])}."
            )
        if not protocol.weights[:, 1].any(axis=1).all():
            raise DesignError(
                f"With every level of {listing(protocol.universe)} used, there is nothing left to "
                "generalise to, and no error to measure. Leave a facet random, or plan fewer levels "
                "than its universe holds."
            )
        return protocol

    @property
    def facets(self) -> list[str]:
        return [column for column in self.layout.design.columns if column not in self.objects]

    @property
    def rows(self) -> int:
        return max(map(len, self.planned.values()), default=1)

    @property
    def object_columns(self) -> list[str]:
        """The measured columns without their strata."""
        design = self.layout.design
        leaves = self.objects.difference(*(design.nested.get(c, ()) for c in self.objects))
        return [column for column in design.columns if column in leaves]

    @property
    def object_name(self) -> str:
        return " x ".join(self.object_columns)

    @property
    def call_size(self) -> int:
        """Objects in a call. If the plan gives each its own judges, they can share none."""
        design = self.layout.design
        alone = ancestry(self.nesting, design.conditions).issuperset(design.objects)
        return self.layout.calls.size if self.layout.calls and not alone else 1

    def one_rating(self) -> "Protocol":
        """The same universe, with a single rating of each object."""
        return replace(self, planned={name: np.ones(1) for name in [*self.facets, REPLICATES]})

    def on(self, layout: Layout) -> "Protocol":
        """The same plan for a score that only some rows have."""
        return self if layout is self.layout else replace(self, layout=layout)

    def all_random(self) -> "Protocol":
        return replace(self, universe={})

    def count(self, name: str) -> np.ndarray:
        """Levels of a facet, or replicates, that rate each object."""
        if name in self.planned:
            return self.planned[name]
        if self.layout.grouping is None:
            return np.full(self.rows, float(self.layout.counts[name]))
        lineage = (
            self.layout.terms[-1] if name == REPLICATES else self.layout.design.closure([name])
        )
        above, own = (
            self.layout.concentration(self.objects, t) for t in (lineage - {name}, lineage)
        )
        return np.ones(self.rows) * (above / own)

    def whole_counts(self, row: int = 0) -> dict[str, int]:
        """One plan's counts, rounded to a panel that could be collected."""
        return {name: max(round(self.count(name)[row]), 1) for name in [*self.facets, REPLICATES]}

    def sizes(self) -> dict[str, Any]:
        """Each plan's counts, and whether any is beyond those collected."""
        sizes = {f"n_{name}": self.count(name) for name in [*self.facets, REPLICATES]}
        sizes["ratings_per_item"] = 1.0 / self._share([*self.facets, REPLICATES])
        beyond = (n > self.layout.counts.get(name, math.inf) for name, n in self.planned.items())
        return sizes | {"extrapolated": sum(beyond, np.zeros(self.rows)) > 0}

    def allocations(self) -> pd.DataFrame:
        """A row for each plan."""
        frame = as_allocations(self.sizes())
        if self.layout.calls:
            frame["batch_status"] = "modelled" if self.layout.has_calls else "not modelled"
        return frame

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, "allocation 3 source"]:
        """Each source's weight in universe variance, relative error and further absolute error."""
        xp, compared = linalg.namespace(self.layout.present), self.objects - self.within
        zero, columns = np.zeros(self.rows), []
        for term, named in zip(self.layout.rating_terms, self.layout.terms, strict=True):
            if term <= self.within:
                columns.append([zero] * 3)
                continue
            own = term - self.objects
            added = ancestry(self.nesting, term) - term
            # The mean over a finite universe keeps this share of the source: it is not error.
            kept = 1.0 / math.prod(self.universe.get(facet, math.inf) for facet in own)
            share = self._share(own) * (
                self.layout.crowding(self.objects) if CALL in named else 1.0
            )
            error = xp.where(share > kept * (1 + 1e-12), share - kept, 0.0)
            error *= self._share(added - self.objects)
            common = 0.0
            if not (term | added) & compared:
                # Objects that met different levels do not all feel the same error.
                common = (
                    1.0 if self.crossed else self.layout.overlap(self.objects, term, self.within)
                )
            relative = xp.minimum(error, share * (1.0 - common))
            columns.append([zero + kept * bool(term & compared), relative, error - relative])
        return xp.array(columns).T

    def _share(self, facets: Iterable[str]) -> np.ndarray:
        """The part of a source's variance that is left in a mean over these facets."""
        term = frozenset(facets)
        if self.layout.grouping is not None and term.isdisjoint(self.planned):
            return np.ones(self.rows) * self.layout.concentration(self.objects, term)
        return 1.0 / math.prod(map(self.count, sorted(term)), start=np.ones(self.rows))


def as_allocations(sizes: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """`Protocol.sizes` as a table, with whole counts as integers."""
    return pd.DataFrame({name: _whole_if_possible(values) for name, values in sizes.items()})


def require_keywords(question: Mapping[str, Any]) -> None:
    """Refuse a keyword that describes no protocol."""
    for name in question:
        require_choice(name, list(Protocol.of.__kwdefaults__ or ()), "keyword")


def _whole_if_possible(values: np.ndarray) -> np.ndarray:
    if values.dtype == bool:
        return values
    rounded = np.round(values)
    whole = np.allclose(values, rounded, rtol=1e-12, atol=0) and rounded.max(initial=0) < 2**53
    return rounded.astype(np.int64) if whole else values


def _object_side(layout: Layout, object: Names | None, within: Names | None) -> tuple[Term, Term]:
    design = layout.design
    named = as_names(object, "object") or design.objects
    for column in named:
        require_choice(column, design.columns, "object")
    objects = design.closure(named)
    for column in as_names(within, "within"):
        if column not in objects or design.closure([column]) == objects:
            raise DesignError(
                f"within={quote(column)} must be a stratum of the object, {listing(named)}. "
                f'Declare it in the design, as in nested={{"{named[0]}": "{column}"}}.'
            )
    inside = design.closure(as_names(within, "within"))
    if not any(
        term <= objects and not term <= inside for term in design.terms if term in layout.terms
    ):
        raise DesignError(
            f"The model has no source for {listing(named)} apart from the residual, so it cannot "
            "be the object. Add it to random=, and fit again."
        )
    return objects, inside


def _planned_nesting(
    layout: Layout, nested: Mapping[str, Names] | None, facets: list[str]
) -> dict[str, tuple[str, ...]]:
    nesting = layout.design.nested
    for child, parents in parse_nesting({} if nested is None else nested).items():
        require_choice(child, facets, "facet in nested=")
        for parent in parents:
            require_choice(parent, layout.design.columns, "parent in nested=")
        nesting[child] = tuple(dict.fromkeys((*nesting.get(child, ()), *parents)))
    return parse_nesting(nesting)


def _universe(
    layout: Layout,
    universe: Mapping[str, float] | None,
    fixed: tuple[str, ...],
    planned: Mapping[str, np.ndarray],
    facets: list[str],
) -> dict[str, float]:
    if universe is not None and not isinstance(universe, Mapping):
        raise DesignError(
            f'universe maps a facet to its size, as in {{"prompt": 5}}; got {quote(universe)}.'
        )
    sizes: dict[str, float] = {}
    for facet in (*fixed, *(universe or {})):
        require_choice(facet, facets, "facet")
        if facet in sizes:
            raise DesignError(f"{quote(facet)} is in both fixed= and universe=. Keep one.")
        size = layout.counts.get(facet) if facet in fixed else (universe or {})[facet]
        if size == math.inf:
            continue
        sizes[facet] = (
            size
            if size and facet in fixed
            else whole_number(size, f"The universe of {quote(facet)}")
        )
        count = np.max(planned.get(facet, layout.counts.get(facet, 0)))
        if count > sizes[facet]:
            raise DesignError(
                f"The count of {quote(facet)} is {count:g}, but its universe holds only "
                f"{sizes[facet]:g}. Lower the count, or enlarge the universe with universe=."
            )
    return sizes
