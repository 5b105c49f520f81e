"""Objects that were rated several to a call."""

import sys
from dataclasses import KW_ONLY, dataclass

from gtjax.declare.names import Names, as_names
from gtjax.errors import DesignError, quote, whole_number


@dataclass(frozen=True)
class Batch:
    """Says which ratings came from one request, and so may share an error.

    Parameters
    ----------
    size
        Objects in a call. With `id` it is only an upper limit.
    id
        The column, or columns, that name each rating's call. Without it the objects are cut into
        batches of `size`, the same under every condition. Record it whenever you can.
    order
        A numeric column that gives the order in which objects were sent. By default, that of the rows.
    by
        A facet for whose levels the correlation within a call is reported separately.
    sequential, neighbor
        Report that correlation for objects up to this many places apart: looking back, or both
        ways. True means as far as a call reaches.

    Examples
    --------
    >>> Batch(20, neighbor=3).reach
    3
    """

    size: int | None = None
    _: KW_ONLY
    id: Names | None = None
    order: str | None = None
    by: str | None = None
    sequential: int = 0
    neighbor: int = 0

    def __post_init__(self) -> None:
        vars(self)["id"] = as_names(self.id, "id") or None
        if self.size is not None:
            vars(self)["size"] = whole_number(self.size, "The size of a batch", least=2)
        elif self.id is None:
            raise DesignError(
                'A Batch needs the column that names each call (id="call"), or its size (20).'
            )
        for name in ("order", "by"):
            if not isinstance(getattr(self, name), str | None):
                raise DesignError(
                    f"{name} takes one column name; got {quote(getattr(self, name))}."
                )
        farthest = (self.size or sys.maxsize) - 1
        for name in ("sequential", "neighbor"):
            value = getattr(self, name)
            reach = farthest * value if isinstance(value, bool) else whole_number(value, name, 0)
            if reach > farthest:
                raise DesignError(
                    f"{name} is {reach}, but objects in a call of {self.size} are at most "
                    f"{farthest} apart. Lower it."
                )
            vars(self)[name] = reach

    @property
    def reach(self) -> int:
        """The greatest distance to report on."""
        return max(self.sequential, self.neighbor)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of the ratings that it reads."""
        return (*(self.id or ()), *filter(None, [self.order]))
