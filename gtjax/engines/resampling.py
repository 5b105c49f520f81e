"""Uncertainty of estimates from pairs: a bootstrap over objects, and chi-square over facets."""

import functools
from typing import Any, NamedTuple

import numpy as np

from gtjax.engines.moments import Likeness
from gtjax.engines.pairing import Pairing
from gtjax.results import draws
from gtjax.results.draws import DRAWS
from gtjax_kernels import linalg

# More objects than this are resampled in as many random groups.
_MOST_UNITS = 2048
# Columns of the Latin hypercube that the strata leave free.
_TAILS, _UNLIKE, _ALIKE, _STRONGEST = 1000, 1001, 1002, 1003


@functools.cache
def _exponentials() -> np.ndarray:
    return np.random.default_rng(0).standard_exponential((_MOST_UNITS, DRAWS))


class Bootstrap:
    """Dirichlet weights on objects (Rubin, 1981), applied to linearised statistics."""

    def __init__(self, signature: np.ndarray, pairing: Pairing) -> None:
        """Objects are ordered by their `signature`, so that their labels play no part."""
        xp, self.pairing, size = pairing.xp, pairing, len(signature)

        def ranks(keys: np.ndarray) -> np.ndarray:
            return linalg.ranks(xp.where(pairing.is_rated, keys, np.inf))

        self.unit = ranks(xp.round(signature / (xp.abs(signature).max() + 1e-300), 9))
        if size > _MOST_UNITS:
            lots = xp.asarray(np.random.default_rng(0).random(size))[self.unit]
            self.unit = (
                xp.where(pairing.objects > _MOST_UNITS, ranks(lots), self.unit) % _MOST_UNITS
            )
        self.units, self.gammas = xp.minimum(pairing.objects, _MOST_UNITS), _exponentials()[:size]
        self.means = (np.arange(len(self.gammas)) < self.units) / self.units @ self.gammas

    def deviations(self, influence: np.ndarray, lead: np.ndarray) -> np.ndarray:
        """Draws of each statistic's error, from its influence by object.

        When a few objects carry the variance, it is itself uncertain. Satterthwaite's degrees of
        freedom for that of the `lead` statistic turn the draws' normal tails into Student's.
        """
        xp, pooled = self.pairing.xp, linalg.totals(self.unit, influence, len(self.gammas)).T
        scatter = self.pairing.objects * xp.var(lead**2, where=self.pairing.is_rated)
        df = xp.clip(2.0 * xp.sum(lead**2) ** 2 / (scatter + 1e-300), 4.0, self.units + 3)[None]
        weighted = pooled @ self.gammas / self.means - pooled.sum(axis=1, keepdims=True)
        unbiased = (self.units + 1) / (self.units - 1)
        return weighted * xp.sqrt(unbiased * draws.ratios(df, df, _TAILS))


def _pseudo_weight(column: int) -> np.ndarray:
    """Draws of an unseen object's weight: exponential, but nothing up to the median."""
    return np.maximum(-np.log(2.0 * draws.uniform(column)), 0.0)


def smooth(
    distance: np.ndarray, unrelated: np.ndarray | float, objects: Any, informative: Any
) -> np.ndarray:
    """Add two pseudo-objects to draws of how far apart an object's ratings are.

    A bootstrap cannot imagine what it has not seen. One has unrelated ratings, which matters when
    none disagree. The other is unanimous in a rare label, which matters when only a few
    `informative` objects have one.
    """
    unlike, alike = _pseudo_weight(_UNLIKE), _pseudo_weight(_ALIKE)
    distance = distance + (unrelated - distance) * unlike / (objects + unlike)
    return distance * informative / (informative + alike)


def another_like_the_strongest(influence: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Draws of what an unseen object would add, twice as strong as the one that most raises G.

    When a label is rare, a few objects carry its variance, and a sample that lacks the strongest
    understates both that variance and its error.
    """
    # Rounded, so that objects that tie are not told apart by the last digit.
    strongest = (gain / (abs(gain).max() + 1e-300)).round(9).argmax()
    return influence[strongest][:, None] * 2.0 * _pseudo_weight(_STRONGEST)


def informative_objects(pairing: Pairing, a: int) -> Any:
    """The number of objects with any label but the commonest."""
    xp, column = pairing.xp, pairing.panel.values[:, a]
    rarer = ~xp.isnan(column) & (column != pairing.label_counts(a).argmax())
    return (linalg.totals(pairing.owner, rarer.astype(float), len(pairing.is_rated)) > 0).sum()


class Spread(NamedTuple):
    """Packed components with their uncertainty.

    `roots` are independent deviations whose outer products sum to the sampling covariance.
    """

    raw: np.ndarray
    draws: np.ndarray
    roots: np.ndarray

    @property
    def vcov(self) -> np.ndarray:
        flat = self.roots.reshape(self.raw.size, -1)
        return flat @ flat.T


def with_facets(within: Spread, noise: np.ndarray, pairing: Pairing, likeness: Likeness) -> Spread:
    """Replace the outer sources' part of an object bootstrap, which holds their levels fixed.

    An outer stratum's mean square is a scaled chi-square. Besides its sources it holds the
    sampling error of the levels' means, which the inner rows of `noise` give.
    """
    xp, outer, raw = pairing.xp, ~pairing.inner, within.raw
    if not outer.any():
        return within
    loadings, df = likeness.loadings[1:][outer], likeness.df[1:][outer]
    halves = linalg.square_root(linalg.unpack(loadings @ xp.where(outer[:, None], raw, noise)))
    to_sources = np.eye(len(raw))[:, outer] @ xp.linalg.inv(loadings[:, outer])
    spread = to_sources[:, None, :] * linalg.pack(halves @ halves.mT).T
    drawn = raw[:, :, None] + spread @ (draws.ratios(df, df) - 1.0)
    wishart = xp.einsum("ts,sef,s->tesf", to_sources, linalg.congruence(halves), (2.0 / df) ** 0.5)
    roots = [xp.where(outer[:, None, None], 0.0, within.roots), wishart.reshape(*raw.shape, -1)]
    return Spread(
        raw, xp.where(outer[:, None, None], drawn, within.draws), xp.concatenate(roots, axis=-1)
    )


def assemble(parts: dict[tuple[int, int], Spread], size: int) -> Spread:
    """Estimates for pairs of outcomes as packed matrices; zero for any pair left out."""
    example = next(iter(parts.values()))
    xp, nothing = linalg.namespace(*example), Spread(*(np.zeros(f.shape) for f in example))
    entries = [
        [field * (1.0 if a == b else 2.0**0.5) for field in parts.get((a, b), nothing)]
        for b in range(size)
        for a in range(b + 1)
    ]
    return Spread(*(xp.stack(field, axis=1) for field in zip(*entries, strict=True)))


def symmetric(parts: dict[tuple[int, int], np.ndarray], size: int) -> np.ndarray:
    """Components for pairs of outcomes as a matrix for each source; zero for any pair left out."""
    places = np.zeros((len(parts), size, size))
    for place, (a, b) in zip(places, parts, strict=True):
        place[a, b] = place[b, a] = 1.0
    xp = linalg.namespace(*parts.values())
    return xp.tensordot(xp.stack(list(parts.values()), axis=1), places, axes=1)
