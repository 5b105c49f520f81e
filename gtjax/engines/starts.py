"""Starting values for the blocks engine."""

import numpy as np

from gtjax.declare import latent
from gtjax.engines import encoding, moments
from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Problem
from gtjax.results import implied
from gtjax_kernels import linalg

# Pairs put the variance of nearly unanimous labels far above Laplace's optimum.
_LARGEST_START = 30.0


def for_blocks(
    problem: Problem, values: np.ndarray, pairwise: Pairwise | None
) -> tuple[np.ndarray, np.ndarray]:
    """Packed covariances, and the offsets and log gaps, for standardised ratings."""
    panel = problem.panel
    if pairwise is None:
        raw = moments.henderson(panel.grouping, panel.terms, values)
        covariances = linalg.positive_part(raw)
        covariances[-1] += 1e-3 * np.eye(raw.shape[1]) * (np.linalg.eigvalsh(raw[-1])[0] < -1e-9)
        return linalg.pack(covariances), np.zeros(0)

    by_outcome = linalg.positive_part(pairwise.raw)
    total = np.diag(by_outcome.sum(axis=0))
    noise = np.maximum(np.diag(by_outcome[-1]), total / _LARGEST_START)
    links = np.array([family.noise_variance for family in panel.families])
    stretch = np.where(
        links > 0, np.sqrt(links / noise), np.nanstd(values, axis=0) / np.sqrt(total)
    )
    covariances = np.zeros((len(by_outcome), *latent.link_noise(panel.families).shape))
    locations = []
    first = latent.first_dimensions(panel.families)
    scored = stretch * [family.name != "categorical" for family in panel.families]
    covariances[:, first[:, None], first] = by_outcome * np.outer(scored, scored)
    for a, (family, unit) in enumerate(
        zip(panel.families, latent.exchangeable(panel.families), strict=True)
    ):
        if family.name == "categorical":
            shares = pairwise.observed.shares(a)[latent.class_order(family)]
            variances, intercepts = implied.match_classes(
                shares, pairwise.raw[:, a, a], panel.terms
            )
            covariances += np.minimum(variances, _LARGEST_START)[:, None, None] * unit
            locations.append(intercepts)
        elif family.is_discrete:
            locations.append(latent.thresholds(family, pairwise.latents[a].thresholds * stretch[a]))
        else:
            locations.append(np.zeros(1))
    return linalg.pack(covariances), encoding.location_parameters(panel.families, locations)
