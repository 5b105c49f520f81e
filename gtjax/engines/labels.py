"""Fits with labels among their outcomes: which estimator runs, and how far it can be trusted."""

import functools
import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Control
from gtjax.engines import adequacy, blocks, verdict, wishart
from gtjax.engines.constraints import Constraints
from gtjax.engines.objective import Objective
from gtjax.engines.observed import Observed
from gtjax.engines.pairing import Pairing
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Engine, Estimate, Problem
from gtjax.results.decomposition import Decomposition, ObservedScale, Resamples
from gtjax.results.diagnostics import Diagnostics
from gtjax_kernels import linalg
from gtjax_kernels.strata import Strata


def engine_for(problem: Problem) -> Engine:
    """Pairs come first: they choose the estimator, start Laplace's search, and check its answer."""
    pairwise = Pairwise(Observed(Pairing(problem.panel, problem.control)))
    estimator, reasons = problem.estimator, tuple[str, ...]()
    if estimator == "auto":
        estimator, reason = adequacy.choose(problem, pairwise)
        reasons = (reason,)
    if estimator == "pairwise":
        run = functools.partial(_by_pairs, problem, pairwise, reasons)
        return Engine("pairs", estimator, pairwise.pairing.bytes, run)
    objective = Objective(problem)
    run = functools.partial(_by_laplace, objective, pairwise, reasons)
    return Engine("blocks", estimator, objective.tiling.bytes + pairwise.pairing.bytes, run)


def as_strata(raw: np.ndarray, observed: Observed) -> Strata:
    """Packed estimates as mean squares, so that REML can bring them inside the cone."""
    df, loadings = observed.likeness
    xp, total = linalg.namespace(raw), linalg.unpack(raw.sum(axis=0))
    mean_squares = linalg.positive_part(linalg.unpack(loadings @ raw)) + 1e-9 * xp.diag(
        xp.diag(total)
    )
    return Strata(linalg.pack(mean_squares), df, loadings)


def observed_constraints(observed: Observed) -> Constraints:
    return Constraints.for_scores(
        ["unstructured"] * len(observed.pairing.terms), len(observed.families)
    )


def latent_constraints(problem: Problem) -> Constraints:
    """Outcomes rated in one row may share its noise, which only a diagonal model rules out."""
    declared = problem.constraints.structures
    structures = ["unstructured" if s == "unstructured" else "diagonal" for s in declared]
    if declared[-1] == "fixed" and "unstructured" in structures:
        structures[-1] = "unstructured"
    return Constraints.for_scores(structures, len(problem.panel.outcomes))


def observed_decomposition(observed: Observed, covariances: np.ndarray) -> Decomposition:
    """Admissible covariances of the scores, with their uncertainty."""
    outcomes, spread = observed.pairing.panel.outcomes, observed.spread()
    return Decomposition.by_outcome(
        outcomes, ["observed"] * len(outcomes), covariances, spread.vcov, Resamples(spread.draws)
    )


def latent_decomposition(
    pairwise: Pairwise, constraints: Constraints, covariances: np.ndarray
) -> Decomposition:
    """Binary and ordinal outcomes in their links' units, and any others as observed."""
    outcomes = pairwise.pairing.panel.outcomes
    free = constraints.cone.free
    spread = pairwise.spread()
    spread = pairwise.in_link_units(
        spread._replace(draws=free @ spread.draws, roots=free @ spread.roots), covariances
    )
    scales = ["latent" if a in pairwise.latents else "observed" for a in range(len(outcomes))]
    return Decomposition.by_outcome(
        outcomes, scales, linalg.unpack(spread.raw), spread.vcov, Resamples(spread.draws)
    )


def observed_scale(observed: Observed) -> ObservedScale:
    """The components of the labels as scored."""
    panel, raw = observed.pairing.panel, linalg.pack(observed.raw)
    covariances, _, _ = _admissible(raw, observed_constraints(observed), Control(), observed)
    decomposition = observed_decomposition(observed, covariances)
    names = map(latent.mean_names, panel.outcomes, panel.families)
    shares = {
        outcome: observed.shares(a)
        for a, outcome in enumerate(panel.outcomes)
        if panel.families[a].scores
    }
    return ObservedScale(
        decomposition, _series(names, map(observed.means, range(len(panel.outcomes)))), shares
    )


def _series(names: Iterable[list[str]], values: Iterable[np.ndarray]) -> pd.Series:
    return pd.Series(
        np.concatenate(list(values)), [name for own in names for name in own], name="coef"
    )


def _admissible(
    raw: np.ndarray, constraints: Constraints, control: Control, observed: Observed
) -> tuple[np.ndarray, np.ndarray, Diagnostics]:
    """Raw estimates brought inside the cone; also their ranks and the search's checks."""
    covariances = linalg.unpack(constraints.restrict(raw))
    if np.linalg.eigvalsh(covariances).min() > 0:
        ranks = np.full(len(raw), covariances.shape[-1])
        return covariances, ranks, Diagnostics("pairs", verdict.not_assessed())
    found = wishart.minimise(as_strata(raw, observed), raw, constraints, control)
    attempts = tuple(attempt._replace(deviance=math.nan) for attempt in found.attempts)
    return found.covariances, found.ranks, Diagnostics("pairs", found.checks, attempts)


def _by_laplace(objective: Objective, pairwise: Pairwise, reasons: tuple[str, ...]) -> Estimate:
    found = blocks.estimate(objective, pairwise)
    check, warning = adequacy.assess(objective.problem, pairwise, found)
    observed = functools.partial(observed_scale, pairwise.observed)
    return found._replace(
        diagnostics=found.diagnostics.with_check(check),
        notes=(*reasons, *warning, *found.notes),
        observed=observed if objective.problem.control.keep_data else observed(),
    )


def _by_pairs(problem: Problem, pairwise: Pairwise, reasons: tuple[str, ...]) -> Estimate:
    panel, observed, constraints = problem.panel, pairwise.observed, latent_constraints(problem)
    covariances, ranks, diagnostics = _admissible(
        linalg.pack(pairwise.raw), constraints, problem.control, observed
    )
    found = latent_decomposition(pairwise, constraints, covariances)
    names = (
        (latent.coef_names if scale == "latent" else latent.mean_names)(outcome, family)
        for scale, outcome, family in zip(found.scales, panel.outcomes, panel.families, strict=True)
    )
    return Estimate(
        found,
        _series(names, pairwise.coef(pairwise.stretch(covariances))),
        math.nan,
        diagnostics,
        constraints.singular(ranks),
        observed=observed_scale(observed),
        notes=reasons,
    )
