"""The latent model that new ratings are drawn from, and the step from latent scores to labels."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gtjax.declare import latent
from gtjax.declare.family import Family
from gtjax.results import implied
from gtjax.results.decomposition import Decomposition
from gtjax.results.study import Study
from gtjax_kernels import linalg, pairs


class Generator(NamedTuple):
    """Covariances of everything normal, and each outcome's location parameters.

    The residual holds probit and logit noise. A categorical outcome's Gumbel noise comes on top.
    """

    covariances: np.ndarray
    coef: list[np.ndarray]

    @classmethod
    def of(cls, study: Study) -> "Generator":
        """Where the latent scale of classes was withheld, a model that matches their agreement."""
        given, families, spans = study.decomposition, study.families, latent.spans(study.families)
        withheld = [
            f.name == "categorical" and s == "observed"
            for f, s in zip(families, given.scales, strict=True)
        ]
        source, target = (
            np.array(
                [d for span, skip in zip(own, withheld, strict=True) if not skip for d in span],
                dtype=int,
            )
            for own in (given.spans, spans)
        )
        covariances, coef = np.zeros((len(study.sources), *latent.link_noise(families).shape)), []
        covariances[:, target[:, None], target] = given.covariances[:, source[:, None], source]
        for a, (outcome, family, unit) in enumerate(
            zip(study.outcomes, families, latent.exchangeable(families), strict=True)
        ):
            if withheld[a]:
                shares = study.coef[latent.mean_names(outcome, family)].to_numpy()[
                    latent.class_order(family)
                ]
                variances, intercepts = implied.match_classes(
                    shares, given.covariances[:, a, a], study.layout.terms
                )
                covariances += variances[:, None, None] * unit
                coef.append(intercepts)
            else:
                covariances[-1] -= (family.name == "categorical") * family.noise_variance * unit
                coef.append(study.coef[latent.coef_names(outcome, family)].to_numpy())
        return cls(covariances, coef)

    def study(self, like: Study) -> Study:
        """The truth that these draws come from, on both scales."""
        outcomes, families, layout = like.outcomes, like.families, like.layout
        gumbel = [family.noise_variance * (family.name == "categorical") for family in families]
        covariances = self.covariances.copy()
        covariances[-1] += np.tensordot(gumbel, latent.exchangeable(families), axes=1)
        coef = pd.Series(np.concatenate(self.coef), latent.all_coef_names(outcomes, families))
        observed = functools.partial(
            implied.observed, outcomes, families, layout, covariances, coef
        )
        return Study(
            outcomes,
            families,
            layout,
            Decomposition.of(outcomes, families, covariances),
            coef,
            observed,
            like.recipe,
        )

    def roots(self) -> np.ndarray:
        """Right factors of the covariances, which exist for singular ones and in any units."""
        sd = np.sqrt(np.maximum(np.linalg.diagonal(self.covariances), 0.0))
        safe = np.where(sd > 0, sd, 1.0)
        return (
            linalg.square_root(self.covariances / safe[:, :, None] / safe[:, None, :])
            * sd[:, None, :]
        )


def label_codes(
    family: Family,
    coef: np.ndarray,
    effects: np.ndarray,
    noise: np.ndarray,
    variance: float,
    random: Any,
) -> np.ndarray:
    """Each rating's level, from its effects and its normal residual of this variance (dimensions last)."""
    xp = linalg.namespace(noise)
    if family.name == "categorical":
        contrasts = effects + noise + coef
        utilities = random.gumbel(size=(*contrasts.shape[:-1], len(coef) + 1))
        utilities += xp.concatenate([0.0 * contrasts[..., :1], contrasts], axis=-1)
        return xp.array(latent.class_order(family))[xp.argmax(utilities, axis=-1)]
    if family.link == "logit":
        # Rescaling the normal residual makes it logistic, and keeps its tie to other outcomes'.
        weights, spreads = map(xp.asarray, pairs.NOISE_MIXTURES["logit"])
        drawn = spreads[xp.searchsorted(xp.cumsum(weights)[:-1], random.random(noise.shape))]
        noise = noise * xp.sqrt(1.0 + (drawn**2 - family.noise_variance) / variance)
    return xp.searchsorted(latent.thresholds(family, coef), (effects + noise)[..., 0])
