"""The engines' point estimates for ratings that are traced, as under `jax.jit` or `jax.grad`.

A problem made from stand-in ratings fixes every shape. Only the values are then replaced.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from gtjax.declare import latent
from gtjax.engines import labels, strata, wishart
from gtjax.engines.constraints import Constraints
from gtjax.engines.objective import Objective
from gtjax.engines.observed import Observed
from gtjax.engines.pairing import Pairing
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Problem
from gtjax_kernels import laplace, linalg
from gtjax_kernels import strata as strata_kernel
from gtjax_kernels import wishart as wishart_kernel
from gtjax_kernels.strata import Strata

Values = Float[Any, "row outcome"]  # NaN where a rating is missing.
Covariances = Float[Any, "source dim dim"]


class Found(NamedTuple):
    """The model's parameters, and the covariances of the ratings as scored."""

    covariances: Covariances
    coef: Float[Array, " coef"]
    observed: Covariances
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]


def estimate(problem: Problem, values: Values, masked: bool) -> Found:
    """What `gt.fit` finds on its first attempt."""
    if Problem.by_strata(problem.panel) and not masked:
        return _by_strata(problem, values)
    problem = replace(problem, panel=replace(problem.panel, values=values))
    if not problem.panel.has_labels:
        return _by_blocks(problem)
    observed = Observed(Pairing(problem.panel, problem.control))
    scored, settled = _admissible(
        observed.raw, labels.observed_constraints(observed), problem, observed
    )
    if problem.estimator == "laplace":
        found = _by_blocks(problem)
    elif any(family.name == "categorical" for family in problem.panel.families):
        covariances = jnp.full((len(scored), *[len(problem.dimensions)] * 2), jnp.nan)
        names = latent.all_coef_names(problem.panel.outcomes, problem.panel.families)
        found = Found(
            covariances, jnp.full(len(names), jnp.nan), scored, jnp.nan * scored.sum(), settled
        )
    else:
        pairwise = Pairwise(observed)
        covariances, converged = _admissible(
            pairwise.raw, labels.latent_constraints(problem), problem, observed
        )
        stretch: Any = pairwise.stretch(covariances)
        coef = jnp.concatenate(pairwise.coef(stretch))
        found = Found(
            covariances * jnp.outer(stretch, stretch), coef, scored, jnp.nan * coef[0], converged
        )
    return found._replace(observed=scored, converged=found.converged & settled)


def deviance(
    problem: Problem, covariances: Covariances, coef: Array, values: Values, masked: bool
) -> Array:
    """The deviance at these parameters. Gaussian means are profiled or integrated out."""
    if Problem.by_strata(problem.panel) and not masked:
        plan, data = _strata(problem, values)
        constant = plan.constant(problem.estimator, values.shape[1])
        constant += data.df.sum() * values.shape[1] * np.log(2 * np.pi)
        return strata_kernel.deviance(linalg.pack(covariances), data) + constant
    objective = Objective(replace(problem, panel=replace(problem.panel, values=values)))
    return (
        laplace.deviance(objective.likelihood, objective.point(covariances, coef))
        + objective.constant
    )


def _strata(problem: Problem, values: Values) -> tuple[strata.Plan, Strata]:
    panel, order = problem.panel, strata.array_order(problem.panel)
    assert panel.axes is not None
    plan = strata.Plan(panel.axes, panel.terms)
    values = values if np.all(np.diff(order) > 0) else values[order]
    return plan, plan.strata(plan.mean_squares(values - values.mean(axis=0)), problem.estimator)


def _by_strata(problem: Problem, values: Values) -> Found:
    plan, data = _strata(problem, values)
    if problem.estimator == "anova":
        found = wishart_kernel.by_moments(data, plan.solver, problem.constraints.cone)
    else:
        found = wishart.traced(
            data, plan.solver @ data.mean_squares, problem.constraints, problem.control
        )
    deviance = found.deviance + plan.constant(problem.estimator, values.shape[1])
    return Found(
        found.covariances, values.mean(axis=0), found.covariances, deviance, found.converged
    )


def _by_blocks(problem: Problem) -> Found:
    """The search starts from an even split of the variance, since better starts need the host."""
    objective, control, families = Objective(problem), problem.control, problem.panel.families
    sources, dimension = len(problem.panel.terms), len(problem.dimensions)
    even = np.tile(linalg.pack(sum(latent.exchangeable(families)) / sources), (sources, 1))
    rest = (dimension + len(objective.likelihood.gap_counts)) * (not objective.gaussian)
    start = jnp.pad(objective.cone.impose(even).ravel(), (0, rest))
    point, mean, value, converged = laplace.fit(
        objective.likelihood, start, objective.cone, control.tolerance, control.max_steps
    )
    packed, coef = objective.estimates(point, mean)
    return Found(
        linalg.unpack(packed), coef, linalg.unpack(packed), value + objective.constant, converged
    )


def _admissible(
    raw: Covariances, constraints: Constraints, problem: Problem, observed: Observed
) -> tuple[Covariances, Array]:
    packed = linalg.pack(raw)
    found = wishart.traced(labels.as_strata(packed, observed), packed, constraints, problem.control)
    restricted = linalg.unpack(constraints.restrict(packed))
    inside = jnp.min(linalg.eigh(restricted)[0]) > 0
    return jnp.where(inside, restricted, found.covariances), inside | found.converged
