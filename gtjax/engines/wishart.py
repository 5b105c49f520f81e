"""The covariances that best explain a set of mean squares, with the attempts and checks behind them."""

from typing import NamedTuple

import numpy as np

from gtjax.declare.control import Control
from gtjax.engines import verdict
from gtjax.engines.constraints import Constraints
from gtjax.results.diagnostics import Attempt, Check
from gtjax.runtime import compiled, on_host
from gtjax_kernels import linalg, strata, wishart
from gtjax_kernels.search import Method, Optimum
from gtjax_kernels.strata import Strata

_compiled_fit = compiled(strata.fit, "method")


class Solution(NamedTuple):
    """An optimum in the user's units."""

    covariances: np.ndarray
    vcov: np.ndarray
    ranks: np.ndarray
    deviance: float
    checks: tuple[Check, ...]
    attempts: tuple[Attempt, ...]
    no_residual: bool


def method_of(control: Control) -> Method:
    return "newton" if control.optimizer == "auto" else control.optimizer  # type: ignore[return-value]


def minimise(
    data: Strata,
    moments: np.ndarray,
    constraints: Constraints,
    control: Control,
    constant: float = 0.0,
) -> Solution:
    """Minimise the Wishart deviance from packed moment estimates. The first stratum is the mean's."""
    working = wishart.standardise(data, moments, constraints.cone, constraints.freedom)
    for index, matrix in constraints.starts.items():
        working.start[index] = working.forward @ linalg.pack(matrix)
    method = method_of(control)
    fit = _compiled_fit if method == "lbfgs" else on_host(strata.fit)
    aim = wishart.aim(control.tolerance, method)

    def attempt(index: int) -> Optimum:
        first = verdict.perturbed(working.start, index)
        found = fit(working.strata, first, working.cone, aim, control.max_steps, method=method)
        return found._replace(deviance=found.deviance + working.constant + constant)

    optimum, checks, attempts = verdict.best_attempt(attempt, method, control)
    return Solution(
        *wishart.restore(working, optimum.point, optimum.curvature.vcov),
        np.asarray(optimum.curvature.ranks),
        float(optimum.deviance),
        checks,
        attempts,
        bool(working.no_residual),
    )
