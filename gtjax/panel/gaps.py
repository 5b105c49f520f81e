"""Counting the ratings that a panel lacks, and finding who lacks them."""

import math

import numpy as np

from gtjax.declare.design import Design
from gtjax.errors import listing, plural, quote
from gtjax.panel.grouping import Grouping, first_rows
from gtjax.panel.panel import Panel


def possible_cells(design: Design, grouping: Grouping, by: str | None = None) -> np.ndarray:
    """The cells that the levels and their nesting allow, in all or by a column that is not nested.

    Each column is a factor over its ancestors, so the full grid is never built.
    """
    parents = {parent for above in design.nested.values() for parent in above}
    operands: list = []
    for column in design.columns:
        lineage = [c for c in design.columns if c in design.closure([column])]
        rows = first_rows(*grouping.groups(lineage))
        axes = [c for c in lineage if c != column or c in parents or c == by]
        factor = np.zeros([1, *(grouping.sizes[axis] for axis in axes)])
        np.add.at(factor, (0 * rows, *(grouping.codes[axis][rows] for axis in axes)), 1.0)
        operands += [factor[0], [design.columns.index(axis) for axis in axes]]
    return np.einsum(*operands, [design.columns.index(by)] if by else [], optimize=True)


def notes(panel: Panel) -> tuple[list[str], list[str]]:
    """How much is missing; then the sentences that name who lacks all or most of it."""
    design, ids, outcomes = panel.design, panel.ids, len(panel.outcomes)
    named = np.all([coded.codes >= 0 for coded in ids.values()], axis=0)
    if panel.is_complete and named.sum() == len(panel.rows):
        return [], []
    blanks = np.full(len(named), float(outcomes))
    blanks[panel.rows] = np.isnan(panel.values).sum(axis=1)
    blanks, table = blanks[named], panel.grouping
    if len(blanks) > len(panel.rows):
        table = Grouping.of(design, {c: ids[c].part(named) for c in ids})
    cell, cells = table.groups(design.columns)
    possible, rows_per_cell = float(possible_cells(design, table)), np.bincount(cell)

    found = []
    if blanks.any():
        found.append(f"{_share(blanks.sum(), len(blanks) * outcomes)} ratings are missing")
    if cells < possible:
        found.append(f"{_share(possible - cells, possible)} cells have no rating")
    if short := np.sum(rows_per_cell < rows_per_cell.max()):
        found.append(
            f"{plural(short, 'cell')} hold{'s' * int(short == 1)} fewer than {rows_per_cell.max()} rows"
        )
    summary = f"{'; '.join(found)}. Every rating present is used, and none is imputed."
    sentences, failures = [], blanks.any()

    for column in design.columns:
        codes, labels = ids[column].codes[named], ids[column].labels
        rows = np.bincount(codes, minlength=len(labels))
        lost: np.ndarray = np.bincount(codes, blanks, len(labels))
        if (silent := (rows > 0) & (lost == rows * outcomes)).any():
            sentences.append(f"Left out for having no ratings: {column} {listing(labels[silent])}.")
        if column not in design.facets:
            continue
        due = rows * float(outcomes)
        if column not in design.nested:
            empty = possible_cells(design, table, column) - np.bincount(
                table.codes[column][first_rows(cell, cells)]
            )
            absent = np.zeros(len(labels))
            absent[rows > 0] = empty * outcomes * len(blanks) / cells
            lost, due = lost + absent, due + absent
        if failures and (failed := np.flatnonzero(lost)).size and column not in design.nested:
            failed = failed[np.argsort(-lost[failed], kind="stable")]
            cases = ", ".join(f"{quote(labels[k])} ({lost[k]:,.0f})" for k in failed[:8])
            more = f" and {len(failed) - 8:,} more" * (len(failed) > 8)
            sentences.append(f"Missing by {column}: {cases}{more}.")
        worst = int(np.argmax(lost / np.maximum(due, 1)))
        rate = lost[worst] / due[worst]
        others = (lost.sum() - lost[worst]) / max(due.sum() - due[worst], 1)
        by_chance = due[worst] * lost.sum() / due.sum()
        if rate > 2 * others and lost[worst] > by_chance + 3 * math.sqrt(by_chance):
            sentences.append(
                f"{column} {quote(labels[worst])} holds {lost[worst] / lost.sum():.0%} of what is "
                "missing. If it fails on particular items, the estimates describe only the rest."
            )
    return [summary] * bool(found), sentences


def _share(part: float, whole: float) -> str:
    share = part / whole
    return f"{part:,.0f} of {whole:,.0f} ({f'{share:.1%}' if share >= 0.001 else 'under 0.1%'})"
