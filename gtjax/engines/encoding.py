"""A panel's ratings as the arrays of `gtjax_kernels.sites`, and its parameters back as labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.family import Family
from gtjax.engines.tiling import Tiling, room_for
from gtjax.panel.grouping import combine, first_rows
from gtjax.panel.panel import Panel
from gtjax.runtime import padded_size
from gtjax_kernels import linalg, sites


def gap_spans(families: tuple[Family, ...]) -> list[np.ndarray]:
    """Each outcome's positions among the gaps between thresholds."""
    sizes = [len(latent.levels(f)) - 2 if f.name == "ordinal" else 0 for f in families]
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def spacing(gaps: int) -> np.ndarray:
    """Thresholds as sums of gaps, centred so that the offset and the gaps hardly correlate."""
    running = np.tri(gaps + 1, gaps, -1)
    return running - running.mean(axis=0)


def ratings(families: tuple[Family, ...], values: np.ndarray, tiling: Tiling) -> sites.Ratings:
    """Rows with their slots. Identical labels in one slot collapse to a weight."""
    xp, slots = linalg.namespace(values), tiling.slots
    weight = (~xp.isnan(values)).any(axis=1).astype(float)
    if xp is np and np.bincount(slots).max() > 1:
        columns = (pd.factorize(column, use_na_sentinel=False) for column in values.T)
        parts = [(slots, int(slots.max()) + 1), *((codes, len(seen)) for codes, seen in columns)]
        distinct, count = combine(parts, len(slots))
        weight, rows = np.bincount(distinct).astype(float), first_rows(distinct, count)
        values, slots = values[rows], slots[rows]
    padding = (0, room_for(len(slots), tiling.plan.effects.shape[1]) - len(slots))
    values, slots = xp.pad(values, (padding, (0, 0)), "edge"), np.pad(slots, padding, "edge")

    spans, groups = latent.spans(families), list[sites.Scores | sites.Ordered | sites.Classes]()
    for link in ("identity", "probit", "logit"):
        if own := [index for index, family in enumerate(families) if family.link == link]:
            dimensions = tuple(int(spans[index][0]) for index in own)
            if link == "identity":
                groups.append(_scores(dimensions, values[:, own]))
            else:
                groups.append(_ordered(dimensions, link, families, own, values[:, own]))
    for family, span, column in zip(families, spans, values.T, strict=True):
        if family.name == "categorical":
            chosen = column[:, None] == np.array(latent.class_order(family))
            groups.append(sites.Classes(chosen.astype(float), tuple(span.tolist())))
    return sites.Ratings(slots.astype(np.uint32), xp.pad(weight, padding), tuple(groups))


def _scores(dimensions: tuple[int, ...], values: np.ndarray) -> sites.Scores:
    xp, (rows, size) = linalg.namespace(values), values.shape
    present = ~xp.isnan(values)
    if xp is np:
        pattern, count = combine(((column, 2) for column in present.T), rows)
        patterns = np.pad(
            present[first_rows(pattern, count)], ((0, padded_size(count) - count), (0, 0))
        )
    elif 2**size < rows:  # A trace cannot see which patterns occur.
        bits = 1 << np.arange(size)
        pattern, patterns = present @ bits, np.arange(2**size)[:, None] & bits > 0
    else:
        pattern, patterns = np.arange(rows), present
    return sites.Scores(
        xp.where(present, values, 0.0),
        pattern.astype(np.uint32),
        patterns.astype(float),
        dimensions,
    )


def _ordered(
    dimensions: tuple[int, ...],
    link: str,
    families: tuple[Family, ...],
    own: list[int],
    values: np.ndarray,
) -> sites.Ordered:
    gaps = gap_spans(families)
    sizes = np.array([len(gaps[index]) + 3 for index in own])
    starts, anchors = np.cumsum(sizes) - sizes, np.zeros(sizes.sum())
    anchors[starts], anchors[starts + sizes - 1] = -sites.FAR, sites.FAR
    spacings = np.zeros((sizes.sum(), sum(map(len, gaps))))
    for index, start, size in zip(own, starts, sizes, strict=True):
        spacings[start + 1 : start + size - 1, gaps[index]] = spacing(len(gaps[index]))
    xp = linalg.namespace(values)
    lower = starts + xp.where(xp.isnan(values), 0, values)
    upper = starts + xp.where(xp.isnan(values), sizes - 1, values + 1)
    return sites.Ordered(
        lower.astype(np.uint32), upper.astype(np.uint32), anchors, spacings, dimensions, link
    )


class Units(NamedTuple):
    """The centre and spread that standardise each Gaussian dimension; 0 and 1 for the others."""

    centre: np.ndarray
    spread: np.ndarray

    @classmethod
    def of(cls, panel: Panel, pooled: bool) -> "Units":
        xp, gaussian = linalg.namespace(panel.values), latent.gaussian_dimensions(panel.families)
        values = linalg.frozen(panel.values)
        owner = np.repeat(range(len(panel.families)), list(map(len, latent.spans(panel.families))))
        centre, variance = xp.nanmean(values, axis=0)[owner], xp.nanvar(values, axis=0)[owner]
        if pooled:
            variance = variance @ gaussian / gaussian.sum()
        return cls(centre * gaussian, xp.sqrt(xp.where(gaussian, variance, 1.0)))

    def standardise(self, panel: Panel) -> np.ndarray:
        first = latent.first_dimensions(panel.families)
        return (panel.values - self.centre[first]) / self.spread[first]


def location_parameters(families: tuple[Family, ...], coef: list[np.ndarray]) -> np.ndarray:
    """Each outcome's means, intercepts or thresholds as offsets and log gaps."""
    ordinal = [family.name == "ordinal" for family in families]
    offsets = [-own.mean(keepdims=True) if o else own for own, o in zip(coef, ordinal, strict=True)]
    xp = linalg.namespace(*coef)
    gaps = [xp.log(xp.diff(own)) for own, o in zip(coef, ordinal, strict=True) if o]
    return xp.concatenate([*offsets, *gaps])


def coef(families: tuple[Family, ...], offsets: Any, log_gaps: Any) -> np.ndarray:
    """The inverse of `location_parameters`, in one vector."""
    xp, parts = linalg.namespace(offsets), []
    for family, span, gaps in zip(
        families, latent.spans(families), gap_spans(families), strict=True
    ):
        ordinal = family.name == "ordinal"
        parts.append(
            spacing(len(gaps)) @ xp.exp(log_gaps[gaps]) - offsets[span]
            if ordinal
            else offsets[span]
        )
    return xp.concatenate(parts)
