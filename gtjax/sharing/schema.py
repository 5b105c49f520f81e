"""A fit as plain JSON values, and back.

Every field is named here, so renaming one elsewhere cannot change the format. To change it, raise
`storage.FORMAT` and migrate older documents in `storage.load`.
"""

import base64
import math
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare.batch import Batch
from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import Design
from gtjax.declare.family import Family
from gtjax.panel.grouping import Grouping
from gtjax.results import matrices
from gtjax.results.decomposition import Decomposition, ObservedScale, Pivot, Resamples
from gtjax.results.diagnostics import Attempt, Check, Diagnostics
from gtjax.results.fit import Fit
from gtjax.results.layout import CallSummary, Layout

Json = dict[str, Any]

# Longer arrays are stored as bytes, which no one would read as numbers.
_READABLE = 1000
_TYPES = {"f": "<f8", "i": "<i4", "b": "|b1"}

_BATCH = ("size", "id", "order", "by", "sequential", "neighbor")
_FAMILY = ("name", "link", "levels", "scores", "reference", "range")
_CONTROL = ("optimizer", "tolerance", "max_steps", "restarts", "max_bytes")
_CHECK = ("check", "passed", "measurement", "limit", "detail", "binding")
_ATTEMPT = ("start", "optimizer", "steps", "deviance", "stationarity", "selected")
_PIVOT = ("mean_squares", "df", "loadings", "offset", "exact")


def encode(fit: Fit) -> Json:
    """Everything but the ratings and the table of ids."""
    design, layout, recipe, diagnostics = fit.design, fit.layout, fit.recipe, fit.diagnostics
    given = recipe.control.fixed_covariances or {}
    fixed = matrices.by_source(given, layout, fit.outcomes, fit.families, "fixed_covariances")
    observed, correlations = fit.observed, fit._call_correlations
    return _plain(
        {
            "outcomes": fit.outcomes,
            "families": [_fields(family, _FAMILY) for family in fit.families],
            "design": {
                "object": design.objects,
                "facets": design.facets,
                "nested": design.nested,
                "random": list(map(design.name, design.terms)),
                "replicates": design.replicates,
            },
            "batch": _fields(design.batch, _BATCH),
            "sources": fit.sources,
            **_fields(fit, ("estimator", "deviance", "nobs", "n_parameters", "singular", "raw")),
            "coef": list(fit.coef.items()),
            "notes": fit.general_notes,
            "named_notes": fit.named_notes,
            "options": _fields(recipe, ("estimator", "covariance", "residual")),
            "control": _fields(recipe.control, _CONTROL),
            "fixed_covariances": {fit.sources[index]: matrix for index, matrix in fixed.items()},
            "engine": diagnostics.engine,
            "checks": [_fields(check, _CHECK) for check in diagnostics._checks],
            "attempts": [_fields(attempt, _ATTEMPT) for attempt in diagnostics._attempts],
            "counts": layout.counts,
            "replicated": layout.replicated,
            "calls": _fields(layout.calls, ("modelled", "size", "note")),
            "call_correlations": None if correlations is None else correlations.to_dict("list"),
            "components": _encode_components(fit.decomposition),
            "observed": None
            if observed.decomposition is fit.decomposition
            else {
                "components": _encode_components(observed.decomposition),
                "means": list(observed.means.items()),
                "shares": list((observed.shares or {}).items()),
            },
            "cells": layout.grouping and list(layout.grouping.codes.items()),
            "rated": layout.rated,
        }
    )


def decode(content: Json) -> Fit:
    """The inverse of `encode`."""
    own = _restored(content)
    design = Design(**own["design"], batch=own["batch"] and Batch(**own["batch"]))
    codes, observed = dict(own["cells"] or ()), own["observed"]
    sizes = {column: int(values.max()) + 1 for column, values in codes.items()}
    layout = Layout(
        design,
        own["counts"],
        own["replicated"],
        Grouping(codes, sizes) if codes else None,
        own["rated"],
        own["calls"] and CallSummary(**own["calls"]),
    )
    control = Control(**own["control"], fixed_covariances=own["fixed_covariances"] or None)
    checks = tuple(Check(**check) for check in own["checks"])
    attempts = tuple(Attempt(**attempt) for attempt in own["attempts"])
    correlations = own["call_correlations"]
    return Fit(
        outcomes=tuple(own["outcomes"]),
        families=tuple(Family(**family) for family in own["families"]),
        layout=layout,
        decomposition=_decode_components(own["components"]),
        _coef=pd.Series(dict(own["coef"]), name="coef"),
        _observed=observed
        and ObservedScale(
            _decode_components(observed["components"]),
            pd.Series(dict(observed["means"])),
            dict(observed["shares"]),
        ),
        recipe=Recipe(**own["options"], control=control),
        estimator=own["estimator"],
        deviance=own["deviance"],
        nobs=own["nobs"],
        n_parameters=own["n_parameters"],
        diagnostics=Diagnostics(own["engine"], checks, attempts),
        general_notes=tuple(own["notes"]),
        _named_notes=tuple(own["named_notes"]),
        singular=own["singular"],
        raw=own["raw"],
        _call_correlations=correlations and pd.DataFrame(correlations),
        panel=None,
    )


def _encode_components(decomposition: Decomposition) -> Json:
    pivot = decomposition.pivot
    return _fields(decomposition, ("dimensions", "scales", "covariances", "vcov")) | {
        "spans": [span.tolist() for span in decomposition.spans],
        "strata": _fields(pivot, _PIVOT) if isinstance(pivot, Pivot) else None,
        "draws": pivot.packed if isinstance(pivot, Resamples) else None,
    }


def _decode_components(own: Json) -> Decomposition:
    return Decomposition(
        tuple(own["dimensions"]),
        tuple(own["scales"]),
        tuple(map(np.array, own["spans"])),
        own["covariances"],
        own["vcov"],
        Pivot(**own["strata"]) if own["strata"] else Resamples(own["draws"]),
    )


def _fields(owner: Any, names: tuple[str, ...]) -> Any:
    return None if owner is None else {name: getattr(owner, name) for name in names}


def _plain(value: Any) -> Any:
    """Arrays, and numbers that JSON lacks, become objects with the key ":type", which no column has."""
    if isinstance(value, np.ndarray):
        array = value.astype(_TYPES[value.dtype.kind])
        head = {":type": array.dtype.str, "shape": list(array.shape)}
        if array.size <= _READABLE and np.isfinite(array).all():
            return head | {"values": array.ravel().tolist()}
        return head | {"base64": base64.b64encode(array.tobytes()).decode()}
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {":type": "float", "text": str(value)}
    return value if isinstance(value, str | int | float | None) else str(value)


def _restored(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_restored, value))
    if not isinstance(value, dict):
        return value
    if ":type" not in value:
        return {key: _restored(item) for key, item in value.items()}
    if value[":type"] == "float":
        return float(value["text"])
    kind = _TYPES[value[":type"][1]]
    flat = (
        value["values"]
        if "values" in value
        else np.frombuffer(base64.b64decode(value["base64"]), kind)
    )
    return np.array(flat, dtype=kind).reshape(value["shape"])
