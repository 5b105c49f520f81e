"""The blocks engine: incomplete Gaussian panels, and labels by Laplace's method."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from gtjax.declare import latent
from gtjax.declare.formula import Term
from gtjax.engines import encoding, starts, tiling, verdict
from gtjax.engines.moments import Likeness
from gtjax.engines.problem import Estimate, Problem, require_memory, zero_residual_note
from gtjax.errors import quote
from gtjax.results.decomposition import Decomposition, Pivot, transform_vcov
from gtjax.results.diagnostics import Diagnostics
from gtjax.runtime import Progress, compiled
from gtjax_kernels import cone as cones
from gtjax_kernels import laplace, linalg, search, sites
from gtjax_kernels.search import Optimum

# Hessian columns in one call are sized to take about this many bytes' worth of work.
_WORK_PER_CALL = 4e9
_WORTH_OPTIMISING = 3e9

_evaluate = compiled(laplace.evaluate)
_begin = compiled(search.begin, "method")
_advance = compiled(search.advance, "method")
_settle = compiled(search.settle, "method")
_curvature = compiled(cones.curvature)


class Objective:
    """A problem's deviance, in units in which Gaussian scores have unit variance."""

    def __init__(self, problem: Problem) -> None:
        panel, terms = problem.panel, problem.layout.terms
        self.units = encoding.Units.of(panel, problem.structures[-1] == "pooled")
        self.values = self.units.standardise(panel)
        self.gaussian = not any(family.is_discrete for family in panel.families)

        def require(needed: float, source: Term) -> None:
            cause = f"the {panel.grouping.levels(source):,} levels of {quote(panel.design.name(source))}"
            step = "Leave that source out with random=, nest it, or fit fewer outcomes together."
            require_memory(needed, problem.control, cause, step)

        self.tiling = tiling.lay_out(
            panel.design,
            terms[:-1],
            panel.grouping,
            len(problem.dimensions),
            self.gaussian,
            require,
        )
        self.likeness = Likeness.of(panel.grouping, terms)
        gap_counts = [
            encoding.label_counts(column)[1:-1]
            for family, column in zip(panel.families, self.values.T, strict=True)
            if family.name == "ordinal"
        ]
        likelihood = laplace.Likelihood(
            self.tiling.plan,
            encoding.ratings(panel.families, self.values, self.tiling.slots),
            np.float64(problem.estimator == "reml"),
            *self.likeness,
            np.concatenate([np.zeros(0), *gap_counts]),
        )
        with jax.enable_x64():
            self.likelihood = jax.device_put(likelihood)
        self.scaling = np.diag(linalg.congruence(np.diag(self.units.spread)))
        self.cone = problem.cone._replace(held=problem.cone.held / self.scaling)
        rated = (~np.isnan(self.values)).sum(axis=0) - (problem.estimator == "reml")
        spreads = self.units.spread[[span[0] for span in latent.spans(panel.families)]]
        self.constant = 2 * rated @ np.log(spreads)
        self.constant -= (problem.estimator == "reml") * len(spreads) * math.log(2 * math.pi)

    def no_effects(self) -> np.ndarray:
        return np.zeros((self.tiling.plan.effects.shape[1], len(self.units.spread)))

    def evaluate(self, point: Any, guess: Any, directions: np.ndarray | None = None) -> Any:
        """`laplace.evaluate`, always on the same shapes."""
        padded = np.zeros((len(point), len(point)))
        count = 0 if directions is None else len(directions)
        padded[:count] = 0.0 if directions is None else directions
        optimise = self.tiling.bytes * len(point) > _WORTH_OPTIMISING
        return _evaluate(self.likelihood, point, guess, padded, count, optimise=optimise)

    def hessian(self, point: np.ndarray, predictor: np.ndarray, bar: Progress) -> np.ndarray:
        """The exact Hessian in the directions that are free, a few columns at a time."""
        free = np.ones(len(point), dtype=bool)
        free[: self.cone.held.size] = np.linalg.diagonal(self.cone.free).ravel() > 0
        directions, hessian = np.eye(len(point))[free], np.zeros((len(point), len(point)))
        width = int(np.clip(_WORK_PER_CALL / self.tiling.bytes, 2, len(point)))
        columns = []
        for start in range(0, len(directions), width):
            chunk = directions[start : start + width]
            columns.append(self.evaluate(point, predictor, chunk)[2][: len(chunk)])
            bar.show(
                f"standard errors, {start + len(chunk)} of {len(directions)}",
                (start + len(chunk)) / len(directions),
            )
        hessian[free] = np.concatenate([np.zeros((0, len(point))), *columns])
        hessian[:, ~free] = 0.0
        return (hessian + hessian.T) / 2


