"""Covariance components on one scale, with what is known of their uncertainty."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.declare import latent
from gtjax.declare.family import Family
from gtjax.results.draws import ratios
from gtjax_kernels import coefficients, linalg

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
        xp, size = linalg.namespace(components), linalg.packed_dimension(len(forms))
        mean_squares, df = self.mean_squares @ forms.T, self.df * size
        if size == 1:
            mean_squares = xp.maximum(mean_squares, 0.0)
        if not self.exact:
            relative = linalg.pack(xp.linalg.pinv(linalg.unpack(mean_squares))) / size
            slopes = (self.loadings[:, :, None] * relative[:, None, :]).reshape(len(df), -1)
            variance = xp.sum((slopes @ vcov) * slopes, axis=1)
            df = xp.clip(2.0 / xp.maximum(variance, 1e-12), _FEWEST_DF, df)
        spread = coefficients.pivotal_map(
            mean_squares, self.loadings @ components[:, 0], df, self.loadings
        )
        return spread @ ratios(df, order=self.df) + (self.offset @ forms.T)[:, :, None]


@dataclass(frozen=True, eq=False)
class Resamples:
    """Draws of the packed covariances that an engine has already made."""

    packed: Float[np.ndarray, "source entry draw"]

    def draws(self, forms: np.ndarray, components: np.ndarray, vcov: np.ndarray) -> np.ndarray:
        return forms @ self.packed


@dataclass(frozen=True, eq=False)
class Decomposition:
    """Each source's covariance between the outcomes' dimensions. A model has no uncertainty.

    `scales` and `spans` give each outcome's scale and its dimensions.
    """

    dimensions: tuple[str, ...]
    scales: tuple[str, ...]
    spans: tuple[np.ndarray, ...]
    covariances: Float[np.ndarray, "source dim dim"]
    _vcov: np.ndarray | Callable[[], np.ndarray] | None = None
    pivot: Pivot | Resamples | None = None

    @classmethod
    def of(
        cls, outcomes: Sequence[str], families: Sequence[Family], *fields: Any
    ) -> "Decomposition":
        """With labels on their latent scale."""
        scales = tuple("latent" if family.is_discrete else "observed" for family in families)
        return cls(
            latent.all_dimensions(outcomes, families),
            scales,
            tuple(latent.spans(families)),
            *fields,
        )

    @classmethod
    def by_outcome(
        cls, outcomes: Sequence[str], scales: Sequence[str], *fields: Any
    ) -> "Decomposition":
        """With one dimension for each outcome; a categorical one is the sum over its classes."""
        return cls(
            tuple(outcomes), tuple(scales), tuple(np.arange(len(outcomes))[:, None]), *fields
        )

    def __post_init__(self) -> None:
        if isinstance(self.covariances, np.ndarray):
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
        return components.clip(min=0.0) if len(forms) == 1 else components

    def measure(
        self, forms: Float[np.ndarray, "own entry"], interval: str | None = "pivotal"
    ) -> Measure:
        """A score's components, with as much of their uncertainty as this interval needs."""
        components, draw = self.components(forms), interval == "pivotal"
        if (interval is None and callable(self._vcov)) or self.vcov is None:
            return Measure(components, np.full((components.size,) * 2, np.nan), None)
        vcov = linalg.transform_vcov(self.vcov, forms, len(components))
        drawn = self.pivot.draws(forms, components, vcov) if draw and self.pivot else None
        return Measure(components, vcov, drawn)


class ObservedScale(NamedTuple):
    """Components of the ratings as scored, with each outcome's mean score or class shares.

    `shares` has the frequencies that were seen, for each binary or ordinal outcome of a fit.
    """

    decomposition: Decomposition
    means: pd.Series
    shares: Mapping[str, np.ndarray] | None = None
