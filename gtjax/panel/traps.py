"""Patterns in the ratings that make a reliability misleading, named in the user's labels."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from gtjax.declare import latent
from gtjax.errors import listing, plural, quote
from gtjax.panel.grouping import combine, first_rows
from gtjax.panel.panel import Panel

_RARE = 0.02
# Fewer ratings than this can agree by luck.
_ENOUGH = 30
# Copies differ by under this share of what unrelated ratings would, and of what is usual here.
_OF_UNRELATED, _OF_USUAL = 0.01, 0.1
# Levels are compared in pairs, on this many cells at most.
_MOST_LEVELS, _MOST_CELLS = 300, 4_000_000


def notes(panel: Panel) -> tuple[str, ...]:
    """A sentence for each trap found."""
    scores = np.column_stack([panel.scored(outcome) for outcome in range(len(panel.outcomes))])
    scores = (scores - np.nanmean(scores, axis=0)) / (np.nanstd(scores, axis=0) + 1e-300)
    return (
        *_copied_repeats(panel),
        *_copied_levels(panel, scores),
        *_one_answer(panel),
        *_nested_though_crossed(panel),
        *_crossed_though_nested(panel, np.nanmean(scores, axis=1)),
        *_rare_labels(panel),
    )


def unvarying(values: np.ndarray, group: np.ndarray, groups: int) -> np.ndarray:
    """Whether all of each group's ratings are alike, in every outcome."""
    alike = np.ones(groups, dtype=bool)
    for column in values.T:
        rated, example = ~np.isnan(column), np.zeros(groups)
        example[group[rated]] = column[rated]
        alike[group[rated & (column != example[group])]] = False
    return alike


def _labels(panel: Panel, column: str, levels: np.ndarray) -> list[object]:
    rows = first_rows(*panel.grouping.groups([column]))[levels]
    return list(panel.labels(column, rows))


def _copied_repeats(panel: Panel) -> Iterator[str]:
    if panel.replicates == 1:
        return
    cell, cells = panel.grouping.groups(panel.design.columns)
    repeated = np.bincount(cell) > 1
    same = unvarying(panel.values, cell, cells)[repeated]
    advice = "If a cache served them, reruns will look more reliable than they are."
    if same.all():
        yield f"In all {plural(len(same), 'repeated cell')} the repeats are exact copies. {advice}"
        return
    for facet in (f for f in panel.design.facets if f not in panel.design.nested):
        level = panel.grouping.codes[facet][first_rows(cell, cells)][repeated]
        count, copies = np.bincount(level), np.bincount(level, same)
        elsewhere = (same.sum() - copies) / np.maximum(len(same) - count, 1)
        if (found := (copies == count) & (count >= _ENOUGH) & (elsewhere**count < 1e-5)).any():
            names = listing(_labels(panel, facet, np.flatnonzero(found)))
            yield f"The repeats of {facet} {names} are all exact copies. {advice}"


