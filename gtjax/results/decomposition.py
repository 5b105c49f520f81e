"""Covariance components on one scale, with what is known of their uncertainty."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gtjax_kernels import coefficients, linalg

DRAWS = 1024


class Measure(NamedTuple):
    """The variance components of one score: an outcome or a composite."""

    components: Float[np.ndarray, " source"]
    vcov: Float[np.ndarray, "source source"]
    draws: Float[np.ndarray, "source draw"] | None


@dataclass(frozen=True, eq=False)
class Pivot:
    """Independent scaled chi-square mean squares, from which components can be drawn.

    `offset` moves the draws onto any structure that the model imposes between outcomes.
    """

    mean_squares: Float[np.ndarray, "stratum entry"]
    df: Float[np.ndarray, " stratum"]
    loadings: Float[np.ndarray, "stratum source"]
    offset: Float[np.ndarray, "source entry"]

    def draws(self, form: np.ndarray, components: np.ndarray) -> np.ndarray:
        """Draws of the components of the score whose variance is `form @ pack(covariance)`."""
        mean_squares = np.maximum(self.mean_squares @ form, 0.0)
        expected = self.loadings @ components
        expected = np.maximum(expected, 1e-12 * expected.max() + 1e-300)
        # The strata with fewest degrees of freedom matter most, so they get the best sequences.
        columns = np.argsort(np.argsort(self.df, kind="stable"))
        chi_square = np.stack(
            [_chi_square(float(df), int(c)) for df, c in zip(self.df, columns, strict=True)]
        )
        draws = coefficients.pivotal_draws(
            mean_squares, expected, self.df, self.loadings, chi_square
        )
        return draws + (self.offset @ form)[:, None]


@functools.lru_cache(maxsize=8192)
def _chi_square(df: float, column: int) -> np.ndarray:
    """One column of a fixed Latin hypercube, so that the same data give the same interval.

    Ranks of a Halton-like pair (index, multiples of a quadratic irrational) spread every pair of
    columns evenly; each column alone holds exact quantiles.
    """
    step = math.sqrt(column * column + 4) / 2 + column / 2 if column else 1 / DRAWS
    ranks = np.argsort(np.argsort(((np.arange(DRAWS) + 0.5) * step) % 1.0))
    if column >= 8:
        ranks = np.random.default_rng(column).permutation(DRAWS)
    return coefficients.chi_square_quantiles((ranks + 0.5) / DRAWS, np.float64(df))


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Each source's covariance between the dimensions of the outcomes.

    `vcov` is the sampling covariance of the packed `covariances`; a model has none, and no pivot.
    """

    scale: str
    dimensions: tuple[str, ...]
    covariances: Float[np.ndarray, "source dim dim"]
    vcov: Float[np.ndarray, "parameter parameter"] | None = None
    pivot: Pivot | None = None

    def __post_init__(self) -> None:
        self.covariances.setflags(write=False)

    def measure(self, weights: Float[np.ndarray, " dim"], draw: bool = True) -> Measure:
        """The components of a weighted sum of the dimensions."""
        form, sources = linalg.pack(np.outer(weights, weights)), len(self.covariances)
        components = np.maximum(linalg.pack(self.covariances) @ form, 0.0)
        if self.vcov is None:
            return Measure(components, np.full((sources, sources), np.nan), None)
        vcov = form @ (self.vcov.reshape(sources, len(form), sources, len(form)) @ form)
        drawn = self.pivot.draws(form, components) if draw and self.pivot else None
        return Measure(components, vcov, drawn)
