"""What each source's covariance may be, and where the search for it starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gtjax.declare import latent
from gtjax.declare.control import Recipe
from gtjax.declare.family import Family
from gtjax.errors import DesignError, require_choice
from gtjax.results import matrices
from gtjax.results.layout import Layout
from gtjax_kernels import linalg
from gtjax_kernels.cone import Cone
from gtjax_kernels.wishart import Freedom


@dataclass(frozen=True, eq=False)
class Constraints:
    """A structure for each source, the cone that they make, and any starts by source position."""

    structures: tuple[str, ...]
    cone: Cone
    starts: Mapping[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, families: Sequence[Family], outcomes: Sequence[str], layout: Layout, recipe: Recipe
    ) -> "Constraints":
        """Check the user's arguments. A link fixes its outcome's residual."""
        residual, control = recipe.residual, recipe.control
        structures = _structures(layout, recipe.covariance, residual)
        gaussian, noise = latent.gaussian_dimensions(families), latent.link_noise(families)
        if residual is not None and not gaussian.any():
            raise DesignError("The link fixes the residual of labels. Leave residual= out.")
        if "exchangeable" in structures and all(
            family.name != "categorical" for family in families
        ):
            raise DesignError(
                '"exchangeable" is for the classes of a categorical outcome. Use "diagonal".'
            )
        given = {}
        for what in ("fixed_covariances", "start"):
            given[what] = matrices.by_source(
                getattr(control, what) or {}, layout, outcomes, families, what
            )
            last = given[what].get(len(structures) - 1)
            if last is not None and np.linalg.eigvalsh(last)[0] <= 0:
                raise DesignError(f"The residual in {what} must be above zero (positive definite).")

        held = np.zeros((len(structures), *noise.shape))
        for index, matrix in given["fixed_covariances"].items():
            structures[index], held[index] = "fixed", matrix
        if structures[-1] == "fixed" and not np.allclose(held[-1][~gaussian], noise[~gaussian]):
            raise DesignError(
                "The link fixes the residual of labels. Leave it out of fixed_covariances."
            )
        held[-1][~gaussian] = noise[~gaussian]
        structures[-1] = structures[-1] if gaussian.any() else "fixed"
        projectors = {name: _projector(name, gaussian | True, families) for name in set(structures)}
        free = [
            *map(projectors.get, structures[:-1]),
            _projector(structures[-1], gaussian, families),
        ]
        return cls(tuple(structures), Cone(np.array(free), linalg.pack(held)), given["start"])

    @classmethod
    def for_scores(cls, structures: Sequence[str], outcomes: int) -> "Constraints":
        """Unstructured or diagonal covariances with one dimension for each outcome."""
        free = np.array([_projector(name, np.ones(outcomes, bool), ()) for name in structures])
        return cls(tuple(structures), Cone(free, np.zeros(free.shape[:2])))

    @property
    def free_parameters(self) -> int:
        """The number of covariance parameters that are estimated."""
        return round(float(np.trace(np.sum(self.cone.free, axis=0))))

    @property
    def freedom(self) -> Freedom:
        """How far a change of units may mix the outcomes and still keep every structure."""
        if self.structures[-1] == "pooled":
            return "common"
        return "rotate" if set(self.structures) <= {"unstructured", "fixed"} else "rescale"

    def restrict(self, packed: np.ndarray) -> np.ndarray:
        """Packed covariances with each source's structure imposed."""
        return self.cone.impose(packed)

    def singular(self, ranks: np.ndarray) -> np.ndarray:
        """Which sources have an unstructured covariance of less than full rank."""
        full = linalg.packed_dimension(self.cone.held.shape[1])
        return (ranks < full) & (np.array(self.structures) == "unstructured")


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


def _projector(structure: str, among: np.ndarray, families: Sequence[Family]) -> np.ndarray:
    """Projects a packed covariance onto a structure among some of its dimensions."""
    identity = linalg.pack(np.diag(among.astype(float)))
    if structure == "unstructured":
        return np.diag(linalg.pack(np.outer(among, among).astype(float)) > 0).astype(float)
    if structure == "diagonal":
        return np.diag(identity)
    if structure == "fixed":
        return np.diag(0.0 * identity)
    spanning = (
        identity[None]
        if structure == "pooled"
        else linalg.pack(np.array(latent.exchangeable(families)))
    )
    return spanning.T @ (spanning / np.sum(spanning**2, axis=1, keepdims=True))
