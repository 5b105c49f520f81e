"""`gt.fit`: check the ratings, choose the engine, and label what it finds."""

import functools
from collections.abc import Mapping
from typing import Any

from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import Design
from gtjax.declare.family import FamilyLike
from gtjax.declare.names import Names
from gtjax.engines import blocks, labels, moments, neighbours, strata
from gtjax.engines.objective import Objective
from gtjax.engines.problem import Engine, Problem, require_memory
from gtjax.panel import gaps, traps
from gtjax.panel.panel import Panel, build
from gtjax.results.fit import Fit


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
    recipe = Recipe(estimator, covariance, residual, control or Control())
    return fit_panel(build(data, outcomes, design, family), recipe)


def fit_panel(panel: Panel, recipe: Recipe) -> Fit:
    """`fit`, for ratings that are already coded."""
    problem = Problem.of(panel, recipe)
    engine, keep = engine_for(problem), recipe.control.keep_data
    estimator, found = engine.estimator, engine.run()
    counted, named = gaps.notes(panel)
    remarks = functools.partial(_named_notes, panel, named)
    return Fit(
        outcomes=panel.outcomes,
        families=panel.families,
        layout=problem.layout,
        decomposition=found.decomposition,
        _coef=found.coef,
        _observed=found.observed,
        recipe=recipe,
        estimator=estimator,
        deviance=found.deviance,
        nobs=len(panel.values),
        n_parameters=problem.constraints.free_parameters + (estimator != "reml") * len(found.coef),
        diagnostics=found.diagnostics,
        general_notes=(*counted, *panel.notes, *found.notes),
        _named_notes=remarks if keep else remarks(),
        singular=found.singular,
        raw=found.raw,
        _call_correlations=neighbours.correlations(panel),
        panel=panel if keep else None,
    )


def _named_notes(panel: Panel, missing: list[str]) -> tuple[str, ...]:
    return (*missing, *traps.notes(panel))


def engine_for(problem: Problem) -> Engine:
    """Choose the engine and refuse what it cannot do, short of fitting. `gt.preflight` stops here."""
    panel, control, estimator = problem.panel, problem.control, problem.estimator
    if panel.has_labels:
        return labels.engine_for(problem)
    needed = 6 * panel.values.nbytes
    require_memory(needed, control, "the ratings", "Fit fewer items.")
    if Problem.by_strata(panel):
        strata.require_independent(problem)
        return Engine("strata", estimator, needed, functools.partial(strata.estimate, problem))
    if estimator == "anova":
        return Engine(
            "moments", estimator, needed, functools.partial(moments.unbalanced_anova, problem)
        )
    objective = Objective(problem)
    return Engine(
        "blocks", estimator, objective.tiling.bytes, functools.partial(blocks.estimate, objective)
    )
