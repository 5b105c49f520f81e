"""The error in a Laplace fit's deviance, by importance sampling."""

import math

import numpy as np
import pandas as pd

from gtjax.answers.effects import at_estimates
from gtjax.errors import DesignError, whole_number
from gtjax.results.fit import Fit
from gtjax.runtime import compiled
from gtjax_kernels import posterior

MAX_DRAWS = 1_000_000

_log_weights = compiled(posterior.log_weights, "count")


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
