"""From mean squares to covariances in the user's units, whatever those units are.

`standardise` and `restore` surround the search. They run on the host for one fit, and inside the
trace in `estimate`, which can be batched and differentiated.
"""

import math
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from gtjax_kernels import linalg, search, strata
from gtjax_kernels.cone import SADDLE, Cone, implicit
from gtjax_kernels.strata import Strata

# How far the outcomes may be mixed without losing a declared structure.
Freedom = Literal["common", "rescale", "rotate"]

# A residual below this share of the total variance is zero but for rounding.
_ZERO_RESIDUAL = 1e-12
COLLINEAR = 1e-10


class Working(NamedTuple):
    """A problem in units of unit variance. Its deviance plus `constant` is the user's."""

    strata: Strata
    start: Float[Any, "source entry"]
    cone: Cone
    forward: Float[Any, "entry entry"]
    back: Float[Any, "entry entry"]
    constant: Float[Any, ""]
    no_residual: Bool[Any, ""]
    variances: Float[Any, " dim"]  # Of all rows, in the user's units.


class Estimate(NamedTuple):
    """An optimum in the user's units. Failure is a flag."""

    covariances: Float[Array, "source dim dim"]
    vcov: Float[Array, "parameter parameter"]
    deviance: Float[Array, ""]
    converged: Bool[Array, ""]
    no_residual: Bool[Array, ""]


def total_covariance(data: Strata) -> Float[Any, "dim dim"]:
    """The covariance of all rows. The first stratum is the mean's."""
    return linalg.unpack(data.df[1:] @ data.mean_squares[1:] / data.df[1:].sum())


def standardise(
    data: Strata, moments: Float[Any, "source entry"], cone: Cone, freedom: Freedom
) -> Working:
    """Change units. The optimum follows any such change, so derivatives may ignore it."""
    xp, frozen = linalg.namespace(data.mean_squares), linalg.frozen(data)
    total = total_covariance(frozen)
    basis = _basis(total, linalg.unpack(frozen.mean_squares[-1]), freedom)
    forward, back = linalg.congruence(xp.linalg.inv(basis)), linalg.congruence(basis)
    working = data.mean_squares @ forward.T

    # With no residual the likelihood is unbounded. Adding a trace of noise gives its limit.
    noise = linalg.unpack(cone.free[-1] @ linalg.frozen(working[-1]))
    no_residual = xp.any(cone.free[-1]) & (xp.min(linalg.eigh(noise)[0]) < _ZERO_RESIDUAL)
    working = xp.concat([working[:1], working[1:] + _trace(no_residual, len(total))])
    constant = len(total) * math.log(2 * math.pi) + 2 * xp.linalg.slogdet(basis)[1]
    return Working(
        data._replace(mean_squares=working),
        xp.concat([moments[:-1] @ forward.T, working[-1:]]),
        cone._replace(held=cone.held @ forward.T),
        forward,
        back,
        data.df.sum() * constant,
        no_residual,
        xp.diag(total),
    )


def restore(
    working: Working, point: Float[Any, " parameter"], vcov: Float[Any, "parameter parameter"]
) -> tuple[Float[Any, "source dim dim"], Float[Any, "parameter parameter"]]:
    """A working optimum and its sampling covariance, in the user's units."""
    xp, packed = linalg.namespace(point), point.reshape(working.start.shape)
    trace = _trace(working.no_residual, len(working.variances))
    covariances = linalg.unpack(xp.concat([packed[:-1], packed[-1:] - trace]) @ working.back.T)
    small = xp.linalg.diagonal(covariances) < 10 * _ZERO_RESIDUAL * working.variances[None]
    zero = working.no_residual & (small[:, :, None] | small[:, None, :])
    return xp.where(zero, 0.0, covariances), linalg.transform_vcov(vcov, working.back, len(packed))


def aim(tolerance: Any, method: search.Method) -> Any:
    """Where to stop: the last digits cost Newton's method next to nothing."""
    return tolerance * (1e-6 if method == "newton" else 1e-4)


def estimate(
    data: Strata,
    moments: Float[Array, "source entry"],
    cone: Cone,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
    freedom: Freedom,
    method: search.Method = "newton",
    differentiable: bool = True,
) -> Estimate:
    """One whole fit, with derivatives in the mean squares by the implicit function theorem."""
    working = standardise(data, moments, cone, freedom)
    fixed = linalg.frozen(working)
    found = strata.fit(
        fixed.strata, fixed.start, fixed.cone, aim(tolerance, method), max_steps, method
    )

    def expand(point: Array) -> Any:
        return strata.expand(point.reshape(moments.shape), working.strata)

    point, value = found.point, found.deviance
    if differentiable:
        information = strata.information(point.reshape(moments.shape), data.df, data.loadings)
        point = implicit(fixed.cone, lambda at: expand(at)[1], point, information)
        value = expand(point)[0]
    return Estimate(
        *restore(fixed, point, found.curvature.vcov),
        value + working.constant,
        (found.stationarity <= tolerance) & (found.curvature.smallest >= SADDLE),
        jnp.asarray(working.no_residual),
    )


def by_moments(data: Strata, solver: Float[Any, "source stratum"], cone: Cone) -> Estimate:
    """ANOVA estimates, which are linear in the mean squares.

    A negative variance is zeroed with its covariances. The rest stay unbiased, as in mGENOVA.
    """
    xp, linear = linalg.namespace(data.mean_squares), solver[:, 1:]
    raw = linalg.unpack(cone.impose(solver @ data.mean_squares))
    kept = xp.linalg.diagonal(raw) > 0
    # A mean square M is Wishart, with covariance 2 (M x M) / df.
    spread = 2 * linalg.congruence(linalg.unpack(data.mean_squares[1:])) / data.df[1:, None, None]
    vcov = (linear[None, None] * spread.T[:, :, None, :]) @ linear.T
    vcov = xp.einsum("tae,eftu,ubf->taub", cone.free, vcov, cone.free, optimize=True)
    return Estimate(
        xp.where(kept[:, :, None] & kept[:, None, :], raw, 0.0),
        vcov.reshape(cone.held.size, -1),
        xp.asarray(math.nan),
        xp.all(xp.isfinite(raw)),
        xp.asarray(False),
    )


def _trace(no_residual: Any, dimension: int) -> Any:
    return no_residual * _ZERO_RESIDUAL * linalg.pack(np.eye(dimension))[None]


def _basis(total: Any, residual: Any, freedom: Freedom) -> Any:
    """Columns in which the outcomes have unit variance.

    Rotating also makes the total and the residual diagonal, so that neither near-copies among the
    outcomes nor a residual that vanishes in some direction costs precision.
    """
    xp = linalg.namespace(total)
    sd = xp.sqrt(xp.diag(total))
    if freedom == "common":
        return np.eye(len(sd)) * xp.sqrt(xp.mean(sd**2))
    if freedom == "rescale" or len(sd) == 1:
        return xp.diag(sd)
    values, vectors = linalg.eigh(total / xp.outer(sd, sd))
    root = sd[:, None] * vectors * xp.sqrt(xp.maximum(values, COLLINEAR))[None]
    whitened = xp.linalg.solve(root, xp.linalg.solve(root, residual).T)
    return xp.where(xp.min(values) < COLLINEAR, xp.diag(sd), root @ linalg.eigh(whitened)[1])
