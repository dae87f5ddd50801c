"""Sparse arrays from diagonals and blocks. Where SciPy gives another format, these give CSR."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from tape.core import trees
from tape.core.errors import ShapeError
from tape.core.spec import as_shape
from tape.ops.basic.casts import asarray
from tape.ops.basic.shapes import reshape
from tape.ops.sparse.arrays import SparseArray, as_sparse, assembled, is_sparse, rearranged
from tape.ops.sparse.patterns import Pattern

_Blocks = Sequence[Any]
_Format = str | None
_DType = DTypeLike | None


def _finished(x: SparseArray, format: _Format, dtype: _DType = None) -> Any:
    return (x if dtype is None else x.astype(dtype)).asformat(None if format == "dia" else format)


def _of_diagonals(build: Callable[..., Any], diagonals: Any, offsets: Any, shape: Any) -> Any:
    offsets = asarray(offsets)._read()[()]
    shape = None if shape is None else as_shape(shape)
    if np.ndim(offsets):
        parts = [*map(asarray, diagonals)]
        return rearranged(lambda *x: build([*x], offsets=offsets, shape=shape), *parts)
    return rearranged(lambda x: build(x, offsets=offsets, shape=shape), asarray(diagonals))


def _inexact(x: SparseArray, dtype: _DType) -> _DType:
    return float if dtype is None and x.dtype.kind not in "fc" else dtype


def diags_array(
    diagonals: object,
    /,
    *,
    offsets: object = 0,
    shape: Sequence[int] | None = None,
    format: _Format = None,
    dtype: _DType = None,
) -> Any:
    """A sparse array with these diagonals."""
    result = _of_diagonals(scipy.sparse.diags_array, diagonals, offsets, shape)
    return _finished(result, format, _inexact(result, dtype))


def diags(
    diagonals: object,
    offsets: object = 0,
    shape: Sequence[int] | None = None,
    format: _Format = None,
    dtype: _DType = None,
) -> Any:
    """A sparse matrix with these diagonals."""
    result = _of_diagonals(scipy.sparse.diags, diagonals, offsets, shape)
    return _finished(result, format, _inexact(result, dtype))


def spdiags(
    data: object, diags: object, m: Any = None, n: int | None = None, format: _Format = None
) -> Any:
    """A sparse matrix whose diagonals are the rows of `data`, aligned by their columns."""
    offsets = asarray(diags)._read()
    result = rearranged(lambda x: scipy.sparse.spdiags(x, offsets, m, n), asarray(data))
    return _finished(result, format)


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: DTypeLike = float, format: _Format = None
) -> Any:
    """A sparse array with ones on one diagonal."""
    return _finished(as_sparse(scipy.sparse.eye_array(m, n, k=k, dtype=dtype)), format)


def eye(
    m: int, n: int | None = None, k: int = 0, dtype: DTypeLike = float, format: _Format = None
) -> Any:
    """A sparse matrix with ones on one diagonal."""
    return _finished(as_sparse(scipy.sparse.eye(m, n, k, dtype)), format)


def identity(n: int, dtype: DTypeLike = "d", format: _Format = None) -> Any:
    """The sparse identity matrix."""
    return eye(n, n, 0, dtype, format)


def _of_blocks(build: Callable[..., Any], blocks: _Blocks, format: _Format, dtype: _DType) -> Any:
    """`blocks` is a list, or a list of lists, in which None stands for zeros."""
    leaves, structure = trees.flatten(blocks, is_leaf=is_sparse)  # type: ignore[call-arg]
    matrices = [x if is_sparse(x) else reshape(x, (1, 1, *np.shape(x))[-2:]) for x in leaves]
    is_older = not any(is_sparse(x) and as_sparse(x)._kind == "array" for x in leaves)

    def built(*parts: object) -> Any:
        result = build(structure.unflatten(parts))
        older = getattr(scipy.sparse, f"{result.format}_matrix")
        return older(result) if is_older and build is not scipy.sparse.block_array else result

    return _finished(rearranged(built, *map(as_sparse, matrices)), format, dtype)


def _listed(blocks: _Blocks) -> list[Any]:
    return [x if x is None or is_sparse(x) else asarray(x) for x in blocks]


def block_array(blocks: _Blocks, *, format: _Format = None, dtype: _DType = None) -> Any:
    """A sparse array from a grid of blocks."""
    return _of_blocks(scipy.sparse.block_array, [*map(_listed, blocks)], format, dtype)


def bmat(blocks: _Blocks, format: _Format = None, dtype: _DType = None) -> Any:
    """A sparse matrix from a grid of blocks."""
    return _of_blocks(scipy.sparse.bmat, [*map(_listed, blocks)], format, dtype)


def hstack(blocks: _Blocks, format: _Format = None, dtype: _DType = None) -> Any:
    """The blocks side by side."""
    return _of_blocks(scipy.sparse.hstack, _listed(blocks), format, dtype)


def vstack(blocks: _Blocks, format: _Format = None, dtype: _DType = None) -> Any:
    """The blocks one above another."""
    return _of_blocks(scipy.sparse.vstack, _listed(blocks), format, dtype)


def block_diag(mats: _Blocks, format: _Format = None, dtype: _DType = None) -> Any:
    """The blocks along a diagonal."""
    return _of_blocks(scipy.sparse.block_diag, _listed(mats), format, dtype)


def tril(A: object, k: int = 0, format: _Format = None) -> Any:
    """The elements on and below a diagonal."""
    return _finished(rearranged(lambda x: scipy.sparse.tril(x, k), as_sparse(A)), format)


def triu(A: object, k: int = 0, format: _Format = None) -> Any:
    """The elements on and above a diagonal."""
    return _finished(rearranged(lambda x: scipy.sparse.triu(x, k), as_sparse(A)), format)


def kron(A: object, B: object, format: _Format = None) -> Any:
    """The Kronecker product."""
    a, b = as_sparse(A), as_sparse(B)
    if a.ndim != 2 or b.ndim != 2:
        raise ShapeError(f"kron needs matrices, not the shapes {a.shape} and {b.shape}")
    axes = zip(a._pattern.coords, b._pattern.coords, b.shape)
    coords = [(i[:, None].astype(int) * size + j).ravel() for i, j, size in axes]
    pattern = Pattern("coo", (a.shape[0] * b.shape[0], a.shape[1] * b.shape[1]), *coords)
    is_array = any(is_sparse(x) and as_sparse(x)._kind == "array" for x in (A, B))
    data = reshape(a.data[:, None] * b.data, -1)
    return _finished(assembled(pattern, data, "array" if is_array else "matrix"), format)


def kronsum(A: Any, B: Any, format: _Format = None) -> Any:
    """kron(I, A) + kron(B, I), for square matrices."""
    a, b = as_sparse(A), as_sparse(B)
    if a.shape != a.shape[::-1] or b.shape != b.shape[::-1]:
        raise ShapeError(f"kronsum needs square matrices, not the shapes {a.shape} and {b.shape}")
    dtype = np.result_type(a.dtype, b.dtype)
    return _finished(
        kron(eye(b.shape[0], dtype=dtype), A) + kron(B, eye(a.shape[0], dtype=dtype)), format
    )
