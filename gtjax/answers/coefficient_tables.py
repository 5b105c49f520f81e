"""The results of `reliability` and `dstudy`: their frames, sentences and figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Score, Uncertainty
from gtjax.declare.design import REPLICATES
from gtjax.errors import DesignError, plural, proportion, require_choice
from gtjax.results.bootstrap import Bootstrap
from gtjax.results.study import Study
from gtjax.views import plots, table
from gtjax.views.table import Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SCORE_KEYS = ["outcome", "kind", "scale"]
# Costs or coefficients that differ by rounding alone are ties.
TIE = 1e-12
_PARTS = ("universe_variance", "relative_error", "absolute_error")


def score_names(frame: pd.DataFrame, among: pd.DataFrame | None = None) -> list[str]:
    """As much of each row's outcome and scale as tells it from the other rows."""
    among = frame if among is None else among
    several = len(among[["outcome", "kind"]].drop_duplicates()) > 1
    scaled = (among["scale"] != "observed").any()
    return [
        ", ".join([outcome] * several + [scale] * int(scaled))
        for outcome, scale in zip(frame["outcome"], frame["scale"], strict=True)
    ]


def estimate_cells(
    frame: pd.DataFrame, names: Sequence[str], uncertainty: Uncertainty
) -> dict[str, list[str]]:
    """Printed columns for estimates and their intervals."""
    cells = {}
    for position, name in enumerate(names):
        cells[name] = table.decimals(frame[name])
        limits = (table.decimals(frame[f"{name}_{side}"]) for side in ("lower", "upper"))
        cells[uncertainty.heading + " " * position] = table.brackets(*limits)
    return cells


def shared_notes(frame: pd.DataFrame, protocol: Protocol, uncertainty: Uncertainty) -> list[str]:
    """What every answer says of its calls, strata, gaps and intervals."""
    layout = protocol.layout
    notes = list(layout.notes)
    if protocol.within:
        notes.append(f"Comparisons are within one {layout.design.name(protocol.within)}.")
    if layout.rated is not None and not layout.rated.all() and frame["outcome"].nunique() > 1:
        notes.append(
            "The outcomes have different gaps. Each uses its own rows, a composite those that have "
            "all its parts, and any counts in the heading are the first outcome's."
        )
    if isinstance(uncertainty.interval, Bootstrap):
        notes.append(uncertainty.interval.note)
    return notes


def extrapolation_notes(frame: pd.DataFrame) -> list[str]:
    """The caution that goes with any row that plans more levels than were collected."""
    note = "Counts above those collected assume that new levels are like the old."
    return [note] if frame["extrapolated"].any() else []


def panel_phrase(protocol: Protocol, row: Mapping[str, Any]) -> str:
    """An allocation in words: '3 judges x 2 prompts'."""
    parts = [
        plural(row[f"n_{facet}"], facet)
        + (f" per {' x '.join(protocol.nesting[facet])}" if facet in protocol.nesting else "")
        for facet in protocol.facets
    ]
    if protocol.layout.replicated:
        parts.append(plural(row[f"n_{REPLICATES}"], "replicate"))
    return " x ".join(parts)


