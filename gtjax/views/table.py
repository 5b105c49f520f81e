"""One table that the terminal and the notebook both render."""

import html
import math
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

MAX_ROWS = 40
_WIDTH = 100
_NUMERIC = re.compile(r"[-+\[<]?[\d.]|$")


@dataclass(frozen=True)
class Table:
    """A title, columns of text, and the sentences beneath them."""

    title: str
    columns: Mapping[str, Sequence[str]]
    notes: Sequence[str] = ()
    max_rows: int = MAX_ROWS
    total_rows: int = 0  # For a caller that formats only the rows that will be shown.

    @classmethod
    def of(cls, title: str, frame: Any) -> "Table":
        """A data frame's first rows, with numbers to four significant digits."""

        def cell(value: Any) -> str:
            if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
                value = int(value)  # Such as an id or a row number, in a column with a gap.
            if isinstance(value, float):
                return "" if math.isnan(value) else f"{value:.4g}"
            return f"{value:,}" if type(value) is int else str(value)

        columns = {
            str(name).replace("_", " "): list(map(cell, column.tolist()))
            for name, column in frame.head(MAX_ROWS).items()
        }
        return cls(title, without_blanks(columns), total_rows=len(frame))

    def text(self) -> str:
        """Aligned plain text."""
        padded = []
        for heading, cells, numeric in self._shown():
            width = max(map(len, [heading, *cells]))
            padded.append([(c.rjust if numeric else c.ljust)(width) for c in [heading, *cells]])
        body = "\n".join(f"  {'  '.join(row)}".rstrip() for row in zip(*padded, strict=True))
        notes = "\n".join(
            textwrap.fill(_printable(note), _WIDTH, subsequent_indent="  ", break_on_hyphens=False)
            for note in self._notes()
        )
        title = "\n".join(map(_printable, self.title.splitlines()))
        return "\n\n".join(part for part in (title, body, notes) if part)

    def html(self) -> str:
        """An HTML fragment in which every label stays text."""
        shown = self._shown()

        def row(tag: str, cells: Iterable[str]) -> str:
            sides = ("right" if numeric else "left" for _, _, numeric in shown)
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{side}">{html.escape(cell)}</{tag}>'
                    for side, cell in zip(sides, cells, strict=True)
                )
            )

        head = row("th", (heading for heading, _, _ in shown))
        body = "".join(row("td", cells) for cells in zip(*(c for _, c, _ in shown), strict=True))
        title = "<br>".join(map(html.escape, self.title.splitlines()))
        return "".join(
            [
                f"<p><strong>{title}</strong></p>" if title else "",
                f"<table><thead>{head}</thead><tbody>{body}</tbody></table>" if shown else "",
                *(f"<p>{html.escape(note)}</p>" for note in self._notes()),
            ]
        )

    def _shown(self) -> list[tuple[str, list[str], bool]]:
        shown = []
        for heading, column in self.columns.items():
            cells = [_printable(cell) for cell in column[: self.max_rows]]
            shown.append((_printable(heading), cells, all(map(_NUMERIC.match, cells))))
        return shown

    def _notes(self) -> list[str]:
        hidden = max([self.total_rows, *map(len, self.columns.values())]) - self.max_rows
        more = [f"{hidden:,} more rows are in to_frame()."] if hidden > 0 else []
        return [*more, *self.notes]


class Result:
    """Anything that prints as tables."""

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def findings(self) -> list[str]:
        """What it shows, in plain words, for a report."""
        return []

    def anonymous(self) -> Self:
        """The same result, printing no label of an item or a rater."""
        return self

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        # Notebooks typeset text between dollar signs unless told not to.
        tables = "".join(table.html() for table in self._tables())
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'


def decimals(values: Iterable[float], places: int = 3) -> list[str]:
    """Numbers to a fixed number of places; blank where there is none."""
    return ["" if math.isnan(value) else f"{value:.{places}f}" for value in values]


def magnitudes(values: Iterable[float], typical: float) -> list[str]:
    """Numbers to as many places as give `typical` five significant digits."""
    if not 1e-4 <= typical < 1e9:
        return ["" if math.isnan(value) else f"{value:.3e}" for value in values]
    return decimals(values, max(4 - math.floor(math.log10(typical)), 0))


def counts(values: Iterable[float]) -> list[str]:
    """Whole numbers plainly, and effective counts to two places."""
    return [f"{value:,.2f}".removesuffix(".00") for value in values]


def brackets(lower: Iterable[str], upper: Iterable[str]) -> list[str]:
    """Formatted limits as intervals."""
    return [f"[{low}, {high}]" if low else "" for low, high in zip(lower, upper, strict=True)]


def without_blanks(columns: Mapping[str, Sequence[str]]) -> dict[str, Sequence[str]]:
    """The columns that hold something."""
    return {heading: cells for heading, cells in columns.items() if any(cells)}


def _printable(text: Any) -> str:
    """Text that cannot move the cursor or recolour a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))
