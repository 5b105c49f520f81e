"""`gt.report`: one self-contained HTML page that holds aggregates only."""

import base64
import datetime
import html
import importlib.metadata
import io
import platform
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import gtjax
from gtjax.answers.agreement import Agreement
from gtjax.answers.coefficient_tables import Reliability
from gtjax.answers.preflight import Preflight
from gtjax.answers.reliability import reliability
from gtjax.declare import latent
from gtjax.errors import DesignError, plural
from gtjax.panel.panel import Panel
from gtjax.results.fit import Fit
from gtjax.results.study import Study, require_study
from gtjax.sharing import files
from gtjax.tables.cells import fold
from gtjax.views.table import Result, Table

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; margin: 0 auto;
  max-width: 54rem; padding: 1rem; overflow-wrap: anywhere; }
h1 { font-size: 1.6rem; line-height: 1.25; }
h2 { font-size: 1.2rem; margin-top: 2rem; border-bottom: 1px solid #ccd3dc; }
li { margin-bottom: 0.5rem; }
figure { margin: 1.5rem 0; }
img { width: 100%; max-width: 44rem; }
section { margin: 1.5rem 0; }
section p { color: #4a5565; font-size: 0.9rem; margin: 0.4rem 0; }
section strong { color: #1c2430; font-size: 1rem; }
table { display: block; overflow-x: auto; border-collapse: collapse; font-size: 0.9rem;
  font-variant-numeric: tabular-nums; white-space: nowrap; }
th, td { padding: 0.2rem 0.6rem; border-bottom: 1px solid #e3e7ec; }
"""


@dataclass(frozen=True, eq=False, repr=False)
class Report(Result):
    """A page that can be saved. It prints its findings."""

    html: str
    _findings: tuple[str, ...]

    def save(self, path: files.PathLike, overwrite: bool = False) -> None:
        """Write the page, whole or not at all."""
        files.write(path, self.html, overwrite)

    def to_frame(self) -> pd.DataFrame:
        """The findings."""
        return pd.DataFrame({"finding": self._findings})

    def _tables(self) -> list[Table]:
        return [Table("Report; save it with .save('report.html')", {}, self._findings)]


def report(fit: Study, *results: Any) -> Report:
    """Findings, figures, tables, diagnostics and versions, to hand to a colleague.

    The page has no scripts and loads nothing. It names columns and categories, but holds no rating
    and no label of an item or a rater.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`.
    *results
        Answers from that fit, or its ratings' `preflight` or `agreement`. Reliability as collected is
        added unless one of them is a `reliability`.
    """
    require_study(fit)
    for position, result in enumerate(results, 1):
        _require_own(fit, result, position)
    if not any(type(result) is Reliability for result in results):
        results = (reliability(fit), *results)
    shown = [result.anonymous() for result in (fit, *results)]
    findings = list(dict.fromkeys(text for result in shown for text in result.findings()))
    findings.append(
        "Reliability is not accuracy: a mistake that every rating shares counts as signal."
    )
    if isinstance(fit, Fit) and fit.named_notes:
        findings.append(
            f"The fit has {plural(len(fit.named_notes), 'caution')} about the ratings that this page "
            "leaves out, since cautions may name items or raters. Print the fit to read them."
        )
    checks = fit.diagnostics._tables() if isinstance(fit, Fit) else []
    parts = {
        "Findings": f"<ul>{''.join(f'<li>{html.escape(text)}</li>' for text in findings)}</ul>",
        "Figures": "".join(_figure(result) for result in shown if hasattr(result, "plot")),
        "Tables": _sections([table for result in shown for table in result._tables()]),
        "Diagnostics": _sections(checks),
        "Versions": _sections([_versions()]),
    }
    title = html.escape(f"Reliability of {', '.join(fit.outcomes)}")
    body = "\n".join(f"<h2>{name}</h2>\n{part}" for name, part in parts.items() if part)
    page = (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        f"<title>{title}</title>\n<style>{_STYLE}</style>\n</head>\n"
        f"<body>\n<h1>{title}</h1>\n{body}\n</body>\n</html>\n"
    )
    return Report(page, tuple(findings))


def _require_own(fit: Study, result: Any, position: int) -> None:
    if isinstance(result, Preflight):
        own = result.feasible and result.panel is not None and _has_ratings(fit, result.panel)
    elif isinstance(result, Agreement):
        own = bool(result.panels) and all(_has_ratings(fit, panel) for panel in result.panels)
    elif isinstance(getattr(result, "study", None), Study):
        own = result.study.fingerprint == fit.fingerprint
    else:
        raise DesignError(
            f"A report takes answers such as gt.reliability(fit); result {position} is a "
            f"{type(result).__name__}. Leave it out."
        )
    if not own:
        raise DesignError(
            f"Result {position} ({type(result).__name__}) is from another fit, or other ratings. "
            "Compute it from this one."
        )


def _has_ratings(fit: Study, panel: Panel) -> bool:
    if not (isinstance(fit, Fit) and panel.design == fit.design):
        return False
    fitted = fit.ratings()
    return all(
        outcome in fitted.outcomes and _signature(panel, outcome) == _signature(fitted, outcome)
        for outcome in panel.outcomes
    )


def _signature(panel: Panel, outcome: str) -> bytes:
    """The rank of each rating, cell by cell, which is the same under any family."""
    index = panel.outcomes.index(outcome)
    rated, family = ~np.isnan(panel.values[:, index]), panel.families[index]
    cell, values = panel.grouping.groups(panel.design.columns)[0][rated], panel.values[rated, index]
    if family.is_discrete and isinstance(latent.levels(family)[0], str):
        values = np.argsort(np.argsort(list(map(fold, latent.levels(family)))))[values.astype(int)]
    return pd.factorize(values[np.lexsort((values, cell))], sort=True)[0].tobytes()


def _sections(tables: list[Table]) -> str:
    return "\n".join(f"<section>{table.html()}</section>" for table in tables)


def _figure(result: Any) -> str:
    """An image, in which no label can become markup."""
    import matplotlib
    from matplotlib.figure import Figure

    figure, drawing = Figure(figsize=(7.2, 4.2), layout="constrained"), io.BytesIO()
    ax = result.plot(ax=figure.subplots())
    if ax.yaxis_inverted():
        figure.set_figheight(1.4 + max(0.35 * len(ax.get_yticks()), 0.13 * len(ax.patches)))
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    text = html.escape(f"Figure. {result._tables()[0].title.splitlines()[0]}")
    source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.getvalue()).decode()}"
    return f'<figure><img alt="{text}" src="{source}"></figure>\n'


def _versions() -> Table:
    versions = {"gtjax": gtjax.__version__, "Python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in ("jax", "numpy", "pandas")}
    columns = {"Program": list(versions), "Version": list(versions.values())}
    return Table(f"This page was made on {datetime.date.today()}", columns)
