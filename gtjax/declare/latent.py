"""The latent dimensions behind a list of outcomes, and their location parameters.

An outcome has one dimension, or if categorical one for each contrast with its reference class.
The families here have their levels settled.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gtjax.declare.family import Family


def levels(family: Family) -> tuple[Any, ...]:
    """A family's labels, in order."""
    return tuple(family.levels or ())


def class_order(family: Family) -> list[int]:
    """A categorical family's levels by position, the reference first."""
    reference = levels(family).index(family.reference)
    return [reference, *(index for index in range(len(levels(family))) if index != reference)]


def dimension_names(outcome: str, family: Family) -> list[str]:
    if family.name != "categorical":
        return [outcome]
    return [f"{outcome}[{levels(family)[index]}]" for index in class_order(family)[1:]]


def coef_names(outcome: str, family: Family) -> list[str]:
    """A mean or intercept for each dimension, or an ordinal outcome's thresholds."""
    if family.name != "ordinal":
        return dimension_names(outcome, family)
    return [f"{outcome}[{low}|{high}]" for low, high in itertools.pairwise(levels(family))]


def mean_names(outcome: str, family: Family) -> list[str]:
    """An outcome's mean score, or each class's share."""
    if family.name != "categorical":
        return [outcome]
    return [f"{outcome}[{level}]" for level in levels(family)]


def all_dimensions(outcomes: Sequence[str], families: Sequence[Family]) -> tuple[str, ...]:
    return tuple(itertools.chain(*map(dimension_names, outcomes, families)))


def spans(families: Sequence[Family]) -> list[np.ndarray]:
    """Each outcome's dimensions."""
    sizes = [len(dimension_names("", family)) for family in families]
    return np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])


def first_dimensions(families: Sequence[Family]) -> np.ndarray:
    """Each outcome's first dimension, which is its only one unless it is categorical."""
    return np.array([span[0] for span in spans(families)])


def exchangeable(families: Sequence[Family]) -> list[np.ndarray]:
    """For each outcome, the covariance that unit variance gives: classes independent and alike."""
    size, matrices = sum(map(len, spans(families))), []
    for family, span in zip(families, spans(families), strict=True):
        matrices.append(np.zeros((size, size)))
        matrices[-1][np.ix_(span, span)] = np.eye(len(span)) + (family.name == "categorical")
    return matrices


def link_noise(families: Sequence[Family]) -> np.ndarray:
    """The residual covariance that the links fix; zero for Gaussian outcomes."""
    return np.tensordot([family.noise_variance for family in families], exchangeable(families), 1)


def gaussian_dimensions(families: Sequence[Family]) -> np.ndarray:
    """Whether each dimension is a Gaussian score."""
    return np.diag(link_noise(families)) == 0


def thresholds(family: Family, coef: np.ndarray) -> np.ndarray:
    """Where a binary or ordinal outcome's latent score changes label."""
    return -coef if family.name == "binary" else coef


def all_coef_names(outcomes: Sequence[str], families: Sequence[Family]) -> list[str]:
    return list(itertools.chain(*map(coef_names, outcomes, families)))
