"""What every engine is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Control, Recipe
from gtjax.engines.constraints import Constraints
from gtjax.errors import DesignError, listing, plural
from gtjax.panel import identifiability
from gtjax.panel.panel import Panel
from gtjax.results.decomposition import Decomposition, ObservedScale
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.layout import Layout

# The optimiser holds about twenty dense matrices of this side.
MAX_PARAMETERS = 4200
MAX_BLOCK_SOURCES = 128


@dataclass(frozen=True, eq=False)
class Problem:
    """A checked panel, and the model to fit to it."""

    panel: Panel
    layout: Layout
    estimator: str
    dimensions: tuple[str, ...]
    constraints: Constraints
    control: Control

    @classmethod
    def of(cls, panel: Panel, recipe: Recipe) -> "Problem":
        """Every check of a fit that needs neither an estimate nor an elimination plan."""
        estimator, control = recipe.estimator_for(panel.has_labels), recipe.control
        if not cls.by_strata(panel):
            require_block_sources(panel, "labels or an incomplete panel")
        identifiability.require_identified(panel)
        layout, dimensions = Layout.of(panel), latent.all_dimensions(panel.outcomes, panel.families)
        _require_size(len(layout.terms), len(dimensions), control)
        if control.fixed_covariances and estimator in ("anova", "pairwise"):
            raise DesignError(f"{estimator!r} cannot hold covariances fixed. Leave estimator= out.")
        nominal = [
            o
            for o, f in zip(panel.outcomes, panel.families, strict=True)
            if f.name == "categorical"
        ]
        if estimator == "pairwise" and nominal:
            raise DesignError(
                f'"pairwise" needs ordered labels, and {listing(nominal)} is categorical. '
                'Leave estimator= out, or use "laplace".'
            )
        constraints = Constraints.of(panel.families, panel.outcomes, layout, recipe)
        return cls(panel, layout, estimator, dimensions, constraints, control)

    @staticmethod
    def by_strata(panel: Panel) -> bool:
        return panel.axes is not None and not panel.has_labels


class Estimate(NamedTuple):
    """An engine's findings."""

    decomposition: Decomposition
    coef: pd.Series
    deviance: float
    diagnostics: Diagnostics
    singular: np.ndarray
    raw: np.ndarray | None = None
    observed: Callable[[], ObservedScale] | ObservedScale | None = None
    notes: tuple[str, ...] = ()


class Engine(NamedTuple):
    """An engine that has passed its checks, and the working memory that it will need."""

    name: str
    estimator: str
    bytes: float
    run: Callable[[], Estimate]


def require_block_sources(panel: Panel, purpose: str) -> None:
    """Refuse more sources than an elimination can be planned for."""
    if len(panel.terms) > MAX_BLOCK_SOURCES:
        raise DesignError(
            f"This design has {len(panel.terms):,} sources; for {purpose} the limit is "
            f"{MAX_BLOCK_SOURCES}. Lower item_interactions, or list sources with random=."
        )


def _require_size(sources: int, dimension: int, control: Control) -> None:
    parameters = sources * dimension * (dimension + 1) // 2
    step = "Fit fewer outcomes together, or fewer sources (item_interactions= or random=)."
    if parameters > MAX_PARAMETERS:
        raise DesignError(
            f"{plural(sources, 'source')} and {plural(dimension, 'outcome')} make {parameters:,} "
            f"variances and covariances; the limit is {MAX_PARAMETERS:,}. {step}"
        )
    require_memory(20 * 8 * parameters**2, control, f"its {parameters:,} parameters", step)


def require_memory(needed: float, control: Control, cause: str, step: str) -> None:
    """Refuse work that would not fit in `max_bytes`."""
    if needed > control.max_bytes:
        raise DesignError(
            f"This fit needs about {needed / 1e9:.3g} GB, mostly for {cause}; the limit is "
            f"{control.max_bytes / 1e9:.3g} GB. {step} Or raise max_bytes in gt.Control."
        )


def zero_residual_note(problem: Problem) -> str:
    """What a residual of zero means."""
    cause = "Repeats are identical"
    if not problem.layout.replicated:
        cause = "The sources explain every rating exactly"
    where = " for an outcome or a combination of outcomes" * (len(problem.dimensions) > 1)
    return (
        f"{cause}, so the residual is zero{where}. The likelihood then has no maximum: the "
        "estimates are its limit, and the deviance compares only fits of these same data."
    )
