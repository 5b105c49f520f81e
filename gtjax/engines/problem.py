"""What every engine is given, and what it gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Control
from gtjax.declare.family import Family
from gtjax.errors import DesignError, plural, require_choice
from gtjax.panel.panel import Panel
from gtjax.results import matrices
from gtjax.results.decomposition import Decomposition
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.layout import Layout
from gtjax_kernels import linalg
from gtjax_kernels.cone import Cone

# The optimiser holds about twenty dense matrices of this side.
MAX_PARAMETERS = 4200


@dataclass(frozen=True, eq=False)
class Problem:
    """A checked panel, and the model to fit to it."""

    panel: Panel
    layout: Layout
    estimator: str
    dimensions: tuple[str, ...]
    structures: tuple[str, ...]
    cone: Cone
    starts: Mapping[int, np.ndarray]
    control: Control

    @classmethod
    def of(
        cls,
        panel: Panel,
        estimator: str,
        covariance: str | Mapping[str, str],
        residual: str | None,
        control: Control,
    ) -> "Problem":
        layout, dimensions = Layout.of(panel), latent.all_dimensions(panel.outcomes, panel.families)
        _require_size(len(layout.terms), len(dimensions), control)
        structures = _structures(layout, covariance, residual)
        gaussian, residual_index = latent.gaussian_dimensions(panel.families), len(structures) - 1
        if residual is not None and not gaussian.any():
            raise DesignError("The link fixes the residual of labels. Leave residual= out.")
        if "exchangeable" in structures and all(f.name != "categorical" for f in panel.families):
            raise DesignError(
                '"exchangeable" is for the classes of a categorical outcome. Use "diagonal".'
            )
        fixed = matrices.by_source(
            control.fixed_covariances or {},
            layout,
            panel.outcomes,
            panel.families,
            "fixed_covariances",
        )
        if fixed and estimator == "anova":
            raise DesignError('"anova" cannot hold covariances fixed. Use estimator="reml".')
        held = np.zeros((len(structures), len(dimensions), len(dimensions)))
        for index, matrix in fixed.items():
            structures[index], held[index] = "fixed", matrix
        noise = latent.link_noise(panel.families)
        if residual_index in fixed and not np.allclose(held[-1][~gaussian], noise[~gaussian]):
            raise DesignError(
                "The link fixes the residual of labels. Leave it out of fixed_covariances."
            )
        held[-1][~gaussian] = noise[~gaussian]
        if not gaussian.any():
            structures[-1] = "fixed"
        everywhere = np.ones(len(dimensions), dtype=bool)
        projectors = {
            name: _projector(name, everywhere, panel.families) for name in set(structures)
        }
        free = [
            *map(projectors.get, structures[:-1]),
            _projector(structures[-1], gaussian, panel.families),
        ]
        cone = Cone(np.array(free), linalg.pack(held))
        starts = matrices.by_source(
            control.start or {}, layout, panel.outcomes, panel.families, "start"
        )
        for what, given in (("start", starts), ("fixed_covariances", fixed)):
            if residual_index in given and np.linalg.eigvalsh(given[residual_index])[0] <= 0:
                raise DesignError(f"The residual in {what} must be above zero (positive definite).")
        return cls(panel, layout, estimator, dimensions, tuple(structures), cone, starts, control)

    @property
    def free_parameters(self) -> int:
        """The number of covariance parameters that are estimated."""
        return round(float(np.trace(np.sum(self.cone.free, axis=0))))

    def restrict(self, packed: np.ndarray) -> np.ndarray:
        """Packed covariances with each source's structure imposed."""
        return np.einsum("tef,tf->te", self.cone.free, packed) + self.cone.held

    def singular(self, ranks: np.ndarray) -> np.ndarray:
        """Which sources have an unstructured covariance of less than full rank."""
        return (ranks < len(self.dimensions)) & (np.array(self.structures) == "unstructured")


class Estimate(NamedTuple):
    """An engine's findings."""

    decomposition: Decomposition
    coef: pd.Series
    deviance: float
    diagnostics: Diagnostics
    singular: np.ndarray
    raw: np.ndarray | None = None
    notes: tuple[str, ...] = ()
    row_effects: np.ndarray | None = None  # The sum of each row's random effects, at their mode.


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


def _structures(
    layout: Layout, covariance: str | Mapping[str, str], residual: str | None
) -> list[str]:
    by_name = covariance if isinstance(covariance, Mapping) else {}
    default = "unstructured" if isinstance(covariance, Mapping) else covariance
    for structure in (default, *by_name.values()):
        require_choice(structure, ("unstructured", "diagonal", "exchangeable"), "covariance")
    residual = "unstructured" if residual is None else residual
    require_choice(residual, ("unstructured", "diagonal", "pooled"), "residual")
    structures = [default] * (len(layout.terms) - 1) + [residual]
    for name, structure in by_name.items():
        index = matrices.source_index(name, layout, "covariance")
        if index == len(structures) - 1:
            raise DesignError(f"{name!r} is the residual here. Set its structure with residual=.")
        structures[index] = structure
    return structures


def _projector(structure: str, among: np.ndarray, families: tuple[Family, ...]) -> np.ndarray:
    """Projects a packed covariance onto a structure among some of its dimensions."""
    identity = linalg.pack(np.diag(among.astype(float)))
    if structure == "unstructured":
        return np.diag(linalg.pack(np.outer(among, among).astype(float)) > 0).astype(float)
    if structure == "diagonal":
        return np.diag(identity)
    spanning = {
        "pooled": identity[None],
        "exchangeable": linalg.pack(np.array(latent.exchangeable(families))),
        "fixed": np.zeros((0, len(identity))),
    }[structure]
    return spanning.T @ (spanning / np.sum(spanning**2, axis=1, keepdims=True))


def zero_residual_note(problem: Problem) -> str:
    """What a residual of zero means."""
    cause = "Repeats are identical (is a cache serving them?)"
    if not problem.layout.replicated:
        cause = "The sources explain every rating exactly"
    where = " for an outcome or a combination of outcomes" * (len(problem.dimensions) > 1)
    return (
        f"{cause}, so the residual is zero{where}. The likelihood then has no maximum: the "
        "estimates are its limit, and the deviance compares only fits of these same data."
    )
