"""`gt.pilot`: how large must a pilot be to pin a coefficient down?"""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gtjax.answers import grid as grids
from gtjax.answers import refit, scores, simulate
from gtjax.answers.consistency import consistency
from gtjax.answers.generator import Generator
from gtjax.answers.protocol import Protocol, require_keywords
from gtjax.answers.scores import Uncertainty
from gtjax.batches import balanced
from gtjax.batches.attempts import Candidate, Refits
from gtjax.batches.pilot_tables import Pilot
from gtjax.declare.control import Control
from gtjax.declare.design import REPLICATES
from gtjax.errors import DesignError, is_number, proportion, quote, require_choice, whole_number
from gtjax.results.study import Study, require_study

MAX_PILOTS = 1_000
# Attempts in all: of those that need only mean squares, and of those that need ratings.
MAX_ATTEMPTS, MAX_REFITS = 10_000_000, 100_000


def pilot(
    fit: Study,
    grid: Any,
    *,
    nsim: int,
    seed: int,
    coefficient: str = "G",
    cut: float | None = None,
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
    coefficient, cut
        ``"G"``, ``"Phi"``, or ``"consistency"`` with any pass mark.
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
    require_choice(coefficient, ("G", "Phi", "consistency"), "coefficient")
    if cut is not None and coefficient != "consistency":
        raise DesignError(
            'cut= is the pass mark of coefficient="consistency". Set that, or leave it out.'
        )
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
    column = {"G": 0, "Phi": 1}.get(coefficient)
    designs = _candidates(fit, grid, generator, seed, nsim, needs_ratings=column is None)

    def read(study: Study) -> list[float]:
        if column is not None:
            own = scores.single(study, outcome, weights, scale)
            estimate, _, *limits = own.coefficients(target.weights, uncertainty)
            return [float(field[0, column]) for field in (estimate, *limits)]
        # The final panel and its universe are the target's, whatever this pilot's counts.
        final: dict[str, Any] = question | {
            "counts": target.whole_counts(),
            "fixed": None,
            "universe": target.universe,
        }
        found = consistency(
            study,
            cut=cut,
            outcome=score.outcome,
            weights=weights,
            scale=scale,
            level=level,
            interval=interval,
            **final,
        )
        row = found.to_frame().set_index("outcome").loc[score.outcome]
        return [row[f"consistency{suffix}"] for suffix in ("", "_lower", "_upper")]

    truth = read(generator.study(fit))[0]
    refits = Refits(fit, recipe, score, target.weights, column, read, uncertainty, nsim, chunk)
    attempts = [refits.attempts(design, designs) for design in designs]

    sizes = pd.DataFrame(
        [{"n_items": d.n_items} | {f"n_{name}": n for name, n in d.counts.items()} for d in designs]
    )
    per_item = [f"n_{name}" for name in (*fit.design.facets, REPLICATES)]
    sizes["total_ratings"] = sizes["n_items"] * sizes[per_item].prod(axis=1)
    return Pilot.of(
        fit,
        target,
        uncertainty,
        coefficient,
        width_target,
        assurance,
        sizes.assign(**score.labels, truth=truth),
        attempts,
        lambda row, attempt: next(designs[row].ratings([attempt])),
    )


def _candidates(
    study: Study, grid: Any, generator: Generator, seed: int, nsim: int, needs_ratings: bool
) -> list[Candidate]:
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
    plain = not (
        needs_ratings or design.batch or any(family.is_discrete for family in study.families)
    )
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
        designs.append(Candidate(study, generator, n_items, above | inner, (seed, row), sampler))
    limit = MAX_ATTEMPTS if all(own.sampler for own in designs) else MAX_REFITS
    if nsim * len(designs) > limit:
        raise DesignError(
            f"That is {nsim * len(designs):,} attempts; the limit here is {limit:,}. Lower nsim."
        )
    return designs
