"""Starting values for the blocks engine, from moments of the ratings."""

import math

import numpy as np

from gtjax.declare import latent
from gtjax.engines import encoding, moments
from gtjax.engines.problem import Problem
from gtjax_kernels import linalg


def from_moments(problem: Problem, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Packed covariances, and the offsets and log gaps, for standardised ratings."""
    families, spans = problem.panel.families, latent.spans(problem.panel.families)
    columns = []
    for family, column in zip(families, values.T, strict=True):
        if family.name == "categorical":
            # To first order, a contrast moves by the relative changes in its two classes' shares.
            order, counts = latent.class_order(family), encoding.label_counts(column)
            relative = (column[:, None] == np.array(order)) / np.sqrt(counts[order] / counts.sum())
            columns += list((relative[:, 1:] - relative[:, :1] + 0 * column[:, None]).T)
        else:
            columns.append(column)
    raw = moments.henderson(problem.panel.grouping, problem.layout.terms, np.transpose(columns))
    eigenvalues, vectors = np.linalg.eigh(raw)
    covariances = (vectors * np.maximum(eigenvalues, 0.0)[:, None, :]) @ vectors.mT
    total, noise = np.diag(covariances.sum(axis=0)), np.diag(latent.link_noise(families))
    explained = np.clip(1.0 - np.diag(covariances[-1]) / total, 0.02, 0.98)

    # Labels cut from normal scores at the median correlate (2 / pi) asin(rho); finer cuts lose less.
    stretch, locations = np.ones(len(total)), []
    for family, span, column in zip(families, spans, values.T, strict=True):
        if not family.is_discrete:
            locations.append(np.zeros(1))
            continue
        loss = 1.0 if family.name != "ordinal" else 2.0 / len(latent.levels(family))
        rho = loss * np.sin(explained[span] * math.pi / 2) + (1.0 - loss) * explained[span]
        variance = noise[span] / (1.0 - np.minimum(rho, 0.97))
        stretch[span] = np.sqrt((variance - noise[span]) / (explained[span] * total[span]))
        if family.name == "categorical":
            logs = np.log(encoding.label_counts(column)[latent.class_order(family)])
            locations.append((logs[1:] - logs[0]) * np.sqrt(variance / noise[span]))
        else:
            cuts = encoding.normal_thresholds(column) * np.sqrt(variance)
            locations.append(latent.thresholds(family, cuts))
    covariances *= np.outer(stretch, stretch)
    covariances[-1] += 1e-3 * np.eye(len(total)) * (np.linalg.eigvalsh(raw[-1])[0] < -1e-9)
    gaussian = not any(family.is_discrete for family in families)
    rest = np.zeros(0) if gaussian else encoding.location_parameters(families, locations)
    return linalg.pack(covariances), rest
