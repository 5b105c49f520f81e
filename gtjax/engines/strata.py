"""The strata engine: Gaussian scores on a complete panel."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import CALL, REPLICATES
from gtjax.declare.formula import Term
from gtjax.engines import wishart
from gtjax.engines.moments import anova_estimate, pivot_of
from gtjax.engines.problem import Estimate, Problem, zero_residual_note
from gtjax.errors import DataError, DesignError, listing
from gtjax.panel.grouping import Codes
from gtjax.panel.panel import Panel
from gtjax.results.decomposition import Decomposition
from gtjax.results.diagnostics import Diagnostics
from gtjax_kernels import linalg
from gtjax_kernels import strata as kernel
from gtjax_kernels.strata import Strata
from gtjax_kernels.wishart import COLLINEAR


class Plan:
    """The strata of a balanced design, pooled where their expected mean squares are equal.

    The grand mean's stratum is kept apart, first; the residual's is last.
    """

    def __init__(self, sizes: Mapping[str, int], terms: Sequence[Term]) -> None:
        self.sizes, self.rows = sizes, math.prod(sizes.values())
        # Given its batch and condition, a call is one repeat.
        terms = [term | {REPLICATES} if CALL in term else term for term in terms]
        bits = {axis: 1 << position for position, axis in enumerate(reversed(list(sizes)))}
        subsets = np.arange(1 << len(sizes))
        subset_df = np.ones(len(subsets))
        for axis, size in sizes.items():
            subset_df[subsets & bits[axis] > 0] *= size - 1
        masks = np.array([sum(bits.get(axis, 0) for axis in term) for term in terms])
        # The sources that contain a subset decide its mean square, and so does their intersection.
        contains = (subsets[:, None] & ~masks) == 0
        hulls = np.bitwise_and.reduce(np.where(contains, masks, subsets[-1]), axis=1)
        hulls[0] = 0
        distinct, self.pool = np.unique(hulls, return_inverse=True)
        self.df = np.bincount(self.pool, subset_df)
        rows_per_level = [math.prod(n for a, n in sizes.items() if a not in term) for term in terms]
        self.loadings = ((distinct[:, None] & ~masks) == 0) * np.array(rows_per_level, dtype=float)

    @functools.cached_property
    def solver(self) -> np.ndarray:
        """Takes mean squares to unbiased components: each source's sum of squares meets its expectation."""
        loadings, df = self.loadings[1:], self.df[1:]
        inside = np.eye(len(df)) if len(df) == loadings.shape[1] else (loadings > 0).T * df
        return np.pad(np.linalg.solve(inside @ loadings, inside), ((0, 0), (1, 0)))

    def mean_squares(self, scores: Any) -> Any:
        """Packed mean squares from centred scores, shaped (row in array order, *batch, outcome)."""
        shaped = scores.reshape(*self.sizes.values(), *scores.shape[1:])
        packed = linalg.pack(kernel.cross_products(shaped, scores.ndim - 2))
        pooled = linalg.totals(self.pool[1:], packed[1:], len(self.df))
        return pooled / self.df.reshape(-1, *[1] * (pooled.ndim - 1))

    def strata(self, mean_squares: Any, estimator: str) -> Strata:
        """The grand mean has no degree of freedom under REML."""
        return Strata(mean_squares, np.r_[float(estimator == "ml"), self.df[1:]], self.loadings)

    def constant(self, estimator: str, outcomes: int) -> float:
        """What lme4 adds to a REML deviance."""
        return (estimator == "reml") * outcomes * math.log(self.rows)


def array_order(panel: Panel) -> Codes:
    """The rows in the order of the panel's axes."""
    cells, count = panel.grouping.groups(panel.grouping.codes)
    if count < len(cells):
        return np.argsort(cells, kind="stable")
    order = np.empty_like(cells)
    order[cells] = np.arange(count)
    return order


def estimate(problem: Problem) -> Estimate:
    """REML, ML or ANOVA estimates from one pass over the ratings."""
    panel = problem.panel
    assert panel.axes is not None
    plan, means = Plan(panel.axes, panel.terms), panel.values.mean(axis=0)
    scores = panel.values[array_order(panel)]
    scores -= means
    strata = plan.strata(plan.mean_squares(scores), problem.estimator)
    if problem.estimator == "anova":
        return anova_estimate(problem, "strata", strata, plan.solver)

    unbiased, pivot = plan.solver @ strata.mean_squares, pivot_of(problem, strata, plan.solver)
    constant = plan.constant(problem.estimator, len(means))
    found = wishart.minimise(strata, unbiased, problem.constraints, problem.control, constant)
    return Estimate(
        Decomposition.of(panel.outcomes, panel.families, found.covariances, found.vcov, pivot),
        pd.Series(means, index=list(panel.outcomes), name="coef"),
        found.deviance,
        Diagnostics("strata", found.checks, found.attempts),
        problem.constraints.singular(found.ranks),
        notes=(zero_residual_note(problem),) * found.no_residual,
    )


def require_independent(problem: Problem) -> None:
    """A residual covariance between outcomes needs enough rows, and outcomes that differ."""
    panel, size = problem.panel, len(problem.dimensions)
    assert panel.axes is not None
    if (
        size == 1
        or problem.estimator == "anova"
        or problem.constraints.structures[-1] != "unstructured"
    ):
        return
    if Plan(panel.axes, panel.terms).df[-1] < size:
        raise DesignError(
            f"There are too few ratings to estimate a residual covariance between {size} "
            'outcomes. Pass residual="diagonal", fit fewer outcomes together, or rate more items.'
        )
    values, vectors = np.linalg.eigh(np.corrcoef(panel.values.T))
    if values[0] < COLLINEAR:
        linked = np.array(problem.dimensions)[np.abs(vectors[:, 0]) > 1e-4]
        raise DataError(
            f"The outcomes {listing(linked)} are exact combinations of each other. Leave one out; "
            "for a total or a mean, fit its parts and pass weights= to gt.reliability."
        )
