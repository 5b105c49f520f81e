"""Fitting other ratings as a study's own were fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import Design
from gtjax.declare.family import Family, FamilyLike
from gtjax.declare.names import Names
from gtjax.engines import labels
from gtjax.engines.fitting import fit_panel
from gtjax.engines.observed import Observed
from gtjax.engines.pairing import Pairing
from gtjax.engines.problem import Problem
from gtjax.errors import DataError, DesignError, FitError
from gtjax.panel.panel import build
from gtjax.results.fit import Fit
from gtjax.results.study import Study

# What one table among many may raise without stopping the rest.
REFUSALS = (DataError, DesignError, FitError)


def recipe_of(study: Study, control: Control | None = None) -> Recipe:
    """A study's options, without the starts that suited its own ratings."""
    return replace(study.recipe, control=control or replace(study.recipe.control, start=None))


def pinned_recipe(fit: Fit) -> Recipe:
    """`recipe_of`, with the estimator that ran. Only "auto" reaches pairs with unordered classes."""
    nominal = any(family.name == "categorical" for family in fit.families)
    recipe = recipe_of(fit)
    return (
        recipe
        if nominal and fit.estimator != "laplace"
        else replace(recipe, estimator=fit.estimator)
    )


def by_scale(study: Study) -> dict[str, np.ndarray]:
    """A study's covariances as scored, then on any latent scale."""
    latent = {"latent": study.decomposition.covariances} if has_latent(study) else {}
    return {"observed": study.observed.decomposition.covariances, **latent}


def has_latent(study: Study) -> bool:
    return "latent" in study.decomposition.scales


def families_of(study: Study) -> dict[str, Family]:
    """A study's families, without any range: scores drawn from a normal model will pass it."""
    return {
        outcome: replace(family, range=None)
        for outcome, family in zip(study.outcomes, study.families, strict=True)
    }


def on_scale(
    data: Any,
    outcomes: Names,
    design: Design,
    family: FamilyLike,
    recipe: Recipe,
    scale: str | None,
) -> Study:
    """An accepted fit. The observed scale of labels needs no latent model, so none is fitted."""
    panel = build(data, outcomes, design, family)
    if not (panel.has_labels and scale == "observed"):
        found = fit_panel(panel, recipe)
        found.require_accepted()
        return found
    layout = Problem.of(panel, recipe).layout
    decomposition, means, _ = labels.observed_scale(
        Observed(Pairing(panel, recipe.control, binned=False))
    )
    return Study(panel.outcomes, panel.families, layout, decomposition, means, None, recipe)


def like(study: Study, data: Any, design: Design, recipe: Recipe, scale: str | None) -> Study:
    """`on_scale`, refusing ratings that do not have the study's sources."""
    found = on_scale(data, study.outcomes, design, families_of(study), recipe, scale)
    if found.sources != study.sources:
        raise DataError(
            "These ratings have other sources than the study's: no repeats, or one batch."
        )
    return found
