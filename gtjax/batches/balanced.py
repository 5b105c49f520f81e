"""Batches of complete Gaussian panels, which are fitted on the device from their mean squares."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from gtjax.answers.generator import Generator
from gtjax.answers.scores import Uncertainty
from gtjax.batches import devices
from gtjax.declare.control import Recipe
from gtjax.declare.design import REPLICATES
from gtjax.declare.family import Family
from gtjax.engines import wishart
from gtjax.engines.constraints import Constraints
from gtjax.engines.strata import Plan
from gtjax.results import draws
from gtjax.results.layout import Layout
from gtjax.runtime import compiled
from gtjax_kernels import replicates
from gtjax_kernels.replicates import Options, Replicate, Shape, Task

_factors = compiled(replicates.factors)


def plan_of(layout: Layout, sizes: Mapping[str, float]) -> Plan:
    """The strata of a complete panel with these counts."""
    axes = [*layout.design.columns, *[REPLICATES] * layout.replicated]
    return Plan({axis: round(sizes[axis]) for axis in axes}, layout.terms)


@dataclass(frozen=True, eq=False)
class Batch:
    """A model and the scores to report, ready for any number of panels."""

    estimator: str
    task: Task
    options: Options
    pivotal: bool
    chunk: int | None

    @classmethod
    def of(
        cls,
        layout: Layout,
        outcomes: Sequence[str],
        recipe: Recipe,
        forms: np.ndarray | None,
        uncertainty: Uncertainty,
        chunk: int | None,
    ) -> "Batch":
        estimator, control = recipe.estimator_for(labelled=False), recipe.control
        constraints = Constraints.of([Family("gaussian")] * len(outcomes), outcomes, layout, recipe)
        method = None if estimator == "anova" else wishart.method_of(control)
        task = Task(
            constraints.cone, forms, np.float64(control.tolerance), np.int64(control.max_steps)
        )
        options = Options(constraints.freedom, method, uncertainty.level)
        return cls(estimator, task, options, uncertainty.interval == "pivotal", chunk)

    def shape(self, plan: Plan, weights: np.ndarray) -> Shape:
        outcomes = int(np.sqrt(2 * self.task.cone.held.shape[1]))
        return Shape(
            plan.strata(None, self.estimator).df,
            plan.loadings,
            plan.solver,
            np.float64(plan.constant(self.estimator, outcomes)),
            weights,
            draws.ratios(plan.df[1:], order=plan.df[1:]) if self.pivotal else None,
        )

    def fitted(
        self, mean_squares: np.ndarray, which: np.ndarray, shapes: Sequence[Shape]
    ) -> Replicate:
        """Fit each panel's mean squares. The stack of shapes is padded to one of a few sizes."""
        padded = itertools.islice(itertools.cycle(shapes), 8 ** -(-len(shapes).bit_length() // 3))
        stack = jax.tree.map(lambda *each: np.stack(each), *padded)
        return devices.run(
            replicates.of_any_shape,
            lambda picks: (mean_squares[picks], which[picks]),
            len(which),
            (stack, self.task),
            self.options,
            self._bytes(shapes[0]),
            self.chunk,
        )

    def drawn(self, source: "Sampler", shape: Shape, count: int) -> Replicate:
        """Draw and fit, without any ratings."""
        shared = (source.key, source.roots, shape, self.task)
        return devices.run(
            replicates.drawn,
            np.asarray,
            count,
            shared,
            self.options,
            self._bytes(shape),
            self.chunk,
        )

    def _bytes(self, shape: Shape) -> float:
        scores = 0 if self.task.forms is None else len(self.task.forms)
        return 8.0 * (
            40 * self.task.cone.held.size**2 + (len(shape.df) + 12 * scores) * draws.DRAWS
        )


class Sampler:
    """The Wishart laws of a panel's cross-products."""

    def __init__(self, plan: Plan, generator: Generator, *seed: int) -> None:
        expected = np.tensordot(plan.loadings[1:], generator.covariances, axes=1)
        self.plan, self.means = plan, np.concatenate(generator.coef)
        self.roots = generator._replace(covariances=expected).roots().mT
        self.key = np.random.SeedSequence(seed).generate_state(2)

    def ratings(self, index: int) -> np.ndarray:
        """Rows of scores, in array order, whose cross-products are exactly that replicate's."""
        plan, size = self.plan, len(self.means)
        factors = _factors(np.int64(index), self.key, self.roots, plan.df[1:])
        noise = np.random.default_rng([*self.key, index]).standard_normal(
            (*plan.sizes.values(), size)
        )
        parts = [noise]
        for axis in range(len(plan.sizes)):
            means = [part.mean(axis=axis, keepdims=True) for part in parts]
            parts = [
                half
                for part, mean in zip(parts, means, strict=True)
                for half in (mean, part - mean)
            ]
        scores = np.zeros((plan.rows, size)) + self.means
        for stratum, factor in enumerate(factors, 1):
            own = sum((parts[subset] for subset in np.flatnonzero(plan.pool == stratum)), 0 * noise)
            rank = min(round(plan.df[stratum]), size)
            basis, triangle = np.linalg.qr(own.reshape(-1, size)[:, :rank])
            scores += (basis * np.sign(np.diag(triangle))) @ factor[:, :rank].T
        return scores
