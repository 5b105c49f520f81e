"""Results as text, JSON and figure files."""

import json
import math
import sys
import textwrap
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import pandas as pd

from gtjax.errors import DesignError, quote
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.fit import Fit


def show(options: Namespace, results: Mapping[str, Any], figure: Any = None, **style: Any) -> None:
    """Print the results, and save the figure if one was asked for."""
    if options.plot and figure is not None:
        _save_figure(figure, options.plot, style)
    if options.json:
        document: dict[str, Any] = {}
        for name, result in results.items():
            document |= _fields(name, result)
        print(json.dumps(_plain(document), indent=2, allow_nan=False))
    else:
        texts = (textwrap.fill(r, 100) if isinstance(r, str) else repr(r) for r in results.values())
        print("\n\n\n".join(texts))


def _fields(name: str, result: Any) -> dict[str, Any]:
    if isinstance(result, Fit):
        attributes = ("estimator", "deviance", "aic", "bic", "nobs", "coef", "components", "notes")
        summary = {attribute: getattr(result, attribute) for attribute in attributes}
        return _fields("diagnostics", result.diagnostics) | summary
    if isinstance(result, Diagnostics):
        return {"accepted": result.accepted, name: result.to_frame()}
    return {name: result if isinstance(result, str) else result.to_frame()}


def _plain(value: Any) -> Any:
    """Frames as lists of records, and null where a number is not finite."""
    if isinstance(value, pd.DataFrame):
        return _plain(value.to_dict("records"))
    if isinstance(value, pd.Series | dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _save_figure(result: Any, path: str, style: Mapping[str, Any]) -> None:
    import matplotlib

    matplotlib.use("agg")
    figure = result.plot(**style).figure
    try:
        figure.savefig(path, dpi=150)
    except (OSError, ValueError) as error:
        raise DesignError(f"Cannot save the figure as {quote(path)}: {error}") from None
    print(f"Saved {path}", file=sys.stderr)
