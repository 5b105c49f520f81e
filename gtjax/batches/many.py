"""`gt.fit_many`: one fit for each task, dataset or checkpoint."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.answers import coefficient_tables as tables
from gtjax.answers import refit, scores
from gtjax.answers.protocol import Protocol
from gtjax.answers.reliability import reliability
from gtjax.answers.scores import Uncertainty, estimate_columns
from gtjax.batches import balanced
from gtjax.batches.groups import Groups
from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.family import FamilyLike
from gtjax.declare.names import Names
from gtjax.engines.fitting import fit_panel
from gtjax.errors import DataError, DesignError, plural, quote, require_choice, suggestion
from gtjax.panel.panel import build
from gtjax.results.fit import Fit
from gtjax.results.layout import Layout
from gtjax.runtime import watched
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import linalg

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ESTIMATES = [name + suffix for name in ("G", "Phi") for suffix in ("", "_se", "_lower", "_upper")]


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Result):
    """A fit for each group. Index it by a group's label for the whole `Fit`."""

    _groups: Groups
    _recipe: Recipe
    uncertainty: Uncertainty
    _frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """A row for each group and outcome: `accepted`, `G`, `Phi`, and the `reason` for a failure."""
        return self._frame.copy()

    def keys(self) -> list[Any]:
        """The groups' labels, in order."""
        return self._groups.labels.tolist()

    def __len__(self) -> int:
        return len(self._groups.labels)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __getitem__(self, label: Any) -> Fit:
        groups = self._groups
        if not isinstance(label, Hashable) or label not in groups.labels:
            raise DataError(
                f"There is no group {quote(label)}. {suggestion(label, self.keys()[:5000])}"
            )
        ratings = groups.table(groups.labels.get_loc(label))
        return fit_panel(
            build(ratings, groups.outcomes, groups.design, groups.families), self._recipe
        )

    def plot(self, ax: "Axes | None" = None, *, target: float | None = None) -> "Axes":
        """Draw G and Phi with their intervals, for the least reliable groups."""
        frame = self._frame.nsmallest(plots.MAX_BARS, "G")
        title = f"The least reliable {len(frame)} of {len(self._frame):,}"
        return plots.intervals(frame, self._names(frame), ["G", "Phi"], title, target, ax)

    def _names(self, frame: pd.DataFrame) -> list[str]:
        keys = [*self._groups.by, *["outcome"] * (len(self._frame) > len(self))]
        return [", ".join(map(str, row)) for row in frame[keys].itertuples(index=False)]

    def _tables(self) -> list[Table]:
        frame, shown = self._frame, self._frame.head(table.MAX_ROWS + 1)
        columns = {", ".join(self._groups.by): self._names(shown)}
        columns |= tables.estimate_cells(shown, ["G", "Phi"], self.uncertainty)
        failed = frame[~frame["accepted"]].drop_duplicates(list(self._groups.by))
        notes = [
            f"No fit for {quote(name)}: {' '.join(reason.split())}"
            for name, reason in zip(self._names(failed.head(5)), failed["reason"], strict=False)
        ]
        title = f"{plural(len(self), 'fit')}, {len(self) - len(failed):,} accepted"
        return [Table(title, table.without_blanks(columns), notes, total_rows=len(frame))]


