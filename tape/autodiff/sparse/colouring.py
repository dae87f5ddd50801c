"""Colours a pattern's columns, so that those of one colour share no row, and share one walk."""

import functools

import numpy as np

from tape.adjoint.dispatcher import njit
from tape.core.scope import ROOT, entered
from tape.core.tensor import from_array
from tape.kernels.runtime.layout import Array
from tape.ops.sparse.patterns import SciPyArray

_compiled = functools.cache(njit)  # on first use, since it imports Numba


def colour_columns(pattern: SciPyArray) -> Array:
    """A colour from 0 up for each column, or -1 if it is empty."""
    by_rows, by_columns = pattern.tocsr(), pattern.tocsc()
    is_used = np.diff(by_columns.indptr) > 0
    if np.diff(by_rows.indptr).max(initial=0) > is_used.sum() // 2:  # there is little to gain
        return np.where(is_used, is_used.cumsum() - 1, -1)
    arrays = by_rows.indptr, by_rows.indices, by_columns.indptr, by_columns.indices
    with entered(ROOT):  # on tensors, the kernel is cached between processes
        colours: Array = _compiled(_greedy)(
            *[from_array(x.astype(np.int64)) for x in arrays]
        ).numpy()
    return np.where(is_used, colours, -1)


def _greedy(row_starts: Array, columns: Array, column_starts: Array, rows: Array) -> Array:
    """Gives each column in turn the least colour that no earlier column in its rows has."""
    count = len(column_starts) - 1
    colours, taken_for = np.zeros(count, np.int64), np.full(count + 1, -1)
    for column in range(count):
        for element in range(column_starts[column], column_starts[column + 1]):
            for other in range(row_starts[rows[element]], row_starts[rows[element] + 1]):
                if columns[other] < column:
                    taken_for[colours[columns[other]]] = column
        while taken_for[colours[column]] == column:
            colours[column] += 1
    return colours
