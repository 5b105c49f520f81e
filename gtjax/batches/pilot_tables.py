"""The result of `gt.pilot`: a record of every attempt, and its summary."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.answers.coefficient_tables import panel_phrase
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Uncertainty
from gtjax.errors import DesignError, plural, whole_number
from gtjax.results.study import Study
from gtjax.views import plots, table
from gtjax.views.table import Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Pilot(Result):
    """How precisely pilots of each size estimate the final panel's coefficient."""

    study: Study
    protocol: Protocol
    uncertainty: Uncertainty
    coefficient: str
    width_target: float | None
    assurance: float
    _frame: pd.DataFrame
    _replicates: pd.DataFrame
    _ratings: Callable[[int, int], pd.DataFrame]

    @classmethod
    def of(
        cls,
        study: Study,
        protocol: Protocol,
        uncertainty: Uncertainty,
        coefficient: str,
        width_target: float | None,
        assurance: float,
        pilots: pd.DataFrame,
        attempts: list[pd.DataFrame],
        ratings: Callable[[int, int], pd.DataFrame],
    ) -> "Pilot":
        """Summarise. A failed attempt stays in the denominator of every rate."""
        each = pd.concat(
            attempts, keys=range(len(attempts)), names=["pilot", "attempt"]
        ).reset_index()
        truth, count = pilots["truth"].iloc[0], len(attempts[0])
        each["width"] = each["upper"] - each["lower"]
        each["covers"] = (each["lower"] <= truth) & (truth <= each["upper"])
        each["success"] = each["width"] <= (width_target or 1.0)
        by_pilot = each.groupby("pilot")
        frame = pilots.assign(
            attempts=count,
            accepted=by_pilot["accepted"].sum(),
            intervals=by_pilot["width"].count(),
            mean_estimate=by_pilot["estimate"].mean(),
            mean_width=by_pilot["width"].mean(),
            mean_width_se=by_pilot["width"].sem(),
            median_width=by_pilot["width"].median(),
        )
        for name, column in (
            ("acceptance_rate", "accepted"),
            ("success_rate", "success"),
            ("coverage", "covers"),
        ):
            frame[name] = rate = by_pilot[column].mean()
            frame[f"{name}_se"] = np.sqrt(rate * (1 - rate) / count)
        if width_target is not None:
            frame["meets_target"] = frame["success_rate"] >= assurance
            frame["smallest"] = frame["meets_target"] & (
                frame["total_ratings"] == frame["total_ratings"].where(frame["meets_target"]).min()
            )
        each = each.join(pilots.filter(regex="^n_"), on="pilot")
        names = {
            "estimate": coefficient,
            "lower": f"{coefficient}_lower",
            "upper": f"{coefficient}_upper",
        }
        return cls(
            study,
            protocol,
            uncertainty,
            coefficient,
            width_target,
            assurance,
            frame,
            each.rename(columns=names),
            ratings,
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each pilot. Each `_se` is a Monte Carlo error."""
        return self._frame.copy()

    @property
    def replicates(self) -> pd.DataFrame:
        """A row for each attempt, with the `reason` for any failure."""
        return self._replicates.copy()

    def replay(self, row: Any) -> pd.DataFrame:
        """The ratings of one attempt: a row of `replicates`, or its position there."""
        if not isinstance(row, pd.Series):
            if whole_number(row, "row", least=0) >= len(self._replicates):
                raise DesignError(
                    f"There are only {plural(len(self._replicates), 'attempt')}, numbered from 0."
                )
            row = self._replicates.iloc[int(row)]
        return self._ratings(int(row["pilot"]), int(row["attempt"]))

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the interval's width against the pilot's size, with the middle 80% of attempts."""
        widths = self._replicates.groupby("pilot")["width"]
        frame = self._frame.assign(
            mean_width_lower=widths.quantile(0.1),
            mean_width_upper=widths.quantile(0.9),
            extrapolated=False,
        )
        varied = [
            name for name in frame.filter(regex="^n_").columns[1:] if frame[name].nunique() > 1
        ]
        series = [self._phrase(row, varied) or "mean width" for _, row in frame.iterrows()]
        ax = plots.curves(
            frame, "n_items", "mean_width", series, "Items in the pilot", self.width_target, ax
        )
        ax.set_ylabel(f"Width of the {self.uncertainty.heading} for {self.coefficient}")
        return ax

    def _phrase(self, row: pd.Series, columns: list[str]) -> str:
        nouns = {"n_items": "item", "n_replicates": "replicate"}
        design, text = self.study.design, ""
        for name in columns:
            # The items are shared among the strata, not multiplied by them.
            joint = " among " if name[2:] in design.closure(design.objects) else " x "
            text += joint * bool(text) + plural(row[name], nouns.get(name, name[2:]))
        return text

    def _tables(self) -> list[Table]:
        frame, target = self._frame, self.width_target
        counts = [name for name in frame.filter(regex="^n_") if frame[name].max() > 1]
        columns = {name.replace("_", " ", 1): table.counts(frame[name]) for name in counts}
        columns |= {
            "Ratings": table.counts(frame["total_ratings"]),
            "Mean width": table.decimals(frame["mean_width"]),
        }
        rates = {"Narrow enough": "success_rate"} if target else {}
        for heading, name in (
            rates | {"Coverage": "coverage", "Accepted": "acceptance_rate"}
        ).items():
            columns[heading] = [f"{rate:.1%}" for rate in frame[name]]
        final = panel_phrase(self.protocol, self.protocol.allocations().iloc[0])
        title = (
            f"Pilots: width of the {self.uncertainty.heading} for {self.coefficient}\n"
            f"The final panel is {final}, whose true {self.coefficient} is {frame['truth'].iloc[0]:.3f}"
        )
        error = 0.5 / np.sqrt(frame["attempts"].iloc[0])
        attempts = plural(frame["attempts"].iloc[0], "attempt")
        note = f"{attempts} each; the rates' Monte Carlo error is at most {error:.1%}."
        return [Table(title, columns, [note, *self.protocol.layout.notes, *self.findings()])]

    def findings(self) -> list[str]:
        """The smallest pilot that meets any target, or else the nearest."""
        if self.width_target is None:
            return []
        frame = self._frame.sort_values(["success_rate", "mean_width"], ascending=[False, True])
        goal = f"a width of {self.width_target:g} in {self.assurance:.0%} of attempts"
        if frame["smallest"].any():
            lead, frame = f"The smallest pilot that reaches {goal}", frame[frame["smallest"]]
        else:
            lead = f"No pilot here reaches {goal}. The nearest"
        counts = [name for name in frame.filter(regex="^n_") if frame[name].max() > 1]
        return [f"{lead}: {self._phrase(frame.iloc[0], counts)}."]
