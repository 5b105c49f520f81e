"""Fits with labels among their outcomes: which estimator runs, and how far it can be trusted."""

import functools
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Control
from gtjax.engines import adequacy, blocks, verdict, wishart
from gtjax.engines.constraints import Constraints
from gtjax.engines.observed import Observed, score_means
from gtjax.engines.pairing import Pairing
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Estimate, Problem
from gtjax.errors import DesignError, listing
from gtjax.results.decomposition import Decomposition, ObservedScale, Resamples
from gtjax.results.diagnostics import Diagnostics
from gtjax_kernels import linalg
from gtjax_kernels.strata import Strata


def estimate(problem: Problem) -> tuple[str, Estimate]:
    """The estimator that ran, and what it found."""
    panel = problem.panel
    nominal = [
        o for o, f in zip(panel.outcomes, panel.families, strict=True) if f.name == "categorical"
    ]
    if problem.estimator == "pairwise" and nominal:
        raise DesignError(
            f'"pairwise" needs ordered labels, and {listing(nominal)} is categorical. '
            'Leave estimator= out, or use "laplace".'
        )
    pairwise = Pairwise(Observed(Pairing(panel)))
    estimator, reason = problem.estimator, None
    if estimator == "auto":
        estimator, reason = adequacy.choose(problem, pairwise)
    observed = functools.partial(_observed_scale, problem, pairwise.observed)
    if estimator == "laplace":
        found = blocks.estimate(problem, pairwise)
        check, warning = adequacy.assess(problem, pairwise, found)
        found = found._replace(
            diagnostics=found.diagnostics.with_check(check), notes=(*warning, *found.notes)
        )
        found = found._replace(observed=observed if problem.control.keep_data else observed())
    else:
        found = _by_pairs(problem, pairwise)._replace(observed=observed())
    return estimator, found._replace(notes=(*filter(None, [reason]), *found.notes))


def _admissible(
    raw: np.ndarray, constraints: Constraints, problem: Problem, observed: Observed
) -> tuple[np.ndarray, np.ndarray, Diagnostics]:
    """Raw estimates brought inside the cone as REML would; also their ranks and the search's checks."""
    covariances, size = (
        linalg.unpack(constraints.restrict(raw)),
        linalg.packed_dimension(raw.shape[1]),
    )
    if np.linalg.eigvalsh(covariances).min() > 0:
        return covariances, np.full(len(raw), size), Diagnostics("pairs", verdict.not_assessed())
    df, loadings = observed.likeness
    mean_squares = linalg.positive_part(linalg.unpack(loadings @ raw))
    mean_squares += 1e-9 * np.diag(np.diag(covariances.sum(axis=0)))
    found = wishart.minimise(
        Strata(linalg.pack(mean_squares), df, loadings), raw, constraints, problem.control
    )
    attempts = tuple(attempt._replace(deviance=math.nan) for attempt in found.attempts)
    return found.covariances, found.ranks, Diagnostics("pairs", found.checks, attempts)


def _observed_scale(problem: Problem, observed: Observed) -> ObservedScale:
    outcomes, spread = problem.panel.outcomes, observed.spread()
    constraints = Constraints.for_scores(["unstructured"] * len(spread.raw), len(outcomes))
    covariances, _, _ = _admissible(
        spread.raw, constraints, replace(problem, control=Control()), observed
    )
    decomposition = Decomposition.by_outcome(
        outcomes, ["observed"] * len(outcomes), covariances, spread.vcov, Resamples(spread.draws)
    )
    return ObservedScale(decomposition, pd.Series(score_means(observed)))


def _by_pairs(problem: Problem, pairwise: Pairwise) -> Estimate:
    """Binary and ordinal outcomes on the latent scale, and any others as observed."""
    panel, observed = problem.panel, pairwise.observed
    # Outcomes rated in one row may share its noise, which only a diagonal model rules out.
    structures = [
        "unstructured" if s == "unstructured" else "diagonal"
        for s in problem.constraints.structures
    ]
    if problem.constraints.structures[-1] == "fixed":
        structures[-1] = "unstructured" if "unstructured" in structures else "diagonal"
    constraints, spread = Constraints.for_scores(structures, len(panel.outcomes)), pairwise.spread()
    covariances, ranks, diagnostics = _admissible(spread.raw, constraints, problem, observed)
    stretch, free = pairwise.stretch(covariances), constraints.cone.free
    spread = pairwise.in_link_units(
        spread._replace(draws=free @ spread.draws, roots=free @ spread.roots), covariances
    )

    coef, means = {}, score_means(observed)
    for a, (outcome, family) in enumerate(zip(panel.outcomes, panel.families, strict=True)):
        if a in pairwise.latents:
            values = latent.thresholds(family, pairwise.latents[a].thresholds * stretch[a])
            coef |= dict(zip(latent.coef_names(outcome, family), values, strict=True))
        else:
            coef |= {name: means[name] for name in latent.mean_names(outcome, family)}
    scales = ["latent" if a in pairwise.latents else "observed" for a in range(len(panel.outcomes))]
    decomposition = Decomposition.by_outcome(
        panel.outcomes, scales, linalg.unpack(spread.raw), spread.vcov, Resamples(spread.draws)
    )
    return Estimate(
        decomposition,
        pd.Series(coef, name="coef"),
        math.nan,
        diagnostics,
        constraints.singular(ranks),
    )
