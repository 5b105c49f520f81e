"""Labels as cuts of correlated latent scores: what a pair of them shows, and the reverse."""

import math
import statistics
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtjax_kernels import flow, linalg

# Each link's noise as a mixture of normals: weights, then standard deviations. The logistic's
# distribution function is matched to 5e-5 (Monahan & Stefanski, 1992).
NOISE_MIXTURES = {
    "probit": np.array([[1.0], [1.0]]),
    "logit": np.array([[0.25220158, 0.58522506, 0.16257336], [1.10140497, 1.73074170, 2.74696654]]),
}
# Unanimous judges would reach a correlation of one, and an infinite latent variance.
SMALLEST_ANGLE = 0.01
_LARGEST_ANGLE = 2.8
# A pair of labels rarer than this gets no more weight for it, so a few gross errors cannot rule.
_RARE = 1e-5
_NEWTON_STEPS = 6

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)


def normal_cdf(x: Any) -> Any:
    erfc = jax.lax.erfc if linalg.namespace(x) is jnp else np.vectorize(math.erfc, otypes=[float])
    return 0.5 * erfc(-x * math.sqrt(0.5))


def normal_quantile(chance: Any) -> Any:
    if linalg.namespace(chance) is jnp:
        return jax.lax.erf_inv(2.0 * chance - 1.0) * math.sqrt(2.0)
    return np.vectorize(statistics.NormalDist().inv_cdf, otypes=[float])(chance)


def _sheppard(first: Any, second: Any, correlation: Any) -> tuple[Any, Any]:
    """The terms of `excess` along a last axis, and the correlation at each."""
    xp = linalg.namespace(first, second, correlation)
    along, correlation = (None,) * correlation.ndim, xp.clip(correlation, -1.0, 1.0)[..., None]
    top = correlation / (1.0 + xp.sqrt(xp.maximum(1.0 - correlation**2, 1e-300)))
    tangent = top * ((_NODES + 1.0) / 2.0)[along]
    slope = 2.0 / (1.0 + tangent**2)
    weights, sine = slope * top * _WEIGHTS[along] / (4.0 * math.pi), tangent * slope
    return weights * _bell(first[..., None], second[..., None], sine), sine


def _bell(h: Any, k: Any, correlation: Any) -> Any:
    exponent = (2.0 * h * k * correlation - (h**2 + k**2)) / (2.0 - 2.0 * correlation**2)
    return linalg.namespace(exponent).exp(exponent)


def excess(first: Any, second: Any, correlation: Any) -> Any:
    """P(X <= first, Y <= second) for standard normals, less what independence would give.

    This is Sheppard's integral over the angle whose sine is the correlation, taken in the tangent
    of half that angle, which needs no trigonometry. It is also the covariance of the two
    indicators. The arguments have one rank, and broadcast.
    """
    return _sheppard(first, second, correlation)[0].sum(axis=-1)


class Mixture(NamedTuple):
    """A latent score as a mixture of centred normals."""

    weights: Float[Any, " part"]
    spreads: Float[Any, " part"]

    @classmethod
    def of(cls, link: str, effects: float, noise: float = 1.0) -> "Mixture":
        """Normal effects with this variance, plus the link's noise with its variance so scaled."""
        weights, spreads = NOISE_MIXTURES[link]
        return cls(weights, (effects + noise * spreads**2) ** 0.5)

    def density(self, at: Any) -> Any:
        spreads = self.spreads[(None,) * at.ndim]
        bells = linalg.namespace(at, spreads).exp(-0.5 * (at[..., None] / spreads) ** 2)
        return (bells / spreads) @ self.weights / math.sqrt(2 * math.pi)

    def cdf(self, at: Any) -> Any:
        return normal_cdf(at[..., None] / self.spreads[(None,) * at.ndim]) @ self.weights


class Joint:
    """Two latent scores that share normal effects with this covariance, at a cut in each."""

    def __init__(
        self, first: Any, second: Any, covariance: Any, one: Mixture, other: Mixture
    ) -> None:
        along = (None,) * covariance.ndim
        self.left, self.right = one.spreads[:, None][along], other.spreads[None, :][along]
        self.weights = (one.weights[:, None] * other.weights[None, :])[along]
        self.h, self.k = first[..., None, None] / self.left, second[..., None, None] / self.right
        self.correlation = covariance[..., None, None] / (self.left * self.right)

    def excess(self) -> Any:
        return self._mixed(excess(self.h, self.k, self.correlation))

    def by_covariance(self) -> Any:
        """The slope of the excess, which is the joint density (Plackett, 1954)."""
        scale = 2 * math.pi * self.left * self.right * (1.0 - self.correlation**2) ** 0.5
        return self._mixed(_bell(self.h, self.k, self.correlation) / scale)

    def by_cuts(self) -> tuple[Any, Any]:
        """Its slopes in the two cuts."""
        terms, sine = _sheppard(self.h, self.k, self.correlation)
        level, tilted = ((terms * (sine**power / (1.0 - sine**2))).sum(axis=-1) for power in (0, 1))
        return (
            self._mixed((self.k * tilted - self.h * level) / self.left),
            self._mixed((self.h * tilted - self.k * level) / self.right),
        )

    def _mixed(self, parts: Any) -> Any:
        return (parts * self.weights).sum(axis=(-2, -1))


