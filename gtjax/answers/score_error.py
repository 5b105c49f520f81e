"""`gt.score_error`: the error bar on one score, on a difference, or on a benchmark's mean."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gtjax.answers import coefficient_tables as tables
from gtjax.answers import scores
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Interval, Score, Uncertainty, estimate_columns
from gtjax.answers.targets import Objects, Target
from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError
from gtjax.results import draws
from gtjax.results.study import Study
from gtjax.runtime import compiled
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import coefficients

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_CONTRIBUTIONS = 5_000_000
SAMPLED = "mean, items sampled"
_MARGIN = 1021  # A column of the Latin hypercube that nothing else uses.
_errors = compiled(coefficients.errors, "level")


@dataclass(frozen=True, eq=False, repr=False)
class ScoreError(Result):
    """A row for each allocation, score and target."""

    study: Study
    protocol: Protocol
    uncertainty: Uncertainty
    _frame: pd.DataFrame
    _parts: np.ndarray  # By row: each source's universe variance, then its error variance.
    _revealing: frozenset[str]

    def to_frame(self) -> pd.DataFrame:
        """Each `target`'s `estimate` with its limits, its `error_sd` and its `reliability`."""
        return self._frame.copy()

    @property
    def contributions(self) -> pd.DataFrame:
        """Each source's part in each target's universe variance and error variance."""
        sources, keys = self.study.sources, self._frame.loc[:, :"target_kind"]
        universe, error = self._parts.transpose(1, 0, 2)
        rows = keys.loc[keys.index.repeat(len(sources))].reset_index(drop=True)
        return rows.assign(
            source=sources * len(keys),
            universe_variance=universe.ravel(),
            error_variance=error.ravel(),
            error_share=(error / (error.sum(axis=1, keepdims=True) + 1e-300)).ravel(),
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the targets' estimates with their intervals, or without estimates their errors."""
        frame = self._frame.dropna(subset="lower")
        label = f"Estimate and {self.uncertainty.heading}"
        if frame.empty or self.protocol.rows > 1:
            names = {"estimate": "error_sd", "lower": "error_sd_lower", "upper": "error_sd_upper"}
            frame = self._frame.assign(**{new: self._frame[old] for new, old in names.items()})
            label = "Standard error"
        frame = frame.head(plots.MAX_BARS)
        labels = [
            ", ".join(filter(None, [row["target"], score, self._panel(row)]))
            for (_, row), score in zip(frame.iterrows(), tables.score_names(frame), strict=True)
        ]
        ax = plots.ranges(frame, labels, label, ax)
        if (frame["target_kind"] == "contrast").all():
            ax.axvline(0.0, color="0.3", linestyle="--", linewidth=1)
        return ax

    def anonymous(self) -> Self:
        """The same, with numbers in place of the names that hold an object's label."""
        names = self._frame["target"]
        hidden = dict.fromkeys(names[names.isin(self._revealing)])
        numbers = {name: f"target {index}" for index, name in enumerate(hidden, 1)}
        return replace(self, _frame=self._frame.assign(target=[numbers.get(n, n) for n in names]))

    def findings(self) -> list[str]:
        """The benchmark mean with its error, if it was asked for."""
        rows = self._frame[self._frame["target"] == SAMPLED].dropna(subset="estimate")
        return [
            f"The mean of {row.outcome} is {row.estimate:.4g}, with a standard error of "
            f"{row.error_sd:.2g} if the items and the facets' levels are samples."
            for row in rows.itertuples()
            if not self.protocol.planned
        ]

    def _panel(self, row: pd.Series) -> str:
        return tables.panel_phrase(self.protocol, row) if self.protocol.rows > 1 else ""

    def _tables(self) -> list[Table]:
        shown, name = self._frame.head(table.MAX_ROWS + 1), self.protocol.object_name
        estimate, lower, upper, error = (
            table.magnitudes(shown[column], 100 * shown["error_sd"].max())
            for column in ("estimate", "lower", "upper", "error_sd")
        )
        largest = np.argmax(self._parts[: len(shown), 1], axis=1)
        columns = {
            "Score": tables.score_names(shown, self._frame),
            **(tables.count_cells(self.protocol, shown) if self.protocol.rows > 1 else {}),
            "Target": list(shown["target"]),
            "Estimate": estimate,
            self.uncertainty.heading: table.brackets(lower, upper),
            "Standard error": error,
            "Reliability": table.decimals(shown["reliability"]),
            "Most error from": [self.study.sources[index] for index in largest],
        }
        title = f"Error in scores of {name}"
        if self.protocol.rows == 1:
            title += f"\n{tables.panel_phrase(self.protocol, shown.iloc[0])}"
        notes = ["Errors are against new levels of the facets, with every source counted once."]
        if SAMPLED in set(self._frame["target"]):
            notes.append(
                f'"mean" is over these very levels of {name}. "{SAMPLED}" treats them as a sample too'
                + (
                    ", in these same strata."
                    if self.protocol.within
                    else ": it is the error bar on a "
                    "benchmark score, and more of them cannot take it to zero."
                )
            )
        if (self._frame["target_kind"] == "contrast").sum() > self.protocol.rows:
            notes.append("Each interval holds by itself; among many, some exclude zero by chance.")
        if self.protocol.planned and any(lower):
            notes.append(
                "Intervals are what the planned panel would give around today's estimates."
            )
        if any(family.name == "categorical" for family in self.study.families):
            notes.append(
                "For classes, the observed error is the root of their shares' summed variances."
            )
        notes += tables.shared_notes(self._frame, self.protocol, self.uncertainty)
        return [Table(title, table.without_blanks(columns), notes, total_rows=len(self._frame))]


def score_error(
    fit: Study,
    *,
    contrasts: Any = None,
    aggregate: Any = None,
    counts: Any = None,
    nested: Mapping[str, Names] | None = None,
    universe: Mapping[str, float] | None = None,
    fixed: Names | None = None,
    object: Names | None = None,
    within: Names | None = None,
    outcome: Names | None = None,
    weights: Any = None,
    scale: str | None = None,
    level: float = 0.95,
    interval: Interval = "pivotal",
) -> ScoreError:
    """How far one object's score, a difference or a weighted mean would move with another panel.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`. The keywords after `aggregate` are those of `reliability`.
    contrasts
        ``"pairs"`` for every difference between two objects, or a dict from a name to weights by
        object label that sum to zero. An object of several columns is labelled by a tuple.
    aggregate
        ``"mean"`` for the benchmark's mean, or a dict from a name to weights by object label.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 1.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"item": 100, "judge": 4})
    >>> score_error(model, aggregate="mean").to_frame()["error_sd"].round(3).tolist()
    [0.707, 0.502, 0.512]
    """
    uncertainty = Uncertainty.of(fit, interval, level, bca=False)
    protocol = Protocol.of(
        fit.layout,
        counts=counts,
        nested=nested,
        universe=universe,
        fixed=fixed,
        object=object,
        within=within,
    )
    frames, parts, revealing = [], [], set[str]()
    for score in scores.select(fit, outcome, weights, scale):
        plan = protocol.on(score.layout)
        targets, estimates, weighted = _targets(
            fit, score, plan, as_names(object, "object"), contrasts, aggregate
        )
        revealing |= {target.name for target in targets if target.names_objects}
        measure = uncertainty.measure(score, score.scalar)
        normal = np.resize(
            draws.normal(_MARGIN), 1 if measure.draws is None else measure.draws.shape[-1]
        )
        answer = uncertainty.run(_errors, (weighted,), measure, normal)
        rows, estimates = plan.allocations(), np.tile(estimates, plan.rows)
        parts.append(weighted * score.components)
        frame = pd.DataFrame(
            {
                **score.labels,
                **rows.loc[rows.index.repeat(len(targets))],
                "target": [target.name for target in targets] * plan.rows,
                "target_kind": [target.kind for target in targets] * plan.rows,
                "estimate": estimates,
                "lower": estimates - answer.upper[:, 2],
                "upper": estimates + answer.upper[:, 2],
                **estimate_columns("error_sd", answer, np.s_[:, 1]),
                **estimate_columns("reliability", answer, np.s_[:, 0]),
                "universe_variance": parts[-1][:, 0].sum(axis=1),
                "error_variance": parts[-1][:, 1].sum(axis=1),
            }
        )
        frame.loc[frame["target"] == SAMPLED, "reliability":"reliability_upper"] = np.nan
        frames.append(frame)
    whole = pd.concat(frames)
    order = np.argsort(whole.index, kind="stable")
    whole = whole.iloc[order].reset_index(drop=True)
    return ScoreError(
        fit, protocol, uncertainty, whole, np.concatenate(parts)[order], frozenset(revealing)
    )


def _targets(
    study: Study,
    score: Score,
    protocol: Protocol,
    order: tuple[str, ...],
    contrasts: Any,
    aggregate: Any,
) -> tuple[list[Target], np.ndarray, np.ndarray]:
    """The targets, their estimates, and their source weights for each allocation in turn."""
    targets, estimates = [Target(f"one {protocol.object_name}", "score", None)], np.full(1, np.nan)
    own = protocol.weights
    weights = np.stack([own[:, 0], own[:, 1] + own[:, 2]], axis=1)[:, None]
    if contrasts is not None or aggregate is not None:
        objects = Objects.of(study, score, protocol, order)
        targets += objects.targets(contrasts, aggregate)
        if len(targets) * own[:, 0].size > MAX_CONTRIBUTIONS:
            raise DesignError(
                f"Allocations times targets times sources may be {MAX_CONTRIBUTIONS:,} at most. "
                "Use fewer counts or fewer targets."
            )
        matrix = objects.matrix(targets[1:])
        means = np.full(objects.count, np.nan) if objects.means is None else objects.means
        estimates = np.r_[estimates, matrix @ means]
        weights = np.concatenate([weights, objects.source_weights(matrix)], axis=1)
    if isinstance(aggregate, str):
        targets.append(Target(SAMPLED, "aggregate", None))
        sampled = np.stack([0 * weights[:, -1, 0], weights[:, -1].sum(axis=1)], axis=1)
        estimates, weights = np.r_[estimates, estimates[-1]], np.hstack([weights, sampled[:, None]])
    return targets, estimates, weights.reshape(-1, *weights.shape[2:])
