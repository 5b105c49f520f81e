"""`gt.pilot`: how large must a pilot be to pin a coefficient down?"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gtjax.answers import grid as grids
from gtjax.answers import refit, scores, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.protocol import Protocol
from gtjax.answers.scores import Score, Uncertainty
from gtjax.batches import balanced
from gtjax.batches.pilot_tables import Pilot
from gtjax.declare.control import Control
from gtjax.declare.design import REPLICATES
from gtjax.errors import DesignError, is_number, proportion, quote, require_choice, whole_number
from gtjax.results.study import Study, require_study
from gtjax.runtime import watched

MAX_PILOTS = 1_000
# Attempts in all: of those that are drawn on the device, and of those fitted in turn.
MAX_ATTEMPTS, MAX_REFITS = 10_000_000, 100_000


class _Design(NamedTuple):
    """One candidate pilot, and the way its attempts are drawn."""

    study: Study
    n_items: int
    counts: dict[str, int]
    seed: tuple[int, int]
    sampler: balanced.Sampler | None

    def ratings(self, attempt: int, generator: Generator) -> pd.DataFrame:
        codes = simulate.rows(self.study, self.n_items, self.counts)
        if self.sampler is None:
            values = simulate.outcomes(
                self.study, generator, codes, np.random.default_rng([*self.seed, attempt])
            )
        else:
            values = dict(zip(self.study.outcomes, self.sampler.ratings(attempt).T, strict=True))
        return pd.DataFrame(simulate.id_columns(self.study, codes) | values)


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

    def refitted(design: _Design, attempt: int) -> tuple[Any, ...]:
        try:
            study = refit.like(fit, design.ratings(attempt, generator), fit.design, recipe, scale)
            answer = scores.single(study, outcome, weights, scale).coefficients(
                target.weights, uncertainty
            )
        except refit.REFUSALS as error:
            return False, math.nan, math.nan, math.nan, str(error)
        return (
            True,
            *(float(field[0, column]) for field in (answer.estimate, answer.lower, answer.upper)),
            "",
        )

    attempts = []
    for design in designs:
        if design.sampler is None:
            rows = [refitted(design, attempt) for attempt in watched(range(nsim), nsim, "attempt")]
            attempts.append(
                pd.DataFrame(rows, columns=["accepted", "estimate", "lower", "upper", "reason"])
            )
            continue
        batch = balanced.Batch.of(fit.layout, fit.outcomes, recipe, score.forms, uncertainty, chunk)
        found = batch.drawn(
            design.sampler, batch.shape(design.sampler.plan, target.weights[0]), nsim
        )
        assert found.answer is not None
        estimate, _, lower, upper = (
            np.where(found.converged, field[:, 0, column], np.nan) for field in found.answer
        )
        reason = pd.Categorical.from_codes(
            np.where(found.converged, 0, 1), ["", "The fit was not accepted."]
        )
        attempts.append(
            pd.DataFrame(
                {
                    "accepted": found.converged,
                    "estimate": estimate,
                    "lower": lower,
                    "upper": upper,
                    "reason": reason,
                }
            )
        )

    sizes = pd.DataFrame(
        [{"n_items": d.n_items} | {f"n_{name}": n for name, n in d.counts.items()} for d in designs]
    )
    per_item = [f"n_{name}" for name in (*fit.design.facets, REPLICATES)]
    sizes["total_ratings"] = sizes["n_items"] * sizes[per_item].prod(axis=1)
    truth = _truth(scores.single(generator.study(fit), outcome, weights, scale), target)[column]
    return Pilot.of(
        fit,
        target,
        uncertainty,
        coefficient,
        width_target,
        assurance,
        sizes.assign(**score.labels, truth=truth),
        attempts,
        lambda row, attempt: designs[row].ratings(attempt, generator),
    )


def _truth(score: Score, target: Protocol) -> np.ndarray:
    return np.asarray(score.coefficients(target.weights, Uncertainty(None)).estimate[0])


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
        designs.append(_Design(study, n_items, above | inner, (seed, row), sampler))
    limit = MAX_ATTEMPTS if all(own.sampler for own in designs) else MAX_REFITS
    if nsim * len(designs) > limit:
        raise DesignError(
            f"That is {nsim * len(designs):,} attempts; the limit here is {limit:,}. Lower nsim."
        )
    return designs