def fit_many(
    data: Any,
    outcomes: Names,
    design: Design,
    *,
    by: Names | None = None,
    family: FamilyLike = "gaussian",
    estimator: str = "auto",
    covariance: str | Mapping[str, str] = "unstructured",
    residual: str | None = None,
    control: Control | None = None,
    scale: str = "observed",
    weights: Any = None,
    level: float = 0.95,
    interval: str | None = "pivotal",
    chunk: int | None = None,
    **question: Any,
) -> Fits:
    """Fit each group of a table, or each leading index of an array. A bad group does not stop the rest.

    Complete Gaussian groups of any sizes are fitted together on the device, and others in turn.

    Parameters
    ----------
    by
        The column, or columns, that name the groups. The other keywords are those of `gt.fit` and
        `gt.reliability`, with one count for each facet.
    chunk
        Fits to run at once. By default it suits the device's memory.

    Examples
    --------
    >>> scores = np.random.default_rng(0).normal(size=(3, 20, 4))
    >>> fit_many(scores, "score", Design("item", ["judge"])).to_frame()["accepted"].tolist()
    [True, True, True]
    """
    recipe = Recipe(estimator, covariance, residual, control or Control())
    require_choice(interval, ("pivotal", "delta", None), "interval")
    require_choice(scale, ("observed", "latent"), "scale")
    groups, uncertainty = (
        Groups.of(data, outcomes, design, family, by),
        Uncertainty(interval, level),
    )
    labelled = any(own.is_discrete for own in groups.families.values())
    recipe.estimator_for(labelled)
    subjects = scores.subjects(groups.families, weights)
    labels = pd.DataFrame(
        [(name, kind, scale) for name, kind, _ in subjects], columns=tables.SCORE_KEYS
    )

    frames, finished = [], np.zeros(len(groups.labels), dtype=bool)
    if not labelled and scale == "observed":
        forms = linalg.congruence(np.array([vector for *_, vector in subjects])[:, None])[:, 0]
        for frame in _together(groups, recipe, forms, uncertainty, question, chunk):
            frames.append(frame.join(labels, on="score"))
            finished[frame.index] = True
    left, refusals = np.flatnonzero(~finished).tolist(), []
    for group in watched(left, len(left), "group"):
        try:
            study = refit.on_scale(
                groups.table(group), groups.outcomes, design, groups.families, recipe, scale
            )
            found = reliability(
                study, scale=scale, weights=weights, level=level, interval=interval, **question
            )
            _require_one(found.protocol)
            frame = found.to_frame().assign(accepted=True, reason="")
        except refit.REFUSALS as error:
            refusals.append(error)
            frame = labels.assign(accepted=False, reason=str(error))
        frames.append(frame.set_axis([group] * len(frame)))
    # The same complaint about every group is one about the arguments.
    if (
        len(refusals) == len(finished)
        and len(set(map(str, refusals))) == 1
        and isinstance(refusals[0], DesignError)
    ):
        raise refusals[0]

    whole = pd.concat(frames).sort_index(kind="stable")
    counts = [
        name
        for name in whole
        if name.startswith("n_") or name in ("ratings_per_item", "extrapolated", "batch_status")
    ]
    whole = whole.reindex(columns=[*tables.SCORE_KEYS, "accepted", *counts, *_ESTIMATES, "reason"])
    if clash := set(groups.by) & set(whole):
        raise DesignError(
            f"The result has a column {quote(clash.pop())} of its own. Rename the one in by=."
        )
    keys = groups.labels.to_frame(index=False).iloc[whole.index]
    return Fits(
        groups,
        recipe,
        uncertainty,
        pd.concat([part.reset_index(drop=True) for part in (keys, whole)], axis=1),
    )


def _require_one(protocol: Protocol) -> None:
    if protocol.rows > 1:
        raise DesignError("gt.fit_many takes one count for each facet, not a grid.")


def _together(
    groups: Groups,
    recipe: Recipe,
    forms: np.ndarray,
    uncertainty: Uncertainty,
    question: dict[str, Any],
    chunk: int | None,
) -> Iterator[pd.DataFrame]:
    """Rows for the groups that fit cleanly from their mean squares, indexed by group."""
    design, kinds = groups.design, dict[bool, list[Any]]()
    plans: dict[tuple[float, ...], tuple[Layout, np.ndarray, dict[str, Any]]] = {}
    for sizes, members, values in groups.complete():
        # The number of objects plays no part in a coefficient, so most shapes share a protocol.
        key = tuple(
            n for c, n in sizes.items() if c not in design.objects or question.get("object")
        )
        with contextlib.suppress(DesignError):
            if key not in plans:
                protocol = Protocol.of(Layout(design, sizes, sizes[REPLICATES] > 1), **question)
                _require_one(protocol)
                plans[key] = (
                    protocol.layout,
                    protocol.weights[0],
                    protocol.allocations().to_dict("records")[0],
                )
            layout, weights, allocation = plans[key]
            plan = balanced.plan_of(layout, sizes)
            mean_squares = plan.mean_squares(values - values.mean(axis=0)).swapaxes(0, 1)
            kinds.setdefault(layout.replicated, []).append(
                (layout, plan, weights, allocation, members, mean_squares)
            )
    for entries in kinds.values():
        layouts, strata, weighted, allocations, owners, squares = zip(*entries, strict=True)
        batch = balanced.Batch.of(layouts[0], groups.outcomes, recipe, forms, uncertainty, chunk)
        which = np.repeat(np.arange(len(entries)), list(map(len, owners)))
        found = batch.fitted(
            np.concatenate(squares), which, list(map(batch.shape, strata, weighted))
        )
        assert found.answer is not None
        # Whatever is in doubt gets the checks and restarts of `gt.fit`.
        sound = np.flatnonzero(found.converged & ~found.no_residual)
        picks, score = np.repeat(sound, len(forms)), np.tile(np.arange(len(forms)), len(sound))
        frame = pd.DataFrame(allocations).iloc[which[picks]].set_axis(np.concatenate(owners)[picks])
        for index, name in enumerate(("G", "Phi")):
            frame = frame.assign(**estimate_columns(name, found.answer, (picks, score, index)))
        if uncertainty.interval is None:
            frame[[name for name in _ESTIMATES if name.endswith("er")]] = np.nan
        yield frame.assign(score=score, accepted=True, reason="")
