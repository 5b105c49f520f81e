"""Descriptions of a coded panel: its cells, its outcomes and its calls."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.panel import gaps, traps
from gtjax.panel.calls import BATCH
from gtjax.panel.grouping import first_rows
from gtjax.panel.panel import Panel


def cells(panel: Panel) -> pd.DataFrame:
    """The number of cells with the declared rows, with fewer, with more, and with none."""
    design = panel.design
    excess = np.bincount(panel.grouping.groups(design.columns)[0]) - design.replicates
    counts: dict[str, Any] = {
        "complete": np.sum(excess == 0),
        "under-filled": np.sum(excess < 0),
        "over-filled": np.sum(excess > 0),
        "missing": float(gaps.possible_cells(design, panel.grouping)) - len(excess),
    }
    return pd.DataFrame({"status": list(counts), "cells": [round(n) for n in counts.values()]})


def cell_examples(panel: Panel, most: int) -> pd.DataFrame:
    """Up to `most` cells of each kind but the complete, with their labels and first data row."""
    design = panel.design
    cell, count = panel.grouping.groups(design.columns)
    sizes, first, frames = np.bincount(cell), first_rows(cell, count), []
    for status, wrong in (
        ("under-filled", sizes < design.replicates),
        ("over-filled", sizes > design.replicates),
    ):
        rows = np.sort(first[wrong])[:most]
        facts = {"status": status, "rows": sizes[cell[rows]], "first_row": panel.rows[rows] + 1}
        labels = {column: panel.labels(column, rows) for column in design.columns}
        frames.append(pd.concat([pd.DataFrame(labels), pd.DataFrame(facts)], axis=1))
    absent = list(itertools.islice(_missing_cells(panel, first, most), most))
    codes = np.array(absent, dtype=int).reshape(-1, len(design.columns)).T
    labels = {c: panel.ids[c].labels[own] for c, own in zip(design.columns, codes, strict=True)}
    facts = {"status": ["missing"] * len(absent), "rows": 0, "first_row": np.nan}
    frames.append(pd.concat([pd.DataFrame(labels), pd.DataFrame(facts)], axis=1))
    return pd.concat([frame for frame in frames if len(frame)] or frames[:1], ignore_index=True)


def _missing_cells(panel: Panel, first: np.ndarray, most: int) -> Iterator[tuple[int, ...]]:
    """Of one level of one column at a time, list no more cells than it has and `most` besides."""
    design, grouping = panel.design, panel.grouping
    root, *others = design.parents_first()
    level = grouping.codes[root][first]
    lacking = np.flatnonzero(gaps.possible_cells(design, grouping, root) > np.bincount(level))

    def table(columns: list[str], rows: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({c: panel.ids[c].codes[panel.rows[rows]] for c in columns})

    lineages = [sorted(design.closure([column])) for column in others] if len(lacking) else []
    tables = [table(own, first_rows(*grouping.groups(own))) for own in lineages]
    for code in lacking:
        present = table(list(design.columns), first[level == code])
        grid = present[[root]].head(1)
        for column, levels in zip(others, tables, strict=True):
            above = [name for name in levels if name != column]
            fewest = levels.groupby(above).size().min() if above else len(levels)
            grid = grid.head(-(-(len(present) + most) // fewest))
            grid = grid.merge(levels, on=above) if above else grid.merge(levels, how="cross")
        wanted = pd.MultiIndex.from_frame(grid[list(design.columns)])
        yield from wanted[~wanted.isin(pd.MultiIndex.from_frame(present))][:most]


def outcomes(panel: Panel) -> pd.DataFrame:
    """Each outcome's counts and, if it has scores, their range, mean and standard deviation."""
    rows, total = [], len(next(iter(panel.ids.values())).codes)
    for index, (outcome, family) in enumerate(zip(panel.outcomes, panel.families, strict=True)):
        scores = pd.Series(panel.scored(index)).dropna()
        row = {"outcome": outcome, "family": family.name, "ratings": len(scores)}
        row |= {"blank": total - len(scores), "distinct": scores.nunique()}
        summary = scores.agg(["min", "max", "mean", "std"]).rename({"std": "sd"})
        rows.append(row | dict(summary * (np.nan if family.name == "categorical" else 1.0)))
    return pd.DataFrame(rows)


def _by_column(panel: Panel) -> Iterator[tuple[int, str, np.ndarray, np.ndarray, np.ndarray]]:
    """For each outcome and column: the rated rows, their values, and their levels of the column."""
    for index, values in enumerate(panel.values.T):
        rated = np.flatnonzero(~np.isnan(values))
        for column in panel.design.columns:
            level = panel.grouping.groups(panel.design.closure([column]))[0]
            yield index, column, rated, values[rated], level[rated]


def categories(panel: Panel) -> pd.DataFrame:
    """Each label's count and share, and the share of each column's levels in which it occurs."""
    rows = []
    for index, column, _, values, level in _by_column(panel):
        for code, label in enumerate(latent.levels(panel.families[index])):
            given, groups = values == code, np.count_nonzero(np.bincount(level))
            coverage = np.count_nonzero(np.bincount(level[given])) / groups
            rows.append((panel.outcomes[index], label, given.sum(), given.mean(), column, coverage))
    return pd.DataFrame(rows, columns=["outcome", "label", "count", "share", "column", "coverage"])


def variation(panel: Panel, most: int) -> pd.DataFrame:
    """For each column: its levels, those with one rating, and those whose ratings are all alike."""
    rows = []
    for index, column, rated, values, level in _by_column(panel):
        sizes = np.bincount(level)
        alike = traps.unvarying(values[:, None], level, len(sizes)) & (sizes > 1)
        examples = rated[first_rows(level, len(sizes))[alike][:most]]
        counts = np.count_nonzero(sizes), np.sum(sizes == 1), alike.sum()
        names = tuple(panel.describe(row, panel.design.closure([column])) for row in examples)
        rows.append((panel.outcomes[index], column, *counts, names))
    return pd.DataFrame(
        rows, columns=["outcome", "column", "levels", "rated_once", "no_variation", "examples"]
    )


def calls(panel: Panel) -> pd.Series | None:
    """How the ratings fall into calls. `fixed_batches` says whether the same objects always share one."""
    found, batch = panel.calls, panel.design.batch
    if found is None or batch is None:
        return None
    sizes, grouping = found.sizes, panel.grouping
    linked, batches = grouping.groups([BATCH])
    owner, objects = grouping.groups(panel.design.closure(panel.design.objects))
    first = first_rows(owner, objects)
    facts = {
        "membership": "recorded" if found.recorded else "inferred",
        "calls": len(sizes),
        "smallest": int(sizes.min()),
        "largest": int(sizes.max()),
        "short": int(np.sum(sizes < (batch.size or sizes.max()))),
        "batches": batches,
        "fixed_batches": bool(np.all(sizes[found.call] == np.bincount(linked[first])[linked])),
        "fixed_order": bool(np.all(found.position == found.position[first][owner])),
        "modelled": panel.has_calls,
    }
    return pd.Series(facts, dtype=object)
