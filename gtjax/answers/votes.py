"""How often two independent panels reach the same decision on an object's labels."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gtjax.answers.generator import Generator, label_codes
from gtjax.answers.protocol import Protocol
from gtjax.declare import latent
from gtjax.declare.design import ancestry
from gtjax.declare.family import Family
from gtjax.results import implied
from gtjax.results.draws import normal_points
from gtjax.results.study import Study
from gtjax_kernels import linalg, pairs

# Batches are added until the standard error is a quarter of the promised error of 0.002.
_STANDARD_ERROR = 0.0005
_FEWEST_BATCHES = 16
_OBJECTS, _PANELS = 1024, 8


class Voter(NamedTuple):
    """One outcome's latent model."""

    family: Family
    covariances: np.ndarray
    coef: np.ndarray

    @classmethod
    def of(cls, study: Study, outcome: int) -> "Voter":
        """For ordered labels in a fit, the probit model with their frequencies and observed components.

        Real items are not quite normal, and the fitted latent model then misses even how often two
        ratings agree. Matching that first also predicts larger panels better.
        """
        family, observed = study.families[outcome], study.observed
        if (shares := (observed.shares or {}).get(study.outcomes[outcome])) is None:
            span, generator = latent.spans(study.families)[outcome], Generator.of(study)
            return cls(
                family, generator.covariances[:, span[:, None], span], generator.coef[outcome]
            )
        cuts = pairs.normal_quantile(np.cumsum(shares)[:-1])
        components = observed.decomposition.covariances[:, outcome, outcome]
        steps = np.diff(np.array(family.scores, dtype=float))
        variances = np.maximum(
            implied.match_steps(cuts, steps, components, study.layout.terms), 0.0
        )
        coef = latent.thresholds(family, cuts * math.sqrt(variances.sum()))
        return cls(replace(family, link="probit"), variances[:, None, None], coef)


def agreement(voter: Voter, protocol: Protocol, row: int, cut: float | None) -> tuple[float, float]:
    """How often two panels' decisions agree on one object, and how often they differ on two.

    Several panels are simulated on each of many evenly spread objects, with fixed seeds.
    The decision is the plurality label, with ties broken at random, or the side of `cut` on which
    the mean score falls.
    """
    (family, covariances, coef), size = voter, voter.covariances.shape[-1]
    sizes = protocol.whole_counts(row)
    own_facets = [term - protocol.objects for term in protocol.layout.rating_terms]
    universe = linalg.square_root(covariances[[not facets for facets in own_facets]].sum(axis=0))
    roots = linalg.square_root(covariances).astype(np.float32)

    def batch(seed: int) -> np.ndarray:
        random = np.random.default_rng(seed)
        effects = (normal_points(_OBJECTS, size, seed) @ universe).astype(np.float32)
        parts = [effects.reshape(_OBJECTS, 1, *(1 for _ in sizes), -1)]
        for term, facets, root in zip(protocol.layout.rating_terms, own_facets, roots, strict=True):
            if facets:
                varies = ancestry(protocol.nesting, term)
                shape = (
                    _OBJECTS,
                    _PANELS,
                    *(n if name in varies else 1 for name, n in sizes.items()),
                    size,
                )
                drawn = random.standard_normal(shape, dtype=np.float32)
                # Two panels from a finite universe have this share of a source in common.
                if common := math.prod(
                    sizes[f] / protocol.universe.get(f, math.inf) for f in facets
                ):
                    shared = random.standard_normal((_OBJECTS, 1, *shape[2:]), dtype=np.float32)
                    drawn = math.sqrt(max(1 - common, 0)) * drawn + math.sqrt(common) * shared
                parts.append(drawn * root if size == 1 else np.tensordot(drawn, root, axes=1))
        *others, noise = parts
        codes = label_codes(
            family,
            coef,
            sum(others[1:], others[0]),
            noise,
            covariances[-1, 0, 0],
            random,
        )
        decisions = _decisions(codes.reshape(_OBJECTS, _PANELS, -1), family, cut)
        alike = np.sum(decisions.sum(axis=1) ** 2) - np.sum(decisions**2)
        return np.r_[alike / (_OBJECTS * _PANELS * (_PANELS - 1)), decisions.mean(axis=(0, 1))]

    found = list(map(batch, range(_FEWEST_BATCHES)))
    while np.var(found, axis=0, ddof=1)[0] / len(found) > _STANDARD_ERROR**2:
        found.append(batch(len(found)))
    alike, *shares = np.mean(found, axis=0)
    return alike, 1.0 - np.dot(shares, shares)


def _decisions(codes: np.ndarray, family: Family, cut: float | None) -> np.ndarray:
    """Each panel's chance of each decision."""
    levels = len(latent.levels(family))
    panels = np.arange(codes[..., 0].size).reshape(*codes.shape[:2], 1)
    votes = np.bincount((panels * levels + codes).ravel(), minlength=panels.size * levels).reshape(
        *codes.shape[:2], levels
    )
    if cut is not None:
        passed = votes @ np.array(family.scores) / codes.shape[-1] >= cut - 1e-12
        return np.stack([passed, ~passed], axis=-1).astype(float)
    winners = votes == votes.max(axis=-1, keepdims=True)
    return winners / winners.sum(axis=-1, keepdims=True)
