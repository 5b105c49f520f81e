"""The design: which columns identify a rating, how they nest, and the sources of variance."""

import copy
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gtjax.declare import formula
from gtjax.declare.batch import Batch
from gtjax.declare.formula import Term
from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError, listing, quote, require_choice, suggestion, whole_number
from gtjax.views.table import Result, Table

RESIDUAL = "Residual"
REPLICATES = "replicates"
CALL = "Call"
# Twelve columns make 4,096 strata.
MAX_COLUMNS = 12


def ancestry(nested: Mapping[str, Sequence[str]], columns: Iterable[str]) -> Term:
    """Columns together with everything they are nested in."""
    found, waiting = set[str](), list(columns)
    while waiting:
        column = waiting.pop()
        if column not in found:
            found.add(column)
            waiting += nested.get(column, ())
    return frozenset(found)


def parse_nesting(nested: Any) -> dict[str, tuple[str, ...]]:
    """A `nested` argument as child to parents, free of cycles."""
    if not isinstance(nested, Mapping):
        raise DesignError(
            f'nested maps a child to its parents, as in {{"rater": "task"}}; got {quote(nested)}.'
        )
    parents = {child: as_names(nested[child], "nested") for child in as_names(nested, "nested")}
    for child in parents:
        if child in ancestry(parents, parents[child]):
            raise DesignError(
                f"{quote(child)} is nested in itself, directly or through its parents. "
                "In nested=, map each child to the columns above it only."
            )
    return {child: above for child, above in parents.items() if above}


