"""The result of `gt.fit`."""

import importlib
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES, merge_note
from gtjax.errors import DataError, DesignError, FitError, plural
from gtjax.panel.panel import Panel
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.study import Study
from gtjax.views import table
from gtjax.views.table import Table
from gtjax_kernels import linalg

_ESTIMATOR_NAMES = {
    "reml": "REML",
    "ml": "ML",
    "anova": "ANOVA",
    "laplace": "Laplace",
    "pairwise": "pairs of ratings",
}


def later(module: str) -> Any:
    """A later stage, which some methods are a shorthand for."""
    return importlib.import_module(f"gtjax.{module}")


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Study):
    """Estimated variance components, their uncertainty, and the checks behind them.

    Attributes
    ----------
    estimator
        The estimator that ran.
    deviance
        Minus twice the log-likelihood, with lme4's constants; NaN if there is no likelihood.
    nobs
        The number of rows with a rating.
    n_parameters
        The count behind `aic` and `bic`. REML leaves the means out of it.
    diagnostics
        The checks behind `accepted`.
    """

    estimator: str
    deviance: float
    nobs: int
    n_parameters: int
    diagnostics: Diagnostics
    general_notes: tuple[str, ...]
    _named_notes: Callable[[], tuple[str, ...]] | tuple[str, ...]
    singular: np.ndarray
    raw: np.ndarray | None
    _call_correlations: pd.DataFrame | None
    panel: Panel | None

    @property
    def notes(self) -> tuple[str, ...]:
        """What the printout says about the data and the model."""
        return (*self.general_notes, *self.named_notes)

    @property
    def named_notes(self) -> tuple[str, ...]:
        """The notes that may name items or raters. Looking for traps waits until they are read."""
        if callable(self._named_notes):
            vars(self)["_named_notes"] = self._named_notes()
        return vars(self)["_named_notes"]

    def anonymous(self) -> Self:
        """The same fit, printing no label of an item or a rater."""
        frame = self._call_correlations
        if frame is not None:
            numbers = pd.factorize(frame["level"])[0] + 1
            frame = frame.assign(level=[f"level {n}" if n else None for n in numbers])
        return replace(self, _named_notes=(), _call_correlations=frame)

    @property
    def call_correlations(self) -> pd.DataFrame:
        """The correlation of residuals within a call, by distance and by level of a facet."""
        if self._call_correlations is None:
            raise DesignError("Ask for these in the design: gt.Batch(..., neighbor=3, by=...).")
        return self._call_correlations.copy()

    @property
    def accepted(self) -> bool:
        """The one verdict. A fit that is not accepted gives no coefficients."""
        return self.diagnostics.accepted

    @property
    def aic(self) -> float:
        """Akaike's criterion. Compare it only between fits by the same estimator."""
        return self.deviance + 2 * self.n_parameters if self.accepted else math.nan

    @property
    def bic(self) -> float:
        """The Bayesian criterion, with the number of rows as the sample size."""
        return self.aic + (math.log(self.nobs) - 2) * self.n_parameters

    @property
    def vcov(self) -> pd.DataFrame:
        """Sampling covariance of the components, with those on the boundary held there.

        Labels are the sources, or ``source[outcome, outcome]`` if there are several outcomes.
        """
        names = self.decomposition.dimensions
        pairs = [f"[{names[b]}, {names[a]}]" for a, b in np.transpose(np.tril_indices(len(names)))]
        labels = [source + pair * (len(names) > 1) for source in self.sources for pair in pairs]
        packing = np.tile(linalg.pack(np.ones((len(names), len(names)))), len(self.sources))
        return pd.DataFrame(self.decomposition.vcov / np.outer(packing, packing), labels, labels)

    def probabilities(self) -> pd.DataFrame:
        """Each rated row's chance of each label, given the most likely effects of its item and facets.

        Rows are indexed by their position in the data. Columns are the labels, or
        ``outcome[label]`` if several outcomes are labels.
        """
        return later("answers.effects").probabilities(self)

    def effects(self, source: str) -> pd.DataFrame:
        """Each level's predicted effect (`estimate`), its `se`, and its `universe_score`.

        For labels these are latent. The object's rows add `instability`: the SD of its scores, or the
        share of its labels that differ from its commonest. A facet of up to 200 levels adds
        `G_without` and `G_change`, from refitting without each level.
        """
        return later("answers.effects").effects(self, source)

    def laplace_check(self, *, nsim: int = 4000, seed: int = 0) -> pd.Series:
        """The deviance at these estimates without Laplace's approximation, from `nsim` weighted draws.

        Gives `laplace_deviance`, the sampled `deviance` with its Monte Carlo error `deviance_se`, and
        `effective_draws`. Trust it only if there are a hundred or more of those.
        """
        return later("answers.laplace_check").laplace_check(self, nsim, seed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write versioned JSON without the ratings. `gt.load` gives the same answers from it."""
        later("sharing.storage").save(self, path)

    def ratings(self) -> Panel:
        """The coded ratings, for an answer that needs more than the components."""
        self.require_accepted()
        if self.panel is None:
            raise DataError(
                "This needs the ratings, which a saved fit does not hold, nor one made with "
                "keep_data=False. Fit them again."
            )
        return self.panel

    def require_accepted(self) -> None:
        if not self.accepted:
            raise FitError(self._refusal())

    def _refusal(self) -> str:
        return (
            f"This fit was not accepted, so it gives no coefficients: "
            f"{'; '.join(self.diagnostics.failures)}. See fit.diagnostics; raise max_steps in "
            "gt.Control, or simplify the design."
        )

    def _extra_columns(self, dimension: int) -> dict[str, Any]:
        zero = self.decomposition.covariances[:, dimension, dimension] == 0
        columns = {"at_boundary": zero | self.singular}
        if self.raw is not None:
            raw = self.raw[:, dimension, dimension]
            columns |= {"raw": raw, "truncated": raw < 0}
        return columns

    def _tables(self) -> list[Table]:
        found, frame = self._summary(), self._call_correlations
        if frame is None or not self.accepted:
            return [found]
        columns = {
            "Outcome": list(frame["outcome"]) * (len(self.outcomes) > 1),
            "Distance": [f"{distance:.0f}".replace("nan", "any") for distance in frame["distance"]],
            "Level": ["" if pd.isna(level) else str(level) for level in frame["level"]],
            "Correlation": table.decimals(frame["correlation"]),
            "SE": table.decimals(frame["se"]),
        }
        note = "The model takes these to be equal. If they fall with distance, shuffle each call."
        return [
            found,
            Table("Correlation of residuals within a call", table.without_blanks(columns), [note]),
        ]

    def _summary(self) -> Table:
        design, counts = self.design, self.layout.counts
        sizes = [
            plural(counts[c], c)
            + (f" per {' x '.join(design.nested[c])}" if c in design.nested else "")
            for c in design.columns
        ]
        sizes += [plural(counts[REPLICATES], "replicate")] * self.layout.replicated
        subject = (
            self.outcomes[0] if len(self.outcomes) == 1 else plural(len(self.outcomes), "outcome")
        )
        title = (
            f"G study of {subject}, by {_ESTIMATOR_NAMES[self.estimator]}\n"
            f"{plural(self.nobs, 'row')}: {' x '.join(sizes)}"
        )
        if not self.accepted:
            title = f"NOT ACCEPTED. {title}"
        notes = [*self._boundary_notes(), *self.notes]
        if links := dict.fromkeys(
            f.link
            for f, s in zip(self.families, self.decomposition.scales, strict=True)
            if s == "latent"
        ):
            notes.append(
                f"Labels are modelled as cuts of a latent score ({' and '.join(map(str, links))} link). "
                "Variances are on that scale, where the link fixes the residual."
            )
        if not self.layout.replicated:
            notes.append(merge_note(design))
        found = self._component_table(title, notes)
        return found if self.accepted else Table(title, found.columns, [self._refusal()])

    def _boundary_notes(self) -> list[str]:
        frame, notes = self._components, []
        if self.raw is not None and frame["truncated"].any():
            cases = ", ".join(
                f"{row.source}{f' for {row.outcome}' * (len(self.outcomes) > 1)} {row.raw:.3g}"
                for row in frame[frame["truncated"]].head(12).itertuples()
            )
            notes.append(
                f"* Estimated below zero and truncated ({cases}): too small for these data to "
                "resolve, but not shown to be zero."
            )
        elif (frame["variance"] == 0).any():
            notes.append("* At zero: no more than chance would give. The interval bounds its size.")
        side = self.design.closure(self.design.objects)
        signal = self.decomposition.covariances[[term <= side for term in self.layout.terms]]
        if not np.diag(signal.sum(axis=0)).all():
            notes.append(
                f"One {' x '.join(self.design.objects)} differs from another no more than chance "
                "would give, so reliability is zero however well the ratings agree. Rate a wider range."
            )
        partly = self.singular & self.decomposition.covariances.any(axis=(1, 2))
        if partly.any():
            notes.append(
                f"Singular covariance between outcomes: {', '.join(np.array(self.sources)[partly])}. "
                "That is an answer, and usual for a small source or one with few levels."
            )
        return notes
