"""The ops that SciPy's LAPACK computes: LU, banded systems, Sylvester's equation, the square root
of a matrix, and the spectrum of a tridiagonal one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core.definition import OpDef
from tape.core.errors import DTypeError, LinAlgError, ShapeError
from tape.core.spec import TensorSpec
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, Layout, layout_of
from tape.ops.basic.batching import BATCHING, looping
from tape.ops.basic.casts import conj
from tape.ops.basic.elementwise import where
from tape.ops.basic.extras import scipy_module
from tape.ops.basic.opaque import run_numpy
from tape.ops.indexing.selecting import take_along_axis
from tape.ops.linalg.matrices import MatrixOp, same_square, stacked

_Specs = tuple[TensorSpec, ...]


def _one_by_one(
    name: str, infer: Callable[..., Any], kernel: Callable[..., Any], failure: str = ""
) -> MatrixOp:
    """An op whose kernel takes `scipy.linalg`, and then single matrices that are not empty."""

    def on_stacks(*arrays: Array, **attrs: object) -> tuple[Array, ...]:
        specs, linalg = infer(*map(layout_of, arrays), **attrs), scipy_module("linalg", name)
        specs = [specs] if isinstance(specs, TensorSpec) else specs
        results, batch = tuple([np.zeros(x.shape, x.dtype) for x in specs]), specs[0].shape[:-2]
        stacks = [np.broadcast_to(x, batch + x.shape[-2:]) for x in arrays]
        for index in np.ndindex(batch) if results[0].size else ():
            values = kernel(linalg, *[x[index] for x in stacks], **attrs)
            for result, value in zip(results, values if len(results) > 1 else [values]):
                result[index] = value
        return results

    return MatrixOp(name, infer, on_stacks, failure)


def _factors_and_pivots(a: Layout) -> _Specs:
    return same_square("LU")(a), TensorSpec(a.shape[:-1], np.int32)


def _banded_solution(ab: Layout, b: Layout, *, below: int) -> TensorSpec:
    stack = stacked("SolveBanded", ab, b)
    if not 0 <= below < ab.shape[-2] or ab.shape[-1] != b.shape[-2]:
        problem = f"bands of {ab.shape}, {below} of them below the diagonal, with {b.shape}"
        raise ShapeError(f"SolveBanded cannot match {problem}")
    return TensorSpec(stack.shape + b.shape[-2:], stack.dtype)


def _solve_banded(linalg: Any, ab: Array, b: Array, *, below: int) -> Any:
    return linalg.solve_banded((below, len(ab) - 1 - below), ab, b, check_finite=False)


def _sylvester_solution(a: Layout, b: Layout, q: Layout) -> TensorSpec:
    stacked("Sylvester", a, b, square=True)
    stack = stacked("Sylvester", a, b, q)
    if q.shape[-2] != a.shape[-1] or q.shape[-1] != b.shape[-1]:
        raise ShapeError(f"Sylvester cannot match {a.shape} and {b.shape} with {q.shape}")
    return TensorSpec(stack.shape + q.shape[-2:], stack.dtype)


def _sylvester(linalg: Any, a: Array, b: Array, q: Array) -> Any:
    """LAPACK perturbs a singular equation and goes on, which would pass for a solution."""
    if not np.isfinite(a).all() or not np.isfinite(b).all():
        return np.nan
    (r, u), (s, v) = linalg.schur(a), linalg.schur(b)
    (trsyl,) = linalg.get_lapack_funcs(["trsyl"], [r, s])
    y, scale, is_singular = trsyl(r, s, u.conj().T @ q @ v)
    if is_singular:
        raise np.linalg.LinAlgError
    return u @ (y / scale) @ v.conj().T


def _sqrtm(linalg: Any, a: Array) -> Any:
    """A real matrix that has no real root gets NaN."""
    if not np.isfinite(a).all():
        return np.nan
    root = linalg.sqrtm(a)
    return np.nan if np.iscomplexobj(root) and not np.iscomplexobj(a) else root


def _tridiagonal_pairs(
    d: Layout, e: Layout, *, first: int, count: int, vectors: bool, tol: float, driver: str
) -> _Specs:
    if d.ndim != 1 or e.ndim != 1 or d.size != e.size + 1:
        raise ShapeError(f"a tridiagonal matrix cannot have diagonals of {d.shape} and {e.shape}")
    if not 0 <= first <= first + count <= d.size:
        raise ShapeError(f"a matrix of {d.size} rows has no eigenvalue {first + count - 1}")
    dtype = np.result_type(d.dtype, e.dtype, np.float32)
    if dtype.char not in "fd":
        raise DTypeError(f"TridiagonalEigh is not defined for {dtype}")
    return (TensorSpec(count, dtype), TensorSpec((d.size, count), dtype))[: 1 + vectors]


def _tridiagonal_eigh(
    d: Array, e: Array, *, first: int, count: int, vectors: bool, tol: float, driver: str
) -> Any:
    if not count:
        return (np.zeros(0), np.zeros((len(d), 0)))[: 1 + vectors]
    select = ("a", None) if count == len(d) else ("i", (first, first + count - 1))
    try:
        eigh_tridiagonal = scipy_module("linalg", "TridiagonalEigh").eigh_tridiagonal
        return eigh_tridiagonal(d, e, not vectors, *select, tol=tol, lapack_driver=driver)
    except np.linalg.LinAlgError as error:
        raise LinAlgError(f"TridiagonalEigh failed: {error}") from None


# L below the diagonal and U from there up, and the row with which each was exchanged in turn.
LU = _one_by_one(
    "LU", _factors_and_pivots, lambda linalg, a: linalg.lu_factor(a, check_finite=False)
)
# Column j of the matrix is column j of the bands, of which the last `below` lie under the diagonal.
SOLVE_BANDED = _one_by_one(
    "SolveBanded", _banded_solution, _solve_banded, "was given a singular matrix"
)
# The x for which a @ x + x @ b == q.
SYLVESTER = _one_by_one(
    "Sylvester",
    _sylvester_solution,
    _sylvester,
    "has no unique solution: a and -b share an eigenvalue",
)
SQRTM = _one_by_one("Sqrtm", lambda a: same_square("Sqrtm")(a), _sqrtm)
TRIDIAGONAL_EIGH = OpDef("TridiagonalEigh", _tridiagonal_pairs, _tridiagonal_eigh, can_fail=True)
BATCHING[TRIDIAGONAL_EIGH] = looping


def _row_orders(pivots: Array) -> tuple[Array, Array]:
    orders = np.empty(pivots.shape, np.int64)
    for index in np.ndindex(pivots.shape[:-1]):
        order = [*range(pivots.shape[-1])]
        for row, other in enumerate(pivots[index].tolist()):
            order[row], order[other] = order[other], order[row]
        orders[index] = order
    return orders, np.argsort(orders)


def pivoted(x: Tensor, pivots: Tensor, undo: bool = False) -> Tensor:
    """Matrices, with their rows exchanged as `LU` exchanged those of its input, or else back."""
    order = run_numpy(_row_orders, pivots)[undo][..., None]
    rank = max(x.ndim, order.ndim)
    return take_along_axis(x[(None,) * (rank - x.ndim)], order[(None,) * (rank - order.ndim)], -2)


def band_rows(count: int, size: int, below: int) -> tuple[Array, Array]:
    """For each element of some bands, its row in the matrix, and whether it is in the matrix."""
    rows = np.arange(size) + np.arange(below + 1 - count, below + 1)[:, None]
    return rows.clip(0, max(size - 1, 0)), (rows >= 0) & (rows < size)


def adjoint_bands(ab: Tensor, below: int) -> Tensor:
    """The bands of the conjugate transpose."""
    count, size = ab.shape[-2:]
    rows, is_inside = band_rows(count, size, count - 1 - below)
    return where(is_inside, conj(ab[..., np.arange(count)[::-1, None], rows]), 0)
