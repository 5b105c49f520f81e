"""Attempts at an optimum, and the one test that accepts or rejects it."""

import math
from collections.abc import Callable

import numpy as np

from gtjax.declare.control import Control
from gtjax.results.diagnostics import Attempt, Check
from gtjax_kernels import laplace, linalg
from gtjax_kernels.cone import SADDLE
from gtjax_kernels.laplace import MAX_LATENT_VARIANCE
from gtjax_kernels.search import Optimum

DOUBTFUL_VARIANCE = 100.0

_DOUBTFUL_RESTARTS = 2
_SAME_DEVIANCE = 0.01
_MEANINGS = {
    "stationarity": "standard errors from a stationary point, boundary included",
    "curvature": "smallest scaled eigenvalue of the Hessian; negative at a saddle",
    "second start": "deviance of the next best attempt, above the best",
}


def not_assessed() -> tuple[Check, ...]:
    """The checks of an estimator that searches for nothing."""
    return tuple(Check(name, None, math.nan, math.nan, text) for name, text in _MEANINGS.items())


def _check(name: str, measurement: float, limit: float, passed: bool | None) -> Check:
    return Check(name, passed, float(measurement), limit, _MEANINGS[name])


def _local_checks(optimum: Optimum, control: Control) -> tuple[Check, ...]:
    distance, smallest = float(optimum.stationarity), float(optimum.curvature.smallest)
    return (
        _check("stationarity", distance, control.tolerance, distance <= control.tolerance),
        _check("curvature", smallest, SADDLE, None if math.isnan(smallest) else smallest >= SADDLE),
    )


def latent_checks(mode_error: float, largest: float) -> tuple[Check, ...]:
    """The further checks of a Laplace fit."""
    settled, bounded = mode_error <= laplace.MODE_TOLERANCE, largest <= MAX_LATENT_VARIANCE
    return (
        Check(
            "mode",
            settled,
            mode_error,
            laplace.MODE_TOLERANCE,
            "last Newton step of the random effects",
        ),
        Check(
            "latent variance",
            bounded,
            largest,
            MAX_LATENT_VARIANCE,
            "the largest; it runs off when a source predicts the labels perfectly",
        ),
    )


def best_attempt(
    attempt: Callable[[int], Optimum],
    method: str,
    control: Control,
    doubtful: Callable[[Optimum], bool] = lambda optimum: False,
) -> tuple[Optimum, tuple[Check, ...], tuple[Attempt, ...]]:
    """Run `attempt(0)`, and further attempts if they are asked for or it is in doubt."""

    def sound(optimum: Optimum) -> bool:
        return all(check.passed is not False for check in _local_checks(optimum, control))

    optima = [attempt(0)]
    restarts = control.restarts
    if restarts is None:
        restarts = int(doubtful(optima[0])) if sound(optima[0]) else _DOUBTFUL_RESTARTS
    optima += [attempt(index + 1) for index in range(restarts)]

    deviances = np.nan_to_num([float(optimum.deviance) for optimum in optima], nan=np.inf)
    # Among attempts that tie for the lowest deviance, take the first that is sound.
    tied = np.flatnonzero(deviances <= deviances.min() + 1e-6).tolist()
    chosen = next((index for index in tied if sound(optima[index])), tied[0])
    rivals = [d for i, d in enumerate(deviances) if i != chosen and sound(optima[i])]
    gap = max(min(rivals) - deviances[chosen], 0.0) if rivals else math.nan
    agreement = _check(
        "second start", gap, _SAME_DEVIANCE, gap <= _SAME_DEVIANCE if rivals else None
    )
    first = "given" if control.start else "moments"
    attempts = tuple(
        Attempt(
            f"perturbed {index}" if index else first,
            method,
            int(optimum.steps),
            float(optimum.deviance),
            float(optimum.stationarity),
            index == chosen,
        )
        for index, optimum in enumerate(optima)
    )
    return optima[chosen], (*_local_checks(optima[chosen], control), agreement), attempts


def perturbed(start: np.ndarray, attempt: int) -> np.ndarray:
    """Packed starting covariances, rescaled and moved off the boundary after the first attempt."""
    if attempt == 0:
        return start
    values, vectors = np.linalg.eigh(linalg.unpack(start))
    positive = linalg.pack((vectors * np.abs(values)[:, None, :]) @ vectors.mT)
    factors = np.exp(np.random.default_rng(attempt).normal(size=(len(start), 1)))
    return factors * (positive + 0.05 * positive.mean(axis=0))
