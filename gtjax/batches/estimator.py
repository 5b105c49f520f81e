"""`gt.Estimator`: a fit as a function of an array, for use inside a JAX program."""

import functools
import math
import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from gtjax.answers.protocol import Protocol, require_keywords
from gtjax.declare import latent
from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.family import FamilyLike, by_outcome, with_levels
from gtjax.declare.names import Names, as_names
from gtjax.engines import adequacy, traced
from gtjax.engines.problem import Problem
from gtjax.engines.traced import Found, Traced
from gtjax.errors import DataError, DesignError, listing, quote, require_choice, whole_number
from gtjax.panel.panel import MAX_ROWS
from gtjax_kernels import coefficients


class Parameters(NamedTuple):
    """Covariances in the order of `Estimator.sources`; then means, intercepts or thresholds."""

    covariances: Float[Array, "source dim dim"]
    coef: Float[Array, " coef"]


class Estimated(NamedTuple):
    """G and Phi are on the observed scale, and have an outcome axis if the scores do."""

    parameters: Parameters
    G: Float[Array, "*outcome"]
    Phi: Float[Array, "*outcome"]
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]


class _Setup:
    """What is fixed before any scores are seen. Equal arguments share their compiled code."""

    def __init__(self, design: Design, sizes: dict[str, int], *options: Any) -> None:
        self.key, self.design, self.sizes = pickle.dumps((design, sizes, options)), design, sizes
        self.outcomes, self.family, self.recipe, self.question = options
        self.for_outcomes = functools.cache(self._for_outcomes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Setup) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return " x ".join(f"{size} {axis}" for axis, size in self.sizes.items())

    def _for_outcomes(self, count: int) -> tuple[Problem, Protocol]:
        """Stand-in ratings pass through the checks of `gt.fit`, and fix every shape."""
        names = self.outcomes or (
            ("score",) if count == 1 else tuple(f"score{k + 1}" for k in range(count))
        )
        families = list(map(with_levels, names, by_outcome(self.family, names)))
        ids = traced.grid_ids(self.design, list(self.sizes.values()))
        panel = traced.stand_ins(self.design, ids, dict(zip(names, families, strict=True)))
        problem = Problem.of(panel, self.recipe)
        nominal = any(family.name == "categorical" for family in families)
        if problem.estimator == "auto":
            dense = len(panel.values) >= adequacy.DENSE * panel.grouping.levels(panel.object_side)
            fixed = bool(problem.control.fixed_covariances)
            problem = replace(
                problem, estimator="laplace" if fixed or (nominal and dense) else "pairwise"
            )
        protocol = Protocol.of(problem.layout, **self.question)
        if protocol.rows > 1:
            raise DesignError("An Estimator takes one count for each facet, not a grid.")
        return problem, protocol


