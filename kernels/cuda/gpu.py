"""One GPU, through CuPy: its memory, its kernels, its matrix products and its graphs.

All work goes to the default stream. CuPy and PyTorch use that too unless told otherwise, so arrays
that are shared with them are never read early, nor their memory reused too soon.
"""

import ctypes
import functools
import re
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from nvmath.bindings import cublas

from tape.kernels.cuda import compiler
from tape.kernels.cuda.arrays import GpuArray, stays_on_host
from tape.kernels.cuda.language import MAX_BLOCK
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime.layout import (
    NATIVE_DTYPES,
    Array,
    DType,
    Layout,
    contiguous,
    layout,
    layout_of,
)

CUPY_DTYPES = NATIVE_DTYPES | {*map(np.dtype, "eFD")}

# The runtime, the driver, cuBLAS, cuSOLVER and cuFFT each have a class of errors, and a status.
_OUT_OF_MEMORY = re.compile(r"cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY|\w*ALLOC_FAILED")
_BLAS_WORKSPACE = 32 << 20  # bytes, as cuBLAS recommends for the largest cards


class Matrices(NamedTuple):
    """How a stack of matrices lies, in elements. Its rows are contiguous, unless `transposed`."""

    transposed: bool
    leading: int
    step: int


class Gpu:
    """All but `from_dlpack` is for its `with` block, which one thread enters at a time."""

    def __init__(self, index: int) -> None:
        self._device, self._stream = cupy.cuda.Device(index), cupy.cuda.Stream.null
        self._lock = threading.RLock()
        self._kernels: dict[str, Callable[..., None]] = {}
        self._scratch: GpuArray | None = None
        facts = self._device.attributes
        self.capability = divmod(int(self._device.compute_capability), 10)
        self.warp: int = facts["WarpSize"]
        self.block: int = min(MAX_BLOCK, facts["MaxThreadsPerBlock"])
        self.capacity: int = facts["MultiProcessorCount"] * facts["MaxThreadsPerMultiProcessor"]

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self._device.__enter__()
            self._stream.__enter__()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._stream.__exit__()
            self._device.__exit__()
        finally:
            self._lock.release()
        if error and _OUT_OF_MEMORY.match(str(error)):
            raise MemoryError(str(error)) from error

    def wait(self) -> None:
        self._stream.synchronize()

    def release(self) -> None:
        """Gives the scratch block and the pools' idle memory back to the driver."""
        self._scratch = None
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()  # which uploads pass through

    def scratch(self, nbytes: int) -> int:
        """The address of memory for one run of a program. Runs never overlap, so all share one
        block, which moves only when it grows or has been released."""
        if not self._scratch or self._scratch.layout.nbytes < nbytes:
            self._scratch = None  # first, so that there need not be room for both
            self._scratch = self.empty(contiguous((nbytes,), np.dtype(np.uint8)))
        return self._scratch.address

    def empty(self, like: Layout) -> GpuArray:
        """An array of a contiguous layout."""
        memory = cupy.cuda.alloc(like.nbytes)
        return GpuArray(memory, memory.ptr, like)

    def upload(self, array: Array, keep_strides: bool = False) -> GpuArray:
        """A copy. A broadcast or a transpose stays one, and so does any view if it must."""
        if stays_on_host(array.dtype):
            return GpuArray(array, 0, layout_of(array))
        if not array.size:
            return self.empty(layout_of(array))
        low, high = byte_bounds(array)
        if high - low > array.nbytes and not keep_strides:
            return self.upload(array.copy())
        corner = array[(*[slice(-1, None) if s < 0 else slice(1) for s in array.strides], ...)]
        memory = cupy.asarray(
            as_strided(corner.reshape(1).view(np.uint8), (high - low,), (1,))
        ).data
        return GpuArray(memory, memory.ptr + array.ctypes.data - low, layout_of(array))

    def download(self, x: GpuArray) -> Array:
        """A contiguous copy, once the work so far is done."""
        shape, dtype = x.layout.shape, x.layout.dtype
        if stays_on_host(dtype) or not x.layout.size:
            return np.asarray(x.memory, order="C") if x.layout.size else np.empty(shape, dtype)
        bits = np.dtype(complex if dtype.itemsize == 16 else f"u{dtype.itemsize}")
        raw = GpuArray(x.memory, x.address, layout(shape, bits, x.layout.strides))
        array: Array = cupy.asnumpy(self.to_cupy(raw)).view(dtype)
        return array

    def overwrite(self, x: GpuArray, array: Array) -> None:
        """Gives a contiguous array new values, after the work so far."""
        self.to_cupy(x).set(array)

    def to_cupy(self, x: GpuArray) -> Any:
        """A view."""
        if not x.layout.size:
            return cupy.empty(x.layout.shape, x.layout.dtype)
        strides = None if x.layout.contiguous else x.layout.strides
        pointer = x.memory + (x.address - x.memory.ptr)
        return cupy.ndarray(x.layout.shape, x.layout.dtype, pointer, strides)

    def from_cupy(self, x: Any) -> GpuArray:
        """A view."""
        return GpuArray(x.data, x.data.ptr, layout(x.shape, x.dtype, x.strides))

    def to_dlpack(self, x: GpuArray, copy: bool | None = None, **options: Any) -> Any:
        """A capsule, which CuPy orders after our work for the stream that the consumer names."""
        if x.layout.dtype not in CUPY_DTYPES and not is_bfloat16(x.layout.dtype):
            raise BufferError(f"CuPy cannot share {x.layout.dtype} values")
        array = self.to_cupy(x)
        if copy or any(stride < 0 for stride in x.layout.strides):  # PyTorch cannot take those
            if copy is False:
                raise BufferError("copy=False cannot share a tensor that is a reversed view")
            array = array.copy()
        is_elsewhere = options.get("dl_device") not in (None, array.__dlpack_device__())
        return array.__dlpack__(copy=copy if is_elsewhere else None, **options)

    def from_dlpack(self, x: object) -> GpuArray:
        """A view. The `with` block would hide the stream on which CuPy is making the array."""
        with self._device:
            array = cupy.from_dlpack(x)
            self._stream.wait_event(cupy.cuda.get_current_stream().record())
        return self.from_cupy(array)

    @functools.cached_property
    def zero(self) -> GpuArray:
        """The entry of an operand whose offset is its whole address."""
        return self.upload(np.zeros((), np.int64))

    @functools.cached_property
    def flag(self) -> GpuArray:
        """A word that a kernel sets if it refuses its input."""
        return self.upload(np.zeros((), np.int64))

    def has_failed(self) -> bool:
        """Waits, and takes the flag down."""
        if failed := bool(self.download(self.flag)):
            self.overwrite(self.flag, np.zeros((), np.int64))
        return failed

    def kernel(self, source: str) -> Callable[..., None]:
        """A function of a grid, a block and the arguments, which launches the kernel."""
        if source not in self._kernels:
            symbol, cubin = compiler.binary(source, self.capability)
            (module := cupy.cuda.Module()).load(cubin)
            self._kernels[source] = module.get_function(symbol)
        return self._kernels[source]

    def product(
        self, dtype: DType, sizes: Sequence[int], a: Matrices, b: Matrices, c: Matrices, adds: bool
    ) -> Callable[[int, int, int], None]:
        """A function of three addresses that launches c = a @ b, or c += a @ b.

        CuPy refuses to call cuBLAS while a stream is captured, so this uses the bindings that CuPy
        itself depends on. Those see columns where we see rows, and so get b.T @ a.T.
        """
        (count, m, n, k), (handle, _) = sizes, self._blas
        is_single = dtype == np.float32
        gemm = cublas.sgemm_strided_batched_64 if is_single else cublas.dgemm_strided_batched_64
        one, keep = map(ctypes.c_float if is_single else ctypes.c_double, (1, adds))
        flips = [cublas.Operation.T if x.transposed else cublas.Operation.N for x in (b, a)]

        def launch(left: int, right: int, out: int) -> None:
            factors = right, b.leading, b.step, left, a.leading, a.step
            alpha, beta = ctypes.addressof(one), ctypes.addressof(keep)
            gemm(handle, *flips, n, m, k, alpha, *factors, beta, out, c.leading, c.step, count)

        return launch

    def capture(self, launch: Callable[[], None]) -> Callable[[], None]:
        """A function that replays, as one CUDA graph, all that `launch` launches."""
        with cupy.cuda.Stream(non_blocking=True) as stream:
            try:
                self._point_blas_at(stream)
                stream.begin_capture()
                try:
                    launch()
                finally:
                    graph = stream.end_capture()
            finally:
                self._point_blas_at(self._stream)
        replay: Callable[[], None] = graph.launch
        return replay

    @functools.cached_property
    def _blas(self) -> tuple[int, GpuArray]:
        """A handle, and a workspace, without which cuBLAS would allocate inside a graph."""
        workspace = self.empty(contiguous((_BLAS_WORKSPACE,), np.dtype(np.uint8)))
        cublas.set_workspace(handle := cublas.create(), workspace.address, _BLAS_WORKSPACE)
        return handle, workspace

    def _point_blas_at(self, stream: Any) -> None:
        if "_blas" in vars(self):
            handle, workspace = self._blas
            cublas.set_stream(handle, stream.ptr)  # which forgets the workspace
            cublas.set_workspace(handle, workspace.address, _BLAS_WORKSPACE)
