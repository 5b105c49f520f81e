"""The scores that an answer reports on, and the one route to their intervals."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import Names, as_names
from gtjax.errors import DesignError, is_number, proportion, quote, require_choice
from gtjax.results.decomposition import Decomposition
from gtjax.results.study import Study
from gtjax.runtime import compiled, padded_size
from gtjax_kernels import coefficients
from gtjax_kernels.coefficients import Answer

_study = compiled(coefficients.study, "level")


@dataclass(frozen=True)
class Uncertainty:
    """The kind of interval, and its level."""

    interval: str | None = "pivotal"
    level: float = 0.95

    def __post_init__(self) -> None:
        require_choice(self.interval, ("pivotal", "delta", None), "interval")
        vars(self)["level"] = proportion(self.level, "level")

    @property
    def heading(self) -> str:
        return f"{100 * self.level:g}% interval"


@dataclass(frozen=True, eq=False)
class Score:
    """One outcome, or a weighted composite of outcomes, on one scale."""

    outcome: str
    kind: str
    decomposition: Decomposition
    weights: np.ndarray

    @property
    def labels(self) -> dict[str, str]:
        return {"outcome": self.outcome, "kind": self.kind, "scale": self.decomposition.scale}

    @property
    def components(self) -> np.ndarray:
        return self.decomposition.measure(self.weights, draw=False).components

    def coefficients(self, weights: np.ndarray, uncertainty: Uncertainty) -> Answer:
        """G and Phi for each allocation's source weights."""
        measure = self.decomposition.measure(self.weights, draw=uncertainty.interval == "pivotal")
        rows = len(weights)
        size = 4 if rows <= 4 else -(-padded_size(rows) // coefficients.CHUNK) * coefficients.CHUNK
        padded = np.concatenate([weights, np.repeat(weights[-1:], size - rows, axis=0)])
        estimate, se, lower, upper = (
            field[:rows] for field in _study(padded, *measure, level=uncertainty.level)
        )
        if uncertainty.interval is None or self.decomposition.vcov is None:
            lower = upper = np.full_like(estimate, np.nan)
        return Answer(estimate, se, lower, upper)


def estimate_columns(name: str, answer: Answer, index: Any) -> dict[str, np.ndarray]:
    """An estimate with its standard error and limits, named as every frame names them."""
    suffixes = ("", "_se", "_lower", "_upper")
    return {name + s: np.asarray(field)[index] for s, field in zip(suffixes, answer, strict=True)}


def select(
    study: Study, outcome: Names | None, weights: Any, scale: str | None
) -> tuple[Score, ...]:
    """The outcomes asked for, then any composite."""
    require_choice(scale, (None, "observed", "latent"), "scale")
    if scale == "latent":
        raise DesignError("Gaussian scores have no latent scale. Leave scale= out.")
    chosen = as_names(outcome, "outcome") or study.outcomes
    for name in chosen:
        require_choice(name, [*study.outcomes, *["composite"] * (weights is not None)], "outcome")
    decomposition, units = study.decomposition, np.eye(len(study.outcomes))
    scores = [
        Score(name, "outcome", decomposition, units[study.outcomes.index(name)])
        for name in chosen
        if name in study.outcomes
    ]
    if weights is not None:
        scores.append(Score("composite", "composite", decomposition, _weights(study, weights)))
    return tuple(scores)


def _weights(study: Study, weights: Any) -> np.ndarray:
    if isinstance(weights, pd.Series):
        weights = weights.to_dict()
    if not isinstance(weights, Mapping) and np.shape(weights) == (len(study.outcomes),):
        weights = dict(zip(study.outcomes, weights, strict=True))
    if not isinstance(weights, Mapping) or not all(map(is_number, weights.values())):
        raise DesignError(
            f'weights maps outcomes to numbers, as in {{"{study.outcomes[0]}": 0.5}}; '
            f"got {quote(weights)}."
        )
    for name in weights:
        require_choice(name, study.outcomes, "outcome in weights=")
    vector = np.array([weights.get(name, 0.0) for name in study.outcomes], dtype=float)
    if not (vector.any() and np.all(np.abs(vector) < 1e50)):
        raise DesignError("weights must be finite, and at least one must not be zero.")
    return vector
