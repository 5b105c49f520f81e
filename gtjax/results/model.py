"""Known components without data: a published table, or a scenario."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.design import REPLICATES, Design, Names, as_names
from gtjax.declare.family import FamilyLike, by_outcome
from gtjax.errors import DesignError, listing, quote, require_choice, whole_number
from gtjax.results import matrices
from gtjax.results.decomposition import Decomposition
from gtjax.results.layout import Layout
from gtjax.results.study import Study
from gtjax.views.table import Table


class Model(Study):
    """Variance components that are given, not estimated. Accepted wherever a fit is.

    Parameters
    ----------
    design
        The design that the components belong to.
    variances
        A variance, or a covariance matrix between outcomes, for every source and for
        ``"Residual"``.
    counts
        Levels of each facet (per parent if nested), and ``"replicates"``.
    family
        The outcomes' family, or a dict by outcome.
    coef
        The outcomes' means; zero by default.
    outcomes
        The outcomes' names, where neither the matrices, `family` nor `coef` label them.

    Examples
    --------
    >>> design = Design("item", ["judge"])
    >>> model = Model(design, {"item": 3.0, "judge": 0.0, "Residual": 1.0}, {"judge": 3})
    >>> model.components["share"].tolist()
    [0.75, 0.0, 0.25]
    """

    def __init__(
        self,
        design: Design,
        variances: Mapping[str, Any],
        counts: Mapping[str, int],
        *,
        family: FamilyLike = "gaussian",
        coef: Any = None,
        outcomes: Names | None = None,
    ) -> None:
        if isinstance(variances, pd.Series):
            variances = variances.to_dict()
        if not (
            isinstance(design, Design)
            and isinstance(variances, Mapping)
            and isinstance(counts, Mapping)
        ):
            raise DesignError(
                "A Model takes a gt.Design, a dict of variances by source, and a dict of counts by "
                "facet, in that order."
            )
        layout = Layout(design, _counts(design, counts), replicated=design.replicates > 1)
        names = as_names(outcomes, "outcomes") or _outcome_names(variances, family, coef)
        families = by_outcome(family, names)
        given = matrices.by_source(variances, layout, names, "variances")
        if absent := [name for index, name in enumerate(layout.sources) if index not in given]:
            raise DesignError(
                f"variances says nothing of {listing(absent)}. Give every source a variance (0 "
                "will do), or leave sources out of the design with random=."
            )
        covariances = np.stack([given[index] for index in range(len(given))])
        if not np.linalg.diagonal(covariances).sum(axis=0).all():
            raise DesignError("Every variance of an outcome is zero. Give at least one above zero.")
        decomposition = Decomposition(names, covariances)
        super().__init__(names, families, layout, decomposition, _means(coef, names))

    def _tables(self) -> list[Table]:
        return [self._component_table("Model with given components", [])]


def _counts(design: Design, counts: Mapping[str, int]) -> dict[str, float]:
    for name in counts:
        require_choice(name, (*design.columns, REPLICATES), "name in counts")
    if absent := [facet for facet in design.facets if facet not in counts]:
        raise DesignError(f"counts needs the number of levels of {listing(absent)}.")
    checked = {name: whole_number(count, f"counts[{name!r}]") for name, count in counts.items()}
    replicates = checked.pop(REPLICATES, design.replicates)
    if replicates > 1 and design.replicates == 1:
        raise DesignError(
            f"counts has {replicates} replicates, but the design has one row per cell. "
            f"Pass replicates={replicates} to the design."
        )
    return {**checked, REPLICATES: replicates}


def _outcome_names(variances: Mapping[str, Any], family: FamilyLike, coef: Any) -> tuple[str, ...]:
    for value in variances.values():
        if isinstance(value, pd.DataFrame) and not isinstance(value.columns, pd.RangeIndex):
            return as_names(value.columns, "A covariance matrix's labels")
    for labelled in (family, coef):
        if isinstance(labelled, Mapping | pd.Series):
            return as_names(labelled.keys(), "outcomes")
    tables = [v for v in variances.values() if isinstance(v, list | tuple) or np.ndim(v)]
    size = max(map(len, tables), default=1)
    return ("score",) if size == 1 else tuple(f"score{index + 1}" for index in range(size))


def _means(coef: Any, names: Sequence[str]) -> pd.Series:
    try:
        if isinstance(coef, Mapping | pd.Series):
            coef = [coef[name] for name in names]
        means = np.broadcast_to(np.asarray(0.0 if coef is None else coef, dtype=float), len(names))
    except (KeyError, TypeError, ValueError):
        means = np.array([np.nan])
    if not np.isfinite(means).all():
        raise DesignError(f"coef needs a mean for each of {listing(names)}; got {quote(coef)}.")
    return pd.Series(means, index=list(names), name="coef")
