"""The covariances that best explain a set of mean squares, within their declared structures."""

import math
from typing import NamedTuple

import numpy as np

from gtjax.declare.control import Control
from gtjax.engines import verdict
from gtjax.engines.constraints import Constraints
from gtjax.results.decomposition import transform_vcov
from gtjax.results.diagnostics import Attempt, Check
from gtjax.runtime import compiled
from gtjax_kernels import linalg
from gtjax_kernels import strata as kernel
from gtjax_kernels.search import Optimum
from gtjax_kernels.strata import Strata

# A residual below this share of the total variance is zero but for rounding.
_ZERO_RESIDUAL = 1e-12
COLLINEAR = 1e-10

_fit = compiled(kernel.fit, "method")


class Solution(NamedTuple):
    """An optimum in the user's units."""

    covariances: np.ndarray
    vcov: np.ndarray
    ranks: np.ndarray
    deviance: float
    checks: tuple[Check, ...]
    attempts: tuple[Attempt, ...]
    no_residual: bool


def total_covariance(strata: Strata) -> np.ndarray:
    """The covariance of all rows."""
    return linalg.unpack(strata.df[1:] @ strata.mean_squares[1:] / strata.df[1:].sum())


def minimise(
    strata: Strata,
    start: np.ndarray,
    constraints: Constraints,
    control: Control,
    constant: float = 0.0,
) -> Solution:
    """Minimise the Wishart deviance from packed moment estimates. The first stratum is the mean's."""
    total = total_covariance(strata)
    basis = _working_basis(constraints.structures, total, linalg.unpack(strata.mean_squares[-1]))
    forward, back = linalg.congruence(np.linalg.inv(basis)), linalg.congruence(basis)
    working, start = strata.mean_squares @ forward.T, start @ forward.T

    # With no residual the likelihood is unbounded. Adding a trace of noise gives its limit.
    noise = linalg.unpack(constraints.cone.free[-1] @ working[-1])
    vanishes = (
        constraints.structures[-1] != "fixed" and np.linalg.eigvalsh(noise)[0] < _ZERO_RESIDUAL
    )
    trace = vanishes * _ZERO_RESIDUAL * linalg.pack(np.eye(len(total)))
    working[1:] += trace

    start[-1] = working[-1]
    for index, matrix in constraints.starts.items():
        start[index] = forward @ linalg.pack(matrix)
    cone = constraints.cone._replace(held=constraints.cone.held @ forward.T)
    method = "newton" if control.optimizer == "auto" else control.optimizer
    aim = control.tolerance * (1e-6 if method == "newton" else 1e-4)
    constant += strata.df.sum() * (
        len(total) * math.log(2 * math.pi) + 2 * np.linalg.slogdet(basis)[1]
    )

    def attempt(index: int) -> Optimum:
        first = verdict.perturbed(start, index)
        found = _fit(
            strata._replace(mean_squares=working),
            first,
            cone,
            aim,
            control.max_steps,
            method=method,
        )
        return found._replace(deviance=found.deviance + constant)

    optimum, checks, attempts = verdict.best_attempt(attempt, method, control)
    packed = np.array(optimum.point).reshape(start.shape)
    packed[-1] -= trace
    covariances = linalg.unpack(packed @ back.T)
    if vanishes:
        negligible = np.linalg.diagonal(covariances) < 10 * _ZERO_RESIDUAL * np.diag(total)
        covariances = np.where(negligible[:, :, None] | negligible[:, None, :], 0.0, covariances)
    vcov = transform_vcov(np.asarray(optimum.curvature.vcov), back, len(start))
    ranks = np.asarray(optimum.curvature.ranks)
    return Solution(covariances, vcov, ranks, float(optimum.deviance), checks, attempts, vanishes)


def _working_basis(
    structures: tuple[str, ...], total: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """Columns in which the outcomes have unit variance, keeping every declared structure.

    If there is none to keep, they also make the total and the residual diagonal, so that neither
    near-copies among the outcomes nor a residual that vanishes in some direction costs precision.
    """
    sd = np.sqrt(np.diag(total))
    values, vectors = np.linalg.eigh(total / np.outer(sd, sd))
    if structures[-1] == "pooled":
        return np.eye(len(sd)) * np.sqrt(np.mean(sd**2))
    if not set(structures) <= {"unstructured", "fixed"} or values[0] < COLLINEAR:
        return np.diag(sd)
    root = sd[:, None] * vectors * np.sqrt(values)
    whitened = np.linalg.solve(root, np.linalg.solve(root, residual).T)
    return root @ np.linalg.eigh(whitened)[1]