@dataclass(frozen=True, eq=False, repr=False)
class Reliability(Result):
    """G and Phi, with a row for each allocation and score."""

    study: Study
    protocol: Protocol
    scores: tuple[Score, ...]
    uncertainty: Uncertainty
    _frame: pd.DataFrame
    _single: pd.DataFrame
    _target: tuple[float, str] | None = None

    def to_frame(self) -> pd.DataFrame:
        """Counts, coefficients and their parts. Finite facets add `G_random` and `Phi_random`."""
        return self._frame.copy()

    @property
    def one_rating(self) -> pd.DataFrame:
        """G and Phi of a single rating."""
        return self._single.copy()

    @property
    def contributions(self) -> pd.DataFrame:
        """Each source's role, and its part in universe variance and in either error."""
        sources, frames = self.study.sources, []
        for score in self.scores:
            protocol = self.protocol.on(score.layout)
            weights, rows = protocol.weights, protocol.allocations()
            rows = rows.loc[rows.index.repeat(len(sources))]
            universe, relative, further = weights.transpose(1, 0, 2).reshape(3, -1)
            variance = np.tile(score.components, len(weights))
            role = np.select(
                [(universe > 0) & (relative > 0), universe > 0, relative > 0, further > 0],
                ["universe and error", "universe", "relative error", "absolute error"],
                "none",
            )
            parts = np.array([universe, relative, relative + further]) * variance
            columns = {"source": sources * len(weights), "role": role, "variance": variance}
            columns |= dict(zip(_PARTS, parts, strict=True))
            frames.append(pd.DataFrame({**score.labels, **rows, **columns}))
        return pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)

    @property
    def matrices(self) -> dict[str, pd.DataFrame]:
        """Covariances between outcomes of universe scores, relative errors and absolute errors.

        They are on the first row's scale, and for its ratings if outcomes have different gaps.
        """
        if self.protocol.rows > 1:
            raise DesignError("matrices belong to one allocation. Give one count for each facet.")
        decomposition = self.scores[0].decomposition
        protocol = self.protocol.on(self.scores[0].layout)
        universe, relative, further = np.tensordot(
            protocol.weights[0], decomposition.covariances, 1
        )
        labels = list(decomposition.dimensions)
        return {
            name: pd.DataFrame(matrix, index=labels, columns=labels)
            for name, matrix in zip(_PARTS, (universe, relative, relative + further), strict=True)
        }

    def meeting(self, target: float, coefficient: str = "G") -> Self:
        """Add `meets_target`, and `fewest_ratings` for each score's smallest panels that do.

        Of labels' two scales it keeps the observed one, which is what people act on.
        """
        require_choice(coefficient, ("G", "Phi"), "coefficient")
        target, frame = proportion(target, "target"), self._frame
        first = frame.groupby(SCORE_KEYS[:2], sort=False)["scale"].transform("first")
        frame = screened(frame[frame["scale"] == first].reset_index(drop=True), coefficient, target)
        return replace(self, _frame=frame, _target=(target, coefficient))

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        target: float | None = None,
        coefficient: str | None = None,
    ) -> "Axes":
        """Draw G and Phi with their intervals, or for a grid one coefficient's curves."""
        met, default = self._target or (None, "G")
        target = met if target is None else proportion(target, "target")
        require_choice(coefficient, ("G", "Phi", None), "coefficient")
        frame, protocol = self._frame, self.protocol
        if protocol.rows == 1:
            labels = [name or self.scores[0].outcome for name in score_names(frame)]
            shown = [coefficient] if coefficient else ["G", "Phi"]
            title = panel_phrase(protocol, frame.iloc[0])
            return plots.intervals(frame, labels, shown, title, target, ax)
        return plot_curves(frame, protocol, coefficient or default, target, ax)

    def findings(self) -> list[str]:
        """Each score's coefficients in a sentence, or for a screened grid its smallest panel."""
        frame, protocol = self._frame, self.protocol
        if protocol.rows > 1:
            return target_notes(frame, protocol, *self._target[::-1]) if self._target else []
        sentences, rows = [], frame[frame["scale"] == frame["scale"].iloc[0]]
        for _, row in rows.iterrows():
            g, phi = (
                f"{name} {row[name]:.2f}"
                + f", likely {row[f'{name}_lower']:.2f} to {row[f'{name}_upper']:.2f}"
                * bool(row[f"{name}_lower"] >= 0)
                for name in ("G", "Phi")
            )
            fixed = f" and {' and '.join(protocol.universe)} held to a finite universe"
            sentences.append(
                f"With {panel_phrase(protocol, row)}{fixed * bool(protocol.universe)}, the mean "
                f"{row['outcome']} is {row['G']:.0%} signal for ranking one {protocol.object_name} "
                f"against another ({g}), and {row['Phi']:.0%} signal against a pass mark ({phi})."
            )
        return sentences

    def _tables(self) -> list[Table]:
        shown = self._frame.head(table.MAX_ROWS + 1)
        name, names = self.protocol.object_name, score_names(shown, self._frame)
        if self.protocol.rows > 1:
            title = f"D study: reliability of each {name}'s mean rating"
            columns = {"Score": names, **count_cells(self.protocol, shown)}
        else:
            title = f"Reliability of each {name}'s mean rating\n"
            title += panel_phrase(self.protocol, shown.iloc[0])
            if shown["ratings_per_item"].iloc[0] > 1:
                shown = pd.concat([shown, self._single.assign(ratings_per_item=1)])
            ratings = table.counts(shown["ratings_per_item"])
            columns = {"Ratings": ratings, "Score": score_names(shown)}
        columns |= estimate_cells(shown, ["G", "Phi"], self.uncertainty)
        if self.protocol.universe:
            for coefficient in ("G", "Phi"):
                columns[f"{coefficient}, all random"] = table.decimals(
                    shown[f"{coefficient}_random"]
                )
        if self._target and self.protocol.rows > 1:
            columns["Target"] = target_cells(shown)
        total = len(self._frame) if self.protocol.rows > 1 else len(shown)
        return [Table(title, table.without_blanks(columns), self._notes(), total_rows=total)]

    def _notes(self) -> list[str]:
        protocol, name = self.protocol, self.protocol.object_name
        notes = [
            f"G is for ranking one {name} against another; Phi is for reading a score by itself, "
            "as against a pass mark. Reliability is not accuracy: a mistake that every rating "
            "shares counts as signal."
        ]
        if {"observed", "latent"} <= set(self._frame["scale"]):
            notes.append(
                "Observed is the mean label, which you act on. Latent is the judgement behind it."
            )
        notes += shared_notes(self._frame, protocol, self.uncertainty)
        if protocol.layout.has_calls:
            notes.append(
                "G compares objects rated in different calls; gt.score_error can pair them."
            )

        if protocol.universe:
            sizes = " and ".join(plural(size, facet) for facet, size in protocol.universe.items())
            notes.append(f'The universe is only {sizes}. "All random" generalises to new ones.')
        notes += extrapolation_notes(self._frame)
        if self._target:
            notes += target_notes(self._frame, protocol, *self._target[::-1])
        return notes


