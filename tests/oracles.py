"""Dense NumPy likelihoods and simulators that share no code with gtjax."""

import itertools

import numpy as np
import pandas as pd
from scipy import linalg, optimize, special, stats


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


def crowd(seed, items=12, raters=9, most=4):
    """Each item meets two to `most` of the raters."""
    random = np.random.default_rng(seed)
    met = [random.choice(raters, random.integers(2, most + 1), replace=False) for _ in range(items)]
    return pd.DataFrame(
        [(item, rater) for item, own in enumerate(met) for rater in own], columns=["item", "rater"]
    )


def _row_terms(family, labels, eta, coef):
    """Log-likelihood, slope and curvature of one outcome in its latent dimensions, row by row."""
    seen = labels.notna().to_numpy()
    codes = pd.Index(family.levels).get_indexer(labels)
    if family.name == "categorical":
        others = [k for k, level in enumerate(family.levels) if level != family.reference]
        utility = np.zeros((len(eta), len(family.levels)))
        utility[:, others] = eta + coef
        chance = special.softmax(utility, axis=1)
        loglik, p = np.log(chance[np.arange(len(eta)), codes]), chance[:, others]
        slope = (codes[:, None] == np.array(others)) - p
        bend = np.array([np.diag(row) - np.outer(row, row) for row in p])
    else:
        law = stats.norm if family.link == "probit" else stats.logistic
        cuts = np.r_[-200.0, -coef if family.name == "binary" else coef, 200.0]
        low = cuts[np.where(seen, codes, 0)] - eta[:, 0]
        high = cuts[np.where(seen, codes, 0) + 1] - eta[:, 0]
        mass = np.where(low + high > 0, law.sf(low) - law.sf(high), law.cdf(high) - law.cdf(low))
        tilt = [
            law.pdf(x) * (-x if family.link == "probit" else 1 - 2 * law.cdf(x))
            for x in (low, high)
        ]
        loglik, slope = np.log(mass), ((law.pdf(low) - law.pdf(high)) / mass)[:, None]
        bend = (slope[:, 0] ** 2 - (tilt[1] - tilt[0]) / mass)[:, None, None]
    return loglik[seen].sum(), slope * seen[:, None], bend * seen[:, None, None]


def laplace_deviance(table, fit, covariances=None, coef=None):
    """First-order Laplace with dense matrices, on whitened effects, at a fit's or other values."""
    covariances = {
        s: np.atleast_2d(np.asarray(c)) for s, c in (covariances or fit.covariances).items()
    }
    coef, residual = fit.coef if coef is None else coef, covariances.pop("Residual")
    values, vectors = np.linalg.eigh(prior(table, covariances))
    root, rows, size = vectors * np.sqrt(values.clip(0)), len(table), len(residual)
    names = list(fit.covariances["Residual"].columns)
    scores = [o for o, f in zip(fit.outcomes, fit.families, strict=True) if f.name == "gaussian"]

    def expand(u):
        eta, total = (root @ u).reshape(rows, size), 0.0
        slope, bend = np.zeros((rows, size)), np.zeros((rows, size, size))
        for outcome, family in zip(fit.outcomes, fit.families, strict=True):
            if family.name != "gaussian":
                own = np.array([k for k, name in enumerate(names) if name.split("[")[0] == outcome])
                own_coef = coef[[name.split("[")[0] == outcome for name in coef.index]].to_numpy()
                loglik, slope[:, own], bend[:, own[:, None], own] = _row_terms(
                    family, table[outcome], eta[:, own], own_coef
                )
                total += loglik
        for row, y in enumerate(
            table[scores].to_numpy() - coef[scores].to_numpy() if scores else []
        ):
            own = np.array([names.index(name) for name in scores])[~np.isnan(y)]
            if len(own):
                error, noise = y[~np.isnan(y)] - eta[row, own], residual[np.ix_(own, own)]
                total += stats.multivariate_normal.logpdf(error, cov=noise)
                slope[row, own] = np.linalg.solve(noise, error)
                bend[row, own[:, None], own] = np.linalg.inv(noise)
        return total, slope.ravel(), np.eye(len(u)) + root.T @ linalg.block_diag(*bend) @ root

    u = np.zeros(rows * size)
    for _ in range(100):
        loglik, slope, hessian = expand(u)
        step = np.linalg.solve(hessian, root.T @ slope - u)
        if np.abs(step).max() < 1e-11:
            break
        u += step / max(1.0, np.abs(step).max())
    return -2 * loglik + u @ u + np.linalg.slogdet(hessian)[1]
