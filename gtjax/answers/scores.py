"""The scores that an answer reports on, and the one route to their intervals."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.family import Family
from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError, is_number, listing, proportion, quote, require_choice
from gtjax.results.bootstrap import Bootstrap
from gtjax.results.decomposition import Decomposition, Measure
from gtjax.results.layout import Layout
from gtjax.results.study import Study, require_study
from gtjax.runtime import compiled, on_host, padded_size
from gtjax_kernels import coefficients, linalg
from gtjax_kernels.coefficients import Answer

Interval = str | Bootstrap | None

# Up to this many are worked through on the host in less time than compiling takes.
_FEW_ALLOCATIONS = 200

_study = compiled(coefficients.study, "level")


@dataclass(frozen=True)
class Uncertainty:
    """The kind of interval, and its level."""

    interval: Interval = "pivotal"
    level: float = 0.95

    def __post_init__(self) -> None:
        if not isinstance(self.interval, Bootstrap):
            require_choice(self.interval, ("pivotal", "delta", None), "interval")
        vars(self)["level"] = proportion(self.level, "level")

    @classmethod
    def of(cls, study: Study, interval: Interval, level: float, bca: bool = True) -> "Uncertainty":
        """The first step of every answer: refuse a study that has none, or another's bootstrap."""
        require_study(study)
        if isinstance(interval, Bootstrap) and interval.study.fingerprint != study.fingerprint:
            raise DesignError("That bootstrap is of another fit. Run gt.bootstrap on this one.")
        if isinstance(interval, Bootstrap) and interval.left_out and not bca:
            raise DesignError(
                "BCa limits are for G, Phi and ICCs. Pass the bootstrap without bca()."
            )
        return cls(interval, level)

    def measure(self, score: "Score", forms: np.ndarray) -> Measure:
        """Components of a score, with as much of their uncertainty as this interval needs."""
        if not isinstance(self.interval, Bootstrap):
            return score.decomposition.measure(forms, self.interval)
        components = score.decomposition.components(forms)
        drawn = forms @ self.interval.draws[score.scale]
        return Measure(components, np.cov(drawn.reshape(components.size, -1)), drawn)

    @property
    def heading(self) -> str:
        return f"{100 * self.level:g}% interval"

    def run(
        self, kernel: Callable[..., Answer], by_row: tuple[Any, ...], measure: Measure, *more: Any
    ) -> Answer:
        """A kernel's answer for each row of a grid, which is padded to one of a few sizes."""
        rows = len(by_row[0])
        size = 4 if rows <= 4 else -(-padded_size(rows) // coefficients.CHUNK) * coefficients.CHUNK
        padded = (
            None if values is None else values[np.minimum(np.arange(size), rows - 1)]
            for values in by_row
        )
        answer = kernel(*padded, *measure, *more, level=self.level, optimise=rows > 500)
        answer = Answer(*(field[:rows] for field in answer))
        return self.shown(answer, measure)

    def shown(self, answer: Answer, measure: Measure | None = None) -> Answer:
        """A kernel always gives limits. Blank those that were not asked for, or are not known."""
        if self.interval is None or (measure and np.isnan(measure.vcov[0, 0])):
            return answer._replace(lower=answer.lower * np.nan, upper=answer.upper * np.nan)
        return answer


@dataclass(frozen=True, eq=False)
class Score:
    """One outcome, or a weighted composite of outcomes, on one scale."""

    outcome: str
    kind: str
    scale: str
    weights: np.ndarray  # By outcome.
    decomposition: Decomposition
    forms: np.ndarray  # Take a packed covariance between outcomes to this score's own.
    layout: Layout  # Of the rows that have this score.

    @property
    def labels(self) -> dict[str, str]:
        return {"outcome": self.outcome, "kind": self.kind, "scale": self.scale}

    @property
    def scalar(self) -> np.ndarray:
        """The form of its variance. For a categorical outcome, that of one class's utility on average."""
        size = linalg.packed_dimension(len(self.forms))
        average = np.ones(1) if size == 1 else linalg.pack(np.linalg.inv(np.eye(size) + 1.0)) / size
        return average[None] @ self.forms

    @property
    def components(self) -> np.ndarray:
        """Variances by source."""
        return self.decomposition.components(self.scalar)[:, 0]

    def coefficients(self, weights: np.ndarray, uncertainty: Uncertainty) -> Answer:
        """G and Phi for each allocation's source weights."""
        interval, measure = uncertainty.interval, uncertainty.measure(self, self.forms)
        if isinstance(interval, Bootstrap) and interval.left_out:
            left_out = self.forms @ interval.left_out[self.scale]
            return uncertainty.run(
                functools.partial(_study, left_out=left_out), (weights,), measure
            )
        if len(weights) > _FEW_ALLOCATIONS:
            return uncertainty.run(_study, (weights,), measure)
        answer = on_host(coefficients.study)(weights, *measure, uncertainty.level)
        return uncertainty.shown(answer, measure)


def estimate_columns(name: str, answer: Answer, index: Any) -> dict[str, np.ndarray]:
    """An estimate with its standard error and limits, named as every frame names them."""
    suffixes = ("", "_se", "_lower", "_upper")
    return {name + s: np.asarray(field)[index] for s, field in zip(suffixes, answer, strict=True)}


def select(
    study: Study, outcome: Names | None, weights: Any, scale: str | None
) -> tuple[Score, ...]:
    """The outcomes asked for, then any composite."""
    require_choice(scale, (None, "observed", "latent"), "scale")
    families, scores = dict(zip(study.outcomes, study.families, strict=True)), []
    for name, kind, vector in subjects(families, outcome, weights):
        members = np.flatnonzero(vector)
        has_latent = any(study.decomposition.scales[member] == "latent" for member in members)
        for own in ("observed", "latent")[: 1 + has_latent]:
            if scale in (None, own):
                decomposition = (
                    study.decomposition if own == "latent" else study.observed.decomposition
                )
                forms = forms_of(decomposition, vector)
                scores.append(
                    Score(
                        name, kind, own, vector, decomposition, forms, study.layout.having(members)
                    )
                )
    if not scores and any(family.is_discrete for family in study.families):
        raise DesignError(
            "The latent scale is withheld: no estimator gets it right on ratings like these. "
            'Use scale="observed", or fit with estimator="laplace" for a biased figure.'
        )
    if not scores:
        raise DesignError("Gaussian scores have no latent scale. Leave scale= out.")
    return tuple(scores)


def forms_of(decomposition: Decomposition, weights: np.ndarray) -> np.ndarray:
    """What takes a packed covariance between outcomes to that of the score with these weights."""
    units, spans = np.eye(len(decomposition.dimensions)), decomposition.spans
    directions = sum(weights[member] * units[spans[member]] for member in np.flatnonzero(weights))
    return linalg.congruence(np.asarray(directions))


def single(study: Study, outcome: Names | None, weights: Any, scale: str | None) -> Score:
    """The one score that a plan is for: the outcome named, else any composite, else the only one."""
    named = as_names(outcome, "outcome") or (
        ("composite",) if weights is not None else study.outcomes
    )
    if len(named) > 1:
        raise DesignError(
            f"Choose one of {listing(named)} with outcome=, or weight them with weights=."
        )
    return select(study, named, weights, scale or "observed")[0]


def subjects(
    families: Mapping[str, Family], outcome: Names | None, weights: Any
) -> list[tuple[str, str, np.ndarray]]:
    """The name, kind and weights by outcome of each outcome asked for, then of any composite."""
    chosen, units = as_names(outcome, "outcome") or tuple(families), np.eye(len(families))
    for name in chosen:
        require_choice(name, [*families, *["composite"] * (weights is not None)], "outcome")
    found = [(n, "outcome", unit) for n, unit in zip(families, units, strict=True) if n in chosen]
    if weights is not None:
        found.append(("composite", "composite", _weight_vector(families, weights)))
    return found


def _weight_vector(families: Mapping[str, Family], weights: Any) -> np.ndarray:
    """A composite's weight for each outcome."""
    outcomes = list(families)
    if isinstance(weights, pd.Series):
        weights = weights.to_dict()
    if not isinstance(weights, Mapping) and np.shape(weights) == (len(outcomes),):
        weights = dict(zip(outcomes, weights, strict=True))
    if not isinstance(weights, Mapping) or not all(map(is_number, weights.values())):
        raise DesignError(
            f'weights maps outcomes to numbers, as in {{"{outcomes[0]}": 0.5}}; got {quote(weights)}.'
        )
    for name in weights:
        require_choice(name, outcomes, "outcome in weights=")
        if families[name].name == "categorical" and weights[name]:
            raise DesignError(
                f"{quote(name)} is categorical, so it has no score to weight. Leave it out."
            )
    vector = np.array([weights.get(name, 0.0) for name in outcomes], dtype=float)
    if not (vector.any() and np.all(np.abs(vector) < 1e50)):
        raise DesignError("weights must be finite, and at least one must not be zero.")
    return vector
