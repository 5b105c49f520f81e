"""What kind of thing a rating is: a score, a pass or fail, an ordered grade or a class."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

from gtjax.errors import DesignError, is_number, listing, quote, require_choice, suggestion

_LINKS = {
    "gaussian": ("identity",),
    "binary": ("probit", "logit"),
    "ordinal": ("probit", "logit"),
    "categorical": ("softmax",),
}
_OPTIONS = {
    "gaussian": ("range",),
    "binary": ("levels", "scores"),
    "ordinal": ("levels", "scores"),
    "categorical": ("levels", "reference"),
}
# The variance of a rating's own noise on the latent scale, which the link fixes.
_NOISE = {"identity": 0.0, "probit": 1.0, "logit": math.pi**2 / 3, "softmax": math.pi**2 / 6}


@dataclass(frozen=True)
class Family:
    """The distribution of one outcome.

    Parameters
    ----------
    name
        ``"gaussian"`` for scores, ``"binary"`` for two labels, ``"ordinal"`` for ordered labels
        and ``"categorical"`` for unordered ones.
    link
        ``"probit"`` (the default) or ``"logit"``, for binary and ordinal outcomes.
    levels
        The labels, from low to high. Any other label is then an error.
    scores
        The number that each level counts as. Numeric labels are their own scores; text labels
        score 1 to K, or 0 and 1 if binary.
    reference
        The class against which the others are contrasted; by default the first.
    range
        The lowest and highest possible Gaussian score, so that a stray code is an error.

    Examples
    --------
    >>> Family("ordinal", levels=["poor", "fair", "good"]).link
    'probit'
    """

    name: str
    _: KW_ONLY
    link: str | None = None
    levels: Sequence[Any] | None = None
    scores: Sequence[float] | None = None
    reference: Any = None
    range: Sequence[float] | None = None

    def __post_init__(self) -> None:
        require_choice(self.name, _LINKS, "family")
        vars(self)["link"] = _LINKS[self.name][0] if self.link is None else self.link
        require_choice(self.link, _LINKS[self.name], f"{self.name} link")
        for option in ("levels", "scores", "reference", "range"):
            value = getattr(self, option)
            if value is not None and option not in _OPTIONS[self.name]:
                takers = " or ".join(name for name in _OPTIONS if option in _OPTIONS[name])
                raise DesignError(
                    f"{option}= does not apply to a {self.name} outcome. "
                    f"Leave it out, or make the family {takers}."
                )
            if value is not None and option != "reference":
                vars(self)[option] = _as_tuple(value, option)
        self._check_levels()
        if self.range is not None and not (
            len(self.range) == 2
            and all(map(is_number, self.range))
            and self.range[0] < self.range[1]
        ):
            raise DesignError(f"range is (lowest, highest), such as (1, 5); got {self.range}.")

    @property
    def is_discrete(self) -> bool:
        """Whether ratings are labels."""
        return self.name != "gaussian"

    @property
    def noise_variance(self) -> float:
        """The latent variance of a label's own noise."""
        return _NOISE[str(self.link)]

    def _check_levels(self) -> None:
        if self.scores is not None and not all(
            is_number(score) and math.isfinite(score) for score in self.scores
        ):
            raise DesignError(f"scores must be numbers, one a level; got {listing(self.scores)}.")
        if self.levels is None:
            return
        if len(set(self.levels)) < max(len(self.levels), 2):
            raise DesignError(f"levels needs two labels or more, each once; got {self.levels}.")
        if self.name == "binary" and len(self.levels) > 2:
            raise DesignError(
                f"A binary outcome has two levels; got {listing(self.levels)}. "
                'Use "ordinal" if they are ordered, or "categorical".'
            )
        if self.scores is not None and len(self.scores) != len(self.levels):
            raise DesignError(
                f"There are {len(self.levels)} levels but {len(self.scores)} scores. "
                "Give one score for each level."
            )
        if self.reference is not None and self.reference not in self.levels:
            raise DesignError(
                f"The reference {quote(self.reference)} is not a level. "
                + suggestion(self.reference, self.levels)
            )


FamilyLike = str | Family | Mapping[str, str | Family]


def by_outcome(family: FamilyLike, outcomes: Sequence[str]) -> tuple[Family, ...]:
    """A `family` argument as one Family for each outcome."""
    if not isinstance(family, Mapping):
        return (family if isinstance(family, Family) else Family(family),) * len(outcomes)
    for name in family:
        require_choice(name, outcomes, "outcome in family=")
    if absent := [outcome for outcome in outcomes if outcome not in family]:
        raise DesignError(f"family= says nothing of {listing(absent)}. Give each outcome a family.")
    return tuple(by_outcome(family[outcome], [outcome])[0] for outcome in outcomes)


def _as_tuple(values: Any, option: str) -> tuple[Any, ...]:
    if isinstance(values, str | Mapping | set) or not isinstance(values, Iterable):
        raise DesignError(f"{option} takes a list, in order; got {quote(values)}.")
    return tuple(value.item() if hasattr(value, "item") else value for value in values)


def with_levels(outcome: str, family: Family) -> Family:
    """A family that must list its labels, since there are no ratings to read them from."""
    if not family.is_discrete or family.levels is not None:
        return family
    if family.name == "binary":
        return replace(family, levels=(0, 1))
    raise DesignError(
        f'List the labels of {quote(outcome)}, in gt.Family("{family.name}", levels=[...]).'
    )
