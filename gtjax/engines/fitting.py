"""`gt.fit`: check the ratings, choose the engine, and label what it finds."""

from collections.abc import Mapping
from typing import Any

from gtjax.declare.control import Control
from gtjax.declare.design import Design, Names
from gtjax.declare.family import FamilyLike
from gtjax.engines import blocks, labels, moments, strata
from gtjax.engines.problem import Problem
from gtjax.errors import DesignError, quote, require_choice
from gtjax.panel import gaps, identifiability
from gtjax.panel.panel import build
from gtjax.results.fit import Fit

MAX_BLOCK_SOURCES = 128

_FOR_SCORES = ("reml", "ml", "anova")
_FOR_LABELS = ("pairwise", "laplace")


def fit(
    data: Any,
    outcomes: Names,
    design: Design,
    *,
    family: FamilyLike = "gaussian",
    estimator: str = "auto",
    covariance: str | Mapping[str, str] = "unstructured",
    residual: str | None = None,
    control: Control | None = None,
) -> Fit:
    """Estimate how much of a rating's variance comes from each source: a G study.

    Parameters
    ----------
    data
        A long pandas, polars or pyarrow table with a row for each rating. Or an array whose axes
        are the design's columns, any replicates, and optionally the outcomes.
    outcomes
        The column that holds the ratings, or several to be modelled jointly.
    design
        Who rated what.
    family
        A `Family`, its name, or a dict of either by outcome.
    estimator
        For scores ``"reml"`` (which ``"auto"`` means), ``"ml"`` or ``"anova"``; for labels
        ``"pairwise"`` or ``"laplace"``, of which ``"auto"`` picks the one that suits the data.
    covariance
        Between outcomes, for each source: ``"unstructured"``, ``"diagonal"``, or for a categorical
        outcome ``"exchangeable"``. In a dict by source, those left out are unstructured.
    residual
        ``"unstructured"`` (the default), ``"diagonal"``, or ``"pooled"`` for one shared variance.
    control
        The optimiser's settings.

    Examples
    --------
    >>> scores = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9]]
    >>> fit(scores, "score", Design("item", ["judge"])).components["variance"].round(2).tolist()
    [3.16, 5.47, 1.07]
    """
    control = Control() if control is None else control
    if not isinstance(control, Control):
        raise DesignError(f"control takes a gt.Control(...); got {quote(control)}.")
    estimator = estimator.lower() if isinstance(estimator, str) else estimator
    require_choice(estimator, ("auto", *_FOR_SCORES, *_FOR_LABELS), "estimator")
    panel = build(data, outcomes, design, family)
    labelled = any(family.is_discrete for family in panel.families)
    suitable = _FOR_LABELS if labelled else _FOR_SCORES
    estimator = "reml" if estimator == "auto" and not labelled else estimator
    if estimator not in ("auto", *suitable):
        raise DesignError(
            f"The estimator {estimator!r} does not suit {'labels' if labelled else 'Gaussian scores'}. "
            f"Use {' or '.join(map(repr, suitable))}, or change family."
        )
    by_strata = panel.is_complete and not labelled
    if not by_strata and len(panel.terms) > MAX_BLOCK_SOURCES:
        raise DesignError(
            f"This design has {len(panel.terms):,} sources; for labels or an incomplete panel the "
            f"limit is {MAX_BLOCK_SOURCES}. Lower item_interactions, or list sources with random=."
        )
    identifiability.require_identified(panel)
    problem = Problem.of(panel, estimator, covariance, residual, control)
    if labelled:
        estimator, found = labels.estimate(problem)
    elif by_strata:
        found = strata.estimate(problem)
    elif estimator == "anova":
        found = moments.unbalanced_anova(problem)
    else:
        found = blocks.estimate(problem)
    return Fit(
        outcomes=panel.outcomes,
        families=panel.families,
        layout=problem.layout,
        decomposition=found.decomposition,
        _coef=found.coef,
        _observed=found.observed,
        estimator=estimator,
        deviance=found.deviance,
        nobs=len(panel.values),
        n_parameters=problem.constraints.free_parameters + (estimator != "reml") * len(found.coef),
        diagnostics=found.diagnostics,
        notes=(*gaps.notes(panel), *panel.notes, *found.notes),
        singular=found.singular,
        raw=found.raw,
        row_effects=found.row_effects if control.keep_data else None,
        panel=panel if control.keep_data else None,
    )
