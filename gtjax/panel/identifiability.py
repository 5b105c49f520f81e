"""Whether the ratings can tell the design's sources apart."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtjax.declare.design import REPLICATES, RESIDUAL
from gtjax.declare.formula import Term
from gtjax.errors import DataError, DesignError, listing, quote
from gtjax.panel.grouping import Grouping
from gtjax.panel.panel import Panel
from gtjax_kernels import linalg


def require_identified(panel: Panel) -> None:
    """Refuse a panel on which some source cannot be estimated, for any outcome."""
    _require_two_levels(panel)
    design = panel.design
    if not design.facets and len(design.objects) == 1 and panel.replicates == 1:
        cell = panel.terms[-1]
        raise _confounded(panel, cell, cell, (design.objects[0], RESIDUAL), 0, "")
    if panel.axes is not None:
        return  # Each source then has a stratum of its own.
    checked: list[np.ndarray] = []
    for outcome, rated in zip(panel.outcomes, ~np.isnan(panel.values.T), strict=True):
        if not any(np.array_equal(rated, other) for other in checked):
            checked.append(rated)
            where = "" if rated.all() else f" among the rows that have {quote(outcome)}"
            grouping = panel.grouping if rated.all() else panel.grouping.subset(rated)
            _require_distinct(panel, grouping, np.flatnonzero(rated), where)


def _require_two_levels(panel: Panel) -> None:
    design = panel.design
    for column in design.parents_first():
        if panel.grouping.sizes[column] > 1:
            continue
        if parents := design.nested.get(column):
            raise DesignError(
                f"Each {' x '.join(parents)} has only one {quote(column)} (for example "
                f"{panel.describe(0, design.closure([column]))}), so the data cannot tell the two "
                "apart. Check which is the child in nested=, or leave one of them out of the design."
            )
        step = (
            "Reliability compares items: rate at least two."
            if column in design.objects
            else "Leave it out of the design, or add ratings from a second level."
        )
        raise DesignError(
            f"{quote(column)} has only one level ({panel.describe(0, [column])}), so its variance "
            f"cannot be estimated. {step}"
        )


def _shared_pairs(grouping: Grouping, terms: Sequence[Term]) -> Any:
    """Sources are identified when their same-group matrices are linearly independent.

    The inner product of two such matrices counts the pairs of rows that share both groups. The
    constant matrix, which belongs to the mean, goes first.
    """

    @functools.cache
    def pairs(term: Term) -> Any:
        if REPLICATES in term:
            return grouping.rated_rows
        return (grouping.ratings_by_level(term) ** 2).sum()

    xp, terms = linalg.namespace(grouping.present), (frozenset[str](), *terms)
    unions = list(dict.fromkeys(a | b for a in terms for b in terms))
    places = {union: index for index, union in enumerate(unions)}
    counts = xp.array(list(map(pairs, unions)), float)
    return counts[np.array([[places[a | b] for b in terms] for a in terms])]


def _correlations(gram: Any) -> Any:
    norms = gram.diagonal() ** 0.5
    return gram / norms[:, None] / norms[None, :]


def is_identified(grouping: Grouping, terms: Sequence[Term]) -> Any:
    """For a trace, which cannot refuse: whether the sources are well clear of being confounded."""
    return linalg.eigh(_correlations(_shared_pairs(grouping, terms)))[0].min() > 1e-9


def _require_distinct(panel: Panel, grouping: Grouping, rows: np.ndarray, where: str) -> None:
    terms, names = (frozenset[str](), *panel.terms), ("the mean", *panel.sources)
    gram = _shared_pairs(grouping, panel.terms)
    for a, b in itertools.combinations(range(len(terms)), 2):
        if gram[a, a] == gram[a, b] == gram[b, b]:
            raise _confounded(panel, terms[a], terms[b], (names[a], names[b]), rows[0], where)
    values, vectors = np.linalg.eigh(_correlations(gram))
    if values[0] < 1e-13 * len(terms):
        involved = [name for name, v in zip(names, vectors[:, 0], strict=True) if abs(v) > 1e-6]
        raise DesignError(
            f"The ratings overlap too little{where} to tell these sources apart: "
            f"{listing(involved)}. Leave one of them out with random=, or collect ratings that "
            "cross them."
        )


def _confounded(
    panel: Panel, first: Term, second: Term, names: tuple[str, str], row: int, where: str
) -> ValueError:
    design, extra = panel.design, second - first - {REPLICATES}
    if not first:
        return DataError(
            f"{quote(names[1])} has only one level{where} ({panel.describe(row, second)}), so its "
            "variance cannot be estimated. Leave it out, or add ratings from a second level."
        )
    example = f"{panel.describe(row, first)} appears only with {panel.describe(row, extra)}"
    if second == panel.terms[-1] and first <= design.closure(design.objects):
        return DesignError(
            f"Each {quote(names[0])} was rated only once{where}"
            f"{f' ({example})' if extra else ''}, so its variance cannot be told from error.\n"
            "Have at least some of them rated twice or more."
        )
    if not extra:
        step = f"Leave {quote(names[0])} out with random=, or repeat some ratings."
        return DesignError(f"{quote(names[0])} cannot be told from the residual{where}. {step}")
    children = [c for c in design.columns if c in first and design.closure([c]) == first]
    if children and first < second:
        parents = [column for column in design.columns if column in extra]
        child, parent = children[0], " x ".join(parents)
        value = f'"{parent}"' if len(parents) == 1 else str(parents).replace("'", '"')
        moved = f", and take {listing(parents)} out of facets" if child in design.objects else ""
        return DesignError(
            f"{quote(child)} is declared crossed with {listing(parents)}, but each {child} appears "
            f"with only one {parent}{where} ({example}).\nIf every {parent} had its own levels of "
            f'{child}, pass nested={{"{child}": {value}}}{moved}.'
        )
    return DesignError(
        f"The data cannot tell {quote(names[0])} from {quote(names[1])}{where}: they group the rows "
        f"in the same way ({example}).\nLeave one of them out with random=, or declare the nesting."
    )
