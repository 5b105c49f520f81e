"""`gt.bootstrap`: refit ratings drawn from the fit, or resampled from its objects."""

import contextlib
import math

import numpy as np
import pandas as pd

from gtjax.answers import refit, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.scores import Uncertainty
from gtjax.batches import balanced, templates
from gtjax.batches.pilot import MAX_REFITS
from gtjax.batches.templates import Template
from gtjax.declare.batch import Batch
from gtjax.declare.control import Recipe
from gtjax.declare.design import CALL, REPLICATES
from gtjax.engines.strata import array_order
from gtjax.errors import DesignError, FitError, require_choice, whole_number
from gtjax.panel.grouping import Codes, first_rows
from gtjax.panel.panel import Panel
from gtjax.results.bootstrap import Bootstrap
from gtjax.results.fit import Fit
from gtjax.results.study import require_study
from gtjax.runtime import watched
from gtjax_kernels import linalg


def bootstrap(
    fit: Fit, *, nsim: int, seed: int, kind: str = "parametric", chunk: int | None = None
) -> Bootstrap:
    """Refit many panels like this one. Pass the result as `interval=` for percentile intervals.

    Parameters
    ----------
    fit
        An accepted fit.
    nsim, seed
        The number of refits. The same seed gives the same ones on any devices.
    kind
        ``"parametric"`` draws new objects and new levels of every facet, with the same gaps.
        ``"items"`` resamples the objects with all their ratings, within any strata.
    chunk
        Refits to run at once. By default it suits the device's memory.

    Examples
    --------
    >>> import gtjax as gt
    >>> scores = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9]]
    >>> fit = gt.fit(scores, "score", gt.Design("item", ["judge"]))
    >>> frame = gt.reliability(fit, interval=bootstrap(fit, nsim=200, seed=0)).to_frame()
    >>> bool(frame["G_lower"].item() < frame["G"].item() < frame["G_upper"].item())
    True
    """
    require_study(fit)
    if not isinstance(fit, Fit):
        raise DesignError("A Model has no ratings, so it has no sampling error. Use gt.pilot.")
    require_choice(kind, ("parametric", "items"), "kind")
    nsim, seed = whole_number(nsim, "nsim", least=2), whole_number(seed, "seed", least=0)
    if nsim > MAX_REFITS:
        raise DesignError(f"nsim is {nsim:,}; the limit is {MAX_REFITS:,}.")
    if kind == "items" and fit.design.batch:
        raise DesignError('Resampling objects would break up their calls. Use kind="parametric".')
    labelled = any(family.is_discrete for family in fit.families)
    if labelled or fit.layout.grouping is not None:
        panels = _Simulated(fit) if kind == "parametric" else _Resampled(fit)
        draws = _from_ratings(fit, panels, nsim, seed, chunk)
    else:
        draws = {"observed": _from_mean_squares(fit, kind, nsim, seed, chunk)}
    if len(draws["observed"]) < max(nsim / 2, 2):
        raise FitError(
            f"Only {len(draws['observed']):,} of {nsim:,} refits were accepted, too few for an "
            "interval. Use the default interval."
        )
    if labelled and kind == "parametric":
        # The draws scatter about what the latent model implies, which is not quite what was seen.
        implied = Generator.of(fit).study(fit).observed.decomposition.covariances
        draws["observed"] += fit.observed.decomposition.covariances - implied
    return Bootstrap(
        fit, kind, nsim, {s: np.moveaxis(linalg.pack(own), 0, -1) for s, own in draws.items()}
    )


def _from_mean_squares(fit: Fit, kind: str, nsim: int, seed: int, chunk: int | None) -> np.ndarray:
    plan = balanced.plan_of(fit.layout, fit.layout.counts)
    batch = balanced.Batch.of(
        fit.layout, fit.outcomes, refit.recipe_of(fit), None, Uncertainty(None), chunk
    )
    shape = batch.shape(plan, np.zeros((3, len(fit.sources))))
    if kind == "parametric":
        found = batch.drawn(balanced.Sampler(plan, Generator.of(fit), seed), shape, nsim)
    else:
        panel = fit.ratings()
        order, resampler, squares = array_order(panel), _Resampler(panel), []
        for attempt in watched(range(nsim), nsim, "resample"):
            scores = panel.values[resampler.rows(np.random.default_rng([seed, attempt]))[0]]
            # Every object has as many rows, so each drawn one takes the seats of the one it replaces.
            scores = scores[resampler.seats[order]]
            squares.append(plan.mean_squares(scores - scores.mean(axis=0)))
        found = batch.fitted(np.array(squares), np.zeros(nsim, dtype=int), [shape])
    return np.asarray(found.covariances)[found.converged]


