"""Fixed quasi-random numbers, so that the same data always give the same interval."""

import functools
import math
from typing import Any

import jax
import numpy as np

from gtjax_kernels import coefficients, linalg, pairs

DRAWS = 1024


@functools.lru_cache(maxsize=8192)
def uniform(column: int) -> np.ndarray:
    """One column of a Latin hypercube: every stratum's midpoint, once.

    The first few are ordered by multiples of quadratic irrationals, which spreads each pair of
    them evenly over the square.
    """
    if column >= 8:
        return (np.random.default_rng(column).permutation(DRAWS) + 0.5) / DRAWS
    step = (math.sqrt(column**2 + 4) + column) / 2 if column else 1 / DRAWS
    return (np.argsort(np.argsort(((np.arange(DRAWS) + 0.5) * step) % 1.0)) + 0.5) / DRAWS


@functools.lru_cache(maxsize=8192)
def _chi_square(df: float, column: int) -> np.ndarray:
    return coefficients.chi_square_quantiles(uniform(column), np.float64(df))


def ratios(df: Any, order: Any, first: int = 0) -> Any:
    """Draws of df / chi-square by stratum. Those lowest in `order` matter most, and get the evenest."""
    xp, columns = linalg.namespace(df, order), linalg.ranks(order)
    if xp is np:
        return df[:, None] / np.stack([*map(_chi_square, df.tolist(), (first + columns).tolist())])
    cube = xp.asarray(np.stack([uniform(first + column) for column in range(len(df))]))
    return df[:, None] / jax.vmap(coefficients.chi_square_quantiles)(cube[columns], df)


@functools.lru_cache(maxsize=256)
def normal(column: int) -> np.ndarray:
    return pairs.normal_quantile(uniform(column))


def normal_points(count: int, dimensions: int, seed: int = 0) -> np.ndarray:
    """Evenly spread standard normal vectors: a shifted Kronecker sequence through Box-Muller."""
    half = (dimensions + 1) // 2
    primes = [
        n for n in range(2, 20 * half + 10) if all(n % d for d in range(2, math.isqrt(n) + 1))
    ]
    shift = np.random.default_rng(seed).random(2 * half)
    points = (np.arange(count)[:, None] * np.sqrt(primes[: 2 * half]) + shift) % 1.0
    radius, angle = np.sqrt(-2.0 * np.log1p(-points[:, ::2])), 2.0 * math.pi * points[:, 1::2]
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=-1).reshape(count, -1)[
        :, :dimensions
    ]
