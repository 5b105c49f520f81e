"""A pilot's attempts: how each is drawn, fitted and recorded."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.answers import refit, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.scores import Score, Uncertainty
from gtjax.batches import balanced, seating, templates
from gtjax.batches.drawing import Simulated, key_of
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

    def rows(self) -> dict[str, np.ndarray]:
        return simulate.rows(self.study, self.n_items, self.counts)

    def simulated(self, codes: dict[str, np.ndarray]) -> Simulated:
        return Simulated.of(self.study, self.generator, codes, key_of(*self.seed))

    def ratings(self, attempts: Iterable[int]) -> Iterator[pd.DataFrame]:
        """The table of each of these attempts."""
        codes = self.rows()
        ids = simulate.id_columns(self.study, codes)
        values = self.sampler.ratings if self.sampler else self.simulated(codes).values
        for attempt in attempts:
            yield pd.DataFrame(ids | simulate.outcome_columns(self.study, values(attempt)))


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
            for attempt, ratings in watched(
                zip(left, design.ratings(left), strict=True), len(left), "attempt"
            ):
                try:
                    limits[attempt] = self._alone(ratings)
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
        codes, families = design.rows(), refit.families_of(study)
        panels, latent = design.simulated(codes), score.scale == "latent"
        if len(alike) == 1:
            ids, seats = simulate.id_columns(study, codes), None
            template = Template.of(
                study.design, ids, families, self.recipe, False, latent, self.chunk
            )
        else:
            sizes, seats = _shared_grid(design, codes, alike)
            template = Template.grid(study.design, sizes, families, self.recipe, latent, self.chunk)
        if template is None or template.problem.layout.sources != study.sources:
            return None
        panels = panels if seats is None else panels.on_grid(seats, template.problem.panel)
        answers = template.answers(
            panels, self.nsim, [score.weights], self.uncertainty, self.weights
        )
        return answers.sound, answers.answer


def _shared_grid(
    pilot: Candidate, codes: dict[str, np.ndarray], alike: list[Candidate]
) -> tuple[list[int], np.ndarray]:
    """The sizes of the grid that holds this pilot and others like it, and the seat of each row."""
    design = pilot.study.design
    labels = {column: (codes[column], int(codes[column].max()) + 1) for column in design.columns}
    seats = seating.seated(design, Grouping.of(design, labels))[0]
    sizes, axis = seating.sizes_of(seats), seating.object_axis(design)
    strata = math.prod(pilot.counts.get(column, 1) for column in design.closure(design.objects))
    objects = [-(-own.n_items // strata) for own in alike]
    padded = seating.padded_objects(objects, math.prod(sizes) // sizes[axis])
    sizes[axis] = int(padded[alike.index(pilot)])
    return sizes, np.asarray(np.ravel_multi_index(seats, sizes))
