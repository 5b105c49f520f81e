"""Labels as cuts of correlated latent scores: what a pair of them shows, and the reverse."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from gtjax_kernels import linalg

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

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(20)


def excess(first: Any, second: Any, correlation: Any) -> Any:
    """P(X <= first, Y <= second) for standard normals, less what independence would give.

    This is Sheppard's integral over the angle whose sine is the correlation, taken in the tangent
    of half that angle, which needs no trigonometry. It is also the covariance of the two
    indicators. The arguments have one rank, and broadcast.
    """
    xp = linalg.namespace(first, second, correlation)
    along, correlation = (None,) * correlation.ndim, xp.clip(correlation, -1.0, 1.0)[..., None]
    top = correlation / (1.0 + xp.sqrt(xp.maximum(1.0 - correlation**2, 1e-300)))
    tangent = top * ((_NODES + 1.0) / 2.0)[along]
    slope = 2.0 / (1.0 + tangent**2)
    h, k, sine = first[..., None], second[..., None], tangent * slope
    integrand = xp.exp((2.0 * h * k * sine - h**2 - k**2) / (2.0 - 2.0 * sine**2))
    return xp.sum(integrand * slope * top * _WEIGHTS[along], axis=-1) / (4.0 * math.pi)


class Mixture(NamedTuple):
    """A latent score as a mixture of centred normals."""

    weights: Float[Any, " part"]
    spreads: Float[Any, " part"]

    @classmethod
    def of(cls, link: str, effects: float, noise: float = 1.0) -> "Mixture":
        """Normal effects with this variance, plus the link's noise with its variance so scaled."""
        weights, spreads = NOISE_MIXTURES[link]
        return cls(weights, (effects + noise * spreads**2) ** 0.5)


def joint_excess(first: Any, second: Any, covariance: Any, one: Mixture, other: Mixture) -> Any:
    """`excess` for two latent scores that share normal effects with this covariance."""
    along = (None,) * covariance.ndim
    left, right = one.spreads[:, None][along], other.spreads[None, :][along]
    parts = excess(
        first[..., None, None] / left,
        second[..., None, None] / right,
        covariance[..., None, None] / (left * right),
    )
    return (parts * (one.weights[:, None] * other.weights[None, :])[along]).sum(axis=(-2, -1))


class Margins(NamedTuple):
    """Counts of each label in each bin of conditions, and the latent score behind them."""

    counts: Float[Any, "bin level"]
    latent: Mixture

    def chances(self) -> Float[Array, "bin level"]:
        """Half a rating, spread like the whole, keeps a one-label judge's thresholds finite."""
        # In a trace, a declared label may not occur at all.
        shares = jnp.maximum(self.counts.sum(axis=0, keepdims=True), 1e-3) / self.counts.sum()
        smoothed = self.counts + 0.5 * shares
        return smoothed / smoothed.sum(axis=1, keepdims=True)

    def thresholds(self) -> Float[Array, "bin cut"]:
        levels = self.counts.shape[1]
        below = self.chances() @ np.triu(np.ones((levels, levels - 1)))
        weights, spreads = self.latent.weights, self.latent.spreads[None, None]

        def refine(cuts: Array) -> Array:
            standard = cuts[..., None] / spreads
            density = (jnp.exp(-0.5 * standard**2) / spreads) @ weights / math.sqrt(2 * math.pi)
            return (
                cuts - (0.5 * jax.lax.erfc(-standard * math.sqrt(0.5)) @ weights - below) / density
            )

        cuts = jax.lax.erf_inv(2.0 * below - 1.0) * math.sqrt(2.0)
        if len(weights) == 1:
            return cuts * spreads[0]
        # Newton's method; the one step that is differentiated gives the exact derivative.
        settled = jax.lax.fori_loop(0, 5, lambda _, cuts: refine(cuts), cuts * spreads.min())
        return refine(jax.lax.stop_gradient(settled))


class Polychoric(NamedTuple):
    """Latent covariances as `largest * cos(angle)`, and each angle's slope in every count."""

    angle: Float[Array, " kind"]
    largest: Float[Array, ""]
    by_table: Float[Array, "kind bin level other_bin other_level"]
    by_margin: tuple[Float[Array, "kind bin level"], Float[Array, "kind other_bin other_level"]]
    thresholds: Float[Array, "bin cut"]  # Of the first outcome.


def polychoric(
    tables: Float[Array, "kind bin level other_bin other_level"], one: Margins, other: Margins
) -> Polychoric:
    """The latent covariance that best explains each kind of pair's table of labels.

    Thresholds come from the margins, each bin its own (Olsson's two-step estimator, 1979). The
    chance of disagreeing is nearly linear in the angle even near a correlation of one, which makes
    the angle the scale on which to search and to resample.
    """
    largest = one.latent.spreads.min() * other.latent.spreads.min()

    def of_margins(counts: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        """Both outcomes' thresholds, and the table that independence would give."""
        first, second = one._replace(counts=counts[0]), other._replace(counts=counts[1])
        unrelated = first.chances()[:, :, None, None] * second.chances()[None, None]
        return first.thresholds()[:, :, None, None], second.thresholds()[None, None], unrelated

    margins, to_counts = jax.vjp(of_margins, (one.counts, other.counts))

    def chances(angle: Array, margins: tuple[Array, Array, Array]) -> Array:
        rows, columns, unrelated = margins
        covariance = (largest * jnp.cos(angle)).reshape(1, 1, 1, 1)
        corners = joint_excess(rows, columns, covariance, one.latent, other.latent)
        cells = jnp.diff(
            jnp.diff(jnp.pad(corners, ((0, 0), (1, 1), (0, 0), (1, 1))), axis=1), axis=3
        )
        return cells + unrelated

    def solve(table: Array) -> tuple[Array, Array, tuple[Array, Array]]:
        pairs = table.sum(axis=(1, 3), keepdims=True)

        def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
            """Fisher scoring, inside a bracket that shrinks."""
            angle, low, high, _, _, count = state
            chance, slope = jax.jvp(
                lambda angle: chances(angle, margins), (angle,), (jnp.ones(()),)
            )
            weight = slope / (jnp.maximum(chance, 0.0) + _RARE)
            weight -= jnp.sum(weight * chance, axis=(1, 3), keepdims=True)
            weight /= jnp.sum(pairs * weight * slope) + 1e-300
            change = jnp.sum(table * weight)
            low, high = jnp.where(change > 0, angle, low), jnp.where(change > 0, high, angle)
            trial = jnp.clip(angle + change, SMALLEST_ANGLE, _LARGEST_ANGLE)
            inside = (trial >= low) & (trial <= high) & (count % 8 < 7)
            moved = jnp.where(
                inside | ((jnp.abs(change) < 1e-4) & (count < 20)), trial, (low + high) / 2.0
            )
            return moved, low, high, jnp.abs(moved - angle), weight, count + 1

        ends = (jnp.asarray(value) for value in (1.0, SMALLEST_ANGLE, _LARGEST_ANGLE, 1.0))
        first = (*ends, jnp.zeros_like(table), jnp.asarray(0))
        angle, _, _, _, weight, _ = jax.lax.while_loop(
            lambda s: (s[3] > 1e-9) & (s[5] < 200), step, first
        )

        misfit = jax.grad(lambda moved: -jnp.sum(pairs * weight * chances(angle, moved)))
        return angle, weight, to_counts(misfit(margins))[0]

    angle, by_table, by_margin = jax.lax.map(solve, tables)
    return Polychoric(angle, largest, by_table, by_margin, margins[0][:, :, 0, 0])
