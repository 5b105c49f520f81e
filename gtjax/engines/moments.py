"""Method-of-moments estimates for any Gaussian panel, and a balanced design that resembles it."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES
from gtjax.declare.formula import Term
from gtjax.engines import verdict
from gtjax.engines.problem import Estimate, Problem
from gtjax.panel.grouping import Grouping, first_rows
from gtjax.results.decomposition import Decomposition, Pivot
from gtjax.results.diagnostics import Diagnostics
from gtjax_kernels import linalg, wishart
from gtjax_kernels.strata import Strata


class Likeness(NamedTuple):
    """A stratum for the mean and for each source, as if every level had the average rows.

    It is exact for a balanced design whose sources are closed under intersection. Elsewhere it
    gives the optimiser its metric and intervals their shape.
    """

    df: np.ndarray
    loadings: np.ndarray

    @classmethod
    def of(cls, grouping: Grouping, terms: Sequence[Term]) -> "Likeness":
        xp, rows = linalg.namespace(grouping.present), grouping.rated_rows
        levels = xp.array([*map(grouping.rated_levels, terms[:-1]), rows], float)
        inside = np.array([[stratum <= term for term in terms] for stratum in terms])
        df = np.round(np.linalg.inv(inside.T)) @ (levels - 1)
        loadings = np.vstack([np.ones(len(terms)), inside]) * rows / levels
        return cls(xp.pad(xp.maximum(df, 1.0), (1, 0)), loadings)


def henderson(grouping: Grouping, terms: Sequence[Term], values: np.ndarray) -> np.ndarray:
    """Henderson's method I: each source's sum of squared totals is equated to its expectation.

    A covariance between outcomes comes from the rows that have both.
    """
    rated, size = ~np.isnan(values), values.shape[1]
    pairs_by_rows: dict[bytes, list[tuple[int, int]]] = {}
    for a, b in itertools.combinations_with_replacement(range(size), 2):
        pairs_by_rows.setdefault((rated[:, a] & rated[:, b]).tobytes(), []).append((a, b))
    raw = np.zeros((len(terms), size, size))
    for mask, pairs in pairs_by_rows.items():
        keep = np.frombuffer(mask, dtype=bool)
        if keep.sum() > 1:
            rows = grouping if keep.all() else grouping.subset(keep)
            solved = _solve(rows, terms, np.nan_to_num(values[keep] - values[keep].mean(axis=0)))
            a, b = np.transpose(pairs)
            raw[:, a, b] = raw[:, b, a] = solved[:, a, b]
    return raw


def _solve(grouping: Grouping, terms: Sequence[Term], centred: np.ndarray) -> np.ndarray:
    @functools.cache
    def groups(term: Term) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's level; each level's size and first row."""
        if REPLICATES in term:
            return np.arange(grouping.rows), np.ones(grouping.rows), np.arange(grouping.rows)
        codes, count = grouping.groups(term)
        return codes, np.bincount(codes).astype(float), first_rows(codes, count)

    def coefficient(totalled: Term, source: Term) -> float:
        codes, sizes, _ = groups(totalled)
        if totalled >= source:
            return grouping.rows
        if source is terms[-1]:
            return len(sizes)
        _, shared, rows = groups(totalled | source)
        return float(shared @ (shared / sizes[codes[rows]]))

    expectations = np.array(
        [[coefficient(a, b) for b in terms] for a in (frozenset[str](), *terms)]
    )
    squares = []
    for term in terms:
        codes, sizes, _ = groups(term)
        totals = np.array([np.bincount(codes, column) for column in centred.T])
        squares.append((totals / sizes) @ totals.T)
    solved = np.linalg.lstsq(
        expectations[1:] - expectations[0], np.reshape(squares, (len(terms), -1))
    )
    return solved[0].reshape(np.shape(squares))


def unbalanced_anova(problem: Problem) -> Estimate:
    """Henderson's estimates, with the uncertainty of the balanced design that resembles theirs."""
    panel, terms = problem.panel, problem.panel.terms
    unbiased = linalg.pack(henderson(panel.grouping, terms, panel.values))
    df, loadings = Likeness.of(panel.grouping, terms)
    solver = np.pad(np.linalg.inv(loadings[1:]), ((0, 0), (1, 0)))
    return anova_estimate(problem, "moments", Strata(loadings @ unbiased, df, loadings), solver)


def pivot_of(problem: Problem, data: Strata, solver: np.ndarray) -> Pivot:
    """Draws from these mean squares, moved onto the model's structure."""
    unbiased = solver @ data.mean_squares
    offset = problem.constraints.restrict(unbiased) - unbiased
    return Pivot(data.mean_squares[1:], data.df[1:], data.loadings[1:], offset)


def anova_estimate(problem: Problem, engine: str, data: Strata, solver: np.ndarray) -> Estimate:
    """Label the estimates that `solver` makes of the mean squares, keeping the raw ones."""
    panel, found = problem.panel, wishart.by_moments(data, solver, problem.constraints.cone)
    pivot = pivot_of(problem, data, solver)
    return Estimate(
        Decomposition.of(panel.outcomes, panel.families, found.covariances, found.vcov, pivot),
        pd.Series(np.nanmean(panel.values, axis=0), list(problem.dimensions), name="coef"),
        math.nan,
        Diagnostics(engine, verdict.not_assessed()),
        np.zeros(len(solver), bool),
        linalg.unpack(problem.constraints.restrict(solver @ data.mean_squares)),
    )