class Margins:
    """Counts of each label in each bin of conditions, as thresholds on a latent score.

    Half a rating, spread like the whole, keeps a one-label judge's thresholds finite.
    """

    def __init__(self, counts: Float[Any, "bin level"], latent: Mixture) -> None:
        xp, levels = linalg.namespace(counts), counts.shape[1]
        # In a trace, a declared label may not occur at all.
        self.total = counts.sum()
        self.shares = xp.maximum(counts.sum(axis=0, keepdims=True), 1e-3) / self.total
        smoothed = counts + 0.5 * self.shares
        self.sizes, self.below = smoothed.sum(axis=1, keepdims=True), np.tri(levels - 1, levels)
        self.chances, self.latent = smoothed / self.sizes, latent
        below = self.chances @ self.below.T
        self.cuts = normal_quantile(below) * latent.spreads.min()
        if len(latent.weights) > 1:
            self.cuts = flow.fold(
                lambda cuts, _: cuts - (latent.cdf(cuts) - below) / latent.density(cuts),
                self.cuts,
                np.arange(_NEWTON_STEPS),
            )

    def to_counts(
        self, by_cuts: Float[Any, "bin cut"], by_chances: Float[Any, "bin level"]
    ) -> Float[Any, "bin level"]:
        """Slopes in the cuts and the chances, as slopes in the counts."""
        slopes = by_chances + (by_cuts / self.latent.density(self.cuts)) @ self.below
        slopes = (slopes - (slopes * self.chances).sum(axis=1, keepdims=True)) / self.sizes
        pooled = slopes.sum(axis=0, keepdims=True)
        return slopes + 0.5 * (pooled - (pooled * self.shares).sum()) / self.total


class Labels(NamedTuple):
    """An outcome's counts of each label in each bin, and the latent score behind them."""

    counts: Float[Any, "bin level"]
    latent: Mixture


class Polychoric(NamedTuple):
    """Latent covariances as `largest * cos(angle)`, and each angle's slope in every count."""

    angle: Float[Array, " kind"]
    largest: Float[Array, ""]
    by_table: Float[Array, "kind bin level other_bin other_level"]
    by_margin: tuple[Float[Array, "kind bin level"], Float[Array, "kind other_bin other_level"]]
    thresholds: Float[Array, "bin cut"]  # Of the first outcome.


def polychoric(
    tables: Float[Array, "kind bin level other_bin other_level"], one: Labels, other: Labels
) -> Polychoric:
    """The latent covariance that best explains each kind of pair's table of labels.

    Thresholds come from the margins, each bin its own (Olsson's two-step estimator, 1979). The
    chance of disagreeing is nearly linear in the angle even near a correlation of one, which makes
    the angle the scale on which to search and to resample.
    """
    xp = linalg.namespace(tables, one.counts, other.counts)
    largest = one.latent.spreads.min() * other.latent.spreads.min()
    first, second = Margins(*one), Margins(*other)
    rows, columns = first.chances[:, :, None, None], second.chances[None, None]

    def joint(angle: Any) -> Joint:
        covariance = (largest * xp.cos(angle)).reshape(1, 1, 1, 1)
        cuts = first.cuts[:, :, None, None], second.cuts[None, None]
        return Joint(*cuts, covariance, one.latent, other.latent)

    # A cell's chance is a difference of those at its corners, along each outcome's labels.
    down, across = (np.eye(n, n - 1) - np.eye(n, n - 1, -1) for n in tables.shape[2::2])

    def spread(values: Any, left: np.ndarray, right: np.ndarray) -> Any:
        return ((values @ right.T).swapaxes(1, 3) @ left.T).swapaxes(1, 3)

    def solve(table: Any) -> tuple[Any, Any, tuple[Any, Any]]:
        pairs = table.sum(axis=(1, 3), keepdims=True)

        def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
            """Fisher scoring, inside a bracket that shrinks."""
            angle, low, high, _, _, count = state
            corners = joint(angle)
            chance = spread(corners.excess(), down, across) + rows * columns
            slope = spread(corners.by_covariance(), down, across) * (-largest * xp.sin(angle))
            weight = slope / (xp.maximum(chance, 0.0) + _RARE)
            weight -= (weight * chance).sum(axis=(1, 3), keepdims=True)
            weight /= (pairs * weight * slope).sum() + 1e-300
            change = (table * weight).sum()
            low, high = flow.choose(change > 0, (angle, high), (low, angle))
            trial = xp.minimum(xp.maximum(angle + change, SMALLEST_ANGLE), _LARGEST_ANGLE)
            inside = (trial >= low) & (trial <= high) & (count % 8 < 7)
            trusted = inside | ((abs(change) < 1e-4) & (count < 20))
            moved = flow.choose(trusted, trial, (low + high) / 2.0)
            return moved, low, high, abs(moved - angle), weight, count + 1

        ends = (xp.asarray(value) for value in (1.0, SMALLEST_ANGLE, _LARGEST_ANGLE, 1.0))
        angle, _, _, _, weight, _ = flow.repeat(
            lambda state: (state[3] > 1e-9) & (state[5] < 200),
            step,
            (*ends, xp.zeros_like(table), xp.asarray(0)),
        )
        # The angle moves so as to undo any change in the weighted chances.
        pull = -pairs * weight
        by_row, by_column = (spread(pull, down.T, across.T) * own for own in joint(angle).by_cuts())
        return (
            angle,
            weight,
            (
                first.to_counts(by_row.sum(axis=(2, 3)), (pull * columns).sum(axis=(2, 3))),
                second.to_counts(by_column.sum(axis=(0, 1)), (pull * rows).sum(axis=(0, 1))),
            ),
        )

    angle, by_table, by_margin = flow.each(solve, tables)
    return Polychoric(angle, largest, by_table, by_margin, first.cuts)
