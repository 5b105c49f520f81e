"""How the ratings were collected: all that coefficients need to know of the data."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from gtjax.declare.design import REPLICATES, Design
from gtjax.declare.formula import Term
from gtjax.panel.panel import Panel, estimable_terms, source_names


@dataclass(frozen=True, eq=False)
class Layout:
    """The number of levels of each column (for a nested one, per parent) and of replicates."""

    design: Design
    counts: Mapping[str, float]
    replicated: bool  # Whether the residual is that of repeats, apart from every interaction.

    @classmethod
    def of(cls, panel: Panel) -> "Layout":
        counts = {**panel.grouping.sizes, REPLICATES: panel.replicates}
        return cls(panel.design, counts, panel.replicates > 1)

    @functools.cached_property
    def terms(self) -> tuple[Term, ...]:
        return estimable_terms(self.design, self.replicated)

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        return source_names(self.design, self.terms)
