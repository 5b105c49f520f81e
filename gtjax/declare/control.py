"""Settings of the optimiser and its limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gtjax.errors import DesignError, is_number, quote, require_choice, whole_number

FOR_SCORES = ("reml", "ml", "anova")
FOR_LABELS = ("pairwise", "laplace")


@dataclass(frozen=True, kw_only=True)
class Control:
    """How a fit is searched for, and what it keeps. The defaults rarely need changing.

    Parameters
    ----------
    optimizer
        ``"newton"``, ``"bfgs"``, ``"lbfgs"`` (optax), or ``"auto"`` for the fastest.
    tolerance
        A fit is accepted when it lies within this many standard errors of a stationary point.
    max_steps
        The most steps in one attempt.
    start
        Starting variances, or covariance matrices, by source; `fit.covariances` will do. Sources
        left out start from their moment estimates.
    restarts
        Further attempts from other starts. By default up to two, and only if the first is in doubt.
    fixed_covariances
        Variances, or covariance matrices, that are known and not estimated, by source.
    max_bytes
        Refuse a fit whose estimated working memory is above this.
    keep_data
        Whether the fit keeps the ratings. Coefficients and intervals do not need them.

    Examples
    --------
    >>> Control(optimizer="bfgs", start={"item": 1.0}).max_steps
    500
    """

    optimizer: str = "auto"
    tolerance: float = 1e-3
    max_steps: int = 500
    start: Mapping[str, Any] | None = None
    restarts: int | None = None
    fixed_covariances: Mapping[str, Any] | None = None
    max_bytes: float = 8e9
    keep_data: bool = True

    def __post_init__(self) -> None:
        require_choice(self.optimizer, ("auto", "newton", "bfgs", "lbfgs"), "optimizer")
        for name in ("tolerance", "max_bytes"):
            value = getattr(self, name)
            if not (is_number(value) and value > 0):
                raise DesignError(f"{name} must be a positive number; got {quote(value)}.")
        vars(self)["max_steps"] = whole_number(self.max_steps, "max_steps", least=0)
        if self.restarts is not None:
            vars(self)["restarts"] = whole_number(self.restarts, "restarts", least=0)
        for name in ("start", "fixed_covariances"):
            value = getattr(self, name)
            if value is not None and not isinstance(value, Mapping):
                raise DesignError(
                    f'{name} maps sources to variances, as in {{"item": 1.0}}; got {quote(value)}.'
                )
            vars(self)[name] = None if value is None else dict(value)


@dataclass(frozen=True, eq=False)
class Recipe:
    """The options of `gt.fit` as they were asked for, so that other data can be fitted alike."""

    estimator: str = "auto"
    covariance: str | Mapping[str, str] = "unstructured"
    residual: str | None = None
    control: Control = field(default_factory=Control)

    def __post_init__(self) -> None:
        vars(self)["control"] = Control() if self.control is None else self.control
        if not isinstance(self.control, Control):
            raise DesignError(f"control takes a gt.Control(...); got {quote(self.control)}.")
        if isinstance(self.estimator, str):
            vars(self)["estimator"] = self.estimator.lower()
        require_choice(self.estimator, ("auto", *FOR_SCORES, *FOR_LABELS), "estimator")
        if isinstance(self.covariance, Mapping):
            vars(self)["covariance"] = dict(self.covariance)

    def estimator_for(self, labelled: bool) -> str:
        """The estimator, if it suits. For labels, "auto" waits for a look at the ratings."""
        suitable = FOR_LABELS if labelled else FOR_SCORES
        if self.estimator not in ("auto", *suitable):
            raise DesignError(
                f"The estimator {self.estimator!r} does not suit "
                f"{'labels' if labelled else 'Gaussian scores'}. "
                f"Use {' or '.join(map(repr, suitable))}, or change family."
            )
        return "reml" if self.estimator == "auto" and not labelled else self.estimator
