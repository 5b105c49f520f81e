"""`gt.preflight`: the checks of `gt.fit`, and a look at the ratings, without fitting."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.control import Control, Recipe
from gtjax.declare.design import Design
from gtjax.declare.family import FamilyLike, by_outcome
from gtjax.declare.names import Names
from gtjax.engines.fitting import engine_for
from gtjax.engines.problem import Problem
from gtjax.errors import DataError, DesignError, plural, require_choice, whole_number
from gtjax.panel import audit, gaps, traps
from gtjax.panel.panel import Panel, coded, columns_of, require_room, with_calls
from gtjax.views import plots
from gtjax.views.table import Result, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHECKS = {
    "ratings": "ids and ratings are readable, and the ratings vary",
    "cells": "no cell holds more rows than declared",
    "calls": "each call has one condition, and each object once",
    "model": "the ratings can tell the sources apart, within the size limits",
    "engine": "an engine can fit it in the memory allowed",
}


@dataclass(frozen=True, eq=False, repr=False)
class Preflight(Result):
    """An audit of ratings against a design.

    Attributes
    ----------
    engine, estimator, memory
        What `fit` would run, and its working memory in bytes. None if it would refuse.
    problem
        The error that `fit` would raise, or None.
    """

    design: Design
    panel: Panel | None
    engine: str | None
    estimator: str | None
    memory: float | None
    problem: str | None
    _passed: int
    _parameters: np.ndarray | None
    _examples: int
    _named: bool = True

    @property
    def feasible(self) -> bool:
        """Whether `fit` will take these ratings. It says nothing of how precise it will be."""
        return self.problem is None

    @property
    def checks(self) -> pd.DataFrame:
        """Each `check`, its `status`, and in `detail` what it means or why it failed."""
        rows = [(name, "passed", text) for name, text in _CHECKS.items()]
        for index, (name, _, text) in enumerate(rows[self._passed :], self._passed):
            failed = index == self._passed
            rows[index] = (
                (name, "failed", str(self.problem)) if failed else (name, "not assessed", text)
            )
        kept = [row for row in rows if row[0] != "calls" or self.design.batch]
        return pd.DataFrame(kept, columns=["check", "status", "detail"])

    def to_frame(self) -> pd.DataFrame:
        """The checks."""
        return self.checks

    @property
    def cells(self) -> pd.DataFrame:
        """How many cells are complete, under-filled, over-filled and missing."""
        return audit.cells(self._coded)

    @property
    def examples(self) -> pd.DataFrame:
        """A few of the cells that are not complete."""
        return audit.cell_examples(self._coded, self._examples)

    @property
    def sources(self) -> pd.DataFrame:
        """Each source's number of levels, of random effects, and of free parameters."""
        panel = self._coded
        levels = np.array([*map(panel.grouping.levels, panel.terms[:-1]), len(panel.values)])
        effects = levels * len(latent.all_dimensions(panel.outcomes, panel.families))
        parameters = np.nan if self._parameters is None else self._parameters
        return pd.DataFrame(
            {
                "source": panel.sources,
                "levels": levels,
                "effects": effects,
                "parameters": parameters,
            }
        )

    @property
    def outcomes(self) -> pd.DataFrame:
        """Each outcome's counts, range, mean and standard deviation."""
        return audit.outcomes(self._coded)

    @property
    def categories(self) -> pd.DataFrame:
        """Each label's count, and its `coverage`: the share of a column's levels that have it."""
        return audit.categories(self._coded)

    @property
    def variation(self) -> pd.DataFrame:
        """For each outcome and column, the levels whose ratings are all alike, with examples."""
        return audit.variation(self._coded, self._examples)

    @property
    def calls(self) -> pd.Series | None:
        """The audit of the design's `Batch`, if it has one that suits the ratings."""
        return audit.calls(self._coded)

    @property
    def membership(self) -> pd.DataFrame | None:
        """Each rated row's `call` and `position` in it, from one; indexed by position in the data."""
        calls, rows = self._coded.calls, self._coded.rows
        if calls is None:
            return None
        return pd.DataFrame({"call": calls.call + 1, "position": calls.position + 1}, index=rows)

    @functools.cached_property
    def notes(self) -> tuple[str, ...]:
        """What a fit's printout would say of the ratings."""
        panel = self._coded
        counted, named = gaps.notes(panel)
        calls = [panel.calls.note] if panel.calls else []
        private = (*named, *traps.notes(panel)) if self._named else ()
        return (*counted, *panel.notes, *calls, *private)

    def anonymous(self) -> Self:
        """The same, printing no label of an item or a rater, and no single rating."""
        return replace(self, _named=False, _examples=0)

    def plot(
        self, ax: "Axes | None" = None, *, kind: str = "cells", outcome: str | None = None
    ) -> "Axes":
        """Draw the ``"cells"``, the largest ``"sources"``, or one of the ``"outcomes"``."""
        require_choice(kind, ("cells", "sources", "outcomes"), "kind")
        if kind == "cells":
            return plots.bars(self.cells.set_index("status")["cells"], "Cells", ax)
        if kind == "sources":
            levels = self.sources.set_index("source")["levels"]
            return plots.bars(levels.nlargest(plots.MAX_BARS), "Levels of each source", ax)
        panel, frame = self._coded, self.categories
        name = outcome or next(iter(frame["outcome"]), panel.outcomes[0])
        require_choice(name, panel.outcomes, "outcome")
        if (frame := frame[frame["outcome"] == name]).empty:
            return plots.histogram(panel.values[:, panel.outcomes.index(name)], name, ax)
        coverage = frame.pivot_table("coverage", "column", "label", sort=False)
        return plots.heatmap(coverage, f"Share of levels with each label of {name}", ax)

    @property
    def _coded(self) -> Panel:
        if self.panel is None:
            raise DataError(self.problem)
        return self.panel

    def _tables(self) -> list[Table]:
        checks, verdict = self.checks, "Preflight: NOT ready to fit"
        if self.memory is not None:
            verdict = (
                f"Preflight: ready to fit, by {self.estimator} on the {self.engine} engine, in about "
                f"{max(self.memory / 1e6, 1):,.0f} MB"
            )
        columns = {"Check": list(checks["check"]), "Status": list(checks["status"])}
        columns["Meaning"] = [_CHECKS[name] for name in checks["check"]]
        first = Table(verdict, columns, (self.problem or "").splitlines())
        if self.panel is None:
            return [first]
        title = f"{plural(len(self.panel.values), 'rated row')} in cells of "
        title += " x ".join(self.design.columns)
        examples, unvarying = self.examples.iloc[:, :-1], self.variation.drop(columns="examples")
        profile = self.outcomes if self._named else self.outcomes.drop(columns=["min", "max"])
        labels = self.categories.iloc[:, :4].drop_duplicates(["outcome", "label"])
        shown = {
            title: self.cells,
            "Some cells that are not complete": examples.groupby(examples.iloc[:, -2].values)
            .head(3)
            .astype(str),
            "Sources": self.sources.drop(columns="effects"),
            "Outcomes": profile,
            "Labels": labels.astype({"label": str}),
            "Levels whose ratings are all alike": unvarying[unvarying["no_variation"] > 0],
            "Calls": pd.DataFrame([] if self.calls is None else [self.calls]).astype(str),
        }
        tables = [Table.of(name, frame) for name, frame in shown.items() if len(frame)]
        return [first, *tables[:-1], replace(tables[-1], notes=self.notes)]


