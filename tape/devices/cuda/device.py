"""The device: it finds the GPU, moves arrays, and hands ops to the backend."""

from __future__ import annotations

import functools
import numbers
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, ParamSpec, TypeVar, final

import numpy as np

from tape.core.context import NUMBERED
from tape.core.definition import Attrs, Layouts, OpDef, Plan
from tape.core.device import Compute, Device, DeviceOp
from tape.core.errors import ArgumentError, DeviceError, MissingExtraError, SizeError, TapeError
from tape.core.families import Elementwise
from tape.core.spec import TensorSpec
from tape.kernels.runtime.layout import Array, DType, Kind, Layout, contiguous, layout

if TYPE_CHECKING:
    from tape.devices.cuda.backend import CudaBackend
    from tape.kernels.cuda.arrays import GpuArray

_P = ParamSpec("_P")
_R = TypeVar("_R")

_MAX_SCALARS = 1024


@final
class Cuda(Device):
    """The NVIDIA GPU of this index, which is also named "cuda:0" and so on. It needs the extra
    `cuda`. Ops return at once, unless some values would be errors, and reading a value waits."""

    _found: ClassVar[dict[int, Cuda]] = {}
    _finding = threading.Lock()

    def __new__(cls, index: int = 0) -> Cuda:
        """A GPU is one device, however often it is asked for."""
        if not isinstance(index, numbers.Integral) or isinstance(index, bool) or index < 0:
            raise ArgumentError(f"a GPU's index is a whole number, not {index!r}")
        with cls._finding:
            if index not in cls._found:
                (device := super().__new__(cls))._open(int(index))
                cls._found[index] = device
            return cls._found[index]

    def __init__(self, index: int = 0) -> None:
        pass

    def __reduce__(self) -> tuple[object, ...]:
        return Cuda, (self._index,)

    def put(self, array: Array) -> GpuArray:
        return self._within(self._gpu.upload, array)

    def get(self, buffer: GpuArray) -> Array:
        return self._within(self._gpu.download, buffer)

    def execute(self, op: DeviceOp, inputs: Sequence[GpuArray]) -> Sequence[GpuArray]:
        kinds = [Kind.WEAK if weak else Kind.OWNED for weak in op._weak]
        layouts = [layout(x.shape, x.dtype, None, kind) for x, kind in zip(op.inputs, kinds)]
        return self._prepare(op._op, op.attrs, tuple(layouts), op.outputs)(inputs)

    def wait(self) -> None:
        """Returns when every op so far has run."""
        self._within(self._gpu.wait)

    def close(self) -> None:
        """Waits, and gives idle memory back. Like the CPU, the device goes on working."""
        self._scalar.cache_clear()
        self.wait()
        self._within(self._gpu.release)

    def _open(self, index: int) -> None:
        self._index, self.name = index, f"cuda:{index}"
        self._backend = _backend_for(index)
        self._gpu = self._backend.gpu
        self._scalar = functools.lru_cache(_MAX_SCALARS)(self._upload_scalar)

    def _within(self, function: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> _R:
        """Calls a function on the GPU, and once more if memory runs out: an op changes nothing,
        and the scratch block or CuPy's pool may be holding what NVIDIA's libraries need."""
        for is_retry in False, True:
            try:
                with self._gpu:
                    if is_retry:
                        self._gpu.release()
                    return function(*args, **kwargs)
            except MemoryError as error:
                if isinstance(error, TapeError):
                    raise
                problem = f"{self!r} is out of memory: {error}".rstrip(".")
        raise SizeError(problem)

    def _plan(self, op: OpDef, attrs: Attrs, inputs: Layouts) -> Plan:
        """A plan holds compiled programs and graphs. So it is kept even where the op would ask
        again: in a `tape.device` block, and for many inputs, as an optimiser's step has."""
        if not op.cacheable:
            return super()._plan(op, attrs, inputs)
        try:
            plan = op.plans.get(key := (self, *inputs, *attrs.items()))
        except TypeError:
            raise ArgumentError(f"{op.name} cannot take the attrs {dict(attrs)}") from None
        if not plan:
            plan = super()._plan(op, attrs, inputs)
            if isinstance(op, Elementwise) and not op.widens(inputs):
                plan = self._narrowing(op, plan)
            op.keep(key, plan)
        return plan

    def _narrowing(self, op: Elementwise, plan: Plan) -> Plan:
        """Only NumPy knows what a Python int means to a dtype that cannot hold it. One that fits
        is a scalar of that dtype, and so keeps the op here."""
        dtypes = op.typing(*plan.inputs, **plan.attrs)
        narrow = {
            place: dtype
            for place, (x, dtype) in enumerate(zip(plan.inputs, dtypes))
            if x.kind is Kind.WEAK and dtype.kind in "iu" and dtype != x.dtype
        }
        if not narrow:
            return plan
        typed = [contiguous((), narrow[i]) if i in narrow else x for i, x in enumerate(plan.inputs)]
        quick = super()._plan(op, plan.attrs, tuple(typed)).run

        def run(*values: Any) -> Any:
            try:
                fitted = {i: np.array(values[i].item(), dtype) for i, dtype in narrow.items()}
            except OverflowError:
                return plan.run(*values)
            return quick(*[fitted.get(i, x) for i, x in enumerate(values)])

        return Plan(op, plan.attrs, plan.inputs, plan.outputs, run)

    def _prepare(
        self, op: OpDef, attrs: Attrs, inputs: Layouts, outputs: Sequence[TensorSpec] | None
    ) -> Compute:
        compute = self._backend.prepare(op, attrs, inputs, outputs)
        return lambda buffers: self._within(compute, buffers)

    def _put_operand(self, array: Array, x: Layout) -> GpuArray:
        if x.shape or x.dtype.kind not in "biufc":
            return super()._put_operand(array, x)  # type: ignore[no-any-return]
        return self._scalar(array.tobytes(), x.dtype)

    def _upload_scalar(self, bits: bytes, dtype: DType) -> GpuArray:
        return self.put(np.frombuffer(bits, dtype).reshape(()))

    def _spec(self, buffer: GpuArray) -> TensorSpec:
        return TensorSpec(buffer.layout.shape, buffer.layout.dtype)

    def _dlpack_device(self) -> tuple[int, int]:
        return 2, self._index  # kDLCUDA

    def _to_dlpack(self, buffer: GpuArray, **options: Any) -> Any:
        return self._within(self._gpu.to_dlpack, buffer, **options)

    def _from_dlpack(self, array: object) -> GpuArray:
        return self._gpu.from_dlpack(array)


def _backend_for(index: int) -> CudaBackend:
    try:
        _require_gpu(index)
        from tape.devices.cuda.backend import CudaBackend
        from tape.kernels.cuda.gpu import Gpu
    except ImportError as error:
        problem = f"the device cuda:{index} needs CuPy and numba-cuda: {str(error).strip()}"
        advice = 'Install the extra: pip install "numba-tape[cuda]".'
        raise MissingExtraError(problem, advice) from error
    return CudaBackend(Gpu(index), f"cuda:{index}")


def _require_gpu(index: int) -> None:
    import cupy

    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        advice = "It takes an NVIDIA GPU and a driver for CUDA 12.1 or later: see nvidia-smi."
        raise DeviceError(f"there is no device cuda:{index}: {error}", advice) from error
    if index >= count:
        raise DeviceError(f"there is no device cuda:{index}, since CUDA sees only {count}")


NUMBERED["cuda"] = Cuda
