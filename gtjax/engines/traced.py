"""The engines, for ratings that are traced, as under `jax.jit`, `jax.vmap` or `jax.grad`.

A problem made from stand-in ratings fixes every shape. Only the values are then replaced.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gtjax.declare import latent
from gtjax.declare.design import Design
from gtjax.declare.family import Family
from gtjax.engines import blocks, labels, moments, strata, verdict, wishart
from gtjax.engines.constraints import Constraints
from gtjax.engines.objective import Objective
from gtjax.engines.observed import Observed
from gtjax.engines.pairing import Pairing
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Problem
from gtjax.panel.identifiability import is_identified
from gtjax.panel.panel import Panel, build
from gtjax.results.decomposition import Decomposition
from gtjax.results.layout import Layout
from gtjax_kernels import cone, laplace, linalg
from gtjax_kernels import strata as strata_kernel
from gtjax_kernels import wishart as wishart_kernel
from gtjax_kernels.strata import Strata

Covariances = Float[Any, "source dim dim"]
Flag = Bool[Any, ""]


def stand_ins(
    design: Design, ids: Mapping[str, np.ndarray], families: Mapping[str, Family]
) -> Panel:
    """Made-up ratings in these rows, which pass through the checks of `gt.fit`."""
    table: dict[str, Any] = dict(ids)
    random, rows = np.random.default_rng(0), len(ids[design.columns[0]])
    for name, family in families.items():
        levels = np.array(latent.levels(family), dtype=object)
        low, high = family.range or (0.0, 1.0)
        table[name] = np.resize(levels, rows) if len(levels) else random.uniform(low, high, rows)
    return build(table, tuple(families), design, families)


def grid_ids(design: Design, sizes: Sequence[int]) -> dict[str, np.ndarray]:
    """The ids of an array whose axes are the design's columns, then any replicates."""
    positions = np.indices(tuple(sizes), dtype=np.int32).reshape(len(sizes), math.prod(sizes))
    return dict(zip(design.columns, positions, strict=False))


class Found(NamedTuple):
    """What `gt.fit` finds on its first attempt.

    `assess` adds the uncertainty, and says whether `gt.fit` would have stopped at that attempt.
    """

    covariances: Covariances
    coef: Float[Array, " coef"]
    deviance: Float[Array, ""]
    converged: Flag
    assess: Callable[[], tuple[Decomposition, Flag]]