def _from_ratings(
    fit: Fit, panels: "_Simulated | _Resampled", nsim: int, seed: int, chunk: int | None
) -> dict[str, np.ndarray]:
    """The accepted refits' covariances on each scale."""
    has_latent, recipe = refit.has_latent(fit), refit.pinned_recipe(fit)

    def random(attempt: int) -> np.random.Generator:
        return np.random.default_rng([seed, attempt])

    scales, accepted = refit.by_scale(fit), np.zeros(nsim, bool)
    drawn = [np.empty((nsim, *own.shape)) for own in scales.values()]
    if templates.is_worthwhile(nsim, chunk):
        template = panels.template(recipe, has_latent, chunk)
        if template and template.problem.layout.sources == fit.sources:
            accepted, drawn = template.covariances(lambda at: panels.values(random(at)), nsim)
    left = np.flatnonzero(~accepted).tolist()
    for attempt in watched(left, len(left), "refit"):
        with contextlib.suppress(*refit.REFUSALS):
            table, scale = panels.table(random(attempt)), None if has_latent else "observed"
            found = refit.like(fit, table, panels.design, recipe, scale)
            if found.decomposition.dimensions == fit.decomposition.dimensions:
                accepted[attempt] = True
                for own, part in zip(drawn, refit.by_scale(found).values(), strict=True):
                    own[attempt] = part
    return {scale: own[accepted] for scale, own in zip(scales, drawn, strict=True)}


class _Simulated:
    """New ratings in the same cells and calls."""

    def __init__(self, fit: Fit) -> None:
        layout, design = fit.layout, fit.design
        if layout.grouping is None:
            objects = np.prod([layout.counts[column] for column in design.closure(design.objects)])
            codes = simulate.rows(fit, round(objects), None)
        else:
            codes = {**layout.grouping.codes, REPLICATES: np.arange(layout.grouping.rows)}
        self.fit, self.rater = fit, simulate.Rater(fit, Generator.of(fit), codes)
        self.ids = {c: codes[c] for c in (*design.columns, *[CALL] * layout.has_calls)}
        self.rated = np.ones((1, 1), bool) if layout.rated is None else layout.rated
        self.design = design.with_batch(Batch(id=CALL) if layout.has_calls else None)

    def values(self, random: np.random.Generator) -> np.ndarray:
        return np.where(self.rated, self.rater.values(random), np.nan)

    def table(self, random: np.random.Generator) -> pd.DataFrame:
        ratings = pd.DataFrame(simulate.outcome_columns(self.fit, self.rater.values(random)))
        return (ratings if self.rated.all() else ratings.where(self.rated)).assign(**self.ids)

    def template(self, recipe: Recipe, latent: bool, chunk: int | None) -> Template | None:
        families, masked = refit.families_of(self.fit), not self.rated.all()
        return Template.of(self.design, self.ids, families, recipe, masked, latent, chunk)


class _Resampler:
    """Draws levels of the last object column with replacement, each within its own stratum."""

    def __init__(self, panel: Panel) -> None:
        design, grouping = panel.design, panel.grouping
        lineage = design.closure(design.objects[-1:])
        unit, units = grouping.groups(lineage)
        self.examples = first_rows(unit, units)
        stratum = grouping.groups(lineage - {design.objects[-1]})[0][self.examples]
        self.by_stratum, peers = np.argsort(stratum, kind="stable"), np.bincount(stratum)
        self.first, self.peers = (np.cumsum(peers) - peers)[stratum], peers[stratum]
        self.order = np.lexsort((grouping.groups(design.columns)[0], unit))
        self.seats, self.sizes = np.argsort(self.order), np.bincount(unit)

    def rows(self, random: np.random.Generator) -> tuple[Codes, Codes]:
        """The drawn rows, and a new label for each one's object."""
        drawn = self.by_stratum[self.first + random.integers(self.peers)]
        sizes, starts = self.sizes[drawn], (np.cumsum(self.sizes) - self.sizes)[drawn]
        shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        return self.order[shifts + np.arange(len(shifts))], np.repeat(np.arange(len(drawn)), sizes)


class _Resampled:
    """The fit's objects, drawn with replacement. On a grid, each takes the seat of one that it replaces."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.panel = fit, fit.ratings()
        (self.ratings, self.design), self.resampler = self.panel.as_table(), _Resampler(self.panel)
        self.seats = templates.seated(self.design, self.panel.grouping)[0]
        self.sizes = [int(codes.max()) + 1 for codes in self.seats]

    def values(self, random: np.random.Generator) -> np.ndarray:
        (rows, labels), axis = (
            self.resampler.rows(random),
            self.design.columns.index(self.design.objects[-1]),
        )
        seats = [codes[rows] for codes in self.seats]
        seats[axis] = self.seats[axis][self.resampler.examples[labels]]
        return templates.on_grid(self.panel.values[rows], seats, self.sizes)

    def table(self, random: np.random.Generator) -> pd.DataFrame:
        rows, labels = self.resampler.rows(random)
        return self.ratings.iloc[rows].assign(**{self.design.objects[-1]: labels})

    def template(self, recipe: Recipe, latent: bool, chunk: int | None) -> Template | None:
        if math.prod(self.sizes) > templates.SPARSEST * len(self.panel.values):
            return None
        families = refit.families_of(self.fit)
        return Template.grid(self.design, self.sizes, families, recipe, latent, chunk)
