"""Loops for kernels, instead of NumPy operations that take numba up to 2 s each to compile."""

import numpy as np

from coffea_recast.taggers.compiled import Floats, Ints, inlined, subroutine


@inlined
def set_row(table: Floats, row: int, values: tuple[float, ...]) -> None:
    """Do `table[row] = values`."""
    for column in range(len(values)):
        table[row, column] = values[column]


@subroutine
def take_rows(table: Floats, rows: Ints) -> Floats:
    """Return `table[rows]`."""
    selected = np.empty((len(rows), table.shape[1]))
    for index in range(len(rows)):
        for column in range(table.shape[1]):
            selected[index, column] = table[rows[index], column]
    return selected


@subroutine
def find_nonzero(values: Floats) -> Ints:
    """Return `np.flatnonzero(values)`."""
    indices = np.full(len(values), 0)
    count = 0
    for index in range(len(values)):
        indices[count] = index
        count += values[index] != 0
    return indices[:count]


@inlined
def find_maximum(values: Floats, start: int, stop: int) -> int:
    """Return the index of the first maximum in `values[start:stop]`."""
    best = start
    for index in range(start + 1, stop):
        if values[index] > values[best]:
            best = index
    return best
