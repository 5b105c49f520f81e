"""Seating a panel's rows on a grid, whose axes are the design's columns and then the repeats."""

from collections.abc import Sequence

import numpy as np

from gtjax.declare.design import Design
from gtjax.panel.grouping import Codes, Grouping, first_rows, rank_within
from gtjax.runtime import padded_size

# A grid may have this many seats for each rating.
SPARSEST = 4
# Panels up to this many rows share the largest one's grid, since compiling costs more than padding.
_SHARED_ROWS = 8192


def seated(
    design: Design, grouping: Grouping, cells: tuple[Codes, int] | None = None
) -> tuple[list[Codes], Codes]:
    """Each row's position on every axis, and the rows in the grid's order."""
    cell, count = cells or grouping.groups(design.columns)
    codes = [grouping.codes[column] for column in design.columns]
    if count == len(cell):
        return [*codes, np.zeros(count, int)], first_rows(cell, count)
    repeat = rank_within(cell, np.arange(len(cell)), len(cell))
    return [*codes, repeat], np.argsort(cell, kind="stable")


def sizes_of(seats: Sequence[Codes]) -> list[int]:
    return [int(codes.max()) + 1 for codes in seats]


def object_axis(design: Design) -> int:
    """The axis that is padded, or resampled."""
    return design.columns.index(design.objects[-1])


def padded_objects(objects: Sequence[int] | np.ndarray, rows_each: int) -> np.ndarray:
    """The number of objects on the grid of each of these panels."""
    sizes = np.array([padded_size(int(count)) for count in objects])
    small = sizes * rows_each <= _SHARED_ROWS
    return np.where(small, sizes.max(where=small, initial=0), sizes)


def on_grid(values: np.ndarray, seats: Sequence[Codes], sizes: Sequence[int]) -> np.ndarray:
    """Values in the rows of a grid, which are NaN elsewhere."""
    grid = np.full((*sizes, values.shape[1]), np.nan)
    grid[tuple(seats)] = values
    return grid.reshape(-1, values.shape[1])
