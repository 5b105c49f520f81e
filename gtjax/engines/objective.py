"""A problem's deviance under the blocks kernel, evaluated from Python."""

import math
from typing import Any

import jax
import numpy as np

from gtjax.declare import latent
from gtjax.declare.formula import Term
from gtjax.engines import encoding, tiling
from gtjax.engines.moments import Likeness
from gtjax.engines.problem import Problem, require_memory
from gtjax.errors import quote
from gtjax.runtime import Progress, compiled, device_for
from gtjax_kernels import laplace, linalg, sites

# Work is measured as the plan's bytes times Hessian columns; 1e9 takes about a second.
_WORK_PER_CALL = 6e9
_LONG = 3e9
_WORTH_AN_ACCELERATOR = 1e10

_evaluate = compiled(laplace.evaluate)


class Objective:
    """The deviance in working units, in which Gaussian scores have unit variance.

    Multiplying a packed covariance by `scaling`, and adding `constant` to a deviance, returns them
    to the user's units.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, panel, terms = problem, problem.panel, problem.panel.terms
        xp = linalg.namespace(panel.values)
        self.units = encoding.Units.of(panel, problem.constraints.structures[-1] == "pooled")
        self.values = self.units.standardise(panel)
        self.gaussian = not panel.has_labels

        def require(needed: float, source: Term) -> None:
            levels, name = panel.grouping.levels(source), quote(panel.sources[terms.index(source)])
            step = "Leave that source out with random=, nest it, or fit fewer outcomes together."
            require_memory(needed, problem.control, f"the {levels:,} levels of {name}", step)

        dimension, restricted = len(problem.dimensions), problem.estimator == "reml"
        self.tiling = tiling.lay_out(
            panel.design, terms[:-1], panel.grouping, dimension, self.gaussian, require
        )
        self.likeness = Likeness.of(panel.grouping, terms)
        gap_counts = [
            xp.sum(column[:, None] == np.arange(1, len(latent.levels(family)) - 1)[None], axis=0)
            for family, column in zip(panel.families, self.values.T, strict=True)
            if family.name == "ordinal"
        ]
        likelihood = laplace.Likelihood(
            self.tiling.plan,
            encoding.ratings(panel.families, self.values, self.tiling),
            np.float64(restricted),
            *self.likeness,
            xp.concatenate([np.zeros(0), *gap_counts]),
        )
        self.work = self.tiling.bytes * problem.constraints.cone.held.size
        device = device_for(long=self.work > _WORTH_AN_ACCELERATOR)
        with jax.enable_x64():
            self.likelihood = jax.device_put(likelihood, device) if xp is np else likelihood
        self.scaling = xp.diag(linalg.congruence(xp.diag(self.units.spread)))
        self.cone = problem.constraints.cone._replace(
            held=problem.constraints.cone.held / self.scaling
        )
        spreads = self.units.spread[latent.first_dimensions(panel.families)]
        self.constant = 2 * ((~xp.isnan(self.values)).sum(axis=0) - restricted) @ xp.log(spreads)
        self.constant -= restricted * dimension * math.log(2 * math.pi)

    @property
    def is_slow(self) -> bool:
        """Whether the Hessian will take longer than compiling does."""
        return self.work > _LONG

    def point(self, covariances: Any, coef: Any) -> Any:
        """Covariances and locations in the user's units, as a point in working ones."""
        families = self.problem.panel.families
        xp = linalg.namespace(covariances, coef, self.scaling)
        packed = linalg.pack(covariances) / self.scaling
        if self.gaussian:
            return packed.ravel()
        ends = np.cumsum([len(latent.coef_names("", family)) for family in families])
        rest = encoding.location_parameters(families, xp.split(coef, ends[:-1]))
        size = len(self.units.centre)
        return xp.concatenate(
            [packed.ravel(), (rest[:size] - self.units.centre) / self.units.spread, rest[size:]]
        )

    def estimates(self, point: Any, mean: Any) -> tuple[Any, Any]:
        """The inverse of `point`: packed covariances and locations. `mean` is the kernel's."""
        constraints, families = self.problem.constraints, self.problem.panel.families
        xp, (packed, rest) = linalg.namespace(point), self.cone.split(point)
        estimated = latent.gaussian_dimensions(families) & (constraints.structures[-1] != "fixed")
        positive = xp.diag(linalg.unpack(packed[-1])) > 0
        floor = linalg.pack(xp.diag(sites.RESIDUAL_FLOOR * (estimated & positive)))
        packed = xp.concatenate([packed[:-1], (packed[-1] + floor)[None]]) * self.scaling
        return packed, encoding.coef(
            families, mean * self.units.spread + self.units.centre, rest[len(mean) :]
        )

    def vcov(self, working: Any) -> Any:
        """The sampling covariance of the packed covariances, from that of a point."""
        scaling = linalg.namespace(self.scaling).diag(self.scaling)
        return linalg.transform_vcov(working, scaling, len(self.cone.held))

    def no_effects(self) -> np.ndarray:
        return np.zeros((self.tiling.plan.effects.shape[1], len(self.units.spread)))

    def evaluate(self, point: Any, guess: Any, directions: np.ndarray | None = None) -> Any:
        """`laplace.evaluate`, always on the same shapes."""
        padded, count = np.zeros((len(point), len(point))), 0
        if directions is not None:
            count = len(directions)
            padded[:count] = directions
        return _evaluate(self.likelihood, point, guess, padded, count, optimise=self.is_slow)

    def hessian(self, point: Any, predictor: Any, bar: Progress) -> np.ndarray:
        """The exact Hessian in the directions that are free, a few columns at a time."""
        free = np.ones(len(point), dtype=bool)
        free[: self.cone.held.size] = np.linalg.diagonal(self.cone.free).ravel() > 0
        wanted, hessian = np.flatnonzero(free), np.zeros((len(point), len(point)))
        width = max(int(_WORK_PER_CALL / self.tiling.bytes), 4)
        for done in range(0, len(wanted), width):
            bar.show(f"standard errors, {done} of {len(wanted)}", done / len(wanted))
            chunk = wanted[done : done + width]
            products = self.evaluate(point, predictor, np.eye(len(point))[chunk])[2]
            hessian[chunk] = products[: len(chunk)] * free
        return (hessian + hessian.T) / 2
