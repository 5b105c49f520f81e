"""The result of `gt.fit`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.design import REPLICATES, merge_note
from gtjax.errors import DataError, DesignError, FitError, plural
from gtjax.panel.panel import Panel
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.study import Study
from gtjax.runtime import compiled
from gtjax.views.table import Table
from gtjax_kernels import linalg, sites

_probabilities = compiled(sites.level_probabilities, "link")

_ESTIMATOR_NAMES = {
    "reml": "REML",
    "ml": "ML",
    "anova": "ANOVA",
    "laplace": "Laplace",
    "pairwise": "pairs of ratings",
}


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
    notes
        What the printout says about the data and the model.
    """

    estimator: str
    deviance: float
    nobs: int
    n_parameters: int
    diagnostics: Diagnostics
    notes: tuple[str, ...]
    singular: np.ndarray
    raw: np.ndarray | None
    row_effects: Callable[[], np.ndarray] | np.ndarray | None
    panel: Panel | None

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
        self.require_accepted()
        labelled = [index for index, family in enumerate(self.families) if family.is_discrete]
        if not labelled:
            raise DesignError("Gaussian scores have no labels. Set family to fit labels.")
        if self.panel is None:
            raise DataError("This fit did not keep its ratings. Fit again with keep_data=True.")
        row_effects = self.row_effects() if callable(self.row_effects) else self.row_effects
        assert row_effects is not None
        columns: dict[Any, np.ndarray] = {}
        for index in labelled:
            outcome, family = self.outcomes[index], self.families[index]
            coef = self._coef[latent.coef_names(outcome, family)].to_numpy()
            effects, levels = (
                row_effects[:, latent.spans(self.families)[index]],
                latent.levels(family),
            )
            if family.name == "categorical":
                chances = _probabilities(effects + coef, coef, link=family.link)
                chances = chances[:, np.argsort(latent.class_order(family))]
            else:
                chances = _probabilities(effects, latent.thresholds(family, coef), link=family.link)
            names = levels if len(labelled) == 1 else [f"{outcome}[{level}]" for level in levels]
            columns |= dict(zip(names, chances.T, strict=True))
        return pd.DataFrame(columns, index=self.panel.rows)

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
        table = self._component_table(title, notes)
        return [table if self.accepted else Table(title, table.columns, [self._refusal()])]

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
        partly = self.singular & self.decomposition.covariances.any(axis=(1, 2))
        if partly.any():
            notes.append(
                f"Singular covariance between outcomes: {', '.join(np.array(self.sources)[partly])}. "
                "That is an answer, and usual for a small source or one with few levels."
            )
        return notes