def preflight(
    data: Any,
    outcomes: Names,
    design: Design,
    *,
    family: FamilyLike = "gaussian",
    estimator: str = "auto",
    covariance: str | Mapping[str, str] = "unstructured",
    residual: str | None = None,
    control: Control | None = None,
    max_examples: int = 10,
) -> Preflight:
    """Audit ratings before fitting them. It runs the very checks of `fit`, and takes its arguments.

    A problem in the ratings is reported, not raised. A wrong argument or column name is raised.

    Parameters
    ----------
    max_examples
        The most examples of each kind of cell, and of levels that do not vary.

    Examples
    --------
    >>> audit = preflight([[1, 2], [4, 3], [5, np.nan]], "score", Design("item", ["judge"]))
    >>> audit.feasible, audit.cells["cells"].tolist()
    (True, [5, 0, 0, 1])
    """
    recipe = Recipe(estimator, covariance, residual, control or Control())
    most = whole_number(max_examples, "max_examples", least=0)
    names, columns = columns_of(data, outcomes, design)
    families, panel, parameters, passed = by_outcome(family, names), None, None, 0
    try:
        panel, passed = coded(names, columns, design, families), 1
        require_room(panel)
        passed = 2
        panel, passed = with_calls(panel, columns), 3
        problem, passed = Problem.of(panel, recipe), 4
        parameters = np.rint(np.linalg.trace(problem.constraints.cone.free)).astype(int)
        engine = engine_for(problem)
    except (DataError, DesignError) as error:
        return Preflight(design, panel, None, None, None, str(error), passed, parameters, most)
    found = engine.name, engine.estimator, engine.bytes
    return Preflight(design, panel, *found, None, len(_CHECKS), parameters, most)