class Estimator(eqx.Module):
    """From an array of scores to components and coefficients, under `jit`, `vmap` and `grad`.

    It needs JAX's 64-bit mode. Gaussian fits have exact derivatives, also with components at zero.
    A failed fit has `converged` false, NaN results and a zero gradient.

    Parameters
    ----------
    design
        Who rated what.
    shape
        The size of each of the design's columns (per parent if nested), and ``"replicates"``.
    family, estimator, covariance, residual, control
        As for `gt.fit`. Ordinal and categorical families must list their levels. The array holds
        numeric levels as they are, and text levels by position.
    outcomes
        Names for a last axis of outcomes, where `family` does not give them.
    **question
        `counts`, `nested`, `universe`, `fixed`, `object` and `within`, as for `gt.reliability`.

    Examples
    --------
    >>> import gtjax as gt
    >>> estimator = Estimator(gt.Design("item", ["judge"]), {"item": 4, "judge": 2})
    >>> with jax.enable_x64():
    ...     scores = jnp.array([[1.0, 2.0], [3.0, 3.0], [5.0, 4.0], [6.0, 8.0]])
    ...     jax.grad(lambda scores: estimator(scores).G)(scores).shape
    (4, 2)
    """

    _setup: _Setup = eqx.field(static=True)

    def __init__(
        self,
        design: Design,
        shape: Mapping[str, int],
        *,
        family: FamilyLike = "gaussian",
        estimator: str = "auto",
        covariance: str | Mapping[str, str] = "unstructured",
        residual: str | None = None,
        control: Control | None = None,
        outcomes: Names | None = None,
        **question: Any,
    ) -> None:
        if not (isinstance(design, Design) and isinstance(shape, Mapping)):
            raise DesignError(
                'An Estimator takes a gt.Design, then sizes such as {"item": 50, "judge": 3}.'
            )
        require_keywords(question)
        names = as_names(outcomes, "outcomes") or (
            tuple(family) if isinstance(family, Mapping) else ()
        )
        recipe = Recipe(estimator, covariance, residual, control or Control())
        self._setup = _Setup(design, _sizes(design, shape), names, family, recipe, question)
        if names or not (recipe.control.fixed_covariances or recipe.control.start):
            self._setup.for_outcomes(len(names) or 1)

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the sources, the residual last."""
        return self._setup.for_outcomes(len(self._setup.outcomes) or 1)[0].layout.sources

    def __call__(self, scores: ArrayLike, mask: ArrayLike | None = None) -> Estimated:
        """Fit one panel. Its axes are the design's columns, any replicates, and optionally outcomes.

        `mask` is true where there is a rating. G and Phi then describe the scores as collected.
        """
        return _estimate(self._setup, *self._checked(scores, mask))

    def deviance(
        self, parameters: Parameters, scores: ArrayLike, mask: ArrayLike | None = None
    ) -> Array:
        """Minus twice the log-likelihood (Laplace's, for labels), differentiable in the parameters.

        If every outcome is Gaussian, the means are profiled or integrated out and `coef` is unused.
        """
        scores, mask = self._checked(scores, mask)
        problem = _problem(self._setup, scores)[0]
        size = len(problem.dimensions)
        wanted = (
            (len(problem.panel.terms), size, size),
            (len(latent.all_coef_names(problem.panel.outcomes, problem.panel.families)),),
        )
        if (found := (np.shape(parameters.covariances), np.shape(parameters.coef))) != wanted:
            raise DataError(
                f"The covariances and coef have shapes {found}; this design needs {wanted}."
            )
        return _deviance(self._setup, parameters, scores, mask)

    def _checked(self, scores: Any, mask: Any) -> tuple[Any, Any]:
        if jax.dtypes.canonicalize_dtype(float) != np.float64:
            raise DesignError(
                "gt.Estimator needs 64-bit mode (float64). Call "
                'jax.config.update("jax_enable_x64", True) at the start of your program, or put '
                "the outermost jit or grad inside `with jax.enable_x64():`."
            )
        scores, mask = (
            x if x is None or isinstance(x, jax.Array) else np.asarray(x) for x in (scores, mask)
        )
        sizes, named = self._setup.sizes, len(self._setup.outcomes)
        axes, rest = tuple(sizes.values()), np.shape(scores)[len(sizes) :]
        if (
            np.shape(scores)[: len(axes)] != axes
            or len(rest) > 1
            or math.prod(rest) != (named or math.prod(rest) or 1)
        ):
            raise DataError(
                f"The scores have shape {np.shape(scores)}, but their axes should be {listing(sizes, 13)} "
                f"with sizes {axes}, then optionally the outcomes. For a batch, use jax.vmap."
            )
        if mask is not None and mask.shape not in (axes, scores.shape):
            raise DataError(
                f"The mask has shape {mask.shape}; it should match the scores, {scores.shape}."
            )
        if _problem(self._setup, scores)[0].estimator == "anova" and mask is not None:
            raise DesignError('With a mask, an Estimator cannot use "anova". Leave estimator= out.')
        return scores, mask


def _sizes(design: Design, shape: Mapping[str, int]) -> dict[str, int]:
    axes = [*design.columns, *[REPLICATES] * (design.replicates > 1)]
    for axis in shape:
        require_choice(axis, [*design.columns, REPLICATES, "outcome", "outcomes"], "axis in shape")
    if absent := [column for column in design.columns if column not in shape]:
        raise DesignError(f"shape needs the size of {listing(absent)}.")
    if shape.get(REPLICATES, 1) > design.replicates:
        raise DesignError(f"Pass replicates={shape[REPLICATES]} to the design too.")
    sizes = {
        a: whole_number(shape.get(a, design.replicates), f"The size of {quote(a)}", 2) for a in axes
    }
    if math.prod(sizes.values()) > MAX_ROWS:
        raise DesignError(
            f"That shape has {math.prod(sizes.values()):,} ratings; the limit is {MAX_ROWS:,}."
        )
    return sizes


def _problem(setup: _Setup, scores: Any) -> tuple[Problem, Protocol]:
    return setup.for_outcomes(math.prod(scores.shape[len(setup.sizes) :]))


def _coded(problem: Problem, scores: Array, mask: Array | None) -> tuple[Array, Array]:
    """A panel's values, and whether they can be fitted."""
    shape = problem.panel.values.shape
    present = (
        jnp.ones(shape, bool)
        if mask is None
        else jnp.broadcast_to(mask.reshape(shape[0], -1) != 0, shape)
    )
    columns, usable = [], jnp.asarray(True)
    for family, column, rated in zip(
        problem.panel.families, scores.reshape(shape).astype(float).T, present.T, strict=True
    ):
        low, high = family.range or (-1e100, 1e100)
        valid = (column >= low) & (column <= high)
        if levels := latent.levels(family):
            numeric = all(isinstance(level, int | float) for level in levels)
            matches = column[:, None] == np.array(
                levels if numeric else range(len(levels)), dtype=float
            )
            column, valid = jnp.argmax(matches, axis=1).astype(float), matches.any(axis=1)
        highest = jnp.max(column, where=rated, initial=-jnp.inf)
        lowest = jnp.min(column, where=rated, initial=jnp.inf)
        usable &= jnp.all(valid | ~rated) & (highest > lowest)
        columns.append(column)
    return jnp.where(present, jnp.stack(columns, axis=1), jnp.nan), usable


def _model(fit: Traced, scored: Found) -> Found:
    """The parameters. Pairs give none for unordered labels."""
    panel, size = fit.panel, len(fit.problem.dimensions)
    if not panel.has_labels:
        return scored
    if fit.problem.estimator == "laplace" or all(f.name != "categorical" for f in panel.families):
        return fit.model()
    names = latent.all_coef_names(panel.outcomes, panel.families)
    return scored._replace(
        covariances=jnp.full((len(panel.terms), size, size), jnp.nan),
        coef=jnp.full(len(names), jnp.nan),
    )


@functools.partial(jax.jit, static_argnums=0)
def _estimate(setup: _Setup, scores: Array, mask: Array | None) -> Estimated:
    problem, protocol = _problem(setup, scores)
    with jax.numpy_rank_promotion("allow"):
        values, usable = _coded(problem, scores, mask)
        # Fitting the stand-ins in place of unusable scores keeps NaN out of the gradient.
        fit = Traced(problem, jnp.where(usable, values, problem.panel.values), mask is not None)
        scored = fit.scored()
        found = _model(fit, scored)
        both = [
            coefficients.coefficients(
                jnp.maximum(scored.covariances[:, outcome, outcome], 0.0)[:, None],
                protocol.on(fit.layout([outcome])).weights[0],
            )
            for outcome in range(values.shape[1])
        ]
    g, phi = jnp.stack(both, axis=1).reshape(2, *scores.shape[len(setup.sizes) :])
    converged = usable & scored.converged & found.converged & jnp.all(jnp.isfinite(phi))
    results = Parameters(found.covariances, found.coef), g, phi, found.deviance
    parameters, g, phi, value = jax.tree.map(lambda x: jnp.where(converged, x, jnp.nan), results)
    return Estimated(parameters, g, phi, value, converged)


@functools.partial(jax.jit, static_argnums=0)
def _deviance(setup: _Setup, parameters: Parameters, scores: Array, mask: Array | None) -> Array:
    problem = _problem(setup, scores)[0]
    with jax.numpy_rank_promotion("allow"):
        values, usable = _coded(problem, scores, mask)
        value = Traced(problem, values, mask is not None).deviance(*parameters)
    return jnp.where(usable, value, jnp.nan)
