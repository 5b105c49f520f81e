"""Known components without data: a published table, or a scenario."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Recipe
from gtjax.declare.design import REPLICATES, RESIDUAL, Design
from gtjax.declare.family import Family, FamilyLike, by_outcome, with_levels
from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError, listing, quote, require_choice, whole_number
from gtjax.panel.labels import settled
from gtjax.results import implied, matrices
from gtjax.results.decomposition import Decomposition
from gtjax.results.layout import CallSummary, Layout
from gtjax.results.study import Study, require_study
from gtjax.views.table import Table


class Model(Study):
    """Variance components that are given, not estimated. Accepted wherever a fit is.

    Parameters
    ----------
    design
        The design that the components belong to.
    variances
        A variance, or a covariance matrix between outcomes, for every source and for
        ``"Residual"``. For labels they are on the latent scale, and the link gives the residual.
    counts
        Levels of each facet (per parent if nested), and ``"replicates"``.
    family
        The outcomes' family, or a dict by outcome.
    coef
        Means, intercepts or thresholds, or a dict of them by outcome. By default zero, and
        thresholds one apart.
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
        layout = Layout(
            design, _counts(design, counts), design.replicates > 1, calls=_calls(design)
        )
        names = as_names(outcomes, "outcomes") or _outcome_names(variances, family, coef)
        coefs = _by_outcome(coef, names)
        families = tuple(map(_settled, names, by_outcome(family, names), coefs))
        given = matrices.by_source(variances, layout, names, families, "variances")
        residual = len(layout.terms) - 1
        if RESIDUAL not in variances and all(own.is_discrete for own in families):
            given[residual] = given.get(residual, 0.0) + latent.link_noise(families)
        if absent := [name for index, name in enumerate(layout.sources) if index not in given]:
            raise DesignError(
                f"variances says nothing of {listing(absent)}. Give every source a variance (0 "
                "will do), or leave sources out of the design with random=."
            )
        self._settle(names, families, layout, given, coef, Recipe())

    @classmethod
    def like(
        cls, fit: Study, variances: Mapping[str, Any] | None = None, *, coef: Any = None
    ) -> Self:
        """A fit, or another model, with some of its values replaced: a scenario to plan under.

        `variances` and `coef` are as for a `Model`, and whatever they leave out stays. So do the
        layout and the options of `gt.fit`, with which a pilot is refitted.
        """
        require_study(fit)
        names, families, own = fit.outcomes, fit.families, fit.coef
        if any(
            family.is_discrete and scale == "observed"
            for family, scale in zip(families, fit.decomposition.scales, strict=True)
        ):
            raise DesignError(
                "A Model of labels is latent, and this fit's latent scale is withheld. Fit with "
                'estimator="laplace", or give gt.Model every variance.'
            )
        variances = {} if variances is None else variances
        if not isinstance(variances, Mapping | pd.Series):
            raise DesignError(
                f'variances maps sources to variances, as in {{"item": 1.0}}; got {quote(variances)}.'
            )
        given = dict(enumerate(fit.decomposition.covariances))
        given |= matrices.by_source(dict(variances), fit.layout, names, families, "variances")
        if isinstance(coef, Mapping | pd.Series):
            for key in dict(coef):
                require_choice(key, dict.fromkeys([*names, *own.index]), "name in coef")
            coef = {k: v for k, v in own.items() if _owner(k) not in coef} | dict(coef)
        model = cls.__new__(cls)
        model._settle(names, families, fit.layout, given, own if coef is None else coef, fit.recipe)
        return model

    def _settle(
        self,
        names: tuple[str, ...],
        families: tuple[Family, ...],
        layout: Layout,
        given: Mapping[int, np.ndarray],
        coef: Any,
        recipe: Recipe,
    ) -> None:
        noise = latent.link_noise(families)
        covariances = np.stack([given[index] for index in range(len(given))])
        if not np.linalg.diagonal(covariances).sum(axis=0).all():
            raise DesignError("Every variance of an outcome is zero. Give at least one above zero.")
        if np.any(np.diag(covariances[-1] - noise) < -0.01):
            raise DesignError(
                f"The link gives labels a residual variance of {np.diag(noise).max():.4g}, and "
                f"{RESIDUAL!r} cannot be less. Leave it out of variances."
            )
        labels = latent.all_coef_names(names, families)
        if isinstance(coef, Mapping | pd.Series) and set(labels) == set(coef.keys()):
            coef = {label: coef[label] for label in labels}
        means = pd.concat(map(_coef, names, families, _by_outcome(coef, names)))
        decomposition = Decomposition.of(names, families, covariances)
        super().__init__(
            names,
            families,
            layout,
            decomposition,
            means,
            functools.partial(implied.observed, names, families, layout, covariances, means),
            recipe,
        )

    def _tables(self) -> list[Table]:
        return [self._component_table("Model with given components", [])]


