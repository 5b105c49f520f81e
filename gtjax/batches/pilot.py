"""`gt.pilot`: how large must a pilot be to pin a coefficient down?"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.answers import grid as grids
from gtjax.answers import refit, scores, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.protocol import Protocol, require_keywords
from gtjax.answers.scores import Score, Uncertainty
from gtjax.batches import balanced, templates
from gtjax.batches.pilot_tables import Pilot
from gtjax.batches.templates import Template
from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import REPLICATES
from gtjax.errors import DesignError, is_number, proportion, quote, require_choice, whole_number
from gtjax.panel.grouping import Grouping
from gtjax.results.study import Study, require_study
from gtjax.runtime import watched
from gtjax_kernels.coefficients import Answer

MAX_PILOTS = 1_000
# Attempts in all: of those that need only mean squares, and of those that need ratings.
MAX_ATTEMPTS, MAX_REFITS = 10_000_000, 100_000


@dataclass(frozen=True, eq=False)
class _Design:
    """One candidate pilot, and the way its attempts are drawn."""

    study: Study
    generator: Generator
    n_items: int
    counts: dict[str, int]
    seed: tuple[int, int]
    sampler: balanced.Sampler | None

    def rater(self) -> simulate.Rater:
        codes = simulate.rows(self.study, self.n_items, self.counts)
        return simulate.Rater(self.study, self.generator, codes)

    def values(self, rater: simulate.Rater, attempt: int) -> np.ndarray:
        if self.sampler:
            return self.sampler.ratings(attempt)
        return rater.values(np.random.default_rng([*self.seed, attempt]))

    def ratings(self, attempt: int, rater: simulate.Rater | None = None) -> pd.DataFrame:
        rater = rater or self.rater()
        columns = simulate.outcome_columns(self.study, self.values(rater, attempt))
        return pd.DataFrame(simulate.id_columns(self.study, rater.codes) | columns)


def pilot(
    fit: Study,
    grid: Any,
    *,
    nsim: int,
    seed: int,
    coefficient: str = "G",
    width_target: float | None = None,
    target_counts: Mapping[str, int] | None = None,
    assurance: float = 0.8,
    outcome: str | None = None,
    weights: Any = None,
    scale: str = "observed",
    level: float = 0.95,
    interval: str = "pivotal",
    control: Control | None = None,
    chunk: int | None = None,
    **question: Any,
) -> Pilot:
    """Simulate and refit pilots of several sizes, to see how precisely each gives a coefficient.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`: the truth to simulate from.
    grid
        `n_items` and any facets' counts, as lists to be crossed or a table of rows.
    nsim, seed
        Attempts for each pilot. The same seed gives the same attempts on any devices.
    width_target
        The widest interval that counts as a success.
    target_counts
        The final panel, whose coefficient every pilot estimates. By default the one collected.
    assurance
        A pilot meets the target when at least this share of its attempts succeed.
    control
        For the refits; by default the fit's own.
    chunk
        Attempts to run at once. The other keywords are those of `reliability`.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 0.2, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 3})
    >>> found = pilot(model, {"n_items": [20, 200]}, nsim=100, seed=0, width_target=0.2)
    >>> found.to_frame()["meets_target"].tolist()
    [False, True]
    """
    require_study(fit)
    require_choice(coefficient, ("G", "Phi"), "coefficient")
    require_choice(interval, ("pivotal", "delta"), "interval")
    nsim, seed = whole_number(nsim, "nsim"), whole_number(seed, "seed", least=0)
    if width_target is not None and not (is_number(width_target) and 0 < width_target <= 1):
        raise DesignError(
            f"width_target is an interval's full width, such as 0.1; got {quote(width_target)}."
        )
    require_keywords(question)
    if "counts" in question:
        raise DesignError(
            "Give the pilots' counts in the grid, and the final panel's in target_counts."
        )
    uncertainty, recipe = Uncertainty(interval, level), refit.recipe_of(fit, control)
    assurance, generator = proportion(assurance, "assurance"), Generator.of(fit)
    score = scores.single(fit, outcome, weights, scale)
    target = Protocol.of(fit.layout, counts=target_counts, **question).on(score.layout)
    if target.rows > 1:
        raise DesignError("target_counts is one final panel: one count for each facet.")
    designs = _designs(fit, grid, generator, seed, nsim)
    column = ("G", "Phi").index(coefficient)
    chosen = functools.partial(scores.single, outcome=outcome, weights=weights, scale=scale)
    refits = _Refits(fit, recipe, chosen, target.weights, column, uncertainty, nsim, chunk)
    attempts = [refits.attempts(design, designs) for design in designs]

    sizes = pd.DataFrame(
        [{"n_items": d.n_items} | {f"n_{name}": n for name, n in d.counts.items()} for d in designs]
    )
    per_item = [f"n_{name}" for name in (*fit.design.facets, REPLICATES)]
    sizes["total_ratings"] = sizes["n_items"] * sizes[per_item].prod(axis=1)
    truth = (
        chosen(generator.study(fit))
        .coefficients(target.weights, Uncertainty(None))
        .estimate[0, column]
    )
    return Pilot.of(
        fit,
        target,
        uncertainty,
        coefficient,
        width_target,
        assurance,
        sizes.assign(**score.labels, truth=truth),
        attempts,
        lambda row, attempt: designs[row].ratings(attempt),
    )


@dataclass(frozen=True, eq=False)
class _Refits:
    """How attempts are fitted, and the coefficient that is taken from each."""

    study: Study
    recipe: Recipe
    score_of: Callable[[Study], Score]
    weights: np.ndarray
    column: int
    uncertainty: Uncertainty
    nsim: int
    chunk: int | None

    def attempts(self, design: _Design, every: list[_Design]) -> pd.DataFrame:
        """The record of one pilot's attempts."""
        limits, reasons = np.full((self.nsim, 3), np.nan), {}
        accepted, score = np.zeros(self.nsim, bool), self.score_of(self.study)
        if together := self._together(design, every, score):
            accepted, (estimate, _, lower, upper) = together
            found = np.stack([field[:, 0, self.column] for field in (estimate, lower, upper)], 1)
            limits = np.where(accepted[:, None], found, np.nan)
        left = np.flatnonzero(~accepted).tolist()
        if design.sampler:
            reasons = dict.fromkeys(left, "The fit was not accepted.")
        elif left:
            rater = design.rater()
            for attempt in watched(left, len(left), "attempt"):
                try:
                    limits[attempt] = self._alone(design.ratings(attempt, rater), score.scale)
                except refit.REFUSALS as error:
                    reasons[attempt] = str(error)
        texts = {text: code for code, text in enumerate(dict.fromkeys(["", *reasons.values()]))}
        codes = np.zeros(self.nsim, int)
        codes[list(reasons)] = [texts[text] for text in reasons.values()]
        frame = pd.DataFrame({"accepted": codes == 0})
        frame[["estimate", "lower", "upper"]] = limits
        return frame.assign(reason=pd.Index(list(texts)).take(codes))

    def _alone(self, ratings: pd.DataFrame, scale: str) -> list[float]:
        study = refit.like(self.study, ratings, self.study.design, self.recipe, scale)
        estimate, _, lower, upper = self.score_of(study).coefficients(
            self.weights, self.uncertainty
        )
        return [float(field[0, self.column]) for field in (estimate, lower, upper)]

    def _together(
        self, design: _Design, every: list[_Design], score: Score
    ) -> tuple[Any, Answer] | None:
        study, sampler = self.study, design.sampler
        if sampler:
            batch = balanced.Batch.of(
                study.layout, study.outcomes, self.recipe, score.forms, self.uncertainty, self.chunk
            )
            found = batch.drawn(sampler, batch.shape(sampler.plan, self.weights[0]), self.nsim)
            assert found.answer is not None
            return found.converged, found.answer
        # Pilots that differ only in their items share a template, unless that changes their calls.
        alike = [own for own in every if own.counts == design.counts and not own.sampler]
        alike = [design] if study.design.batch else alike
        if not templates.is_worthwhile(self.nsim * len(alike), self.chunk):
            return None
        template, values = self._template(design, alike, score.scale == "latent")
        if template is None or template.problem.layout.sources != study.sources:
            return None
        answers = template.answers(
            values, self.nsim, [score.weights], self.uncertainty, self.weights
        )
        return answers.sound, answers.answer

    def _template(
        self, pilot: _Design, alike: list[_Design], latent: bool
    ) -> tuple[Template | None, templates.Values]:
        design, families, rater = self.study.design, refit.families_of(self.study), pilot.rater()
        values = functools.partial(pilot.values, rater)
        if len(alike) == 1:
            ids = simulate.id_columns(self.study, rater.codes)
            return Template.of(
                design, ids, families, self.recipe, False, latent, self.chunk
            ), values
        labels = {c: (rater.codes[c], int(rater.codes[c].max()) + 1) for c in design.columns}
        seats = templates.seated(design, Grouping.of(design, labels))[0]
        sizes, axis = (
            [int(own.max()) + 1 for own in seats],
            design.columns.index(design.objects[-1]),
        )
        strata = math.prod(pilot.counts.get(column, 1) for column in design.closure(design.objects))
        objects = [-(-own.n_items // strata) for own in alike]
        padded = templates.padded_objects(objects, math.prod(sizes) // sizes[axis])
        sizes[axis] = int(padded[alike.index(pilot)])
        template = Template.grid(design, sizes, families, self.recipe, latent, self.chunk)
        return template, lambda attempt: templates.on_grid(values(attempt), seats, sizes)


def _designs(study: Study, grid: Any, generator: Generator, seed: int, nsim: int) -> list[_Design]:
    design, layout = study.design, study.layout
    names = [
        *(c for c in design.columns if c != design.objects[-1]),
        *[REPLICATES] * layout.replicated,
    ]
    if {"items", "n_items"} & set(names):
        raise DesignError(
            "A pilot's n_items would clash with the column 'items'. Rename that column."
        )
    columns = grids.expand(grid, ["n_items", *names], "The grid")
    if "n_items" not in columns:
        raise DesignError('The grid needs the number of items, as in {"n_items": [30, 60, 120]}.')
    for name, values in columns.items():
        whole_number(values.min(), f"In a pilot, the count of {quote(name)}", least=2)
    if len(columns["n_items"]) > MAX_PILOTS:
        raise DesignError(
            f"The grid has {len(columns['n_items']):,} pilots; the limit is {MAX_PILOTS:,}."
        )
    plain = not (design.batch or any(family.is_discrete for family in study.families))
    designs = []
    for row, n_items in enumerate(map(int, columns.pop("n_items"))):
        given = {name: int(values[row]) for name, values in columns.items()}
        above, inner = simulate.sizes(study, n_items, given)
        inner[REPLICATES] = max(inner[REPLICATES], 1 + layout.replicated)
        each, spare = divmod(n_items, math.prod(above.values()))
        sampler = None
        if (
            plain
            and not spare
            and min(each, *above.values(), *(inner[f] for f in design.facets), 2) == 2
        ):
            plan = balanced.plan_of(layout, above | inner | {design.objects[-1]: each})
            sampler = balanced.Sampler(plan, generator, seed, row)
        designs.append(_Design(study, generator, n_items, above | inner, (seed, row), sampler))
    limit = MAX_ATTEMPTS if all(own.sampler for own in designs) else MAX_REFITS
    if nsim * len(designs) > limit:
        raise DesignError(
            f"That is {nsim * len(designs):,} attempts; the limit here is {limit:,}. Lower nsim."
        )
    return designs
