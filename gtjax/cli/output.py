"""Results as text, JSON, CSV and files."""

import json
import math
import sys
import textwrap
from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

import gtjax
from gtjax.cli import hints, spreadsheet
from gtjax.errors import DesignError, quote
from gtjax.results.diagnostics import Diagnostics
from gtjax.results.fit import Fit
from gtjax.sharing import files
from gtjax.views.table import Result, Table

_FILES = ("save", "report", "csv", "plot")


def require_free(options: Namespace) -> None:
    """Before any work, refuse to write over the input, another output, or unless told to any file."""
    if options.plot and not Path(options.plot).suffix:
        options.plot += ".png"
    paths = [Path(path) for name in _FILES if (path := getattr(options, name, None))]
    taken = {Path(options.file).resolve()} if "file" in options else set()
    for path in paths:
        if path.resolve() in taken:
            raise DesignError(f"{str(path)!r} is named twice. Give each file a name of its own.")
        taken.add(path.resolve())
        if not path.parent.is_dir():
            raise DesignError(f"There is no folder {str(path.parent)!r}. Make it first.")
        if not options.overwrite:
            files.require_absent(path)


def show(
    options: Namespace,
    results: Mapping[str, Any],
    fit: Fit | None = None,
    figure: Any = None,
    **style: Any,
) -> None:
    """Print the results, then write the files that were asked for."""
    if options.json:
        document: dict[str, Any] = {}
        for name, result in results.items():
            document |= _fields(name, result)
        print(json.dumps(_plain(document), indent=2, allow_nan=False, default=str))
    else:
        print(text := "\n\n\n".join(map(_text, results.values())))
        hints.show(text, options)
    for name in _FILES:
        if not (path := getattr(options, name, None)):
            continue
        if name == "csv":
            files.write(path, spreadsheet.as_csv(_frame([*results.values()][-1])))
        elif name == "plot" and figure is not None:
            _save_figure(figure, path, style)
        elif name == "save" and fit is not None:
            fit.save(path)
        elif name == "report" and fit is not None:
            answers = (
                r for r in results.values() if isinstance(r, Result) and not isinstance(r, Fit)
            )
            gtjax.report(fit, *answers).save(path, options.overwrite)
        else:
            continue
        print(f"Saved {path}", file=sys.stderr)


def _text(result: Any) -> str:
    if isinstance(result, pd.DataFrame):
        title = "Predicted effects"
        if "instability" in result:
            title += ", the least stable first"
            result = result.sort_values("instability", ascending=False, kind="stable")
        return Table.of(title, result).text()
    return textwrap.fill(result, 100) if isinstance(result, str) else repr(result)


def _frame(result: Any) -> Any:
    return result if isinstance(result, pd.DataFrame | str) else result.to_frame()


def _fields(name: str, result: Any) -> dict[str, Any]:
    if isinstance(result, Fit):
        attributes = ("estimator", "deviance", "aic", "bic", "nobs", "coef", "components", "notes")
        summary = {attribute: getattr(result, attribute) for attribute in attributes}
        return _fields("diagnostics", result.diagnostics) | summary
    if isinstance(result, Diagnostics):
        return {"accepted": result.accepted, name: result.to_frame()}
    fields = {name: _frame(result)}
    if name == "plan":
        fields |= {"sentence": result.sentence, "record": dict(result.record)}
    if name == "checks":
        parts = ("feasible", "engine", "estimator", "memory")
        audit = (
            "cells",
            "examples",
            "sources",
            "outcomes",
            "categories",
            "variation",
            "calls",
            "notes",
        )
        fields |= {part: getattr(result, part) for part in parts + audit * bool(result.panel)}
    return fields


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
