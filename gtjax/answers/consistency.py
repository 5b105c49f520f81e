"""`gt.consistency`: would a second panel reach the same decision?"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gtjax.answers import coefficient_tables as tables
from gtjax.answers import scores, votes
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Interval, Score, Uncertainty, estimate_columns
from gtjax.declare import latent
from gtjax.declare.names import Names
from gtjax.errors import DesignError, is_number, proportion, quote
from gtjax.results import draws
from gtjax.results.decomposition import Measure
from gtjax.results.study import Study
from gtjax.runtime import compiled
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import decisions

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_VOTES = 2_000
MAX_TOTAL_VOTES = 50_000
_MEAN = 1020

_study = compiled(decisions.study, "level")


@dataclass(frozen=True, eq=False, repr=False)
class Consistency(Result):
    """A row for each allocation and outcome."""

    study: Study
    protocol: Protocol
    cut: float | None
    uncertainty: Uncertainty
    _frame: pd.DataFrame
    _target: float | None = None

    def to_frame(self) -> pd.DataFrame:
        """`consistency` with its interval, `diversity`, and with a cut score `Phi_lambda`."""
        return self._frame.copy()

    def meeting(self, target: float) -> Self:
        """Add `meets_target`, and `fewest_ratings` for each outcome's smallest panels that do."""
        target = proportion(target, "target")
        return replace(
            self, _frame=tables.screened(self._frame, "consistency", target), _target=target
        )

    def plot(self, ax: "Axes | None" = None, *, target: float | None = None) -> "Axes":
        """Draw consistency with its interval; for a grid, against the size of the panel."""
        frame = self._frame
        target = self._target if target is None else proportion(target, "target")
        if self.protocol.rows > 1:
            return tables.plot_curves(frame, self.protocol, "consistency", target, ax)
        title = tables.panel_phrase(self.protocol, frame.iloc[0])
        return plots.intervals(frame, list(frame["outcome"]), ["consistency"], title, target, ax)

    def findings(self) -> list[str]:
        """How often the decision holds, or for a screened grid its smallest panel."""
        if self._target is not None:
            return tables.target_notes(self._frame, self.protocol, "consistency", self._target)
        return [
            f"With {tables.panel_phrase(self.protocol, row)}, a second panel reaches the same decision "
            f"on {row['outcome']} {row['consistency']:.0%} of the time."
            for _, row in self._frame.iterrows()
            if self.protocol.rows == 1
        ]

    def _tables(self) -> list[Table]:
        shown = self._frame.head(table.MAX_ROWS + 1)
        estimates = [name for name in ("consistency", "Phi_lambda") if name in shown]
        columns = {
            "Score": tables.score_names(shown, self._frame),
            **tables.count_cells(self.protocol, shown),
            **tables.estimate_cells(shown, estimates, self.uncertainty),
            "By chance": table.decimals(1.0 - shown["diversity"]),
            "Target": tables.target_cells(shown),
        }
        decision = "plurality label" if self.cut is None else f"side of {self.cut:g}"
        title = f"How often a second panel gives the same {decision} for one {self.protocol.object_name}"
        notes = [
            "A tied vote is settled at random." if self.cut is None else "A mean at the cut passes."
        ]
        notes.append("By chance is how often two unrelated objects get the same decision.")
        notes += tables.shared_notes(self._frame, self.protocol, self.uncertainty)
        if self._target is not None:
            notes += tables.target_notes(self._frame, self.protocol, "consistency", self._target)
        return [Table(title, table.without_blanks(columns), notes, total_rows=len(self._frame))]