def _calls(design: Design) -> CallSummary | None:
    if design.batch is None:
        return None
    if design.batch.size is None:
        raise DesignError("A Model has no ratings to read calls from. Give gt.Batch a size.")
    note = f"Calls of {design.batch.size} are modelled as the source Call."
    return CallSummary(True, design.batch.size, note)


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
    frames = [
        v
        for v in variances.values()
        if isinstance(v, pd.DataFrame) and not isinstance(v.columns, pd.RangeIndex)
    ]
    for labelled in (*frames, family, coef):
        if isinstance(labelled, Mapping | pd.Series | pd.DataFrame):
            return tuple(dict.fromkeys(map(_owner, as_names(labelled.keys(), "outcomes"))))
    if by_outcome(family, ["score"])[0].name == "categorical":
        return ("score",)
    tables = [v for v in variances.values() if isinstance(v, list | tuple) or np.ndim(v)]
    size = max(map(len, tables), default=1)
    return ("score",) if size == 1 else tuple(f"score{index + 1}" for index in range(size))


def _by_outcome(coef: Any, names: Sequence[str]) -> list[Any]:
    """Each outcome's part of `coef`, which may be keyed by outcome or labelled as a fit's is."""
    if isinstance(coef, Mapping | pd.Series):
        parts = [
            [value for key, value in coef.items() if name in (key, _owner(key))] for name in names
        ]
    elif len(names) == 1 or coef is None or np.isscalar(coef):
        parts = [coef] * len(names)
    else:
        parts = list(coef)
    try:
        arrays = [None if part is None else np.ravel(np.array(part, dtype=float)) for part in parts]
    except (TypeError, ValueError):
        arrays = []
    if len(arrays) != len(names) or not all(
        a is None or (a.size and np.isfinite(a).all()) for a in arrays
    ):
        raise DesignError(f"coef needs numbers for each of {listing(names)}; got {quote(coef)}.")
    return arrays


def _owner(label: str) -> str:
    """The outcome in a label such as 'grade[1|2]'."""
    return label.partition("[")[0] if label.endswith("]") else label


def _settled(name: str, family: Family, coef: np.ndarray | None) -> Family:
    if not family.is_discrete:
        return family
    if family.levels is None and family.name != "binary" and coef is not None:
        levels = tuple(range(1, len(coef) + 2))
    else:
        levels = latent.levels(with_levels(name, family))
    return settled(family, levels, list(range(len(levels))))


def _coef(name: str, family: Family, coef: np.ndarray | None) -> pd.Series:
    labels = latent.coef_names(name, family)
    if coef is None:
        coef = (
            np.arange(len(labels)) - (len(labels) - 1) / 2
            if family.name == "ordinal"
            else np.zeros(len(labels))
        )
    if len(coef) != len(labels) or (family.name == "ordinal" and np.any(np.diff(coef) <= 0)):
        rising = ", in rising order" * (family.name == "ordinal")
        raise DesignError(
            f"coef needs a number for each of {listing(labels)}{rising}; got {coef.tolist()}."
        )
    return pd.Series(coef, index=labels, name="coef")
