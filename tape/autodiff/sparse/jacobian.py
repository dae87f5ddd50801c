"""Reads a sparse Jacobian's elements from the walks of a few colours."""

import contextlib

import numpy as np

from tape.autodiff import sweeps
from tape.autodiff.sparse.colouring import colour_columns
from tape.autodiff.sparse.dependence import pattern_of
from tape.core.errors import DTypeError, GradientError
from tape.core.recording import Record
from tape.core.tensor import Tensor, from_array
from tape.gradients.walk import downstream, upstream
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import astype
from tape.ops.basic.creation import zeros
from tape.ops.basic.shapes import concat, reshape
from tape.ops.sparse.arrays import SparseArray, assembled
from tape.ops.sparse.patterns import Pattern, SciPyArray


def sparse_block(records: list[Record], target: Tensor, source: Tensor) -> SparseArray:
    """The derivatives of a target's elements, by rows, for a source's."""
    if "c" in (target.dtype.kind, source.dtype.kind):
        advice = "Take that of the real and imaginary parts."
        raise DTypeError("a sparse Jacobian needs real arguments and results", advice)
    records, _ = upstream(downstream(records, [source._id])[0], [target._id])
    found = pattern_of(records, target, source)
    found.sort_indices()
    pattern = Pattern("csr", found.shape, found.indices, found.indptr)
    if not pattern.size:
        return assembled(pattern, zeros(0, source.dtype))

    def data(in_reverse: Array) -> Tensor:
        return _elements(records, target, source, pattern, found, in_reverse)

    if not (in_reverse := _rows_for_reverse_mode(found)).all():
        with contextlib.suppress(GradientError):  # some rule serves reverse mode only
            return assembled(pattern, data(in_reverse))
    return assembled(pattern, data(np.ones(target.size, bool)))


def _rows_for_reverse_mode(found: SciPyArray) -> Array:
    """Forward mode needs as many colours as a row is long, and reverse mode as a column is. So a
    matrix with both long rows and long columns leaves just its longest rows to reverse mode."""
    lengths = np.diff(found.indptr)
    descending = np.sort(lengths)[::-1]
    walks = np.arange(len(lengths)) + descending  # if so many rows go in reverse
    if np.bincount(found.indices).max() <= walks.min():
        return np.ones(len(lengths), bool)
    return np.asarray(lengths > descending[walks.argmin()])


def _elements(
    records: list[Record],
    target: Tensor,
    source: Tensor,
    pattern: Pattern,
    found: SciPyArray,
    in_reverse: Array,
) -> Tensor:
    rows, columns = pattern.coords
    places, walks = np.empty(pattern.size, int), list[Tensor]()
    for backwards in np.unique(in_reverse).tolist():
        part = found.multiply((in_reverse == backwards)[:, None]).tocsr()
        part.eliminate_zeros()
        colours = colour_columns(part.T if backwards else part)
        start, end = (target, source) if backwards else (source, target)
        own, other = (rows, columns) if backwards else (columns, rows)
        chosen = in_reverse[rows] == backwards
        places[chosen] = sum(x.size for x in walks) + (colours[own] * end.size + other)[chosen]
        walks.append(reshape(sweeps.compressed(records, [start], [end], backwards, colours), -1))
    return astype(concat(walks)[from_array(places)], source.dtype, copy=False)
