"""The strata engine: Gaussian scores on a complete panel."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES
from gtjax.declare.formula import Term
from gtjax.engines import verdict
from gtjax.engines.moments import anova_estimate
from gtjax.engines.problem import Estimate, Problem, require_memory, zero_residual_note
from gtjax.errors import DataError, DesignError, listing
from gtjax.panel.panel import Panel
from gtjax.results.decomposition import Decomposition, Pivot, transform_vcov
from gtjax.results.diagnostics import Diagnostics
from gtjax.runtime import compiled
from gtjax_kernels import linalg
from gtjax_kernels import strata as kernel
from gtjax_kernels.search import Optimum
from gtjax_kernels.strata import Strata

# A residual below this share of the total variance is zero but for rounding.
_ZERO_RESIDUAL = 1e-12

_fit = compiled(kernel.fit, "method")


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
    offset = problem.restrict(unbiased) - unbiased
    pivot = Pivot(mean_squares[1:], plan.df[1:], plan.loadings[1:], offset)
    coef = pd.Series(means, index=list(panel.outcomes), name="coef")
    if problem.estimator == "anova":
        linear = plan.moments(np.eye(len(plan.df)))[:, 1:]
        return anova_estimate(problem, "strata", unbiased, linear, pivot)
    return _likelihood(problem, plan, mean_squares, pivot, coef)


def _likelihood(
    problem: Problem, plan: Plan, mean_squares: np.ndarray, pivot: Pivot, coef: pd.Series
) -> Estimate:
    control, rows, dimension = problem.control, len(problem.panel.values), len(problem.dimensions)
    total = linalg.unpack(plan.df @ mean_squares / (rows - 1))
    basis = working_basis(problem, total, linalg.unpack(mean_squares[-1]), plan.df[-1])
    forward, back = linalg.congruence(np.linalg.inv(basis)), linalg.congruence(basis)
    df = np.r_[float(problem.estimator == "ml"), plan.df[1:]]
    working = mean_squares @ forward.T

    # With no residual the likelihood is unbounded. Adding a trace of noise gives its limit.
    noise = problem.restrict(np.broadcast_to(working[-1], pivot.offset.shape))[-1]
    vanishes = problem.structures[-1] != "fixed" and (
        np.linalg.eigvalsh(linalg.unpack(noise))[0] < _ZERO_RESIDUAL
    )
    trace = vanishes * _ZERO_RESIDUAL * linalg.pack(np.eye(dimension))
    working[1:] += trace

    start = plan.moments(working)
    start[-1] = working[-1]
    for index, matrix in problem.starts.items():
        start[index] = forward @ linalg.pack(matrix)
    cone = problem.cone._replace(held=problem.cone.held @ forward.T)
    method = "newton" if control.optimizer == "auto" else control.optimizer
    aim = control.tolerance * (1e-6 if method == "newton" else 1e-4)
    constant = df.sum() * (dimension * math.log(2 * math.pi) + 2 * np.linalg.slogdet(basis)[1])
    constant += (problem.estimator == "reml") * dimension * math.log(rows)

    def attempt(index: int) -> Optimum:
        strata, first = Strata(working, df, plan.loadings), verdict.perturbed(start, index)
        found = _fit(strata, first, cone, aim, control.max_steps, method=method)
        return found._replace(deviance=found.deviance + constant)

    optimum, checks, attempts = verdict.best_attempt(attempt, method, control)
    packed = np.array(optimum.point).reshape(start.shape)
    packed[-1] -= trace
    covariances = linalg.unpack(packed @ back.T)
    if vanishes:
        negligible = np.linalg.diagonal(covariances) < 10 * _ZERO_RESIDUAL * np.diag(total)
        covariances = np.where(negligible[:, :, None] | negligible[:, None, :], 0.0, covariances)
    vcov = transform_vcov(np.asarray(optimum.curvature.vcov), back, len(start))
    return Estimate(
        Decomposition(problem.dimensions, covariances, vcov, pivot),
        coef,
        float(optimum.deviance),
        Diagnostics("strata", checks, attempts),
        problem.singular(np.asarray(optimum.curvature.ranks)),
        notes=(zero_residual_note(problem),) if vanishes else (),
    )


def working_basis(
    problem: Problem, total: np.ndarray, residual: np.ndarray, residual_df: float
) -> np.ndarray:
    """Columns in which the outcomes have unit variance, keeping every declared structure.

    If there is none to keep, they also make the total and the residual diagonal, so that neither
    near-copies among the outcomes nor a residual that vanishes in some direction costs precision.
    """
    sd = np.sqrt(np.diag(total))
    values, vectors = np.linalg.eigh(total / np.outer(sd, sd))
    if problem.structures[-1] == "pooled":
        return np.eye(len(sd)) * np.sqrt(np.mean(sd**2))
    if problem.structures[-1] == "unstructured" and residual_df < len(sd):
        raise DesignError(
            f"There are too few ratings to estimate a residual covariance between {len(sd)} "
            'outcomes. Pass residual="diagonal", fit fewer outcomes together, or rate more items.'
        )
    if problem.structures[-1] == "unstructured" and values[0] < 1e-10:
        linked = [
            n for n, v in zip(problem.dimensions, vectors[:, 0], strict=True) if abs(v) > 1e-4
        ]
        raise DataError(
            f"The outcomes {listing(linked)} are exact combinations of each other. Leave one out; "
            "for a total or a mean, fit its parts and pass weights= to gt.reliability."
        )
    if not set(problem.structures) <= {"unstructured", "fixed"} or values[0] < 1e-10:
        return np.diag(sd)
    root = sd[:, None] * vectors * np.sqrt(values)
    whitened = np.linalg.solve(root, np.linalg.solve(root, residual).T)
    return root @ np.linalg.eigh(whitened)[1]
