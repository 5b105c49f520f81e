"""Intraclass correlations: G and Phi of a one-facet design, under their older names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.answers import scores
from gtjax.answers.coefficient_tables import estimate_cells, score_names, shared_notes
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Interval, Uncertainty, estimate_columns
from gtjax.declare.names import Names
from gtjax.errors import DesignError, listing
from gtjax.results.study import Study
from gtjax.views import plots, table
from gtjax.views.table import Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FORMS = pd.DataFrame(
    [
        ("ICC(1,1)", "ICC(1)", "one rating, raters not identified"),
        ("ICC(2,1)", "ICC(A,1)", "one rating, absolute agreement"),
        ("ICC(3,1)", "ICC(C,1)", "one rating, consistency of ranking"),
        ("ICC(1,k)", "ICC(k)", "mean rating, raters not identified"),
        ("ICC(2,k)", "ICC(A,k)", "mean rating, absolute agreement"),
        ("ICC(3,k)", "ICC(C,k)", "mean rating, consistency of ranking"),
    ],
    columns=["shrout_fleiss", "mcgraw_wong", "description"],
)


@dataclass(frozen=True, eq=False, repr=False)
class Intraclass(Result):
    """A row for each form of the ICC and each score."""

    study: Study
    protocol: Protocol
    uncertainty: Uncertainty
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """`ICC` with its interval, named as by Shrout & Fleiss and by McGraw & Wong."""
        return self._frame.copy()

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each form with its interval."""
        forms = zip(score_names(self._frame), self._frame["shrout_fleiss"], strict=True)
        labels = [f"{name} {form}".strip() for name, form in forms]
        return plots.intervals(self._frame, labels, ["ICC"], "Intraclass correlations", ax=ax)

    def _tables(self) -> list[Table]:
        frame = self._frame
        columns = {
            "Score": score_names(frame),
            "Shrout-Fleiss": list(frame["shrout_fleiss"]),
            "McGraw-Wong": list(frame["mcgraw_wong"]),
            **estimate_cells(frame, ["ICC"], self.uncertainty),
            "Reliability of": list(frame["description"]),
        }
        (k,) = table.counts([frame["ratings_per_item"].max()])
        note = "Absolute agreement is Phi, and consistency is G."
        return [
            Table(
                f"Intraclass correlations, k = {k}",
                table.without_blanks(columns),
                [note, *shared_notes(frame, self.protocol, self.uncertainty)],
            )
        ]


def icc(
    fit: Study,
    *,
    counts: Any = None,
    nested: Mapping[str, Names] | None = None,
    object: Names | None = None,
    within: Names | None = None,
    outcome: Names | None = None,
    weights: Any = None,
    scale: str | None = None,
    level: float = 0.95,
    interval: Interval = "pivotal",
) -> Intraclass:
    """The six intraclass correlations of a design with one facet.

    If each object had its own raters, only the two one-way forms exist. The keywords are those of
    `reliability`; `counts` sets k.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 2.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 4})
    >>> icc(model).to_frame().set_index("mcgraw_wong")["ICC"].round(2).loc["ICC(A,1)"].item()
    0.25
    """
    uncertainty = Uncertainty.of(fit, interval, level)
    collected = Protocol.of(fit.layout, nested=nested, object=object, within=within)
    planned = Protocol.of(fit.layout, counts=counts, nested=nested, object=object, within=within)
    if len(planned.facets) > 1:
        raise DesignError(
            f"An ICC needs one facet, and this design has {listing(planned.facets)}. "
            "Use gt.reliability: G and Phi are the ICC for any number of facets."
        )
    if planned.rows > 1:
        raise DesignError("gt.icc takes one count. For a grid, use gt.dstudy.")
    crossed = any(facet not in planned.nesting for facet in planned.facets)
    forms = [0, 1, 2, 3, 4, 5] if crossed else [0, 3]
    frames = []
    for score in scores.select(fit, outcome, weights, scale):
        plans = (planned.on(score.layout).one_rating(), planned.on(score.layout))
        allocations = pd.concat([plan.allocations() for plan in plans for _ in range(3)])
        rows, shared = [], collected.on(score.layout).weights[0, 2]
        for plan in plans:
            universe, relative, further = plan.weights[0]
            # A one-way analysis takes shared raters for new ones. It expects their effects to
            # inflate the objects' means, and so subtracts too much from the objects' variance.
            one_way = [universe - shared, relative + further, 0 * further]
            rows += [one_way, [universe, relative + further, 0 * further], plan.weights[0]]
        answer = score.coefficients(np.array(rows), uncertainty)
        columns = {**score.labels, **_FORMS, **allocations.reset_index(drop=True)}
        frames.append(
            pd.DataFrame(columns | estimate_columns("ICC", answer, np.s_[:, 0])).loc[forms]
        )
    return Intraclass(fit, planned, uncertainty, pd.concat(frames, ignore_index=True))
