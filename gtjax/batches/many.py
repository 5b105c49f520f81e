"""`gt.fit_many`: one fit for each task, dataset or checkpoint."""

import contextlib
import functools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gtjax.answers import coefficient_tables as tables
from gtjax.answers import refit, scores
from gtjax.answers.protocol import Protocol, as_allocations, require_keywords
from gtjax.answers.reliability import reliability
from gtjax.answers.scores import Uncertainty, estimate_columns
from gtjax.batches import balanced, templates
from gtjax.batches.groups import Grids, Groups
from gtjax.batches.templates import Template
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
from gtjax_kernels.coefficients import Answer

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Fewer complete Gaussian groups than this are fitted sooner than their batch compiles.
_FEWEST_COMPLETE = 50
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
    outcome: Names | None = None,
    weights: Any = None,
    level: float = 0.95,
    interval: str | None = "pivotal",
    chunk: int | None = None,
    **question: Any,
) -> Fits:
    """Fit each group of a table, or each leading index of an array. A bad group does not stop the rest.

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
    require_keywords(question)
    recipe = Recipe(estimator, covariance, residual, control or Control())
    require_choice(interval, ("pivotal", "delta", None), "interval")
    require_choice(scale, ("observed", "latent"), "scale")
    groups = Groups.of(data, outcomes, design, family, by)
    uncertainty = Uncertainty(interval, level)
    recipe.estimator_for(any(own.is_discrete for own in groups.families.values()))
    subjects = scores.subjects(groups.families, outcome, weights)
    labels = pd.DataFrame(
        [(name, kind, scale) for name, kind, _ in subjects], columns=tables.SCORE_KEYS
    )

    frames, finished = [], np.zeros(len(groups.labels), dtype=bool)
    enough = templates.is_worthwhile(len(groups.labels), chunk, _FEWEST_COMPLETE)
    if enough and (grids := Grids.of(groups)):
        job = _Job(grids, recipe, [vector for *_, vector in subjects], uncertainty, question, chunk)
        for frame in job.frames(scale):
            frames.append(frame.join(labels, on="score"))
            finished[frame.index] = True
    left, refusals = np.flatnonzero(~finished).tolist(), []
    for group in watched(left, len(left), "group"):
        try:
            study = refit.on_scale(
                groups.table(group), groups.outcomes, design, groups.families, recipe, scale
            )
            found = reliability(
                study,
                scale=scale,
                outcome=outcome,
                weights=weights,
                level=level,
                interval=interval,
                **question,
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


@dataclass(frozen=True, eq=False)
class _Job:
    """The fits that run together on the device. Those in doubt are left for `gt.fit`."""

    grids: Grids
    recipe: Recipe
    scores: list[np.ndarray]  # Each one's weights by outcome.
    uncertainty: Uncertainty
    question: dict[str, Any]
    chunk: int | None

    def frames(self, scale: str) -> Iterator[pd.DataFrame]:
        """Rows for each score of the groups that fit cleanly, indexed by group."""
        labelled = np.array([family.is_discrete for family in self.grids.families.values()])
        if scale == "latent" and not all(labelled[score != 0].any() for score in self.scores):
            return
        if not labelled.any() and templates.is_worthwhile(
            self.grids.full.sum(), self.chunk, _FEWEST_COMPLETE
        ):
            yield from self._from_mean_squares()
        for sizes, members in self.grids.padded(~self.grids.full | labelled.any()):
            if templates.is_worthwhile(len(members), self.chunk):
                with contextlib.suppress(DesignError):
                    yield from self._on_template(sizes, members, scale == "latent")

    def _from_mean_squares(self) -> Iterator[pd.DataFrame]:
        design, kinds = self.grids.design, dict[bool, list[Any]]()
        plans: dict[tuple[float, ...], tuple[Layout, np.ndarray, dict[str, Any]]] = {}
        for sizes, members, values in self.grids.complete():
            # The number of objects plays no part in a coefficient, so most shapes share a protocol.
            key = tuple(
                n
                for c, n in sizes.items()
                if c not in design.objects or self.question.get("object")
            )
            with contextlib.suppress(DesignError):
                if key not in plans:
                    layout = Layout(design, sizes, sizes[REPLICATES] > 1)
                    _require_one(protocol := Protocol.of(layout, **self.question))
                    plans[key] = layout, protocol.weights[0], protocol.sizes()
                layout, weights, allocation = plans[key]
                plan = balanced.plan_of(layout, sizes)
                mean_squares = plan.mean_squares(values - values.mean(axis=0)).swapaxes(0, 1)
                kinds.setdefault(layout.replicated, []).append(
                    (layout, plan, weights, allocation, members, mean_squares)
                )
        forms = linalg.congruence(np.array(self.scores)[:, None])[:, 0]
        for entries in kinds.values():
            layouts, strata, weighted, allocations, owners, squares = zip(*entries, strict=True)
            batch = balanced.Batch.of(
                layouts[0],
                list(self.grids.families),
                self.recipe,
                forms,
                self.uncertainty,
                self.chunk,
            )
            which = np.repeat(np.arange(len(entries)), list(map(len, owners)))
            found = batch.fitted(
                np.concatenate(squares), which, list(map(batch.shape, strata, weighted))
            )
            assert found.answer is not None
            allocation = {
                name: np.array([own[name] for own in allocations])[which].repeat(len(forms), axis=1)
                for name in allocations[0]
            }
            sound = found.converged & ~found.no_residual
            yield self._frame(np.concatenate(owners), sound, found.answer, allocation)

    def _on_template(
        self, sizes: list[int], members: np.ndarray, latent: bool
    ) -> Iterator[pd.DataFrame]:
        grids = self.grids
        template = Template.grid(
            grids.design, sizes, grids.families, self.recipe, latent, self.chunk
        )
        if template:
            _require_one(Protocol.of(template.problem.layout, **self.question))
            values = functools.partial(grids.values_on, sizes, members)
            found = template.answers(
                values, len(members), self.scores, self.uncertainty, self.question
            )
            yield self._frame(members, *found)

    def _frame(
        self,
        groups: np.ndarray,
        sound: Any,
        answer: Answer,
        allocation: dict[str, np.ndarray],
    ) -> pd.DataFrame:
        picks, score = np.nonzero(np.repeat(sound[:, None], len(self.scores), axis=1))
        names = [f"n_{c}" for c in (*self.grids.design.columns, REPLICATES)]
        order = [*names, "ratings_per_item", "extrapolated"]
        frame = as_allocations({n: allocation[n][picks, score] for n in order if n in allocation})
        shown = self.uncertainty.shown(answer)
        for index, name in enumerate(("G", "Phi")):
            frame = frame.assign(**estimate_columns(name, shown, (picks, score, index)))
        return frame.assign(score=score, accepted=True, reason="").set_axis(groups[picks])
