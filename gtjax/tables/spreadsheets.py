"""Excel workbooks."""

import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gtjax.errors import DataError, listing, quote, suggestion
from gtjax.tables import grids, limits
from gtjax.tables.cells import fold
from gtjax.tables.patterns import Pattern
from gtjax.tables.raw import RawTable, cell_text

if TYPE_CHECKING:
    from python_calamine import CalamineSheet


def read(path: Path, sheet: str | None) -> dict[str, tuple[RawTable, dict[str, str]]]:
    """The chosen sheets by name, each with the fields that `sheet` finds in that name."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=True)
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise DataError(
            f"It is not a readable workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    # Ratings need an id beside them, so a sheet with one column holds only notes.
    filled = [name for name in sheets if sheets[name].height and sheets[name].width > 1]
    return {name: (_table(sheets[name]), fields) for name, fields in _chosen(filled, sheet).items()}


def _chosen(names: list[str], sheet: str | None) -> dict[str, dict[str, str]]:
    if not names:
        raise DataError("No sheet has a table of two columns or more. Check the file.")
    if sheet is None and len(names) > 1:
        raise DataError(
            f"It has several sheets: {listing(names)}. Pick one with sheet={quote(names[0])}, or "
            "stack them with a pattern such as sheet='{judge}'."
        )
    if named := [name for name in names if sheet is None or fold(name) == fold(sheet)]:
        return {named[0]: {}}
    if matched := Pattern(str(sheet)).fields_of(names):
        return matched
    raise DataError(f"No sheet with data matches {quote(sheet)}. {suggestion(sheet, names)}")


def _table(sheet: "CalamineSheet") -> RawTable:
    limits.require_size(sheet.height, sheet.width)
    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    position = grids.header_row(rows[: grids.SAMPLE_ROWS])
    # A cell that is merged down several rows shows its value in them all.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        if top > position and left < len(rows[0]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
    return grids.from_rows(rows[position], rows[position + 1 :])


def _text(value: Any) -> str:
    """An error cell, such as #DIV/0!, arrives empty."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        value = value.date()
    return cell_text(value) or ""
