"""Arguments that name columns."""

from collections.abc import Iterable, Sequence
from typing import Any

from gtjax.errors import DesignError, quote

Names = str | Sequence[str]


def as_names(value: Any, what: str) -> tuple[str, ...]:
    """One name or several, as a tuple without repeats."""
    if value is None:
        return ()
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    for name in names:
        if not isinstance(name, str) or not name.strip():
            raise DesignError(f"{what} takes a column name or a list of them; got {quote(name)}.")
        if names.count(name) > 1:
            raise DesignError(f"{what} lists {quote(name)} twice. Name each column once.")
    return tuple(map(str, names))
