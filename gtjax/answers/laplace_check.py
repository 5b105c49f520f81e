"""The error in a Laplace fit's deviance, by importance sampling."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, ArrayLike, Float

from gtjax.answers.effects import at_estimates
from gtjax.errors import DesignError, whole_number
from gtjax.results.fit import Fit
from gtjax.runtime import compiled
from gtjax_kernels import blocks, laplace, linalg, sites
from gtjax_kernels.cone import Point

MAX_DRAWS = 1_000_000
# Drawing this share from the prior bounds the weights where Laplace's normal is too narrow.
_FROM_PRIOR = 0.1


def log_weights(
    likelihood: laplace.Likelihood, point: Point, seed: ArrayLike, count: int
) -> Float[Array, " draw"]:
    """Logs of weights whose mean is the marginal likelihood over Laplace's approximation to it.

    Laplace's normal is the exact posterior of a quadratic log-likelihood, so one solve turns a
    draw from the prior into a draw from it, and no prior covariance is inverted.
    """
    plan, values = likelihood.plan, laplace.parameters(likelihood, point)
    zero = jnp.zeros((plan.effects.shape[1], len(values.offsets)))
    mode = laplace.find_mode(likelihood, values, zero)[0]
    site = sites.expand(likelihood.ratings, values, mode)
    (logdet, _), factors = blocks.factorise(plan, values.covariances, site.precision)
    roots = jnp.tensordot(plan.owners, linalg.square_root(values.covariances[:-1]), (0, 0))
    site_roots = linalg.square_root(site.precision)
    # Laplace's log marginal likelihood, less the log-likelihood at the mode.
    volume = -0.5 * (jnp.vdot(site.slope, mode) + logdet)

    def times(matrices: Array, vectors: Array) -> Array:
        return jnp.einsum("nde,ne->nd", matrices, vectors)

    def one(key: Array) -> Array:
        first, second, third = jax.random.split(key, 3)
        levels = times(roots, jax.random.normal(first, roots.shape[:2]))
        prior = linalg.take(levels, plan.effects).sum(axis=0)
        noise = times(site_roots, jax.random.normal(second, zero.shape))
        normal = prior - blocks.solve(plan, factors, times(site.precision, prior) + noise)
        step = jnp.where(jax.random.uniform(third) < _FROM_PRIOR, prior - mode, normal)
        quadratic = jnp.vdot(site.slope - 0.5 * times(site.precision, step), step)
        exact = sites.expand(likelihood.ratings, values, mode + step).loglik - site.loglik
        return exact - jnp.logaddexp(
            math.log(1 - _FROM_PRIOR) + quadratic, math.log(_FROM_PRIOR) + volume
        )

    return jax.lax.map(one, jax.random.split(jax.random.key(seed), count))


_log_weights = compiled(log_weights, "count")


def laplace_check(fit: Fit, nsim: int, seed: int) -> pd.Series:
    """See `Fit.laplace_check`."""
    if fit.estimator != "laplace":
        raise DesignError(
            f"This fit is by {fit.estimator!r}, so it has no Laplace approximation to check. "
            'That needs labels, and estimator="laplace".'
        )
    nsim, seed = whole_number(nsim, "nsim", least=2), whole_number(seed, "seed", least=0)
    if nsim > MAX_DRAWS:
        raise DesignError(f"nsim is {nsim:,}; the limit is {MAX_DRAWS:,}.")
    objective, point, _ = at_estimates(fit)
    logs = _log_weights(objective.likelihood, point, np.int64(seed), count=nsim, optimise=True)
    weights = np.exp(logs - logs.max())
    return pd.Series(
        {
            "laplace_deviance": fit.deviance,
            "deviance": fit.deviance - 2 * (logs.max() + math.log(weights.mean())),
            "deviance_se": 2 * weights.std(ddof=1) / weights.mean() / math.sqrt(nsim),
            "effective_draws": weights.sum() ** 2 / (weights @ weights),
        }
    )