@dataclass(frozen=True, init=False, repr=False)
class Design(Result):
    """What is measured, under which conditions, and the sources of variance to estimate.

    Parameters
    ----------
    object
        The column whose levels are being compared, or a list of crossed columns.
    facets
        The columns that describe how a rating was made: judge, prompt, run.
    nested
        Child to parent, or to a list of parents. Child labels may restart in each parent or be
        unique. A facet may be nested in the object. The object may be nested in a stratum, which
        is not listed in `facets`.
    item_interactions
        The most crossed facets that a source joins to the object: a number, ``"additive"`` (one)
        or ``"complete"``.
    instrument_interactions
        The same for sources made of facets alone.
    random
        The sources, in place of all that the nesting permits: a list of names, or a formula such
        as ``"item + judge * prompt + item:judge"``. A child's ancestors are implied.
    replicates
        The most rows that one cell may hold.
    batch
        A `Batch`, if several objects were rated in one call. It adds the source ``"Call"``.

    Examples
    --------
    >>> Design("item", ["task", "rater"], nested={"rater": "task"}).sources
    ('item', 'task', 'item:task', 'task:rater')
    """

    objects: tuple[str, ...]
    facets: tuple[str, ...]
    strata: tuple[str, ...]
    nesting: tuple[tuple[str, tuple[str, ...]], ...]
    terms: tuple[Term, ...]
    replicates: int
    batch: Batch | None

    def __init__(
        self,
        object: Names,
        facets: Names = (),
        *,
        nested: Mapping[str, Names] | None = None,
        item_interactions: str | int = "complete",
        instrument_interactions: str | int = "complete",
        random: Names | None = None,
        replicates: int = 1,
        batch: Batch | None = None,
    ) -> None:
        objects, facets = as_names(object, "object"), as_names(facets, "facets")
        parents = parse_nesting({} if nested is None else nested)
        above = ancestry(parents, objects) - set(objects)
        strata = sorted(above, key=lambda column: (len(ancestry(parents, [column])), column))
        vars(self).update(
            objects=objects,
            facets=facets,
            strata=tuple(strata),
            nesting=tuple(sorted(parents.items())),
            replicates=whole_number(replicates, "replicates"),
            batch=batch,
        )
        self._check_columns()
        self._check_batch()
        if random is None:
            terms = self._permitted_terms(
                _order(item_interactions, "item_interactions"),
                _order(instrument_interactions, "instrument_interactions"),
            )
        elif (item_interactions, instrument_interactions) == ("complete", "complete"):
            terms = self._listed_terms(random)
        else:
            raise DesignError(
                "random= lists the sources itself, so it cannot be combined with "
                "item_interactions or instrument_interactions. Pass one or the other."
            )
        if self.replicates == 1:
            terms.discard(frozenset(self.columns))
        vars(self)["terms"] = tuple(sorted(terms, key=self._position))

    @property
    def object(self) -> str | tuple[str, ...]:
        """The measured column, or columns."""
        return self.objects[0] if len(self.objects) == 1 else self.objects

    @property
    def nested(self) -> dict[str, tuple[str, ...]]:
        """Each nested column's parents."""
        return dict(self.nesting)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """Strata, object and facets: the order in which a source's name lists them."""
        return (*self.strata, *self.objects, *self.facets)

    @property
    def sources(self) -> tuple[str, ...]:
        """The sources besides the residual.

        With one row per cell, the source made of every column is the residual, and is not listed.
        """
        return (*map(self.name, self.terms), *[CALL] * bool(self.batch))

    @property
    def conditions(self) -> Term:
        """The facets that objects can share, and so those that are constant in a call."""
        return frozenset(f for f in self.facets if self.closure([f]).isdisjoint(self.objects))

    def with_batch(self, batch: Batch | None) -> "Design":
        """The same design with another account of its calls."""
        changed = copy.copy(self)
        vars(changed)["batch"] = batch
        return changed

    def name(self, term: Iterable[str]) -> str:
        """A set of columns as a source's name."""
        members = set(term)
        return ":".join(column for column in self.columns if column in members)

    def closure(self, columns: Iterable[str]) -> Term:
        """Columns together with their ancestors."""
        return ancestry(self.nested, columns)

    def parents_first(self) -> list[str]:
        """The columns, each after all that it is nested in."""
        return sorted(self.columns, key=lambda column: len(self.closure([column])))

    def to_frame(self) -> pd.DataFrame:
        """A row for each source: its name, and whether it involves the object."""
        involved = [bool(term & self.closure(self.objects)) for term in self.terms]
        return pd.DataFrame(
            {
                "source": [*self.sources, RESIDUAL],
                "involves_object": [*involved, *[False] * bool(self.batch), True],
            }
        )

    def _tables(self) -> list[Table]:
        axes = [
            f"{column} (within {', '.join(self.nested[column])})"
            if column in self.nested
            else column
            for column in (*self.objects, *self.facets)
        ]
        title = f"Design: {' x '.join(axes)}"
        if self.replicates > 1:
            title, notes = f"{title}, up to {self.replicates} rows per cell", []
        else:
            notes = [merge_note(self)]
        return [Table(title, {"Source": [*self.sources, RESIDUAL]}, notes)]

    def _check_columns(self) -> None:
        if not self.objects:
            raise DesignError('Name the column that is measured, as in Design("item", ["judge"]).')
        for column in self.columns:
            if ":" in column or column in (RESIDUAL, CALL, REPLICATES):
                raise DesignError(
                    f"A design column cannot be called {quote(column)}: ':' joins the names of "
                    f"sources, and {listing([RESIDUAL, CALL, REPLICATES])} are taken. Rename the column."
                )
            if column in self.facets and column in self.strata:
                raise DesignError(
                    f"The object is nested in {quote(column)}, which makes it a stratum. "
                    "Remove it from facets."
                )
            if column in self.facets and column in self.objects:
                raise DesignError(
                    f"{quote(column)} is both the object and a facet. Remove it from facets."
                )
        for column in itertools.chain(self.nested, *self.nested.values()):
            if column not in self.columns:
                raise DesignError(
                    f"nested= names {quote(column)}, which is not the object or a facet. "
                    f"Add it to facets, or correct it. {suggestion(column, self.columns)}"
                )
        if len(self.columns) > MAX_COLUMNS:
            raise DesignError(
                f"This design has {len(self.columns)} columns; the limit is {MAX_COLUMNS}, object "
                f"and strata included ({formula.MAX_SOURCES:,} sources). Join related facets into "
                "one column, or treat some as replicates."
            )
        if not self.facets and len(self.objects) == 1 and self.replicates == 1:
            raise DesignError(
                f"With no facets and one rating for each {quote(self.objects[0])}, its variance "
                "cannot be told from error. Collect at least two ratings of each, then name the "
                'facet that differs (facets=["judge"]) or pass replicates=.'
            )

    def _check_batch(self) -> None:
        if self.batch is None:
            return
        if not isinstance(self.batch, Batch):
            raise DesignError(
                f"batch takes a gt.Batch, such as gt.Batch(20); got {quote(self.batch)}."
            )
        if self.batch.by is not None:
            require_choice(self.batch.by, sorted(self.conditions), "facet in by=")

    def _permitted_terms(self, item_order: int, instrument_order: int) -> set[Term]:
        object_side, nested = self.closure(self.objects), self.nested
        terms = {frozenset[str]()}
        for column in self.columns:
            lineage = self.closure([column])
            terms |= {term | lineage for term in terms}

        def permitted(term: Term) -> bool:
            facets = term - object_side
            roots = [facet for facet in facets if facets.isdisjoint(nested.get(facet, ()))]
            leaves = facets.difference(*(nested.get(facet, ()) for facet in facets))
            order = max(len(roots), len(leaves))
            if term & object_side:
                return order <= item_order
            # One nested facet with its ancestors is a main effect, however many they are.
            return len(leaves) == 1 or order <= instrument_order

        return {term for term in terms if term and permitted(term)}

    def _listed_terms(self, random: Names) -> set[Term]:
        terms: set[Term] = set()
        for entry in as_names(random, "random"):
            if set(entry.split(":")) <= set(self.columns):
                terms.add(self.closure(entry.split(":")))
            elif entry not in (RESIDUAL, *[CALL] * bool(self.batch)):
                terms |= set(map(self.closure, formula.parse(entry, self.columns)))
        if not any(
            term <= self.closure(self.objects) and term - set(self.strata) for term in terms
        ):
            raise DesignError(
                f"random= must include the object, {listing(self.objects)}: its variance is what "
                "reliability measures."
            )
        return terms

    def _position(self, term: Term) -> tuple[int, list[int]]:
        return len(term), sorted(map(self.columns.index, term))


def merge_note(design: Design) -> str:
    """Says what the residual holds when there is one row per cell."""
    return (
        f"With one rating per cell, {design.name(design.columns)} cannot be told from noise, so "
        f"it is merged into {RESIDUAL}."
    )


def _order(value: Any, what: str) -> int:
    if not isinstance(value, str):
        return whole_number(value, what)
    if value not in ("complete", "additive"):
        raise DesignError(f'{what} is "complete", "additive" or a number; got {quote(value)}.')
    return MAX_COLUMNS if value == "complete" else 1
