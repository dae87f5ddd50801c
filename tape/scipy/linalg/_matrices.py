"""Special matrices, norms, and the way in which SciPy reads an argument."""

import itertools
from typing import Any

import numpy as np

from tape import linalg
from tape.core.execute import apply
from tape.core.spec import Axes, broadcast_shapes
from tape.core.tensor import Tensor, TensorLike
from tape.ops.basic.casts import asarray, astype, conj
from tape.ops.basic.creation import zeros, zeros_like
from tape.ops.basic.dtypes import result_type
from tape.ops.basic.elementwise import isfinite
from tape.ops.basic.shapes import broadcast_to, concat
from tape.ops.basic.slicing import ASSEMBLE
from tape.ops.indexing.checks import require
from tape.ops.indexing.rearranging import flip
from tape.ops.interop.numpy.shapes import at_least
from tape.ops.interop.originals import or_original


def checked(x: TensorLike, check_finite: bool, rank: int = 2) -> Tensor:
    """An argument, with axes of size 1 added up to a rank."""
    x = at_least(rank, x)
    if check_finite:
        require(isfinite(x), "array must not contain infs or NaNs")
    return x


@or_original("scipy.linalg.norm")
def norm(
    a: TensorLike,
    ord: Any = None,
    axis: Axes = None,
    keepdims: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """The norm of a vector or a matrix."""
    return linalg.norm(checked(a, check_finite, 0), ord, axis, keepdims)


@or_original("scipy.linalg.block_diag")
def block_diag(*arrs: TensorLike) -> Tensor:
    """A matrix with these along its diagonal."""
    if not (blocks := [at_least(2, x) for x in arrs]):
        return zeros((1, 0))
    batch = broadcast_shapes("block_diag", *(x.shape[:-2] for x in blocks))
    rows, columns = ([0, *itertools.accumulate(x.shape[i] for x in blocks)] for i in (-2, -1))
    spans = zip(itertools.pairwise(rows), itertools.pairwise(columns))
    keys = tuple([(..., (*down, None), (*across, None)) for down, across in spans])
    dtype = result_type(*blocks)
    blocks = [broadcast_to(astype(x, dtype, copy=False), batch + x.shape[-2:]) for x in blocks]
    return apply(ASSEMBLE, *blocks, shape=(*batch, rows[-1], columns[-1]), keys=keys)


def _joined(a: Tensor, b: Tensor) -> Tensor:
    batch = broadcast_shapes("toeplitz", a.shape[:-1], b.shape[:-1])
    return concat([broadcast_to(x, batch + x.shape[-1:]) for x in (a, b)], -1)


@or_original("scipy.linalg.toeplitz")
def toeplitz(c: TensorLike, r: TensorLike | None = None) -> Tensor:
    """The matrix with constant diagonals whose first column is `c`, and whose first row is `r`."""
    c = at_least(1, c)
    r = conj(c) if r is None else at_least(1, r)
    rows, columns = np.ogrid[: c.shape[-1], : r.shape[-1]]
    return _joined(flip(c, -1), r[..., 1:])[..., c.shape[-1] - 1 - rows + columns]


@or_original("scipy.linalg.hankel")
def hankel(c: TensorLike, r: TensorLike | None = None) -> Tensor:
    """The matrix with constant anti-diagonals whose first column is `c`, and last row `r`."""
    c = asarray(c).ravel()
    r = zeros_like(c) if r is None else asarray(r).ravel()
    return concat([c, r[1:]])[np.add.outer(np.arange(len(c)), np.arange(len(r)))]


@or_original("scipy.linalg.circulant")
def circulant(c: TensorLike) -> Tensor:
    """The matrix whose columns are `c`, rolled one further each."""
    c = at_least(1, c)
    return c[..., np.subtract.outer(*[np.arange(c.shape[-1])] * 2)]
