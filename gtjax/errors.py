"""The three errors gtjax raises, and the phrases their messages share."""

import difflib
import numbers
from collections.abc import Collection, Iterable
from typing import Any, SupportsFloat


class DataError(ValueError):
    """The ratings cannot be used as they are."""


class DesignError(ValueError):
    """A design, option or plan is wrong, or does not suit the ratings."""


class FitError(ValueError):
    """An answer was asked of a fit that was not accepted."""


def quote(value: Any) -> str:
    """A user's label as it should appear in a message."""
    value = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    text = repr(value) if isinstance(value, str) else " ".join(repr(value).split())
    return text if len(text) <= 60 else f"{text[:56]}...{text[-1]}"


def listing(values: Iterable[Any], most: int = 8) -> str:
    """Labels joined by commas, cut short if there are many."""
    values = list(values)
    shown = ", ".join(map(quote, values[:most]))
    return shown if len(values) <= most else f"{shown} and {len(values) - most:,} more"


def plural(count: SupportsFloat, noun: str) -> str:
    """'1 judge', '3 judges', '2.7 judges'."""
    count = float(count)
    number = f"{count:,.0f}" if abs(count - round(count)) < 0.005 else f"{count:,.2f}"
    if number == "1" or not noun[-1:].isalpha():
        return f"{number} {noun}"
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{number} {noun[:-1]}ies"
    return f"{number} {noun}{'es' if noun.endswith(('s', 'x', 'ch', 'sh')) else 's'}"


def suggestion(name: Any, choices: Collection[Any]) -> str:
    """The nearest choice if one is near, then all of them."""
    by_folded = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(name).casefold(), by_folded, n=1)
    guess = f"Did you mean {quote(by_folded[near[0]])}? " if near else ""
    return f"{guess}Choose from: {listing(choices, most=20) or 'nothing'}."


def require_choice(value: Any, choices: Collection[Any], what: str) -> None:
    """Refuse a value that is not one of the choices."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise DesignError(f"Unknown {what} {quote(value)}. {suggestion(value, choices)}")


def is_number(value: Any) -> bool:
    """Whether a value is a real number, and not a truth value or NaN."""
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and value == value


def whole_number(value: Any, what: str, least: int = 1) -> int:
    """A count, as an int."""
    if not (is_number(value) and least <= value < 2**63 and value == int(value)):
        raise DesignError(f"{what} must be a whole number, {least} or more; got {quote(value)}.")
    return int(value)


def proportion(value: Any, what: str) -> float:
    """A number strictly between 0 and 1."""
    if not (is_number(value) and 0 < value < 1):
        raise DesignError(f"{what} must lie between 0 and 1, such as 0.9; got {quote(value)}.")
    return float(value)
