"""Who and what is off: predicted effects, unstable objects, and G without each level of a facet."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd

from gtjax.answers import jackknife
from gtjax.answers.generator import Generator
from gtjax.answers.reliability import reliability
from gtjax.declare import latent
from gtjax.declare.design import CALL
from gtjax.engines.objective import Objective
from gtjax.engines.problem import Problem, require_block_sources
from gtjax.errors import DesignError
from gtjax.panel.grouping import Codes, combine, first_rows
from gtjax.panel.panel import Panel
from gtjax.results import matrices
from gtjax.results.fit import Fit
from gtjax.results.study import Study
from gtjax.runtime import compiled
from gtjax_kernels import linalg, posterior, sites

_predict = compiled(posterior.predict)
_probabilities = compiled(sites.level_probabilities, "link")


def effects(fit: Fit, source: str) -> pd.DataFrame:
    """See `Fit.effects`."""
    panel, index = fit.ratings(), matrices.source_index(source, fit.layout, "effects")
    if index == len(fit.sources) - 1:
        raise DesignError(f"The residual has no levels to predict. Try {fit.sources[0]!r}.")
    objective, found, coef = _at_mode(fit, index)
    design, term, spread = fit.design, panel.terms[index], objective.units.spread
    level, levels = panel.grouping.groups(term)
    rows = first_rows(level, levels)
    slots = objective.tiling.slots[rows]
    by_source = found.levels[objective.tiling.plan.effects[:, slots]] * spread
    score = by_source[[inner <= term for inner in panel.terms[:-1]]].sum(axis=0)
    se = np.sqrt(np.maximum(found.variance[slots], 0.0)) * spread
    labels: dict[str, Any] = {c: panel.labels(c, rows) for c in design.columns if c in term}
    labels |= {CALL: level[rows] + 1, "first_row": panel.rows[rows]} if CALL in term else {}

    facet = next((f for f in design.conditions if design.closure([f]) == term), None)
    changes = _left_out(fit, level, levels) if facet and levels <= jackknife.MAX_LEFT_OUT else None
    frames, names = [], latent.all_dimensions(fit.outcomes, fit.families)
    for outcome, (family, span) in enumerate(
        zip(fit.families, latent.spans(fit.families), strict=True)
    ):
        rated = ~np.isnan(panel.values[:, outcome])
        more: dict[str, Any] = {"ratings": np.bincount(level[rated], minlength=levels)}
        if design.closure(design.objects) == fit.layout.terms[index]:
            more["instability"] = _instability(panel, outcome, level, levels)
        if changes is not None:
            more["G_without"] = changes[1:, outcome]
            more["G_change"] = changes[1:, outcome] - changes[0, outcome]
        # An ordinal outcome's location is in its thresholds.
        centres = np.zeros(1) if family.name == "ordinal" else coef[outcome]
        for dimension, centre in zip(span, centres, strict=True):
            own = {
                "outcome": names[dimension],
                "estimate": by_source[index, :, dimension],
                "se": se[:, dimension],
                "universe_score": centre + score[:, dimension],
            }
            ids = {f"{c}_label" if c in own | more else c: values for c, values in labels.items()}
            frames.append(pd.DataFrame(ids | own | more))
    return pd.concat(frames, ignore_index=True)


def probabilities(fit: Fit) -> pd.DataFrame:
    """See `Fit.probabilities`."""
    panel, labelled = fit.ratings(), sum(family.is_discrete for family in fit.families)
    if not labelled:
        raise DesignError("Gaussian scores have no labels to give probabilities for.")
    objective, found, coef = _at_mode(fit, 0)
    predictor, columns = found.effects[objective.tiling.slots], {}
    for outcome, family, span, own in zip(
        fit.outcomes, fit.families, latent.spans(fit.families), coef, strict=True
    ):
        if family.name == "categorical":
            chances = _probabilities(predictor[:, span] + own, own, link="softmax")
            chances = chances[:, np.argsort(latent.class_order(family))]
        elif family.is_discrete:
            cuts = latent.thresholds(family, own)
            chances = _probabilities(predictor[:, span], cuts, link=family.link)
        else:
            continue
        for label, column in zip(latent.levels(family), chances.T, strict=True):
            columns[f"{outcome}[{label}]" if labelled > 1 else label] = column
    return pd.DataFrame(columns, index=panel.rows)


def at_estimates(fit: Fit) -> tuple[Objective, np.ndarray, list[np.ndarray]]:
    """The blocks kernel's objective, its point at the estimates of any estimator, and their coef."""
    panel, generator = fit.ratings(), Generator.of(fit)
    require_block_sources(panel, "predicted effects")
    objective = Objective(Problem.of(panel, fit.recipe))
    covariances = linalg.positive_part(generator.study(fit).decomposition.covariances)
    return objective, objective.point(covariances, np.concatenate(generator.coef)), generator.coef


def _at_mode(fit: Fit, source: int) -> tuple[Objective, posterior.Posterior, list[np.ndarray]]:
    objective, point, coef = at_estimates(fit)
    return objective, _predict(objective.likelihood, point, np.int64(source)), coef


def _instability(panel: Panel, outcome: int, level: Codes, levels: int) -> np.ndarray:
    """The SD of an object's scores, or the share of its labels that differ from its commonest."""
    rated = ~np.isnan(panel.values[:, outcome])
    values, level = panel.values[rated, outcome], level[rated]
    if not panel.families[outcome].is_discrete:
        return pd.Series(values).groupby(level).std().reindex(range(levels)).to_numpy()
    kind, kinds = combine(
        [(level, levels), (values.astype(int), int(values.max()) + 1)], len(level)
    )
    commonest, ratings = np.zeros(levels, dtype=int), np.bincount(level, minlength=levels)
    np.maximum.at(commonest, level[first_rows(kind, kinds)], np.bincount(kind))
    return 1.0 - commonest / np.where(ratings > 1, ratings, np.nan)


def _left_out(fit: Fit, level: Codes, levels: int) -> np.ndarray:
    """Each outcome's observed G, then the same without each level; NaN where that cannot be fitted."""

    def coefficients(study: Study) -> np.ndarray:
        return reliability(study, scale="observed", interval=None).to_frame()["G"].to_numpy()

    found = np.full((levels + 1, len(fit.outcomes)), np.nan)
    found[0] = coefficients(fit)
    for index, rest in jackknife.refits(fit, level, levels, "observed"):
        with contextlib.suppress(DesignError):
            found[index + 1] = coefficients(rest)
    return found
