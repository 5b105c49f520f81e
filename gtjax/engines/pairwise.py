"""Latent components of binary and ordinal outcomes: an ANOVA of polychoric correlations."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gtjax.declare import latent
from gtjax.engines import resampling
from gtjax.engines.observed import Observed
from gtjax.engines.resampling import Spread
from gtjax.runtime import compiled, on_host
from gtjax_kernels import linalg, pairs
from gtjax_kernels.pairs import Labels, Mixture

# A logistic latent score's shape depends on the share of it that is noise, which is being estimated.
_LOGIT_PASSES = 3
# In cells of all the tables, times the parts of their latent mixtures.
_WORTH_COMPILING = 100_000

_polychoric = compiled(pairs.polychoric)


class _Latent(NamedTuple):
    """One outcome's latent score, with unit variance inside each bin of conditions."""

    margins: Labels
    severities: np.ndarray  # Of each feature's bin.
    thresholds: np.ndarray
    slope: Any  # Of the mean observed score in the latent one.


class Pairwise:
    """Estimates for every outcome, in working units.

    Gaussian and categorical outcomes keep their observed components. By Stein's lemma, a Gaussian
    score's covariance with a latent one is that with its label's score, over the label's slope.
    """

    def __init__(self, observed: Observed) -> None:
        self.observed, self.pairing, self.families = observed, observed.pairing, observed.families
        self.xp = observed.pairing.xp
        self.latents: dict[int, _Latent] = {}
        self.fits: dict[tuple[int, int], Any] = {}
        self._passes: dict[int, list[np.ndarray]] = {}
        for a, family in enumerate(self.families):
            if family.name in ("binary", "ordinal"):
                self._fit_own(a)
        for a, b in observed.tables:
            if a != b and {a, b} <= set(self.latents):
                self.fits[a, b] = self._polychoric(
                    a, b, self.latents[a].margins, self.latents[b].margins
                )
        self.slopes = self.xp.array(
            [self.latents[a].slope if a in self.latents else 1.0 for a in range(len(self.families))]
        )

    @functools.cached_property
    def raw(self) -> np.ndarray:
        """Unconstrained covariances by source."""
        parts = {
            (a, b): self._components(a, b, self.fits[a, b].angle[:, None])[:, 0]
            if (a, b) in self.fits
            else moments.components / (self.slopes[a] * self.slopes[b])
            for (a, b), moments in self.observed.moments.items()
        }
        return resampling.symmetric(parts, len(self.families))

    def spread(self) -> Spread:
        """The packed components, with the uncertainty from objects and from facets."""
        rescaled = {
            (a, b): Spread(*(field / (self.slopes[a] * self.slopes[b]) for field in part))
            for (a, b), part in self.observed.conditional.items()
        }
        size = len(self.families)
        within = resampling.assemble(
            rescaled | {pair: self._bootstrapped(*pair) for pair in self.fits}, size
        )
        # A judge's threshold is as noisy as its labels are, not as their latent scores would be.
        noise = resampling.assemble(rescaled, size).raw
        return resampling.with_facets(within, noise, self.pairing, self.observed.likeness)

    def _polychoric(self, a: int, b: int, one: Labels, other: Labels) -> Any:
        tables = self.observed.tables[a, b].reshape(-1, *one.counts.shape, *other.counts.shape)
        work = tables.size * len(one.latent.weights) * len(other.latent.weights)
        arguments = self.xp.maximum(tables, 0.0), one, other
        if work > _WORTH_COMPILING:
            return _polychoric(*arguments, optimise=True)
        return on_host(pairs.polychoric)(*arguments)

    def _fit_own(self, a: int) -> None:
        family, features = self.families[a], self.pairing.features[a]
        counts, noise = self.pairing.margins(a).reshape(features.bins, -1), 0.0
        passes = []
        for _ in range(_LOGIT_PASSES if family.link == "logit" else 1):
            margins = Labels(
                counts, Mixture.of(str(family.link), 1.0 - noise, noise / family.noise_variance)
            )
            self.fits[a, a] = self._polychoric(a, a, margins, margins)
            self.latents[a] = _latent(
                margins, self.fits[a, a].thresholds, self.xp.diff(features.score[: counts.shape[1]])
            )
            passes.append(self._components(a, a, self.fits[a, a].angle[:, None])[:, 0])
            noise = passes[-1][-1].clip(0.0, 1.0)
        self._passes[a] = passes

    def _fed_back(self, a: int, changes: np.ndarray) -> np.ndarray:
        """Changes in a logit outcome's components, once its latent shape has followed the noise.

        The last passes give the components' slope in the assumed noise, by a secant.
        """
        if len(self._passes[a]) < 3:
            return changes
        first, second, third = self._passes[a][-3:]
        xp, step = self.xp, second[-1].clip(0, 1) - first[-1].clip(0, 1)
        slopes = xp.clip((third - second) / xp.where(abs(step) < 1e-6, np.inf, step), -0.5, 0.5)
        return changes + xp.outer(slopes, changes[-1]) / (1.0 - slopes[-1])

    def _components(self, a: int, b: int, angles: np.ndarray) -> np.ndarray:
        """Components for each column of angles. A pair's covariance includes that of its bins."""
        xp, tables = self.xp, self.observed.tables[a, b]
        covariances = self.fits[a, b].largest * xp.cos(angles)
        first, second = self.latents[a].severities, self.latents[b].severities
        products = xp.outer(first, second)
        if a == b:
            products = -((first[:, None] - first[None, :]) ** 2) / 2
            covariances = xp.concatenate([covariances[:-1], xp.ones_like(covariances[-1:])])
        between = xp.tensordot(tables, products) / xp.maximum(tables.sum(axis=(1, 2)), 1e-300)
        return self.observed.moments[a, b].solver @ (covariances + between[:, None])

    def _bootstrapped(self, a: int, b: int) -> Spread:
        xp, pairing, fit = self.xp, self.pairing, self.fits[a, b]
        kinds, solver = len(fit.angle), self.observed.moments[a, b].solver
        influence = pairing.influence(a, b, fit.by_table.reshape(self.observed.tables[a, b].shape))
        for outcome, slopes in zip((a, b), fit.by_margin, strict=True):
            influence += pairing.margin_influence(outcome, slopes.reshape(kinds, -1))
        influence -= pairing.is_rated[:, None] * influence.sum(axis=0) / pairing.objects
        if a == b:
            influence *= np.arange(kinds) < kinds - 1
        roots = solver @ (influence * -fit.largest * xp.sin(fit.angle)).T
        angles = fit.angle[:, None] + self.observed.bootstrap.deviations(influence, roots[-1])
        angles = xp.clip(angles, pairs.SMALLEST_ANGLE, np.pi)
        if a == b:
            informative = resampling.informative_objects(pairing, a)
            smoothed = resampling.smooth(angles, np.pi / 2, pairing.objects, informative)
            angles = xp.where(pairing.inner_kinds[:, None], smoothed, angles)
        raw, drawn = self.raw[:, a, b], self._components(a, b, angles)
        if a != b:
            return Spread(raw, drawn, roots)
        drawn = raw[:, None] + self._fed_back(a, drawn - raw[:, None])
        return Spread(raw, drawn, self._fed_back(a, roots))

    def stretch(self, covariances: np.ndarray) -> np.ndarray:
        """The factor for each outcome that gives a latent residual its link's variance."""
        residual = self.xp.maximum(self.xp.linalg.diagonal(covariances[-1]), 1e-6)
        links = np.array([family.noise_variance for family in self.families])
        return self.xp.where(
            np.isin(range(len(links)), list(self.latents)), (links / residual) ** 0.5, 1.0
        )

    def coef(self, stretch: np.ndarray) -> list[np.ndarray]:
        """Each outcome's thresholds or intercept in its link's units; otherwise its observed means."""
        return [
            latent.thresholds(family, self.latents[a].thresholds * stretch[a])
            if a in self.latents
            else self.observed.means(a)
            for a, family in enumerate(self.families)
        ]

    def in_link_units(self, spread: Spread, covariances: np.ndarray) -> Spread:
        """Rescale each draw by its own residual, and the roots to first order."""
        xp, drawn = self.xp, linalg.unpack(spread.draws.transpose(0, 2, 1))
        factors = self.stretch(drawn)
        drawn = linalg.pack(drawn * factors[:, :, None] * factors[:, None, :]).transpose(0, 2, 1)
        factor, roots = self.stretch(covariances), linalg.unpack(spread.roots.transpose(0, 2, 1))
        cut = np.isin(np.arange(len(factor)), list(self.latents))
        relative = cut * xp.linalg.diagonal(roots[-1]) / xp.maximum(xp.diag(covariances[-1]), 1e-6)
        roots = roots - covariances[:, None] * (relative[:, :, None] + relative[:, None, :]) / 2
        units = xp.outer(factor, factor)
        roots = linalg.pack(roots * units).transpose(0, 2, 1)
        held = np.outer(np.eye(len(roots))[-1], linalg.pack(np.diag(cut.astype(float)))) > 0
        return Spread(linalg.pack(covariances * units), drawn, roots * ~held[:, :, None])


def _latent(margins: Labels, cuts: np.ndarray, steps: np.ndarray) -> _Latent:
    """Split the bins' thresholds into shared ones and a severity for each bin."""
    xp = linalg.namespace(cuts)
    counts, density = margins.counts, margins.latent.density(cuts)
    sizes = counts.sum(axis=1, keepdims=True)
    below = xp.cumsum(counts, axis=1)[:, :-1] + 0.25
    precision = (sizes + 1e-9) * density**2 * (sizes + 0.5) ** 2 / (below * (sizes + 0.5 - below))
    bins, levels = cuts.shape
    design = np.hstack(
        [np.tile(np.eye(levels), (bins, 1)), -np.repeat(np.eye(bins), levels, axis=0)]
    )
    root = xp.sqrt(precision).ravel()
    solution = xp.linalg.lstsq(design * root[:, None], cuts.ravel() * root)[0]
    centre = xp.average(solution[levels:], weights=sizes[:, 0])
    thresholds = linalg.running_maximum(solution[:levels] - centre) + 1e-6 * np.arange(levels)
    slope = xp.average(density @ steps, weights=sizes[:, 0])
    return _Latent(margins, xp.repeat(solution[levels:] - centre, levels + 1), thresholds, slope)
