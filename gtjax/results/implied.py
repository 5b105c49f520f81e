"""What a latent model implies for the labels as scored, and a model that implies given labels."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.family import Family
from gtjax.declare.formula import Term
from gtjax.results.decomposition import Decomposition, ObservedScale
from gtjax.results.draws import normal_points
from gtjax.results.layout import Layout
from gtjax_kernels import linalg, pairs
from gtjax_kernels.pairs import Mixture

_CORRELATIONS = np.sin(np.linspace(-0.5, np.pi / 2, 80))
_POINTS = 2**16
_MATCHING_POINTS = 2**12

_points = functools.lru_cache(maxsize=8)(normal_points)


def containment(terms: Sequence[Term]) -> np.ndarray:
    """Takes components to the covariance of two ratings that share each source.

    Those that share the last, the residual, are one rating.
    """
    return np.array(
        [[inner <= term or term is terms[-1] for inner in terms] for term in terms], dtype=float
    )


class _Steps:
    """A binary or ordinal score as a step function of its latent one."""

    def __init__(self, family: Family, coef: np.ndarray, variance: float) -> None:
        scores = np.array(family.scores, dtype=float)
        self.cuts, self.steps = latent.thresholds(family, coef), np.diff(scores)
        self.mixture = Mixture.of(str(family.link), variance - family.noise_variance)
        chances = np.diff(np.r_[0.0, self.mixture.cdf(self.cuts), 1.0])
        self.mean = chances @ scores
        self.variance = chances @ (scores - self.mean) ** 2
        self.slope = self.steps @ self.mixture.density(self.cuts)

    def covariance(self, other: "_Steps", shared: np.ndarray) -> np.ndarray:
        rows, columns = self.cuts[None, :, None], other.cuts[None, None, :]
        corners = pairs.Joint(
            rows, columns, shared[:, None, None], self.mixture, other.mixture
        ).excess()
        return self.steps @ corners @ other.steps


def observed(
    outcomes: Sequence[str],
    families: Sequence[Family],
    layout: Layout,
    covariances: np.ndarray,
    coef: pd.Series,
) -> ObservedScale:
    """Components of the scores, from each source's covariance between two ratings that share it."""
    within, spans = containment(layout.terms), latent.spans(families)
    shared = np.tensordot(within, covariances, axes=1)
    first = latent.first_dimensions(families)
    scored, result = shared[:, first][:, :, first], np.zeros((len(within), len(spans), len(spans)))
    steps, means = dict[int, _Steps](), dict[str, float]()
    for a, (outcome, family) in enumerate(zip(outcomes, families, strict=True)):
        own = coef[latent.coef_names(outcome, family)].to_numpy()
        if family.name == "categorical":
            blocks = shared[:, spans[a][:, None], spans[a]]
            effects = blocks[-1] - latent.link_noise([family])
            shares, agreement = class_moments(own, blocks[:-1], effects, _POINTS)
            result[:, a, a] = np.r_[agreement, 1.0] - shares @ shares
            ordered = shares[np.argsort(latent.class_order(family))]
            means |= dict(zip(latent.mean_names(outcome, family), ordered, strict=True))
        elif family.is_discrete:
            steps[a] = _Steps(family, own, scored[-1, a, a])
            means[outcome] = steps[a].mean
        else:
            means[outcome] = own[0]
    slopes = [
        steps[a].slope if a in steps else float(not f.is_discrete) for a, f in enumerate(families)
    ]
    result += scored * np.outer(slopes, slopes)
    for a, b in itertools.combinations_with_replacement(steps, 2):
        result[:, a, b] = result[:, b, a] = steps[a].covariance(steps[b], scored[:, a, b])
        if a == b:
            result[-1, a, a] = steps[a].variance
    components = np.tensordot(np.linalg.inv(within), result, axes=1)
    decomposition = Decomposition.by_outcome(outcomes, ["observed"] * len(outcomes), components)
    return ObservedScale(decomposition, pd.Series(means))


def score_covariance(cuts: np.ndarray, steps: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """The covariance of two scores that step up where correlated standard normals pass the cuts."""
    rows, columns = np.triu_indices(len(steps))
    weights = steps[rows] * steps[columns] * np.where(rows == columns, 1.0, 2.0)
    return pairs.excess(cuts[..., rows], cuts[..., columns], correlation[..., None]) @ weights


def match_steps(
    cuts: np.ndarray, steps: np.ndarray, components: np.ndarray, terms: Sequence[Term]
) -> np.ndarray:
    """The shares of a standard normal latent score that give its steps these observed components."""
    xp, within = linalg.namespace(cuts, components), containment(terms)
    table = linalg.running_maximum(score_covariance(cuts[None], steps, _CORRELATIONS))
    wanted = within @ components * table[-1] / components.sum()
    return np.linalg.inv(within) @ xp.sin(xp.interp(wanted, table, np.arcsin(_CORRELATIONS)))


def _softmax(contrasts: np.ndarray) -> np.ndarray:
    weights = np.exp(np.clip(np.pad(contrasts, ((0, 0), (1, 0))), -300, 300))
    return weights / (weights @ np.ones(weights.shape[1]))[:, None]


def class_moments(
    intercepts: np.ndarray,
    shared: Sequence[np.ndarray] | np.ndarray,
    effects: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Class shares, and how often two ratings agree when they share effects with each covariance."""
    common, one, other = np.split(_points(count, 3 * len(intercepts)), 3, axis=1)
    shares = _softmax(intercepts + common @ linalg.square_root(effects)).mean(axis=0)
    agreement = []
    for covariance in shared:
        centre = intercepts + common @ linalg.square_root(covariance)
        root = linalg.square_root(effects - covariance)
        first, second = _softmax(centre + one @ root), _softmax(centre + other @ root)
        # Centring on the same points' own means cancels most of the integration error.
        gain = np.vdot(first, second) / count - first.mean(axis=0) @ second.mean(axis=0)
        agreement.append(shares @ shares + gain * covariance.any())
    return shares, np.array(agreement)


def match_classes(
    shares: np.ndarray, components: np.ndarray, terms: Sequence[Term]
) -> tuple[np.ndarray, np.ndarray]:
    """Exchangeable latent variances, and intercepts, that give these shares and observed components.

    How much shared variance explains an agreement depends on the total, so the total is bisected
    until the sources add up to it.
    """
    unit, within = np.eye(len(shares) - 1) + 1.0, containment(terms)[:-1, :-1]
    wanted = within @ np.maximum(components[:-1], 0.0)
    fractions = np.sin(np.linspace(0, math.pi / 2, 7))
    low, high = math.log(1e-3), math.log(1e4)
    target = np.log(shares[1:] / shares[0])
    intercepts = target.copy()
    for _ in range(13):
        total = math.exp((low + high) / 2)
        for _ in range(6):
            found = np.maximum(
                class_moments(intercepts, [], total * unit, _MATCHING_POINTS)[0], 1e-9
            )
            intercepts += np.clip(target - np.log(found[1:] / found[0]), -1, 1) * math.sqrt(
                1 + total / 5
            )
        found, agreement = class_moments(
            intercepts, total * fractions[:, None, None] * unit, total * unit, _MATCHING_POINTS
        )
        gains = np.maximum.accumulate(agreement - found @ found)
        explained = np.sin(np.interp(wanted, gains, np.arcsin(fractions)))
        variances = np.maximum(np.linalg.solve(within, total * explained), 0.0)
        if variances.sum() >= total * (1 - 1e-9):
            low = math.log(total)
        else:
            high = math.log(total)
    return np.r_[variances, 0.0], intercepts