class DStudy(Reliability):
    """G and Phi over a grid of planned panels."""


def screened(frame: pd.DataFrame, estimate: str, target: float) -> pd.DataFrame:
    """A frame with `meets_target`, and `fewest_ratings` among each score's rows that do."""
    meets = frame[estimate] >= target - TIE
    ratings = frame["ratings_per_item"].where(meets)
    fewest = ratings == ratings.groupby([frame[key] for key in SCORE_KEYS]).transform("min")
    return frame.assign(meets_target=meets, fewest_ratings=fewest)


def target_cells(frame: pd.DataFrame) -> list[str]:
    """The printed column of a screened frame."""
    if "meets_target" not in frame:
        return []
    return list(
        np.select([frame["fewest_ratings"], frame["meets_target"]], ["met, fewest", "met"], "")
    )


def target_notes(
    frame: pd.DataFrame, protocol: Protocol, estimate: str, target: float
) -> list[str]:
    """For each score, the smallest panel that reaches the target, or else the nearest."""
    notes = []
    for _, rows in frame.groupby(SCORE_KEYS, sort=False):
        reached = rows["meets_target"].any()
        pool = rows[rows["fewest_ratings"]] if reached else rows
        best = pool.loc[[pool[estimate].idxmax()]]
        row, (subject,) = best.iloc[0], score_names(best, frame)
        lower = row[f"{estimate}_lower"]
        found = f"{panel_phrase(protocol, row)}, {estimate} {row[estimate]:.3f}"
        found += f", though it may be as low as {lower:.3f}" if reached and lower < target else ""
        goal = f"{estimate} {target:g}{f' for {subject}' if subject else ''}"
        notes.append(
            f"Fewest ratings that reach {goal}: {found}."
            if reached
            else f"No allocation here reaches {goal}. The nearest: {found}."
        )
    return notes


def count_cells(protocol: Protocol, frame: pd.DataFrame) -> dict[str, list[str]]:
    """Printed columns for each allocation's counts."""
    names = [*protocol.facets, *[REPLICATES] * protocol.layout.replicated]
    cells = {f"n {name}": table.counts(frame[f"n_{name}"]) for name in names}
    return cells | {"Ratings": table.counts(frame["ratings_per_item"])}


def plot_curves(
    frame: pd.DataFrame, protocol: Protocol, estimate: str, target: float | None, ax: "Axes | None"
) -> "Axes":
    """An estimate against the facet with most counts, with a curve for each setting of the rest."""
    distinct = {name: frame[f"n_{name}"].nunique() for name in protocol.planned}
    across = max(distinct, key=distinct.__getitem__)
    others = [name for name in distinct if distinct[name] > 1 and name != across]
    parts = [score_names(frame)]
    parts += [
        [
            plural(n, name.removesuffix("s") if name == REPLICATES else name)
            for n in frame[f"n_{name}"]
        ]
        for name in others
    ]
    series = [", ".join(filter(None, row)) or estimate for row in zip(*parts, strict=True)]
    if len(set(series)) > plots.MAX_CURVES:
        x, label = "ratings_per_item", f"Ratings of each {protocol.object_name}"
    else:
        x, label = f"n_{across}", f"Levels of {across}" if across != REPLICATES else "Replicates"
    return plots.curves(frame, x, estimate, series, label, target, ax)
