"""Covariance matrices that the user supplies, keyed by source."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.design import CALL, RESIDUAL
from gtjax.declare.family import Family
from gtjax.errors import DesignError, listing, quote, suggestion
from gtjax.results.layout import Layout


def source_index(name: Any, layout: Layout, what: str) -> int:
    """A source's position, from its columns in any order, with or without their ancestors."""
    if name == RESIDUAL:
        return len(layout.terms) - 1
    if name == CALL and layout.has_calls:
        return len(layout.terms) - 2
    term = layout.design.closure(part.strip() for part in str(name).split(":"))
    if term not in layout.terms:
        raise DesignError(
            f"{what} names {quote(name)}, which is not a source. {suggestion(name, layout.sources)}"
        )
    return layout.terms.index(term)


def by_source(
    given: Mapping[str, Any],
    layout: Layout,
    outcomes: Sequence[str],
    families: Sequence[Family],
    what: str,
) -> dict[int, np.ndarray]:
    """Checked matrices by source position. Sources that the layout merges are summed."""
    matrices: dict[int, np.ndarray] = {}
    dimensions = latent.all_dimensions(outcomes, families)
    unit = np.sum(latent.exchangeable(families), axis=0)
    for name, value in given.items():
        index = source_index(name, layout, what)
        if index in matrices and index < len(layout.terms) - 1:
            raise DesignError(f"{what} gives {quote(layout.sources[index])} twice. Give it once.")
        matrices[index] = matrices.get(index, 0.0) + _matrix(
            value, dimensions, unit, f"{what}[{name!r}]"
        )
    return matrices


def _matrix(value: Any, dimensions: Sequence[str], unit: np.ndarray, what: str) -> np.ndarray:
    """A number stands for that multiple of `unit`: independent outcomes, and classes alike."""
    size = len(dimensions)
    if isinstance(value, pd.DataFrame) and not isinstance(value.columns, pd.RangeIndex):
        if set(value.columns) != set(dimensions) or set(value.index) != set(dimensions):
            raise DesignError(f"Label the rows and columns of {what} with {listing(dimensions)}.")
        value = value.loc[list(dimensions), list(dimensions)]
    try:
        matrix = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise DesignError(f"{what} must be a number or a matrix; got {quote(value)}.") from None
    if matrix.ndim == 0 and np.isfinite(matrix):
        matrix = matrix * unit
    if matrix.shape != (size, size) or not np.isfinite(matrix).all():
        raise DesignError(f"{what} must be a finite number or {size} x {size} matrix.")
    sd = np.sqrt(np.abs(np.diag(matrix)))
    scaled = matrix / np.outer(*[np.where(sd > 0, sd, 1.0)] * 2)
    # A published matrix is rounded, which can push a zero eigenvalue just below zero.
    if not np.allclose(scaled, scaled.T, atol=1e-6) or np.linalg.eigvalsh(scaled)[0] < -1e-3:
        raise DesignError(
            f"{what} is not a variance or covariance: it must be symmetric, with no negative "
            "variance or eigenvalue. Enter a negative estimate as 0."
        )
    return (matrix + matrix.T) / 2