class Traced:
    """A problem with other values. If they are `masked`, NaN marks a missing rating."""

    def __init__(
        self,
        problem: Problem,
        values: Float[Any, "row outcome"],
        masked: bool,
        differentiable: bool = True,
    ) -> None:
        grouping, self.rated = problem.panel.grouping, ~jnp.isnan(values)
        self.masked, self.differentiable = masked, differentiable
        self.by_strata = Problem.by_strata(problem.panel) and not masked
        self.axes = problem.panel.axes
        grouping = grouping.masked(self.rated.any(axis=1)) if masked else grouping
        self.panel = replace(problem.panel, values=values, grouping=grouping)
        self.problem = replace(problem, panel=self.panel)

    def layout(self, outcomes: Sequence[int] | np.ndarray) -> Layout:
        """Of the rows that have all these outcomes."""
        if not self.masked:
            return self.problem.layout
        rated = self.rated[:, np.array(outcomes)].all(axis=1)
        layout = self.problem.layout.on_rows(self.panel.grouping)
        return replace(layout, grouping=self.panel.grouping.masked(rated))

    def is_ordinary(self) -> Flag:
        """Whether `gt.fit` would take these ratings, with every level of their labels."""
        flags = []
        for family, column, rated in zip(
            self.panel.families, self.panel.values.T, self.rated.T, strict=True
        ):
            flags.append(jnp.nanmax(column) > jnp.nanmin(column))
            flags.append((column[:, None] == np.arange(len(latent.levels(family)))).any(0).all())
            if self.masked:
                flags.append(is_identified(self.panel.grouping.masked(rated), self.panel.terms))
        return jnp.stack(flags).all()

    def model(self) -> Found:
        """The fit, with labels on their latent scale."""
        if self.by_strata:
            return self._by_strata()
        return self._by_pairs() if self.problem.estimator == "pairwise" else self._by_blocks()

    def scored(self) -> Found:
        """The components of the ratings as scored."""
        if not self.panel.has_labels:
            return self.model()
        observed = Observed(Pairing(self.panel, self.problem.control, binned=False))
        covariances, converged = self._admissible(
            observed.raw, labels.observed_constraints(observed), observed
        )
        means = jnp.concatenate(list(map(observed.means, range(len(observed.families)))))
        return Found(
            covariances,
            means,
            jnp.asarray(jnp.nan),
            converged,
            lambda: (
                labels.observed_decomposition(observed, covariances),
                observed.pairing.ignores_padding,
            ),
        )

    def deviance(self, covariances: Covariances, coef: Array) -> Array:
        """The deviance at these parameters. Gaussian means are profiled or integrated out."""
        if self.by_strata:
            (plan, data), size = self._strata, len(self.panel.outcomes)
            constant = plan.constant(self.problem.estimator, size)
            constant += data.df.sum() * size * np.log(2 * np.pi)
            return strata_kernel.deviance(linalg.pack(covariances), data) + constant
        objective = Objective(self.problem)
        point = objective.point(covariances, coef)
        return laplace.deviance(objective.likelihood, point) + objective.constant

    @functools.cached_property
    def _strata(self) -> tuple[strata.Plan, Strata]:
        assert self.axes is not None
        plan, order = strata.Plan(self.axes, self.panel.terms), strata.array_order(self.panel)
        values = self.panel.values if np.all(np.diff(order) > 0) else self.panel.values[order]
        squares = plan.mean_squares(values - values.mean(axis=0))
        return plan, plan.strata(squares, self.problem.estimator)

    def _by_strata(self) -> Found:
        problem, panel, (plan, data) = self.problem, self.panel, self._strata
        if problem.estimator == "anova":
            found = wishart_kernel.by_moments(data, plan.solver, problem.constraints.cone)
        else:
            found = self._minimise(data, plan.solver @ data.mean_squares, problem.constraints)

        def assess() -> tuple[Decomposition, Flag]:
            fields = found.covariances, found.vcov, moments.pivot_of(problem, data, plan.solver)
            return Decomposition.of(panel.outcomes, panel.families, *fields), ~found.no_residual

        deviance = found.deviance + plan.constant(problem.estimator, len(panel.outcomes))
        means = jnp.mean(panel.values, axis=0)
        return Found(found.covariances, means, deviance, found.converged, assess)

    def _by_blocks(self) -> Found:
        """The search starts from an even split of the variance, since better starts need the host."""
        objective, control = Objective(self.problem), self.problem.control
        likelihood, sources = objective.likelihood, len(self.panel.terms)
        even = linalg.pack(sum(latent.exchangeable(self.panel.families)) / sources)
        rest = (len(self.problem.dimensions) + len(likelihood.gap_counts)) * (
            not objective.gaussian
        )
        start = jnp.pad(objective.cone.impose(np.tile(even, (sources, 1))).ravel(), (0, rest))
        point, mean, value, converged = laplace.fit(
            likelihood,
            start,
            objective.cone,
            control.tolerance,
            control.max_steps,
            self.differentiable,
        )
        packed, coef = objective.estimates(point, mean)

        def assess() -> tuple[Decomposition, Flag]:
            at, mode, hessian = laplace.second_order(likelihood, point)
            bend = cone.curvature(objective.cone, point, at.gradient, hessian, at.information)
            calm = blocks.latent_variance(point, objective) <= verdict.DOUBTFUL_VARIANCE
            return (
                blocks.decomposition(objective, packed, mode, objective.vcov(bend.vcov)),
                calm & (bend.smallest >= cone.SADDLE),
            )

        return Found(linalg.unpack(packed), coef, value + objective.constant, converged, assess)

    def _by_pairs(self) -> Found:
        observed = Observed(Pairing(self.panel, self.problem.control))
        pairwise, constraints = Pairwise(observed), labels.latent_constraints(self.problem)
        covariances, converged = self._admissible(pairwise.raw, constraints, observed)
        stretch: Any = pairwise.stretch(covariances)
        return Found(
            covariances * jnp.outer(stretch, stretch),
            jnp.concatenate(pairwise.coef(stretch)),
            jnp.asarray(jnp.nan),
            converged,
            lambda: (
                labels.latent_decomposition(pairwise, constraints, covariances),
                observed.pairing.ignores_padding,
            ),
        )

    def _admissible(
        self, raw: Covariances, constraints: Constraints, observed: Observed
    ) -> tuple[Covariances, Flag]:
        packed = linalg.pack(raw)
        found = self._minimise(labels.as_strata(packed, observed), packed, constraints)
        restricted = linalg.unpack(constraints.restrict(packed))
        inside = jnp.min(linalg.eigh(restricted)[0]) > 0
        return jnp.where(inside, restricted, found.covariances), inside | found.converged

    def _minimise(
        self, data: Strata, start: Any, constraints: Constraints
    ) -> wishart_kernel.Estimate:
        control = self.problem.control
        return wishart_kernel.estimate(
            data,
            start,
            constraints.cone,
            control.tolerance,
            control.max_steps,
            constraints.freedom,
            wishart.method_of(control),
            self.differentiable,
        )
