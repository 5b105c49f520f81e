"""The result of `gt.bootstrap`: refitted components, which any answer can take as its `interval`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.errors import DesignError, plural
from gtjax.results.fit import later
from gtjax.results.study import Study
from gtjax.runtime import compiled
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import coefficients, linalg

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_bca_limits = compiled(coefficients.bca_limits, "level")


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """The accepted refits' packed covariances on each scale, and the number attempted."""

    study: Study
    kind: str
    attempts: int
    draws: Mapping[str, Float[np.ndarray, "source entry draw"]]
    left_out: Mapping[str, Float[np.ndarray, "source entry object"]] | None = None

    def bca(self) -> Self:
        """The same resamples with bias-corrected and accelerated limits, from up to 200 more refits."""
        if self.kind != "items":
            raise DesignError('BCa limits need resampled objects. Bootstrap with kind="items".')
        return replace(self, left_out=later("answers.jackknife").of_objects(self.study))

    @property
    def accepted(self) -> int:
        """The number of refits that intervals rest on."""
        return self.draws["observed"].shape[-1]

    @property
    def note(self) -> str:
        """What any answer with these intervals should say of them."""
        if self.kind == "items":
            name = "BCa intervals" if self.left_out else "Intervals"
            return f"{name} are from resampling objects, so they take the facets' levels as given."
        return "Intervals are from a parametric bootstrap, which is too narrow when levels are few."

    def to_frame(self) -> pd.DataFrame:
        """Each component of the fit, with its bootstrap standard error and 95% interval."""
        frame = self.study.components[["source", "outcome", "variance", "share"]]
        drawn, estimate = _variances(self.draws), frame["variance"].to_numpy()
        if self.left_out:
            lower, upper = _bca_limits(estimate, drawn, _variances(self.left_out), level=0.95)
        else:
            lower, upper = np.quantile(drawn, [0.025, 0.975], axis=1, method="hazen")
        return frame.assign(se=drawn.std(axis=1, ddof=1), lower=lower, upper=upper)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each component with its interval."""
        frame = self.to_frame().head(plots.MAX_BARS)
        labels = frame["source"]
        if len(self.study.decomposition.dimensions) > 1:
            labels = labels + ", " + frame["outcome"]
        return plots.ranges(frame.assign(estimate=frame["variance"]), list(labels), "Variance", ax)

    def _tables(self) -> list[Table]:
        frame = self.to_frame()
        variance, se, lower, upper = (
            table.magnitudes(frame[name], frame["variance"].max())
            for name in ("variance", "se", "lower", "upper")
        )
        columns = {
            "Outcome": list(frame["outcome"]) * (frame["outcome"].nunique() > 1),
            "Source": list(frame["source"]),
            "Variance": variance,
            "SE": se,
            "95% interval": table.brackets(lower, upper),
        }
        takers = "gt.dstudy" if self.left_out else "any other answer"
        notes = [f"Pass this as interval= to gt.reliability or {takers}.", self.note]
        kind = "Parametric bootstrap" if self.kind == "parametric" else "Bootstrap of the objects"
        title = f"{kind}: {self.accepted:,} of {plural(self.attempts, 'refit')} accepted"
        return [Table(title, table.without_blanks(columns), [*notes, *self.study.layout.notes])]


def _variances(by_scale: Mapping[str, np.ndarray]) -> Float[np.ndarray, "component refit"]:
    """Refits' variances, on the scale and in the order of a fit's `components`."""
    packed = by_scale.get("latent", by_scale["observed"])
    variances = np.linalg.diagonal(linalg.unpack(packed.mT))
    return variances.transpose(2, 0, 1).reshape(-1, packed.shape[-1])