def _minimise(
    objective: Objective, start: np.ndarray, method: search.Method, problem: Problem, bar: Progress
) -> tuple[Optimum, laplace.Mode]:
    """One attempt, stepped from Python so that it can show progress and be interrupted."""
    aim, cone = problem.control.tolerance * 0.01, objective.cone
    state = _begin(start, method=method)
    effects: Any = objective.no_effects()
    mode = laplace.Mode(effects, effects[0], effects[0, 0] + np.inf, np.eye(effects.shape[1]))  # type: ignore[arg-type]
    while state.unfinished(aim, problem.control.max_steps) and not _diverged(
        state.point, objective
    ):
        trial = state.trial
        evaluation, found, _ = objective.evaluate(trial, mode.predictor)
        if method == "newton":
            evaluation = evaluation._replace(hessian=objective.hessian(trial, found.predictor, bar))
        state = _advance(state, evaluation, cone, method=method)
        if np.isfinite(evaluation.value) and np.array_equal(state.point, trial):
            mode = found
        # Each step gains about the same number of digits.
        done = 1 - np.log(max(state.stationarity, aim) / aim) / np.log(100 / aim)
        bar.show(
            f"step {state.evaluations}, deviance {state.best.value + objective.constant:.2f}", done
        )
    point, best = state.point, state.best
    if method == "lbfgs":
        point = _settle(state, cone, method=method)
        best, mode, _ = objective.evaluate(point, mode.predictor)
    hessian = (
        objective.hessian(point, mode.predictor, bar) if best.hessian is None else best.hessian
    )
    second_order = _curvature(cone, point, best.gradient, hessian, best.information)
    deviance = best.value + objective.constant
    return Optimum(point, deviance, state.stationarity, state.evaluations - 1, second_order), mode


def _largest_variance(point: Any, objective: Objective) -> float:
    return float(np.max(point[: objective.cone.held.size]))


def _diverged(point: Any, objective: Objective) -> bool:
    return (
        not objective.gaussian and _largest_variance(point, objective) > verdict.MAX_LATENT_VARIANCE
    )


def estimate(problem: Problem) -> Estimate:
    """Exact REML or ML for Gaussian scores; the Laplace approximation if any outcome is a label."""
    control, objective = problem.control, Objective(problem)
    method: Any = "bfgs" if control.optimizer == "auto" else control.optimizer
    start, rest = starts.from_moments(problem, objective.values)
    for index, matrix in problem.starts.items():
        start[index] = linalg.pack(matrix) / objective.scaling
    modes = {}

    def attempt(index: int) -> Optimum:
        covariances = replace(problem, cone=objective.cone).restrict(
            verdict.perturbed(start, index)
        )
        optimum, mode = _minimise(objective, np.r_[covariances.ravel(), rest], method, problem, bar)
        modes[id(optimum)] = mode
        return optimum

    def doubtful(optimum: Optimum) -> bool:
        return (
            not objective.gaussian
            and _largest_variance(optimum.point, objective) > verdict.DOUBTFUL_VARIANCE
        )

    with contextlib.closing(Progress()) as bar:
        optimum, checks, attempts = verdict.best_attempt(attempt, method, control, doubtful)
    mode, point = modes[id(optimum)], np.asarray(optimum.point)
    if not objective.gaussian:
        checks += verdict.latent_checks(float(mode.error), _largest_variance(point, objective))

    packed, ranks = (
        point[: start.size].reshape(start.shape).copy(),
        np.asarray(optimum.curvature.ranks),
    )
    gaussian = latent.gaussian_dimensions(problem.panel.families)
    residual = np.diag(linalg.unpack(packed[-1]))
    packed[-1] += linalg.pack(np.diag(sites.RESIDUAL_FLOOR * (gaussian & (residual > 0))))
    vanishes = gaussian.any() and problem.structures[-1] != "fixed" and ranks[-1] < len(gaussian)
    packed *= objective.scaling
    vcov = transform_vcov(
        np.asarray(optimum.curvature.vcov), np.diag(objective.scaling), len(start)
    )
    working = packed.copy()
    if not objective.gaussian:
        working[-1] = linalg.pack(np.asarray(mode.noise)) * objective.scaling
    df, loadings = (array[1:] for array in objective.likeness)
    df[-1] = df[-1] if objective.gaussian else np.inf
    pivot = Pivot(loadings @ working, df, loadings, packed - working, exact=False)

    units, rest = objective.units, point[start.size :]
    offsets = np.asarray(mode.mean)
    row_effects = (np.asarray(mode.predictor)[objective.tiling.slots] - offsets) * units.spread
    return Estimate(
        Decomposition(problem.dimensions, linalg.unpack(packed), vcov, pivot),
        encoding.coef(problem.panel, offsets * units.spread + units.centre, rest[len(gaussian) :]),
        float(optimum.deviance),
        Diagnostics("blocks", checks, attempts),
        problem.singular(ranks),
        notes=(zero_residual_note(problem),) if vanishes else (),
        row_effects=row_effects,
    )
