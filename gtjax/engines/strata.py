"""The strata engine: Gaussian scores on a complete panel."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES
from gtjax.declare.formula import Term
from gtjax.engines import wishart
from gtjax.engines.moments import anova_estimate
from gtjax.engines.problem import Estimate, Problem, require_memory, zero_residual_note
from gtjax.errors import DataError, DesignError, listing
from gtjax.panel.panel import Panel
from gtjax.results.decomposition import Decomposition, Pivot
from gtjax.results.diagnostics import Diagnostics
from gtjax_kernels import linalg
from gtjax_kernels import strata as kernel
from gtjax_kernels.strata import Strata


class Plan:
    """The strata of a balanced design, pooled where their expected mean squares are equal.

    The grand mean's stratum is kept apart, first; the residual's is last.
    """

    def __init__(self, sizes: dict[str, int], terms: Sequence[Term]) -> None:
        bits = {axis: 1 << position for position, axis in enumerate(reversed(sizes))}
        subsets = np.arange(1 << len(sizes))
        subset_df = np.ones(len(subsets))
        for axis, size in sizes.items():
            subset_df[subsets & bits[axis] > 0] *= size - 1
        masks = np.array([sum(bits[axis] for axis in term) for term in terms])
        # The sources that contain a subset decide its mean square, and so does their intersection.
        contains = (subsets[:, None] & ~masks) == 0
        hulls = np.bitwise_and.reduce(np.where(contains, masks, subsets[-1]), axis=1)
        hulls[0] = 0
        distinct, self.pool = np.unique(hulls, return_inverse=True)
        self.df = np.bincount(self.pool, subset_df)
        rows_per_level = [math.prod(n for a, n in sizes.items() if a not in term) for term in terms]
        self.loadings = ((distinct[:, None] & ~masks) == 0) * np.array(rows_per_level, dtype=float)

    def mean_squares(self, cross_products: np.ndarray) -> np.ndarray:
        """Packed mean squares of the pooled strata."""
        packed = linalg.pack(cross_products)
        pooled = np.zeros((len(self.df), packed.shape[-1]))
        np.add.at(pooled, self.pool[1:], packed[1:])
        return pooled / self.df[:, None]

    def moments(self, mean_squares: np.ndarray) -> np.ndarray:
        """Unbiased components: each source's sum of squares is equated to its expectation."""
        loadings, df = self.loadings[1:], self.df[1:]
        if len(df) == loadings.shape[1]:
            return np.linalg.solve(loadings, mean_squares[1:])
        inside = (loadings > 0).T * df
        return np.linalg.solve(inside @ loadings, inside @ mean_squares[1:])


def axis_sizes(panel: Panel) -> dict[str, int]:
    """The shape of a complete panel as an array."""
    replicates = {REPLICATES: panel.replicates} if panel.replicates > 1 else {}
    return {**panel.grouping.sizes, **replicates}


def estimate(problem: Problem) -> Estimate:
    """REML, ML or ANOVA estimates from one pass over the ratings."""
    panel, sizes = problem.panel, axis_sizes(problem.panel)
    require_memory(6 * panel.values.nbytes, problem.control, "the ratings", "Fit fewer items.")
    plan = Plan(sizes, problem.layout.terms)
    means = panel.values.mean(axis=0)
    cells = panel.grouping.groups(panel.design.columns)[0]
    if panel.replicates > 1:
        scores = panel.values[np.argsort(cells, kind="stable")]
    else:
        scores = np.empty_like(panel.values)
        scores[cells] = panel.values
    scores -= means
    mean_squares = plan.mean_squares(kernel.cross_products(scores.reshape(*sizes.values(), -1)))
    unbiased = plan.moments(mean_squares)
    offset = problem.constraints.restrict(unbiased) - unbiased
    pivot = Pivot(mean_squares[1:], plan.df[1:], plan.loadings[1:], offset)
    if problem.estimator == "anova":
        linear = plan.moments(np.eye(len(plan.df)))[:, 1:]
        return anova_estimate(problem, "strata", unbiased, linear, pivot)

    restricted = problem.estimator == "reml"
    strata = Strata(mean_squares, np.r_[float(not restricted), plan.df[1:]], plan.loadings)
    if problem.constraints.structures[-1] == "unstructured":
        _require_independent(problem, strata)
    constant = restricted * len(means) * math.log(len(scores))
    found = wishart.minimise(strata, unbiased, problem.constraints, problem.control, constant)
    return Estimate(
        Decomposition.of(panel.outcomes, panel.families, found.covariances, found.vcov, pivot),
        pd.Series(means, index=list(panel.outcomes), name="coef"),
        found.deviance,
        Diagnostics("strata", found.checks, found.attempts),
        problem.constraints.singular(found.ranks),
        notes=(zero_residual_note(problem),) * bool(found.no_residual),
    )


def _require_independent(problem: Problem, strata: Strata) -> None:
    """A residual covariance between outcomes needs enough rows, and outcomes that differ."""
    total = wishart.total_covariance(strata)
    if strata.df[-1] < len(total):
        raise DesignError(
            f"There are too few ratings to estimate a residual covariance between {len(total)} "
            'outcomes. Pass residual="diagonal", fit fewer outcomes together, or rate more items.'
        )
    sd = np.sqrt(np.diag(total))
    values, vectors = np.linalg.eigh(total / np.outer(sd, sd))
    if values[0] < wishart.COLLINEAR:
        linked = np.array(problem.dimensions)[np.abs(vectors[:, 0]) > 1e-4]
        raise DataError(
            f"The outcomes {listing(linked)} are exact combinations of each other. Leave one out; "
            "for a total or a mean, fit its parts and pass weights= to gt.reliability."
        )
