"""How often two independent panels reach the same decision, as functions of the components.

Each takes a score's variance components with one more entry: its mean less the cut score.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from gtjax_kernels import coefficients, pairs
from gtjax_kernels.coefficients import Answer


def _parts(
    values: Float[Array, "source+1 1 *draw"], weights: Float[Array, "3 source"]
) -> tuple[Array, Array, Array]:
    """Universe variance, absolute error and the distance from the cut."""
    sums = jnp.tensordot(weights, values[:-1, 0], axes=1)
    universe, relative, further = jnp.where(sums > 0, sums, 0.0)
    return universe, relative + further, values[-1, 0]


def phi_lambda(
    values: Float[Array, "source+1 1 *draw"], weights: Float[Array, "3 source"]
) -> Float[Array, "*draw"]:
    """Dependability of distances from a cut score (Brennan & Kane, 1977)."""
    universe, error, distance = _parts(values, weights)
    return (universe + distance**2) / (universe + distance**2 + error + 1e-300)


def same_side(
    values: Float[Array, "source+1 1 *draw"], weights: Float[Array, "3 source"]
) -> Float[Array, "*draw"]:
    """The chance that two panels' normal mean scores fall on one side of the cut."""
    universe, error, distance = _parts(values, weights)
    total = universe + error + 1e-300
    standard = distance * jax.lax.rsqrt(total)
    below = pairs.normal_cdf(-standard)
    correlation = jnp.minimum(universe / total, 1.0 - 1e-12)
    return 1.0 - 2.0 * (below * (1.0 - below) - pairs.excess(standard, standard, correlation))


def _disagreement(
    values: Float[Array, "source+1 1 *draw"], weights: Float[Array, "3 source"]
) -> Array:
    """The labels' variance times 1 - Phi. For one binary rating it is half the chance of a flip."""
    universe, error, _ = _parts(values, weights)
    return jnp.maximum(values[:-1, 0].sum(axis=0), 0.0) * error / (universe + error + 1e-300)


def study(
    weights: Float[Array, "allocation 3 source"],
    simulated: Float[Array, " allocation"] | None,
    values: Float[Array, "source+1 1"],
    vcov: Float[Array, "source+1 source+1"],
    draws: Float[Array, "source+1 1 draw"] | None,
    level: float,
) -> Answer:
    """Consistency and Phi(lambda) for every allocation, each field shaped (allocation, 2).

    A vote's consistency is `simulated` at the estimates. Simulating it for every draw would take a
    thousand times as long, so its rate of flips is moved in proportion to `_disagreement`.
    """

    def one(arguments: tuple[Array, Array | None]) -> Answer:
        row, agreement = arguments

        def function(moved: Array) -> Array:
            if agreement is None:
                return jnp.stack([same_side(moved, row), phi_lambda(moved, row)])
            ratio = _disagreement(moved, row) / (_disagreement(values, row) + 1e-300)
            # Bending the proportion keeps the chance of agreement above zero.
            flips = (1.0 - agreement) * ratio
            flips = jnp.where(
                ratio > 1, 1.0 - agreement * jnp.exp((1.0 - agreement - flips) / agreement), flips
            )
            return jnp.stack([1.0 - flips, phi_lambda(moved, row)])

        return coefficients.answer(function, values, vcov, draws, level)

    return jax.lax.map(one, (weights, simulated), batch_size=coefficients.CHUNK)
