"""Dense NumPy likelihoods and simulators that share no code with gtjax."""

import itertools

import numpy as np
import pandas as pd
from scipy import linalg, optimize


def grid(**sizes):
    return pd.DataFrame(itertools.product(*map(range, sizes.values())), columns=list(sizes))


def indicator(table, source):
    """Rows by levels of a source."""
    if source == "Residual":
        return np.eye(len(table))
    codes = table.groupby(source.split(":")).ngroup().to_numpy()
    return np.eye(codes.max() + 1)[codes]


def draw(table, covariances, seed):
    """Latent scores, rows by outcomes, with a variance or a matrix for each source."""
    random, total = np.random.default_rng(seed), 0.0
    for source, covariance in covariances.items():
        covariance = np.atleast_2d(covariance)
        codes = np.arange(len(table))
        if source != "Residual":
            codes = table.groupby(source.split(":")).ngroup().to_numpy()
        effects = random.multivariate_normal(np.zeros(len(covariance)), covariance, codes.max() + 1)
        total = total + effects[codes]
    return total


def panel(seed=0, variances=None, **sizes):
    """A crossed table with one Gaussian score."""
    sizes = sizes or {"item": 20, "judge": 4}
    table = grid(**sizes)
    variances = variances or {**dict.fromkeys(sizes, 0.3), "item": 1.0, "Residual": 0.5}
    return table.assign(score=draw(table, variances, seed)[:, 0])


def random_covariances(sources, outcomes, seed):
    """Some full, some singular and some zero; the residual is always full."""
    random, covariances = np.random.default_rng(seed), {}
    for source in sources:
        factor = random.normal(size=(outcomes, random.integers(outcomes + 2))) * 0.6
        covariances[source] = factor @ factor.T + 0.5 * np.eye(outcomes) * (source == "Residual")
    return covariances


def prior(table, covariances):
    """The covariance of all rows' outcomes, row by row."""
    total = 0.0
    for source, covariance in covariances.items():
        z = indicator(table, source)
        total = total + np.kron(z @ z.T, np.atleast_2d(np.asarray(covariance)))
    return total


def gaussian_deviance(table, outcomes, covariances, reml=True):
    """Minus twice the (restricted) log-likelihood with lme4's constants. NaN is missing."""
    y = table[outcomes].to_numpy().ravel()
    seen = ~np.isnan(y)
    x = np.tile(np.eye(len(outcomes)), (len(table), 1))[seen]
    factor = linalg.cholesky(prior(table, covariances)[np.ix_(seen, seen)], lower=True)
    y, x = (linalg.solve_triangular(factor, v, lower=True) for v in (y[seen], x))
    residual = y - x @ np.linalg.lstsq(x, y)[0]
    value = 2 * np.log(np.diag(factor)).sum() + residual @ residual + len(y) * np.log(2 * np.pi)
    if reml:
        value += np.linalg.slogdet(x.T @ x)[1] - len(outcomes) * np.log(2 * np.pi)
    return value


def lowest_nearby(deviance, covariances, steps=15):
    """The lowest value that SciPy finds on Cholesky factors, from just inside the given point."""
    names, size = list(covariances), len(np.atleast_2d(next(iter(covariances.values()))))
    lower = np.tril_indices(size)

    def objective(flat):
        factors = np.zeros((len(names), size, size))
        factors[:, lower[0], lower[1]] = flat.reshape(len(names), -1)
        return deviance(dict(zip(names, factors @ factors.mT, strict=True)))

    start = [
        np.linalg.cholesky(np.atleast_2d(np.asarray(c)) + 1e-4 * np.eye(size))[lower]
        for c in covariances.values()
    ]
    options = {"maxiter": steps}
    return optimize.minimize(objective, np.ravel(start), method="BFGS", options=options).fun


def numerical_hessian(function, point, step):
    moves = np.diag(np.broadcast_to(step, len(point)))
    return np.array(
        [
            [
                sum(s * t * function(point + s * a + t * b) for s in (1, -1) for t in (1, -1))
                / (4 * a.sum() * b.sum())
                for b in moves
            ]
            for a in moves
        ]
    )


def variances(fit):
    return fit.components.set_index("source")["variance"]


def row(result):
    (only,) = result.to_frame().to_dict("records")
    return only
