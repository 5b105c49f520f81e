"""A pilot's attempts: how each is drawn, fitted and recorded."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.answers import refit, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.scores import Score, Uncertainty
from gtjax.batches import balanced, templates
from gtjax.batches.templates import Template
from gtjax.declare.control import Recipe
from gtjax.panel.grouping import Grouping
from gtjax.results.study import Study
from gtjax.runtime import watched
from gtjax_kernels.coefficients import Answer


@dataclass(frozen=True, eq=False)
class Candidate:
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


@dataclass(frozen=True, eq=False)
class Refits:
    """How attempts are fitted, and the coefficient that is taken from each."""

    study: Study
    recipe: Recipe
    score: Score
    weights: np.ndarray
    column: int | None  # G or Phi; None for consistency, which only `read` can give.
    read: Callable[[Study], list[float]]  # A refit's estimate and limits.
    uncertainty: Uncertainty
    nsim: int
    chunk: int | None

    def attempts(self, design: Candidate, every: list[Candidate]) -> pd.DataFrame:
        """The record of one pilot's attempts."""
        limits, reasons = np.full((self.nsim, 3), np.nan), {}
        accepted = np.zeros(self.nsim, bool)
        if self.column is not None and (together := self._together(design, every)):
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
                    limits[attempt] = self._alone(design.ratings(attempt, rater))
                except refit.REFUSALS as error:
                    reasons[attempt] = str(error)
        texts = {text: code for code, text in enumerate(dict.fromkeys(["", *reasons.values()]))}
        codes = np.zeros(self.nsim, int)
        codes[list(reasons)] = [texts[text] for text in reasons.values()]
        frame = pd.DataFrame({"accepted": codes == 0})
        frame[["estimate", "lower", "upper"]] = limits
        return frame.assign(reason=pd.Index(list(texts)).take(codes))

    def _alone(self, ratings: pd.DataFrame) -> list[float]:
        scale = None if self.column is None else self.score.scale
        return self.read(refit.like(self.study, ratings, self.study.design, self.recipe, scale))

    def _together(self, design: Candidate, every: list[Candidate]) -> tuple[Any, Answer] | None:
        study, score, sampler = self.study, self.score, design.sampler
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
        self, pilot: Candidate, alike: list[Candidate], latent: bool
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
