"""New ratings drawn from a fit or a model."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.answers import grid
from gtjax.answers.generator import Generator, label_codes
from gtjax.answers.protocol import Protocol
from gtjax.declare import latent
from gtjax.declare.design import CALL, REPLICATES
from gtjax.declare.family import Family
from gtjax.errors import DesignError, listing, plural, quote, whole_number
from gtjax.panel.grouping import combine
from gtjax.results.study import Study, require_study
from gtjax_kernels import linalg

MAX_SIMULATED_ROWS = 50_000_000


def simulate(fit: Study, *, n_items: int, counts: Any = None, seed: int) -> pd.DataFrame:
    """A complete long table of ratings, with new items and new levels of every facet.

    Parameters
    ----------
    fit
        An accepted fit, or a `Model`.
    n_items
        The number of objects in all. They are shared evenly among any strata.
    counts
        Levels by facet or stratum (per parent if nested), and ``"replicates"``. One left out stays
        as collected.
    seed
        The same seed gives the same table.

    Examples
    --------
    >>> import gtjax as gt
    >>> variances = {"item": 1.0, "judge": 0.2, "Residual": 1.0}
    >>> model = gt.Model(gt.Design("item", ["judge"]), variances, {"judge": 3})
    >>> simulate(model, n_items=50, seed=0).shape
    (150, 3)
    """
    require_study(fit)
    random = np.random.default_rng(whole_number(seed, "seed", least=0))
    codes = rows(fit, whole_number(n_items, "n_items"), counts)
    generator, levels = Generator.of(fit), source_levels(fit, codes)
    drawn = values(fit.families, generator.roots(), generator.coef, levels, random)
    return pd.DataFrame(id_columns(fit, codes) | outcome_columns(fit, drawn))


def id_columns(study: Study, codes: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The design's columns, numbered from one, with any that its `Batch` reads."""
    design = study.design
    table: dict[str, Any] = {column: codes[column] + 1 for column in design.columns}
    if design.batch:
        for column in design.batch.id or ():
            table.setdefault(column, codes[CALL] + 1)
        if design.batch.order:
            table.setdefault(
                design.batch.order, _levels(codes, design.closure(design.objects))[0] + 1
            )
    if codes[REPLICATES].any():
        table.setdefault("replicate", codes[REPLICATES] + 1)
    return table


def source_levels(
    study: Study, codes: Mapping[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, int]]:
    """For each source in turn, every row's level and the number of levels."""
    return (_levels(codes, term) for term in study.layout.terms)


def values(
    families: Sequence[Family],
    roots: Float[Any, "source dim dim"],
    coef: Sequence[Any],
    levels: Iterable[tuple[Any, int]],
    random: Any,
) -> Float[Any, "row outcome"]:
    """New ratings: each outcome's score, or the position of its label."""
    effects: Any = 0.0
    noise: Any = 0.0
    # The last source drawn is the residual, which stays apart from the effects.
    for (level, count), root in zip(levels, roots, strict=True):
        effects, noise = effects + noise, (random.standard_normal((count, len(root))) @ root)[level]
    columns, variances = [], (roots[-1] ** 2).sum(axis=0)
    for family, span, own in zip(families, latent.spans(families), coef, strict=True):
        if family.is_discrete:
            parts = effects[:, span], noise[:, span], variances[span[0]]
            columns.append(label_codes(family, own, *parts, random).astype(float))
        else:
            columns.append(effects[:, span[0]] + noise[:, span[0]] + own)
    return linalg.namespace(noise).stack(columns, axis=1)


def outcome_columns(study: Study, values: np.ndarray) -> dict[str, Any]:
    """Values as a table's columns."""
    return {
        outcome: _labels(family, column) if family.is_discrete else column
        for outcome, family, column in zip(study.outcomes, study.families, values.T, strict=True)
    }


def _levels(codes: Mapping[str, np.ndarray], term: Collection[str]) -> tuple[np.ndarray, int]:
    return combine(
        ((codes[c], int(codes[c].max()) + 1) for c in codes if c in term), len(codes[REPLICATES])
    )


def _labels(family: Family, positions: np.ndarray) -> Any:
    """Complete numbers as they are; anything else as a categorical that carries any order."""
    levels, codes = pd.Index(latent.levels(family)), np.nan_to_num(positions, nan=-1).astype(int)
    if pd.api.types.is_numeric_dtype(levels) and codes.min() >= 0:
        return levels.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, levels, ordered=family.name != "categorical")


def sizes(study: Study, n_items: int, counts: Any) -> tuple[dict[str, int], dict[str, int]]:
    """Counts above the last object column, which takes up `n_items`, and counts within an object."""
    design, last = study.design, study.design.objects[-1]
    outer = [column for column in (*design.strata, *design.objects) if column != last]
    inner = [*design.facets, REPLICATES]
    given = grid.expand(counts, [*outer, *inner], "counts")
    if any(len(values) > 1 for values in given.values()):
        raise DesignError("gt.simulate takes one count for each facet, not a grid.")
    if unknown := [c for c in outer if c not in given and c not in study.layout.counts]:
        raise DesignError(f"Say how many levels of {listing(unknown)} to draw, in counts.")
    above = {c: round(given[c][0] if c in given else study.layout.counts[c]) for c in outer}
    groups, crossed = math.prod(above.values()), not design.closure([last]).issuperset(outer)
    if n_items < groups or (crossed and n_items % groups):
        raise DesignError(
            f"n_items counts every {quote(design.name(design.objects))}, and must be "
            f"{'a multiple of' if crossed else 'at least'} {groups:,} "
            f"({' x '.join(plural(n, c) for c, n in above.items())}). Change n_items, or counts."
        )
    protocol = Protocol.of(study.layout, counts={n: given[n] for n in inner if n in given})
    return above, protocol.whole_counts()


def rows(study: Study, n_items: int, counts: Any) -> dict[str, np.ndarray]:
    """Zero-based codes of every row, in the order of an array's axes."""
    design, (above, inner) = study.design, sizes(study, n_items, counts)
    last = design.objects[-1]
    groups = math.prod(above.values())
    per_item = math.prod(inner.values())
    if n_items * per_item > MAX_SIMULATED_ROWS:
        raise DesignError(
            f"That is {n_items * per_item:,} rows; the limit is {MAX_SIMULATED_ROWS:,}. "
            "Simulate fewer items at a time."
        )
    item = np.arange(n_items)
    positions = np.unravel_index(item * groups // n_items, (1, *above.values()))[1:]
    by_item = dict(zip(above, positions, strict=True))
    by_item[last] = item if design.closure([last]).issuperset(above) else item % (n_items // groups)
    by_rating = zip(inner, np.indices(tuple(inner.values())), strict=True)
    codes = {column: np.repeat(values, per_item) for column, values in by_item.items()}
    codes |= {name: np.tile(values.ravel(), n_items) for name, values in by_rating}
    if design.batch and study.layout.calls:
        named = set(design.batch.id or ()) & set(by_item)
        batch = (
            _levels(codes, named)[0]
            if named
            else np.repeat(item // study.layout.calls.size, per_item)
        )
        codes[CALL] = batch * per_item + np.tile(np.arange(per_item), n_items)
    return codes
