"""Covariance components on one scale, with what is known of their uncertainty."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gtjax_kernels import coefficients, linalg

DRAWS = 1024
_FEWEST_DF = 0.5


class Measure(NamedTuple):
    """The components of one score: variances, or packed matrices for a categorical outcome."""

    components: Float[np.ndarray, "source entry"]
    vcov: Float[np.ndarray, "parameter parameter"]
    draws: Float[np.ndarray, "source entry draw"] | None


@dataclass(frozen=True, eq=False)
class Pivot:
    """Independent scaled chi-square mean squares, from which components can be drawn.

    `offset` moves the draws onto any structure that the model imposes. Where the strata are not
    `exact`, their degrees of freedom are lowered to match the estimates' sampling variance.
    """

    mean_squares: Float[np.ndarray, "stratum entry"]
    df: Float[np.ndarray, " stratum"]
    loadings: Float[np.ndarray, "stratum source"]
    offset: Float[np.ndarray, "source entry"]
    exact: bool = True

    def draws(self, forms: np.ndarray, components: np.ndarray, vcov: np.ndarray) -> np.ndarray:
        """Draws of a score's components, which are `forms` times the packed covariances."""
        size = linalg.packed_dimension(len(forms))
        mean_squares, df = self.mean_squares @ forms.T, self.df * size
        if size == 1:
            mean_squares = np.maximum(mean_squares, 0.0)
        if not self.exact:
            relative = linalg.pack(np.linalg.pinv(linalg.unpack(mean_squares))) / size
            slopes = (self.loadings[:, :, None] * relative[:, None, :]).reshape(len(df), -1)
            variance = np.sum((slopes @ vcov) * slopes, axis=1)
            df = np.clip(2.0 / np.maximum(variance, 1e-12), _FEWEST_DF, df)
        expected = self.loadings @ components[:, 0]
        expected = np.maximum(expected, 1e-12 * expected.max() + 1e-300)
        # The strata with fewest degrees of freedom matter most, so they get the best sequences.
        columns = np.argsort(np.argsort(self.df, kind="stable")).tolist()
        chi_square = np.stack(list(map(_chi_square, df.tolist(), columns)))
        draws = coefficients.pivotal_draws(mean_squares, expected, df, self.loadings, chi_square)
        return draws + (self.offset @ forms.T)[:, :, None]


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
    """Each source's covariance between the dimensions of the outcomes. A model has no uncertainty."""

    dimensions: tuple[str, ...]
    covariances: Float[np.ndarray, "source dim dim"]
    _vcov: np.ndarray | Callable[[], np.ndarray] | None = None
    pivot: Pivot | None = None

    def __post_init__(self) -> None:
        self.covariances.setflags(write=False)

    @property
    def vcov(self) -> Float[np.ndarray, "parameter parameter"] | None:
        """The sampling covariance of the packed `covariances`. A costly one waits to be asked for."""
        if callable(self._vcov):
            vars(self)["_vcov"] = self._vcov()
        return vars(self)["_vcov"]

    def components(self, forms: Float[np.ndarray, "own entry"]) -> Float[np.ndarray, "source own"]:
        """The components of the score whose packed covariance is `forms` times the outcomes'."""
        components = linalg.pack(self.covariances) @ forms.T
        return np.maximum(components, 0.0) if len(forms) == 1 else components

    def measure(
        self, forms: Float[np.ndarray, "own entry"], interval: str | None = "pivotal"
    ) -> Measure:
        """A score's components, with as much of their uncertainty as this interval needs."""
        components, draw = self.components(forms), interval == "pivotal"
        if (interval is None and callable(self._vcov)) or self.vcov is None:
            return Measure(components, np.full((components.size,) * 2, np.nan), None)
        vcov = transform_vcov(self.vcov, forms, len(components))
        drawn = self.pivot.draws(forms, components, vcov) if draw and self.pivot else None
        return Measure(components, vcov, drawn)


def transform_vcov(vcov: np.ndarray, change: np.ndarray, sources: int) -> np.ndarray:
    """The covariance of packed matrices after the same linear change to each."""
    size = sources * change.shape[1]
    blocks = vcov[:size, :size].reshape(sources, change.shape[1], sources, -1) @ change.T
    return (change @ blocks.reshape(sources, change.shape[1], -1)).reshape(
        sources * len(change), -1
    )
