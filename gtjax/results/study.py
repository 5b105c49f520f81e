"""What a fit and a model share: components, and ways of looking at them."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.declare.control import Recipe
from gtjax.declare.design import CALL, Design
from gtjax.declare.family import Family
from gtjax.errors import DesignError
from gtjax.results.decomposition import Decomposition, ObservedScale
from gtjax.results.layout import Layout
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import linalg

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Study(Result):
    """Variance components of a design, whether estimated or given."""

    outcomes: tuple[str, ...]
    families: tuple[Family, ...]
    layout: Layout
    decomposition: Decomposition
    _coef: pd.Series
    _observed: Callable[[], ObservedScale] | ObservedScale | None
    recipe: Recipe

    @property
    def observed(self) -> ObservedScale:
        """The components of the ratings as scored, and their means. For labels they are made on demand."""
        if callable(self._observed):
            vars(self)["_observed"] = self._observed()
        return vars(self)["_observed"] or ObservedScale(self.decomposition, self._coef)

    @property
    def design(self) -> Design:
        """The design that the components belong to."""
        return self.layout.design

    @property
    def sources(self) -> tuple[str, ...]:
        """The names of the sources, the residual last."""
        return self.layout.sources

    @property
    def coef(self) -> pd.Series:
        """Means, intercepts or thresholds."""
        return self._coef.copy()

    @property
    def components(self) -> pd.DataFrame:
        """A row for each outcome and source: its variance, share and 95% interval."""
        return self._components.copy()

    @property
    def covariances(self) -> dict[str, pd.DataFrame]:
        """Each source's covariance between outcomes."""
        return self._by_source(self.decomposition.covariances)

    @property
    def correlations(self) -> dict[str, pd.DataFrame]:
        """Each source's correlation between outcomes; NaN where it has next to no variance."""
        covariances = self.decomposition.covariances
        variances = np.linalg.diagonal(covariances)
        sd = np.sqrt(np.where(variances > 1e-10 * variances.sum(axis=0), variances, np.nan))
        return self._by_source(covariances / sd[:, :, None] / sd[:, None, :])

    def to_frame(self) -> pd.DataFrame:
        """The components."""
        return self.components

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each source's share of the variance."""
        return plots.shares(self._components, ax)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells these components from any other study's, before and after saving."""
        labels = repr((self.outcomes, self.sources, sorted(self.layout.counts.items())))
        return hashlib.sha256(
            labels.encode() + self.decomposition.covariances.tobytes()
        ).hexdigest()

    def require_accepted(self) -> None:
        """Raise `FitError` unless answers may be drawn from these components."""

    def _by_source(self, matrices: np.ndarray) -> dict[str, pd.DataFrame]:
        labels = list(self.decomposition.dimensions)
        return {
            source: pd.DataFrame(matrix, index=labels, columns=labels, copy=True)
            for source, matrix in zip(self.sources, matrices, strict=True)
        }

    def _extra_columns(self, dimension: int) -> dict[str, Any]:
        return {}

    @functools.cached_property
    def _components(self) -> pd.DataFrame:
        frames = []
        for index, dimension in enumerate(self.decomposition.dimensions):
            unit = np.eye(len(self.decomposition.dimensions))[[index]]
            components, vcov, draws = self.decomposition.measure(linalg.congruence(unit))
            variance = components[:, 0]
            lower = upper = np.full(len(variance), np.nan)
            if draws is not None:
                lower, upper = np.quantile(draws[:, 0], [0.025, 0.975], axis=1, method="hazen")
            se = np.sqrt(np.maximum(np.diag(vcov), 0.0))
            # A link, or the user, may hold a variance fixed.
            lower, upper = np.where((se == 0) & (variance > 0), variance, [lower, upper])
            columns = {
                "source": self.sources,
                "outcome": dimension,
                "variance": variance,
                "share": variance / variance.sum(),
                "se": np.where((se > 0) & (variance > 0), se, np.nan),
                "lower": np.clip(lower, 0.0, variance),
                "upper": np.maximum(upper, variance),
                "at_boundary": variance == 0,
            }
            frames.append(pd.DataFrame(columns | self._extra_columns(index)))
        return pd.concat(frames, ignore_index=True)

    def _component_table(self, title: str, notes: Sequence[str]) -> Table:
        frame, dimensions = self._components, self.decomposition.dimensions
        typical = frame.groupby("outcome")["variance"].sum().min()
        variance, se, lower, upper = (
            table.magnitudes(frame[column], typical)
            for column in ("variance", "se", "lower", "upper")
        )
        first = frame["source"] == self.sources[0]
        columns = {
            "Outcome": list(frame["outcome"].where(first & (len(dimensions) > 1), "")),
            "Source": list(frame["source"]),
            "Variance": variance,
            "Share": [f"{share:.1%}" for share in frame["share"]],
            "SE": se,
            "95% interval": table.brackets(lower, upper),
            "": ["*" if zero else "" for zero in frame["variance"] == 0],
        }
        return Table(
            title,
            table.without_blanks(columns),
            [*self.findings(), *self.layout.notes, *notes],
            max_rows=130,
        )

    def findings(self) -> list[str]:
        """The table in a sentence or two, for a reader who has not met variance components."""
        design, terms = self.design, self.layout.terms
        object_side, name = design.closure(design.objects), " x ".join(design.objects)
        signal = np.array([term <= object_side for term in terms])
        shares = self._components["share"].to_numpy().reshape(-1, len(terms))
        low, high = (f"{f(shares[:, signal].sum(axis=1)):.0%}" for f in (np.min, np.max))
        amount = low if low == high else f"{low} to {high}"
        first = f"{amount} of the variance in one rating is the {name} itself."
        noise = np.where(signal, 0.0, shares.mean(axis=0))
        largest = int(np.argmax(noise))
        if noise[largest] == 0:
            return [first]
        facets = [column for column in design.facets if column in terms[largest]]
        levels = facets[0] if len(facets) == 1 else f"{' x '.join(facets)} combination"
        if largest == len(terms) - 1:
            reading = (
                "repeats disagree" if self.layout.replicated else "noise with no wider pattern"
            )
        elif CALL in terms[largest]:
            reading = "one call scores everything in it higher than another"
        elif terms[largest] & object_side:
            reading = f"which {name} scores higher depends on the {levels}"
        else:
            reading = f"one {levels} scores everything higher than another"
        average = " on average" if len(shares) > 1 else ""
        return [
            f"{first} The largest source of error is {self.sources[largest]} "
            f"({noise[largest]:.0%}{average}): {reading}."
        ]


def require_study(study: Any) -> None:
    """Refuse anything but an accepted fit or a model."""
    if not isinstance(study, Study):
        raise DesignError(
            f"Expected the result of gt.fit, or a gt.Model; got {type(study).__name__}."
        )
    study.require_accepted()
