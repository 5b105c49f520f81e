"""The blocks engine: incomplete Gaussian panels, and labels by Laplace's method."""

import contextlib
import math
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.engines import starts, verdict
from gtjax.engines.objective import Objective
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Estimate, Problem, zero_residual_note
from gtjax.results.decomposition import Decomposition, Pivot
from gtjax.results.diagnostics import Diagnostics
from gtjax.runtime import Progress, compiled, on_host
from gtjax_kernels import cone, linalg, search
from gtjax_kernels.laplace import MAX_LATENT_VARIANCE, Mode
from gtjax_kernels.search import Optimum

_STEPS: tuple[Any, ...] = search.begin, search.advance, search.settle
# L-BFGS is optax's, which needs JAX's arrays.
_COMPILED_STEPS = [compiled(step, "method") for step in _STEPS]
_curvature = on_host(cone.curvature)


class _Attempt:
    """One search, stepped from Python so that it can show progress and be interrupted."""

    def __init__(self, objective: Objective, start: np.ndarray, method: str, bar: Progress) -> None:
        self.objective, problem = objective, objective.problem
        begin, advance, settle = _COMPILED_STEPS if method == "lbfgs" else map(on_host, _STEPS)
        aim, state = problem.control.tolerance * 0.01, begin(start, method=method)
        guess, mode = objective.no_effects(), None
        while state.unfinished(aim, problem.control.max_steps) and (
            latent_variance(state.point, objective) <= MAX_LATENT_VARIANCE or mode is None
        ):
            trial = state.trial
            evaluation, found, _ = objective.evaluate(trial, guess)
            if method == "newton":
                evaluation = evaluation._replace(
                    hessian=objective.hessian(trial, found.predictor, bar)
                )
            state = advance(state, evaluation, objective.cone, method=method)
            if np.isfinite(evaluation.value) and np.array_equal(state.point, trial):
                mode, guess = found, found.predictor
            # Each step gains about the same number of digits.
            done = 1 - np.log(max(state.stationarity, aim) / aim) / np.log(100 / aim)
            bar.show(
                f"step {state.evaluations}, deviance {state.best.value + objective.constant:.2f}",
                done,
            )
        self.point, self.best = state.point, state.best
        self.mode: Mode = found if mode is None else mode
        if method == "lbfgs":
            self.point = settle(state, objective.cone, method=method)
            self.best, self.mode, _ = objective.evaluate(self.point, guess)

        # With many outcomes the Hessian costs more than the search, so it waits until it is needed.
        self.deferred = self.best.hessian is None and objective.is_slow and guess.shape[1] > 1
        if self.deferred:
            second_order = self.curvature(self.best.information)._replace(smallest=math.nan)
        else:
            second_order = self.curvature(self.hessian(bar))
        deviance = self.best.value + objective.constant
        self.optimum = Optimum(
            self.point, deviance, state.stationarity, state.evaluations - 1, second_order
        )

    def hessian(self, bar: Progress) -> Any:
        if self.best.hessian is not None:
            return self.best.hessian
        return self.objective.hessian(self.point, self.mode.predictor, bar)

    def curvature(self, hessian: Any) -> Any:
        return _curvature(
            self.objective.cone, self.point, self.best.gradient, hessian, self.best.information
        )

    def vcov(self) -> np.ndarray:
        """The sampling covariance of the packed covariances, in the user's units."""
        second_order = self.optimum.curvature
        if self.deferred:
            with contextlib.closing(Progress()) as bar:
                second_order = self.curvature(self.hessian(bar))
        return self.objective.vcov(second_order.vcov)


def latent_variance(point: Any, objective: Objective) -> Any:
    """The largest variance, if there are labels."""
    return 0.0 if objective.gaussian else point[: objective.cone.held.size].max()


def estimate(objective: Objective, pairwise: Pairwise | None = None) -> Estimate:
    """Exact REML or ML for Gaussian scores; the Laplace approximation if any outcome is a label."""
    problem, control = objective.problem, objective.problem.control
    method = "bfgs" if control.optimizer == "auto" else control.optimizer
    start, rest = starts.for_blocks(problem, objective.values, pairwise)
    for index, matrix in problem.constraints.starts.items():
        start[index] = linalg.pack(matrix) / objective.scaling
    tried: list[_Attempt] = []

    def attempt(index: int) -> Optimum:
        covariances = objective.cone.impose(verdict.perturbed(start, index))
        tried.append(_Attempt(objective, np.r_[covariances.ravel(), rest], method, bar))
        return tried[-1].optimum

    def doubtful(optimum: Optimum) -> bool:
        return latent_variance(optimum.point, objective) > verdict.DOUBTFUL_VARIANCE

    with contextlib.closing(Progress()) as bar:
        optimum, checks, attempts = verdict.best_attempt(attempt, method, control, doubtful)
    best = next(each for each in tried if each.optimum is optimum)
    if not objective.gaussian:
        checks += verdict.latent_checks(
            float(best.mode.error), float(latent_variance(best.point, objective))
        )
    return _labelled(problem, best, Diagnostics("blocks", checks, attempts))


def decomposition(objective: Objective, packed: Any, mode: Mode, vcov: Any) -> Decomposition:
    """Estimates, with draws from the balanced design that resembles theirs."""
    panel, working = objective.problem.panel, packed
    df, loadings = (field[1:] for field in objective.likeness)
    if not objective.gaussian:
        # Labels have no residual stratum of their own; an equally informative score's stands in.
        xp, noise = linalg.namespace(packed), linalg.pack(mode.noise) * objective.scaling
        working, df = xp.vstack([packed[:-1], noise]), xp.append(df[:-1], np.inf)
    pivot = Pivot(loadings @ working, df, loadings, packed - working, exact=False)
    return Decomposition.of(panel.outcomes, panel.families, linalg.unpack(packed), vcov, pivot)


def _labelled(problem: Problem, best: _Attempt, diagnostics: Diagnostics) -> Estimate:
    """An optimum in the user's units."""
    objective, panel = best.objective, problem.panel
    packed, coef = objective.estimates(best.point, best.mode.mean)
    ranks = np.asarray(best.optimum.curvature.ranks)
    gaussian = latent.gaussian_dimensions(panel.families)
    estimated = gaussian.any() and problem.constraints.structures[-1] != "fixed"

    vcov = best.vcov if best.deferred and problem.control.keep_data else best.vcov()
    return Estimate(
        decomposition(objective, packed, best.mode, vcov),
        pd.Series(coef, latent.all_coef_names(panel.outcomes, panel.families), name="coef"),
        float(best.optimum.deviance),
        diagnostics,
        problem.constraints.singular(ranks),
        notes=(zero_residual_note(problem),) * bool(estimated and ranks[-1] < len(gaussian)),
    )
