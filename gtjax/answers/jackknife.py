"""Refits that each leave some of the ratings out."""

import contextlib
from collections.abc import Iterator

import numpy as np

from gtjax.answers import refit
from gtjax.errors import FitError
from gtjax.panel.grouping import Codes
from gtjax.results.fit import Fit
from gtjax.results.study import Study
from gtjax.runtime import watched
from gtjax_kernels import linalg

# Each level that is left out costs a refit.
MAX_LEFT_OUT = 200


def refits(fit: Fit, level: Codes, levels: int, scale: str | None) -> Iterator[tuple[int, Study]]:
    """Each level with the fit of the other levels' rows, unless those cannot be fitted."""
    (table, design), recipe = fit.ratings().as_table(), refit.pinned_recipe(fit)
    for index in watched(range(levels), levels, "level"):
        with contextlib.suppress(*refit.REFUSALS):
            yield index, refit.like(fit, table[level != index], design, recipe, scale)


def of_objects(fit: Fit) -> dict[str, np.ndarray]:
    """Packed covariances on each scale without each object, or if many without each group of them."""
    unit, units = fit.ratings().objects
    groups, has_latent = min(units, MAX_LEFT_OUT), refit.has_latent(fit)
    found = [
        refit.by_scale(study)
        for _, study in refits(fit, unit % groups, groups, None if has_latent else "observed")
        if study.decomposition.dimensions == fit.decomposition.dimensions
    ]
    if len(found) < max(groups / 2, 3):
        raise FitError(
            f"Only {len(found):,} of {groups:,} refits without an object were accepted, too few for "
            "BCa limits. Use the bootstrap as it is."
        )
    return {
        scale: np.stack([linalg.pack(own[scale]) for own in found], axis=-1) for scale in found[0]
    }