def consistency(
    fit: Study,
    *,
    cut: float | None = None,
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
) -> Consistency:
    """The chance that two independent panels reach the same decision on an object.

    Give `counts` a grid to see how many judges it takes until the vote stops flipping.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`. The keywords after `cut` are those of `reliability`.
    cut
        A pass mark for the mean score. Without one, the decision is the plurality label.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 0.0, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 1})
    >>> consistency(model, cut=0).to_frame()["consistency"].round(4).item()
    0.6667
    """
    uncertainty = Uncertainty.of(fit, interval, level, bca=False)
    if cut is not None and not (is_number(cut) and math.isfinite(cut)):
        raise DesignError(f"cut is a pass mark for the mean score, such as 3.5; got {quote(cut)}.")
    if scale not in (None, "observed"):
        raise DesignError("Decisions are made on observed ratings. Leave scale= out.")
    protocol = Protocol.of(
        fit.layout,
        counts=counts,
        nested=nested,
        universe=universe,
        fixed=fixed,
        object=object,
        within=within,
    )
    frames = []
    for score in scores.select(fit, outcome, weights, "observed"):
        plan = protocol.on(score.layout)
        voted = _simulated(fit, score, plan, cut)
        measure = _with_distance(fit, score, cut, uncertainty)
        simulated, diversity = (
            (None, _normal_diversity(plan, measure)) if voted is None else voted.T
        )
        answer = uncertainty.run(_study, (plan.weights, simulated), measure)
        columns = {
            **score.labels,
            **plan.allocations(),
            **estimate_columns("consistency", answer, np.s_[:, 0]),
        }
        # Two like panels agree at least as often as two dice with a face for each decision.
        faces = len(latent.levels(fit.families[score.weights.argmax()])) if cut is None else 2
        least = np.minimum(1 / faces, columns["consistency"])
        columns["consistency_lower"] = np.maximum(columns["consistency_lower"], least)
        if cut is not None:
            columns |= estimate_columns("Phi_lambda", answer, np.s_[:, 1])
        frames.append(pd.DataFrame(columns | {"diversity": diversity}))
    frame = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
    return Consistency(fit, protocol, cut, uncertainty, frame)


def _simulated(
    study: Study, score: Score, protocol: Protocol, cut: float | None
) -> np.ndarray | None:
    """Each allocation's consistency and diversity for labels. Gaussian scores have a closed form."""
    members = np.flatnonzero(score.weights)
    family, name = study.families[members[0]], quote(score.outcome)
    if not any(study.families[member].is_discrete for member in members):
        if cut is None:
            raise DesignError(f"{name} is a score, so a decision needs a pass mark. Give cut=.")
        return None
    if score.kind == "composite":
        raise DesignError(
            "A composite of labels has no vote. Leave weights= out, or fit it as a score."
        )
    if cut is not None and family.scores is None:
        raise DesignError(f"{name} is categorical, so it has no mean score to cut. Leave cut= out.")
    if cut is not None and family.scores and not min(family.scores) < cut <= max(family.scores):
        raise DesignError(
            f"The mean of {name} lies from {min(family.scores):g} to {max(family.scores):g}, so a cut "
            f"of {cut:g} decides nothing. Choose one inside that range."
        )
    sizes = protocol.allocations()["ratings_per_item"]
    if sizes.max() > MAX_VOTES or sizes.sum() > MAX_TOTAL_VOTES:
        raise DesignError(
            f"Votes are simulated, so a panel may have {MAX_VOTES:,} ratings an item at most, and a "
            f"grid {MAX_TOTAL_VOTES:,} in all; this has {sizes.max():,.0f} and "
            f"{sizes.sum():,.0f}. Use fewer counts."
        )
    voter = votes.Voter.of(study, int(members[0]))
    return np.array([votes.agreement(voter, protocol, row, cut) for row in range(protocol.rows)])


def _normal_diversity(protocol: Protocol, measure: Measure) -> np.ndarray:
    """2p(1 - p), where p is the share of normal mean scores that pass."""
    *variances, distance = measure.components[:, 0]
    spread = np.sqrt(2 * protocol.weights.sum(axis=1) @ variances + 1e-300)
    return (1.0 - np.vectorize(math.erf)(distance / spread) ** 2) / 2


def _with_distance(
    study: Study, score: Score, cut: float | None, uncertainty: Uncertainty
) -> Measure:
    """A score's components, then its mean less the cut. Under normality the two are independent."""
    components, vcov, drawn = uncertainty.measure(score, score.forms)
    distance, reach = 0.0, score.layout.mean_weights
    if cut is not None:
        means = study.observed.means
        distance = (
            sum(w * means[name] for name, w in zip(study.outcomes, score.weights, strict=True) if w)
            - cut
        )
    vcov = np.pad(vcov, (0, 1))
    vcov[-1, -1] = reach @ components[:, 0]
    if drawn is not None:
        errors = np.sqrt(np.maximum(reach @ drawn[:, 0], 0.0)) * np.resize(
            draws.normal(_MEAN), drawn.shape[-1]
        )
        drawn = np.concatenate([drawn, (distance + errors)[None, None]])
    return Measure(np.vstack([components, [distance]]), vcov, drawn)
