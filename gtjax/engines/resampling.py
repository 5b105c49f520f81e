"""Uncertainty of estimates from pairs: a bootstrap over objects, and chi-square over facets."""

import functools
from typing import NamedTuple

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

    def __init__(self, signature: np.ndarray) -> None:
        """Objects are ordered by their `signature`, so that their labels play no part."""
        objects = len(signature)
        rank = np.argsort(
            np.argsort(np.round(signature / (np.abs(signature).max() + 1e-300), 9), kind="stable")
        )
        self.units = min(objects, _MOST_UNITS)
        self.unit = np.random.default_rng(0).permutation(objects)[rank] % self.units
        self.gammas = _exponentials()[: self.units]
        self.means = self.gammas.mean(axis=0)

    def deviations(self, influence: np.ndarray, lead: np.ndarray) -> np.ndarray:
        """Draws of each statistic's error, from its influence by object.

        When a few objects carry the variance, it is itself uncertain. Satterthwaite's degrees of
        freedom for that of the `lead` statistic turn the draws' normal tails into Student's.
        """
        pooled = np.array([np.bincount(self.unit, column, self.units) for column in influence.T])
        df = np.clip(
            2.0 * np.sum(lead**2) ** 2 / (len(lead) * np.var(lead**2) + 1e-300), 4.0, self.units + 3
        )
        weighted = pooled @ self.gammas / self.means - pooled.sum(axis=1, keepdims=True)
        unbiased = (self.units + 1) / (self.units - 1)
        return weighted * np.sqrt(unbiased * df / draws.chi_square(float(df), _TAILS))


def _pseudo_weight(column: int) -> np.ndarray:
    """Draws of an unseen object's weight: exponential, but nothing up to the median."""
    return np.maximum(-np.log(2.0 * draws.uniform(column)), 0.0)


def smooth(
    distance: np.ndarray, unrelated: np.ndarray | float, objects: int, informative: int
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
    return np.outer(influence[np.argmax(gain)], 2.0 * _pseudo_weight(_STRONGEST))


def informative_objects(pairing: Pairing, column: np.ndarray) -> int:
    """The number of objects with any label but the commonest."""
    rated = ~np.isnan(column)
    commonest = np.bincount(column[rated].astype(int)).argmax()
    return len(np.unique(pairing.owner[rated & (column != commonest)]))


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
    outer, raw = ~pairing.inner, within.raw
    loadings, df = likeness.loadings[1:][outer], likeness.df[1:][outer]
    mean_squares = linalg.unpack(loadings @ np.where(outer[:, None], raw, noise))
    halves = linalg.square_root(mean_squares)
    to_sources = np.linalg.inv(loadings[:, outer])
    drawn, roots = within.draws.copy(), within.roots.copy()
    if outer.any():
        ratios = draws.ratios(df, df) - 1.0
        drawn[outer] = raw[outer][:, :, None] + np.einsum(
            "ts,se,sn->ten", to_sources, linalg.pack(halves @ halves.mT), ratios
        )
    wishart = np.zeros((len(raw), raw.shape[1], len(df) * raw.shape[1]))
    wishart[outer] = np.einsum(
        "ts,sef,s->tesf", to_sources, linalg.congruence(halves), np.sqrt(2.0 / df)
    ).reshape(wishart[outer].shape)
    roots[outer] = 0.0
    return Spread(raw, drawn, np.concatenate([roots, wishart], axis=-1))


def assemble(parts: dict[tuple[int, int], Spread], size: int) -> Spread:
    """Estimates for pairs of outcomes as packed matrices; zero for any pair left out."""
    example = next(iter(parts.values()))
    basis = linalg.symmetric_basis(size)
    whole = Spread(*(np.zeros((len(field), len(basis), *field.shape[1:])) for field in example))
    for (a, b), part in parts.items():
        entry = int(np.argmax(basis[:, a, b]))
        for field, own in zip(whole, part, strict=True):
            field[:, entry] = own / basis[entry, a, b]
    return whole


def symmetric(parts: dict[tuple[int, int], np.ndarray], size: int) -> np.ndarray:
    """Components for pairs of outcomes as a matrix for each source; zero for any pair left out."""
    places = np.zeros((len(parts), size, size))
    for place, (a, b) in zip(places, parts, strict=True):
        place[a, b] = place[b, a] = 1.0
    xp = linalg.namespace(*parts.values())
    return xp.tensordot(xp.stack(list(parts.values()), axis=1), places, axes=1)
