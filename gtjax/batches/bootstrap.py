"""`gt.bootstrap`: refit ratings drawn from the fit, or resampled from its objects."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import pandas as pd

from gtjax.answers import refit, simulate
from gtjax.answers.generator import Generator
from gtjax.answers.scores import Uncertainty
from gtjax.batches import balanced, seating, templates
from gtjax.batches.drawing import Resampled, Resampler, Simulated, key_of
from gtjax.batches.pilot import MAX_REFITS
from gtjax.batches.templates import Template
from gtjax.declare.batch import Batch
from gtjax.declare.control import Recipe
from gtjax.declare.design import CALL, REPLICATES
from gtjax.errors import DesignError, FitError, require_choice, whole_number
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
    if kind == "items":
        draws = _from_ratings(fit, _ByObjects(fit, seed), nsim, chunk)
    elif labelled or fit.layout.grouping is not None:
        draws = _from_ratings(fit, _Parametric(fit, seed), nsim, chunk)
    else:
        draws = {"observed": _from_mean_squares(fit, nsim, seed, chunk)}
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


def _from_mean_squares(fit: Fit, nsim: int, seed: int, chunk: int | None) -> np.ndarray:
    plan = balanced.plan_of(fit.layout, fit.layout.counts)
    batch = balanced.Batch.of(
        fit.layout, fit.outcomes, refit.recipe_of(fit), None, Uncertainty(None), chunk
    )
    shape = batch.shape(plan, np.zeros((3, len(fit.sources))))
    found = batch.drawn(balanced.Sampler(plan, Generator.of(fit), seed), shape, nsim)
    return np.asarray(found.covariances)[found.converged]


def _from_ratings(
    fit: Fit, attempts: "_Parametric | _ByObjects", nsim: int, chunk: int | None
) -> dict[str, np.ndarray]:
    """The accepted refits' covariances on each scale."""
    has_latent, recipe = refit.has_latent(fit), refit.pinned_recipe(fit)

    scales, accepted = refit.by_scale(fit), np.zeros(nsim, bool)
    drawn = [np.empty((nsim, *own.shape)) for own in scales.values()]
    if templates.is_worthwhile(nsim, chunk):
        template = attempts.template(recipe, has_latent, chunk)
        if template and template.problem.layout.sources == fit.sources:
            accepted, drawn = template.covariances(attempts.panels(), nsim)
    left = np.flatnonzero(~accepted).tolist()
    for attempt in watched(left, len(left), "refit"):
        with contextlib.suppress(*refit.REFUSALS):
            table, scale = attempts.table(attempt), None if has_latent else "observed"
            found = refit.like(fit, table, attempts.design, recipe, scale)
            if found.decomposition.dimensions == fit.decomposition.dimensions:
                accepted[attempt] = True
                for own, part in zip(drawn, refit.by_scale(found).values(), strict=True):
                    own[attempt] = part
    return {scale: own[accepted] for scale, own in zip(scales, drawn, strict=True)}


class _Parametric:
    """New ratings in the same cells and calls."""

    def __init__(self, fit: Fit, seed: int) -> None:
        layout, design = fit.layout, fit.design
        if layout.grouping is None:
            objects = np.prod([layout.counts[column] for column in design.closure(design.objects)])
            codes = simulate.rows(fit, round(objects), None)
        else:
            codes = {**layout.grouping.codes, REPLICATES: np.arange(layout.grouping.rows)}
        self.fit, self.simulated = fit, Simulated.of(fit, Generator.of(fit), codes, key_of(seed))
        if layout.rated is not None:
            self.simulated = replace(self.simulated, rated=layout.rated)
        self.ids = {c: codes[c] for c in (*design.columns, *[CALL] * layout.has_calls)}
        self.design = design.with_batch(Batch(id=CALL) if layout.has_calls else None)

    def table(self, attempt: int) -> pd.DataFrame:
        return pd.DataFrame(
            self.ids | simulate.outcome_columns(self.fit, self.simulated.values(attempt))
        )

    def panels(self) -> Simulated:
        return self.simulated

    def template(self, recipe: Recipe, latent: bool, chunk: int | None) -> Template | None:
        families, masked = refit.families_of(self.fit), not self.simulated.rated.all()
        return Template.of(self.design, self.ids, families, recipe, masked, latent, chunk)


class _ByObjects:
    """The fit's objects with all their ratings, drawn with replacement."""

    def __init__(self, fit: Fit, seed: int) -> None:
        self.fit, self.panel = fit, fit.ratings()
        self.ratings, self.design = self.panel.as_table()
        self.resampler, owner = Resampler.of(self.panel, key_of(seed)), self.panel.objects[0]
        self.by_object, self.rows = np.argsort(owner, kind="stable"), np.bincount(owner)
        self.seats = seating.seated(self.design, self.panel.grouping)[0]
        self.sizes = seating.sizes_of(self.seats)

    def table(self, attempt: int) -> pd.DataFrame:
        drawn = self.resampler.drawn(attempt)
        sizes, starts = self.rows[drawn], (np.cumsum(self.rows) - self.rows)[drawn]
        shifts = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        labels = {self.design.objects[-1]: np.repeat(np.arange(len(drawn)), sizes)}
        return self.ratings.iloc[self.by_object[shifts + np.arange(len(shifts))]].assign(**labels)

    def panels(self) -> Resampled:
        return Resampled.of(self.panel, self.resampler, self.seats, self.sizes)

    def template(self, recipe: Recipe, latent: bool, chunk: int | None) -> Template | None:
        if math.prod(self.sizes) > seating.SPARSEST * len(self.panel.values):
            return None
        families, masked = refit.families_of(self.fit), not self.panel.is_complete
        return Template.grid(self.design, self.sizes, families, recipe, latent, chunk, masked)