def _copied_levels(panel: Panel, scores: np.ndarray) -> Iterator[str]:
    design, grouping = panel.design, panel.grouping
    for facet in (facet for facet in design.facets if facet in design.conditions):
        levels, level = grouping.sizes[facet], grouping.codes[facet]
        if levels > _MOST_LEVELS:
            continue
        cell, cells = grouping.groups(set(design.columns) - {facet})
        cells = min(cells, _MOST_CELLS // levels)
        squares, shared = np.zeros((2, levels, levels))
        for column in scores.T:
            keep = ~np.isnan(column) & (cell < cells)
            count, total = (
                np.bincount(cell[keep] * levels + level[keep], values, cells * levels).reshape(
                    cells, -1
                )
                for values in (None, column[keep])
            )
            mean, present = total / np.maximum(count, 1), (count > 0).astype(float)
            half = (mean**2).T @ present - mean.T @ mean
            squares, shared = squares + half + half.T, shared + present.T @ present
        compared = np.triu(shared >= _ENOUGH, 1)
        if not compared.any():
            continue
        distance = squares / np.maximum(shared, 1) / 2
        usual = np.median(distance[compared]) if compared.sum() > 2 else math.inf
        close = compared & (distance <= max(min(_OF_UNRELATED, _OF_USUAL * usual), 1e-12))
        family = np.arange(levels)
        for a, b in np.argwhere(close):
            family[family == family[b]] = family[a]
        sets = [np.flatnonzero(family == one) for one in np.flatnonzero(np.bincount(family) > 1)]
        if sets:
            kind = "exact" if distance[close].max() < 1e-12 else "near"
            names = "; ".join(listing(_labels(panel, facet, members)) for members in sets[:8])
            yield (
                f"Some levels of {facet} are {kind} copies of each other ({names}). They count as "
                "separate evidence, which overstates reliability: keep one of each set."
            )


def _one_answer(panel: Panel) -> Iterator[str]:
    for facet in (f for f in panel.design.facets if f not in panel.design.nested):
        level, levels = panel.grouping.groups([facet])
        found = unvarying(panel.values, level, levels) & (np.bincount(level) >= _ENOUGH)
        if found.any():
            names = listing(_labels(panel, facet, np.flatnonzero(found)))
            yield f"Every rating by {facet} {names} is the same. Check that it ran properly."


def _nested_though_crossed(panel: Panel) -> Iterator[str]:
    design, grouping = panel.design, panel.grouping
    for child, parent in itertools.permutations(design.columns, 2):
        own = design.closure([child])
        if panel.is_complete or parent in own or parent in design.nested:
            continue
        if grouping.levels(own | {parent}) == grouping.levels(own):
            yield (
                f"{quote(child)} is declared crossed with {quote(parent)}, but each {child} appears "
                f'with only one {parent}. If that was the plan, pass nested={{"{child}": "{parent}"}}.'
            )


def _crossed_though_nested(panel: Panel, scores: np.ndarray) -> Iterator[str]:
    """An F test of whether a child's label means the same under every parent."""
    design, grouping = panel.design, panel.grouping
    for child, parents in design.nested.items():
        level, levels = grouping.groups(design.closure([child]))
        rows = first_rows(level, levels)
        parent = grouping.groups(design.closure(parents))[0][rows]
        label, labels = combine([panel.ids[child].part(panel.rows[rows])], levels)
        left = levels - labels - int(parent.max())
        if left < 2 or labels < 2:
            continue
        means = np.bincount(level, scores) / np.bincount(level)
        means -= (np.bincount(parent, means) / np.bincount(parent))[parent]
        common = (np.bincount(label, means) / np.bincount(label))[label]
        ratio = (common @ common / (labels - 1)) / (np.sum((means - common) ** 2) / left + 1e-12)
        # Paulson's normal approximation.
        first, second, root = 2 / (9 * (labels - 1)), 2 / (9 * left), ratio ** (1 / 3)
        if (1 - second) * root - (1 - first) > 3.7 * math.sqrt(second * root**2 + first):
            yield (
                f"{quote(child)} is declared nested in {listing(parents)}, but the same labels recur "
                f"under each and score alike. If they are the same {child}, they are crossed: take "
                "it out of nested=."
            )


def _rare_labels(panel: Panel) -> Iterator[str]:
    for outcome, family, column in zip(panel.outcomes, panel.families, panel.values.T, strict=True):
        if not family.is_discrete:
            continue
        counts = np.bincount(column[~np.isnan(column)].astype(int))
        rare = np.flatnonzero(counts < _RARE * counts.sum() * min(1, 5 / len(counts)))
        if len(rare):
            cases = ", ".join(
                f"{quote(latent.levels(family)[k])} ({counts[k]:,})" for k in rare[:8]
            )
            yield (
                f"Rare in the {counts.sum():,} ratings of {quote(outcome)}: {cases}. Few ratings speak "
                "for a rare label, and it can set the two scales far apart."
            )
