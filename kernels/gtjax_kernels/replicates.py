"""One replicate of a batch of Gaussian fits: from mean squares, or from a key, to intervals."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from gtjax_kernels import coefficients, linalg, search, strata, wishart
from gtjax_kernels.coefficients import Answer
from gtjax_kernels.cone import Cone
from gtjax_kernels.strata import Strata


class Options(NamedTuple):
    """What is compiled in. `method` is None for ANOVA."""

    freedom: wishart.Freedom
    method: search.Method | None
    level: float


class Shape(NamedTuple):
    """All that a panel's size decides. The first stratum is the mean's."""

    df: Float[Any, " stratum"]
    loadings: Float[Any, "stratum source"]
    solver: Float[Any, "source stratum"]
    constant: Float[Any, ""]
    weights: Float[Any, "3 source"]
    ratios: Float[Any, "stratum-1 draw"] | None  # Without them, intervals are the delta method's.


class Task(NamedTuple):
    """The model, and the scores to report: each a linear form in a packed covariance."""

    cone: Cone
    forms: Float[Any, "score entry"] | None
    tolerance: Float[Any, ""]
    max_steps: Int[Any, ""]


class Replicate(NamedTuple):
    """A fit, with G and Phi of each score."""

    covariances: Float[Array, "source dim dim"]
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]
    no_residual: Bool[Array, ""]
    answer: Answer | None


def assess(
    mean_squares: Float[Array, "stratum entry"], shape: Shape, task: Task, options: Options
) -> Replicate:
    """Fit one panel's mean squares."""
    data, moments = Strata(mean_squares, shape.df, shape.loadings), shape.solver @ mean_squares
    if options.method is None:
        found = wishart.by_moments(data, shape.solver, task.cone)
    else:
        limits = task.tolerance, task.max_steps
        found = wishart.estimate(
            data, moments, task.cone, *limits, options.freedom, options.method, differentiable=False
        )

    def score(form: Float[Array, " entry"]) -> Answer:
        """Summing the sources before drawing leaves three rows of draws, not one for each."""
        components = jnp.maximum(linalg.pack(found.covariances) @ form, 0.0)
        vcov = (
            shape.weights
            @ linalg.transform_vcov(found.vcov, form[None], len(moments))
            @ shape.weights.T
        )
        draws = None
        if shape.ratios is not None:
            own, loadings = jnp.maximum(mean_squares[1:] @ form, 0.0)[:, None], shape.loadings[1:]
            spread = coefficients.pivotal_map(own, loadings @ components, shape.df[1:], loadings)[
                :, 0
            ]
            offset = shape.weights @ (task.cone.impose(moments) - moments) @ form
            draws = (shape.weights @ spread @ shape.ratios + offset[:, None])[:, None]
        function = functools.partial(coefficients.coefficients, weights=jnp.eye(3))
        return coefficients.answer(
            function, (shape.weights @ components)[:, None], vcov, draws, options.level
        )

    answer = None if task.forms is None else jax.vmap(score)(task.forms)
    return Replicate(
        found.covariances,
        found.deviance + shape.constant,
        found.converged,
        found.no_residual,
        answer,
    )


def of_any_shape(
    own: tuple[Float[Array, "stratum entry"], Int[Array, ""]],
    shapes: Shape,
    task: Task,
    options: Options,
) -> Replicate:
    """`assess`, for mean squares that come with the position of their shape in a stack."""
    return assess(own[0], jax.tree.map(lambda stack: stack[own[1]], shapes), task, options)


def factors(
    index: Int[Array, ""],
    seed: UInt32[Array, " 2"],
    roots: Float[Array, "stratum dim dim"],
    df: Float[Array, " stratum"],
) -> Float[Array, "stratum dim dim"]:
    """Factors of one replicate's cross-products. They depend on its index and the seed alone."""
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl="threefry2x32"), index)
    return linalg.product(roots, strata.wishart_factors(key, df, roots.shape[-1]))


def drawn(
    index: Int[Array, ""],
    seed: UInt32[Array, " 2"],
    roots: Float[Array, "stratum-1 dim dim"],
    shape: Shape,
    task: Task,
    options: Options,
) -> Replicate:
    """Fit mean squares drawn from their Wishart laws, whose expectations have these roots."""
    own = factors(index, seed, roots, shape.df[1:])
    mean_squares = linalg.pack(linalg.product(own, own.mT)) / shape.df[1:, None]
    return assess(jnp.pad(mean_squares, ((1, 0), (0, 0))), shape, task, options)
