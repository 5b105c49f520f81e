"""The result of `gt.bootstrap`: refitted components, which any answer can take as its `interval`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Float

from gtjax.errors import plural
from gtjax.results.study import Study
from gtjax.views import plots, table
from gtjax.views.table import Result, Table
from gtjax_kernels import linalg

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Result):
    """The accepted refits' packed covariances on each scale, and the number attempted."""

    study: Study
    kind: str
    attempts: int
    draws: Mapping[str, Float[np.ndarray, "source entry draw"]]

    @property
    def accepted(self) -> int:
        """The number of refits that intervals rest on."""
        return self.draws["observed"].shape[-1]

    @property
    def note(self) -> str:
        """What any answer with these intervals should say of them."""
        if self.kind == "items":
            return (
                "Intervals are from resampling objects, so they take the facets' levels as given."
            )
        return "Intervals are from a parametric bootstrap, which is too narrow when levels are few."

    def to_frame(self) -> pd.DataFrame:
        """Each component of the fit, with its bootstrap standard error and 95% percentile interval."""
        drawn = self.draws.get("latent", self.draws["observed"]).transpose(2, 0, 1)
        variances = np.linalg.diagonal(linalg.unpack(drawn)).mT.reshape(self.accepted, -1)
        lower, upper = np.quantile(variances, [0.025, 0.975], axis=0, method="hazen")
        frame = self.study.components[["source", "outcome", "variance", "share"]]
        return frame.assign(se=variances.std(axis=0, ddof=1), lower=lower, upper=upper)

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
        notes = ["Pass this as interval= to gt.reliability or any other answer.", self.note]
        kind = "Parametric bootstrap" if self.kind == "parametric" else "Bootstrap of the objects"
        title = f"{kind}: {self.accepted:,} of {plural(self.attempts, 'refit')} accepted"
        return [Table(title, table.without_blanks(columns), [*notes, *self.study.layout.notes])]
