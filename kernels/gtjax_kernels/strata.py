"""The exact Gaussian likelihood of a complete panel.

Its covariance is a sum over sources of Kronecker products of identity and all-ones factors. These
share their eigenspaces, the *strata*: one for each subset of the panel's axes. The data enter only
through a cross-product matrix for each stratum (Searle, Casella & McCulloch, 1992, ch. 4), so
nothing after the first pass depends on the number of items.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from gtjax_kernels import linalg, search
from gtjax_kernels.cone import Cone, Matrix, Point, curvature


class Strata(NamedTuple):
    """A panel's sufficient statistics. The last stratum holds the residual alone."""

    mean_squares: Float[Any, "stratum entry"]
    df: Float[Any, " stratum"]
    loadings: Float[Any, "stratum source"]  # Expected mean squares are `loadings @ covariances`.


def cross_products(
    scores: Float[Any, "... dim"], batch: int = 0
) -> Float[Any, "subset *batch dim dim"]:
    """Sums of squares and products in each stratum. `batch` axes may stand before the last.

    A subset's index has one bit for each axis, the first axis highest. A Householder reflection
    along an axis puts its mean first and orthonormal contrasts after it, so no large sums are
    differenced and the cost is linear in the rows.
    """
    xp, axes = linalg.namespace(scores), scores.ndim - 1 - batch
    # One piece for each subset of the axes handled so far; the others are still to be split.
    pieces = [scores[None]]
    for size in scores.shape[:axes]:
        root, split = math.sqrt(size), []
        for piece in pieces:
            total = xp.sum(piece, axis=1) / root
            contrasts = piece[:, 1:] - ((piece[:, 0] + total) / (1.0 + root))[:, None]
            split += [total, contrasts.reshape((-1, *total.shape[1:]))]
        pieces = split
    flat = [xp.moveaxis(piece, 0, -2) for piece in pieces]
    return xp.stack([piece.mT @ piece for piece in flat])


def stratum_deviance(
    expected: Float[Array, " entry"], mean_square: Float[Array, " entry"]
) -> Float[Array, ""]:
    """Minus twice the Wishart log-likelihood of one degree of freedom, up to a constant."""
    inverse, logdet = linalg.invert_definite(linalg.unpack(expected))
    return logdet + linalg.pack(inverse) @ mean_square


def deviance(covariances: Float[Array, "source entry"], strata: Strata) -> Float[Array, ""]:
    """Minus twice the log-likelihood, up to a constant.

    The grand mean's stratum has no degree of freedom under REML, and one under ML.
    """
    expected = strata.loadings @ covariances
    return strata.df @ jax.vmap(stratum_deviance)(expected, strata.mean_squares)


def _hessian(covariances: Float[Array, "source entry"], strata: Strata) -> Matrix:
    """The deviance's Hessian, differentiated stratum by stratum and then spread over sources."""
    blocks = jax.vmap(jax.hessian(stratum_deviance))(
        strata.loadings @ covariances, strata.mean_squares
    )
    weighted = strata.df[:, None] * strata.loadings
    hessian = jnp.einsum("st,su,sef->teuf", weighted, strata.loadings, blocks)
    return hessian.reshape(covariances.size, covariances.size)


def information(
    covariances: Float[Array, "source entry"], df: ArrayLike, loadings: ArrayLike
) -> Matrix:
    """The Hessian's expectation: its value when the mean squares are as expected."""
    return _hessian(covariances, Strata(loadings @ covariances, df, loadings))


def fit(
    strata: Strata,
    start: Float[Array, "source entry"],
    cone: Cone,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
    method: search.Method = "newton",
) -> search.Optimum:
    """Minimise the deviance over the cone, from the admissible point nearest to `start`."""

    def evaluate(point: Point, exact: bool = method == "newton") -> search.Evaluation:
        covariances = point.reshape(start.shape)
        value, gradient = jax.value_and_grad(deviance)(covariances, strata)
        expected = information(covariances, strata.df, strata.loadings)
        hessian = _hessian(covariances, strata) if exact else None
        return search.Evaluation(value, gradient.ravel(), expected, hessian)

    first = cone.complete(cone.project(cone.restrict(start.ravel())))
    ended = search.minimise(evaluate, first, cone, method, tolerance, max_steps)
    point = search.settle(ended, cone, method)
    best = ended.best if method == "newton" else evaluate(point, exact=True)
    assert best.hessian is not None
    second_order = curvature(cone, point, best.gradient, best.hessian, best.information)
    return search.Optimum(
        point, best.value, ended.stationarity, ended.evaluations - 1, second_order
    )


def wishart_factors(
    key: Array, df: Float[Array, " stratum"], dimension: int
) -> Float[Array, "stratum dim dim"]:
    """Bartlett's factors T, for which T T' is standard Wishart, of rank `df` where that is lower."""
    left = df[:, None] - jnp.arange(dimension)[None]
    squares, normals = jax.random.split(key)
    diagonal = jnp.sqrt(jax.random.chisquare(squares, jnp.maximum(left, 1.0)))
    factors = diagonal[:, :, None] * jnp.eye(dimension)[None]
    if dimension > 1:
        factors += jnp.tril(jax.random.normal(normals, factors.shape), -1)
    return factors * (left > 0)[:, None, :]
