"""A column of ids becomes integer codes, with the user's labels kept beside them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gtjax.errors import DataError, listing, plural, quote
from gtjax.panel.grouping import Codes
from gtjax.tables import cells


@dataclass(frozen=True, eq=False)
class Ids:
    """One column: each row's code (-1 if blank), and the user's label for each code."""

    codes: Codes
    labels: pd.Index

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "Ids":
        """Sorted codes, so that nothing depends on the order of the rows."""
        try:
            codes, names = pd.factorize(column, sort=True)
        except TypeError:
            raise DataError(
                f"{quote(name)} should hold one plain label in each row, but has values such as "
                f"{quote(column.iloc[0])}. Convert it to text."
            ) from None
        if not isinstance(names.dtype, pd.StringDtype):
            names = pd.Index(np.asarray(names))
        if not pd.api.types.is_numeric_dtype(names):
            folded = cells.fold_all(names)
            if (blank := folded == "").any():
                codes = np.where(np.append(blank, False)[codes], -1, codes)
            if (twins := folded.duplicated(keep=False) & ~blank).any():
                alike = names[folded == folded[twins][0]]
                raise DataError(
                    f"{quote(name)} has ids that differ only in case, space or type: "
                    f"{listing(alike)}. If they are the same, spell them alike; if not, give them "
                    "distinct names."
                )
        return cls(codes.astype(np.int32), names)

    def part(self, rows: np.ndarray | slice) -> tuple[Codes, int]:
        """Some rows' codes, and their bound."""
        return self.codes[rows], len(self.labels)


def describe(ids: Mapping[str, Ids], row: int | np.integer, columns: Iterable[str]) -> str:
    """A table row's labels, as in "item 7, judge 'gpt'"."""
    wanted = set(columns)
    return ", ".join(
        f"{column} {quote(coded.labels[coded.codes[row]]) if coded.codes[row] >= 0 else 'blank'}"
        for column, coded in ids.items()
        if column in wanted
    )


def require_named(ids: Mapping[str, Ids], rated: np.ndarray) -> None:
    """Refuse a rating that does not say whose it is."""
    for column, coded in ids.items():
        if (unnamed := rated & (coded.codes < 0)).any():
            row = int(np.argmax(unnamed))
            raise DataError(
                f"{quote(column)} is blank in {plural(unnamed.sum(), 'rated row')}, first in row "
                f"{row + 1:,} ({describe(ids, row, ids)}). Fill it in, or remove those rows."
            )
