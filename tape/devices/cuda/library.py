"""The ops that CuPy computes: factorisations, FFTs, sorting, and complex and half arithmetic.

They run on the GPU, but between programs, and so outside any CUDA graph.
"""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
import cupyx
import cupyx.scipy.linalg
import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef, Run
from tape.core.families import Elementwise
from tape.core.spec import inexact, promoted
from tape.kernels.cuda.arrays import GpuArray
from tape.kernels.cuda.gpu import CUPY_DTYPES, Gpu
from tape.kernels.runtime.layout import NATIVE_DTYPES, DType
from tape.ops.basic import elementwise
from tape.ops.basic.casts import ASTYPE, COPY
from tape.ops.basic.reductions import SUM
from tape.ops.basic.shapes import CONCAT, RESHAPE
from tape.ops.indexing.gathering import NONZERO
from tape.ops.indexing.sorting import ARGSORT, SEARCHSORTED
from tape.ops.linalg import decompositions, solvers
from tape.ops.linalg.matrices import MatrixOp
from tape.ops.linalg.products import MATMUL
from tape.ops.math.fourier import FFT, IRFFT, RFFT

# The ufuncs that have neither branch cuts nor an order of complex numbers to disagree about.
_UFUNCS = {np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.absolute}
_UFUNCS |= {np.conjugate, np.exp, np.equal, np.not_equal, np.isnan, np.isinf, np.isfinite}


def _cast(x: Any, *, dtype: DType) -> Any:
    return x.real if x.dtype.kind == "c" and np.dtype(dtype).kind not in "bc" else x


def _product(a: Any, b: Any, *, transpose_a: bool, transpose_b: bool) -> Any:
    a, b = (x.swapaxes(-1, -2) if flip else x for x, flip in ((a, transpose_a), (b, transpose_b)))
    return cupy.matmul(a, b)


def _sum(x: Any, **attrs: Any) -> Any:
    return x.sum(dtype=np.promote_types(x.dtype, float), **attrs)


def _stacked(a: Any, b: Any) -> list[Any]:
    """CuPy's solvers do not broadcast."""
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [cupy.ascontiguousarray(cupy.broadcast_to(x, batch + x.shape[-2:])) for x in (a, b)]


def _signal(x: Any, *, n: int, axis: int, norm: str) -> Any:
    """NumPy ignores the imaginary parts that no real signal has, and cuFFT need not."""
    x = x.copy()
    ends = x.swapaxes(0, axis)
    for end in {0, n // 2 if n % 2 == 0 else 0}:
        ends[end] = ends[end].real
    return cupy.fft.irfft(x, n, axis, norm)


_CALLS: dict[OpDef, Callable[..., Any]] = {
    ASTYPE: _cast,
    COPY: lambda x: x.copy(),
    elementwise.REAL: lambda x: x.real,
    elementwise.IMAG: lambda x: x.imag,
    elementwise.WHERE: cupy.where,
    elementwise.CHAIN: lambda a, b: cupy.where((a == 0) | (b == 0), 0, a * b),
    RESHAPE: lambda x, shape: x.reshape(shape),
    CONCAT: lambda *arrays, axis: cupy.concatenate(arrays, axis),
    SUM: _sum,
    MATMUL: _product,
    ARGSORT: cupy.argsort,
    SEARCHSORTED: cupy.searchsorted,
    NONZERO: cupy.nonzero,
    FFT: lambda x, inverse, **attrs: (cupy.fft.ifft if inverse else cupy.fft.fft)(x, **attrs),
    RFFT: cupy.fft.rfft,
    IRFFT: _signal,
    decompositions.CHOLESKY: cupy.linalg.cholesky,
    decompositions.QR: lambda a, complete: cupy.linalg.qr(a, "complete" if complete else "reduced"),
    decompositions.EIGH: cupy.linalg.eigh,
    decompositions.EIGVALSH: cupy.linalg.eigvalsh,
    decompositions.SVD: cupy.linalg.svd,
    decompositions.SVDVALS: lambda a: cupy.linalg.svd(a, compute_uv=False),
    solvers.SOLVE: lambda a, b: cupy.linalg.solve(*_stacked(a, b)),
    solvers.SOLVE_TRIANGULAR: lambda a, b, **attrs: cupyx.scipy.linalg.solve_triangular(
        *_stacked(a, b), **attrs
    ),
    solvers.INV: cupy.linalg.inv,
    solvers.DET: cupy.linalg.det,
    solvers.SLOGDET: cupy.linalg.slogdet,
}


def find(gpu: Gpu, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run | None:
    """The op as a call of CuPy, if there is one. That gives None if the op may have failed."""
    function = getattr(cupy, op.kernel.__name__) if _is_ufunc(op) else _CALLS.get(op)
    if not function or not all(x.size and x.dtype in CUPY_DTYPES for x in inputs + outputs):
        return None
    dtypes = _operand_dtypes(op, inputs, outputs, attrs)
    if not _agrees_with_numpy(op, dtypes, outputs):
        return None

    def run(*buffers: GpuArray) -> GpuArray | tuple[GpuArray, ...] | None:
        arrays = [gpu.to_cupy(x).astype(t, "C", copy=False) for x, t in zip(buffers, dtypes)]
        try:
            with cupyx.errstate(linalg="raise" if op.can_fail else "ignore"):
                results = function(*arrays, **attrs)
        except np.linalg.LinAlgError:
            return None
        results = results if isinstance(results, tuple) else (results,)
        if op.can_fail and not all(cupy.isfinite(x).all() for x in results):  # cuBLAS never raises
            return None
        kinds = [x.dtype for x in outputs or results]
        made = [gpu.from_cupy(x.astype(t, "C", copy=False)) for x, t in zip(results, kinds)]
        return made[0] if len(made) == 1 else tuple(made)

    return run


def _is_ufunc(op: OpDef) -> bool:
    return isinstance(op, Elementwise) and isinstance(op.kernel, np.ufunc) and op.kernel in _UFUNCS


def _operand_dtypes(op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Sequence[DType]:
    """CuPy promotes otherwise than NumPy, so it is given nothing to promote."""
    if isinstance(op, Elementwise):
        return op.typing(*inputs, **attrs)[:-1]
    if isinstance(op, MatrixOp):
        common = np.result_type(*(inexact(x.dtype) for x in inputs))
    elif op in (FFT, IRFFT):
        common = np.result_type(inputs[0].dtype, 1j)
    elif op is RFFT:
        common = np.finfo(outputs[0].dtype).dtype
    else:
        common = promoted(*inputs)
    return [common] * len(inputs)


def _agrees_with_numpy(op: OpDef, dtypes: Sequence[DType], outputs: Layouts) -> bool:
    if op is ASTYPE:  # a float that no integer holds
        return outputs[0].dtype.kind not in "iu"
    if isinstance(op, Elementwise):  # a Python int that the dtype may not hold
        return dtypes[-1].kind not in "iu" or op.arity == 1
    if op in (ARGSORT, SEARCHSORTED):
        return dtypes[0] in NATIVE_DTYPES
    return op is not MATMUL or dtypes[0].kind != "b"
