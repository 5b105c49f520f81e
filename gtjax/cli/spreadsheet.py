"""CSV that is safe to open in a spreadsheet."""

import csv
import re

import pandas as pd

_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")


def as_csv(frame: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe. Numbers do not."""

    def guarded(cells: pd.Series) -> pd.Series:
        if pd.api.types.is_numeric_dtype(cells):
            return cells
        text = cells.astype(object).where(cells.notna(), "").astype(str)
        number = text.str.fullmatch(r"-\d+\.?\d*")
        return text.where(number, text.str.replace(_FORMULA, "'", regex=True))

    columns = [guarded(column) for _, column in frame.items()]
    header = list(guarded(pd.Series(frame.columns, dtype=object)))
    # Quoting keeps a label with a semicolon in one cell, whatever the spreadsheet's separator.
    return pd.concat(columns, axis=1).to_csv(
        index=False, header=header, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC
    )
