"""Simulated panels in the ten-source shape, from published latent covariances or ones like them."""

import numpy as np
import pandas as pd

import gtjax as gt
from common import TEN_COUNTS, TEN_SOURCES

# Latent covariances published with Gtheory4LLM 1.0, in the order of TEN_SOURCES.sources.
# Efficacy and safety: two variances, then their covariance.
DRUG = [
    (13.820089, 13.331054, 10.382734),
    (0.090653, 0.049178, 0.059340),
    (0.017148, 0.088479, 0.038952),
    (1.081223, 0.989251, -0.081246),
    (0.483502, 0.587059, 0.532770),
    (0.160369, 0.216911, -0.123341),
    (0.440227, 0.791399, 0.180675),
    (0.027164, 0.038803, -0.032466),
    (0.173862, 0.178627, 0.042195),
    (0.017762, 0.031201, 0.001842),
]
# Three mental-health flags: three variances, then covariances 12, 13 and 23.
FLAGS = [
    (4.119907, 10.648963, 16.259671, 5.128509, 5.006232, 9.719718),
    (0.150923, 0.022413, 0.005598, 0.034066, 0.013639, -0.004939),
    (0.011056, 0.010678, 0.099910, -0.010866, -0.033236, 0.032662),
    (0.697730, 0.975838, 0.829015, -0.015171, -0.111236, 0.085918),
    (0.099164, 0.059822, 0.064547, 0.002596, -0.042019, -0.053949),
    (0.120147, 0.151319, 0.013722, 0.062581, 0.040574, 0.019594),
    (0.606439, 0.884434, 0.691981, 0.330752, 0.164151, 0.434092),
    (0.041455, 0.124585, 0.026827, 0.029182, 0.016090, 0.055075),
    (0.133409, 0.293504, 0.171824, 0.197879, 0.151403, 0.224568),
    (0.112068, 0.139165, 0.086322, 0.076241, 0.062006, 0.104665),
]


def matrices(published: list, copies: int = 1) -> dict[str, np.ndarray]:
    """The published matrices, or several copies of them that correlate 0.4."""
    size, found = {3: 2, 6: 3}[len(published[0])], {}
    for source, entries in zip(TEN_SOURCES.sources, published, strict=True):
        matrix = np.diag(entries[:size])
        matrix[np.triu_indices(size, 1)] = matrix[np.tril_indices(size, -1)] = entries[size:]
        found[source] = np.kron(0.6 * np.eye(copies) + 0.4, matrix)
    return found


def models() -> dict[str, gt.Model]:
    """The scenarios by name."""

    def model(variances: dict, family: str, coef: object) -> gt.Model:
        return gt.Model(TEN_SOURCES, variances, TEN_COUNTS, family=family, coef=coef)

    usual, first = [-2.5, 0.0], {source: m[0, 0] for source, m in matrices(DRUG).items()}
    classes = {source: m + 0.5 * np.diag(m).mean() for source, m in matrices(FLAGS, 2).items()}
    return {
        "one binary": model(first, "binary", 0.5),
        "two ordinal": model(matrices(DRUG), "ordinal", [usual, usual]),
        "three binary": model(matrices(FLAGS), "binary", [-1.0, 0.0, -2.0]),
        # The last outcome's middle category holds about 95% of its ratings.
        "four ordinal": model(matrices(DRUG, 2), "ordinal", [usual, usual, usual, [-7.5, 9.0]]),
        "six binary": model(matrices(FLAGS, 2), "binary", [-1.0, 0.0, -2.0, -1.5, -3.0, -4.0]),
        "seven classes": model(classes, "categorical", [0.0, 0.5, -0.5, -1.0, 0.0, -1.5]),
        "six gaussian": model({**matrices(FLAGS, 2), "Residual": 1.0}, "gaussian", 0.0),
    }


def simulated(name: str, seed: int, items: int = 100) -> tuple[pd.DataFrame, gt.Model]:
    """One panel of a scenario."""
    model = models()[name]
    return gt.simulate(model, n_items=items, seed=seed), model
