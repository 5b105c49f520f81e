"""When Laplace's approximation can be trusted, and how far off it is likely to be.

It treats each effect's posterior as normal. That fails where an effect's ratings are few or all
alike, since they then bound it on one side only. The limits here come from validation/labels.py.
"""

import math

import numpy as np

from gtjax.engines.pairwise import Pairwise
from gtjax.engines.problem import Estimate, Problem
from gtjax.errors import plural, quote
from gtjax.panel.panel import Panel
from gtjax.results import implied
from gtjax.results.diagnostics import Check

DENSE = 50  # Ratings of each object.
_MOST_UNANIMOUS = 1 / 3
# The variance of an object's interactions over that of the noise: latent, and as observed.
_STICKIEST, _STICKIEST_CLASSES = 3.0, 1.0
# Beyond these, pairs lose next to nothing in precision and take a small part of the time.
_MOST_OBJECTS, _MOST_OUTCOMES = 1000, 2
# The shift that is tolerated before sampling noise: latent, and through the map to observed labels.
_SHIFT, _SHIFT_OF_CLASSES = 0.015, 0.04


def choose(problem: Problem, pairwise: Pairwise) -> tuple[str, str]:
    """The estimator that suits these ratings, and the reason in one line."""
    panel, name = problem.panel, " x ".join(problem.panel.design.objects)
    if problem.control.fixed_covariances:
        return "laplace", "Estimator: Laplace, because only it can hold covariances fixed."
    nominal = any(family.name == "categorical" for family in panel.families)
    obstacle = _obstacle(pairwise, name)
    if obstacle and nominal:
        return "pairwise", (
            f"The latent scale of unordered labels is withheld: {obstacle}, which biases Laplace's "
            "method, and no other fits them. Their observed scale is not affected."
        )
    if obstacle:
        return "pairwise", f"Estimator: pairwise, because {obstacle}, which biases Laplace."
    if not nominal and (
        pairwise.pairing.objects > _MOST_OBJECTS or len(panel.outcomes) > _MOST_OUTCOMES
    ):
        return (
            "pairwise",
            "Estimator: pairwise, because on a study this large Laplace is far slower.",
        )
    return (
        "laplace",
        f"Estimator: Laplace, the more precise when each {name} has many varied ratings.",
    )


def rules_out_laplace(problem: Problem) -> bool:
    """Whether `choose` takes pairs for any ratings in these rows."""
    panel = problem.panel
    few = panel.grouping.ratings_by_level(panel.object_side).max() < DENSE
    return bool(few) and not problem.control.fixed_covariances


def _obstacle(pairwise: Pairwise, name: str) -> str | None:
    pairing = pairwise.pairing
    signal, error = _roles(pairing.panel)
    for a, (family, column) in enumerate(
        zip(pairing.panel.families, pairing.panel.values.T, strict=True)
    ):
        if not family.is_discrete:
            continue
        rated = ~np.isnan(column)
        owner, labels = pairing.owner[rated], column[rated]
        count, total, squares = (np.bincount(owner, labels**power) for power in range(3))
        if (typical := np.median(count[count > 0])) < DENSE:
            return f"a typical {name} has only {plural(typical, 'rating')}"
        # Thresholds on both sides pin down an object that always gets a middle label.
        extreme = (total == 0) | (total == count * labels.max()) | (family.name == "categorical")
        unanimous = np.mean(((count * squares == total**2) & extreme)[count > 0])
        if unanimous > _MOST_UNANIMOUS:
            return f"the ratings are unanimous for {unanimous:.0%} of the objects"
        variances = pairwise.raw[:, a, a]
        limit = _STICKIEST_CLASSES if family.name == "categorical" else _STICKIEST
        if variances[error & ~signal][:-1].sum() > limit * variances[-1]:
            return "repeated ratings are nearly identical"
    return None


def _roles(panel: Panel) -> tuple[np.ndarray, np.ndarray]:
    """The sources in universe variance, and those in the denominator of one rating's G."""
    side = panel.object_side
    return (
        np.array([term <= side for term in panel.terms]),
        np.array([bool(term & side) for term in panel.terms]),
    )


def assess(problem: Problem, pairwise: Pairwise, found: Estimate) -> tuple[Check, tuple[str, ...]]:
    """Compare one rating's G with that from pairs, which has no such bias; warn if they differ."""
    panel, (signal, counted) = problem.panel, _roles(problem.panel)
    latent = found.decomposition

    def one_rating(variances: np.ndarray) -> float:
        universe, error = (max(variances[part].sum(), 0.0) for part in (signal, counted & ~signal))
        return universe / (universe + error + 1e-300)

    shifts = []
    for a, (outcome, family) in enumerate(zip(panel.outcomes, panel.families, strict=True)):
        span = latent.spans[a]
        own, allowed, scale = latent.covariances[:, span[:, None], span], _SHIFT, "latent"
        if family.name == "categorical":
            own = implied.observed([outcome], [family], problem.layout, own, found.coef)[
                0
            ].covariances
            allowed, scale = _SHIFT_OF_CLASSES, "observed"
        if family.is_discrete:
            unbiased = one_rating(pairwise.raw[:, a, a])
            # The two estimators also differ by chance, by about this much at most.
            limit = allowed + (1 - unbiased) / math.sqrt(pairwise.pairing.objects)
            shifts.append((unbiased - one_rating(own[:, 0, 0]), limit, outcome, scale))
    shift, limit, outcome, scale = max(shifts, key=lambda entry: abs(entry[0]) / entry[1])
    detail = f"likely shift in one rating's {scale} G, were Laplace's error removed"
    check = Check("adequacy", bool(abs(shift) <= limit), float(shift), limit, detail, binding=False)
    warning = (
        f"Laplace's method looks biased here: without its error, one rating's {scale} G for "
        f"{quote(outcome)} would be about {abs(shift):.3f} {'higher' if shift > 0 else 'lower'}."
    )
    return check, () if check.passed else (warning,)
