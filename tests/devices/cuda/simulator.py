"""A GPU for a machine that has none: numba-cuda's simulator runs the kernels, and NumPy stands in
for CuPy and cuBLAS.

The stand-ins have only the calls that the device makes, and refuse what the real ones refuse. A
kernel's loads and stores are checked against the live allocations.
"""

import bisect
import contextlib
import ctypes
import ctypes.util
import functools
import math
import sys
import types
import weakref
from collections import Counter

import numpy as np
import pytest
import scipy.linalg
from numba.cuda.simulator import api as simulator, kernelapi

from tape.devices import Cuda
from tape.kernels.cuda import compiler

# A very small GPU, since each of its threads is one of Python's.
ATTRIBUTES = {
    "WarpSize": 2,
    "MaxThreadsPerBlock": 4,
    "MultiProcessorCount": 1,
    "MaxThreadsPerMultiProcessor": 8,
}
DEVICE_COUNT = 2

counts = Counter()  # of "launches", "products", "captures", "replays", "uploads" and "downloads"
sources = {}  # of the kernels that have been loaded, in order
state = types.SimpleNamespace(limit=math.inf, streams=[], devices=[])


class OutOfMemoryError(MemoryError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class Memory:
    live, starts, used = weakref.WeakValueDictionary(), [], 0

    def __init__(self, size):
        assert not current_stream().recorded, "no allocation may happen here"
        self.size = 0
        if Memory.used + size > state.limit:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes.")
        self.bytes, self.size = np.full(size + 16, 0xA5, np.uint8), size  # as if it had been used
        self.ptr, self.device = self.bytes.ctypes.data, [0, *state.devices][-1]
        Memory.live[self.ptr], Memory.used = self, Memory.used + size
        first, last = (bisect.bisect_left(Memory.starts, self.ptr + n) for n in (0, size + 1))
        Memory.starts[first:last] = [self.ptr]

    def __del__(self):
        type(self).used -= self.size


def window(address, shape, dtype, strides=None):
    """The array at an address, which must lie within one live allocation."""
    address, dtype = int(address), np.dtype(dtype)
    memory = Memory.live.get(Memory.starts[bisect.bisect(Memory.starts, address) - 1])
    assert memory and address % dtype.alignment == 0, "a stray address"
    return np.ndarray(shape, dtype, memory.bytes[: memory.size], address - memory.ptr, strides)


class MemoryPointer:
    def __init__(self, memory, offset=0):
        self.mem, self.ptr = memory, memory.ptr + offset

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)


class Array:
    """CuPy's ndarray. Like that, it never turns into NumPy's by accident."""

    __array_ufunc__ = None

    def __init__(self, shape, dtype, memptr=None, strides=None):
        self.dtype = np.dtype(dtype)
        assert self.dtype.char in "?bBhHiIlLqQeEfdFD"
        self.data = memptr or MemoryPointer(Memory(math.prod(shape) * self.dtype.itemsize))
        self.host = window(self.data.ptr, shape, dtype, strides)
        self.shape, self.strides = self.host.shape, self.host.strides

    def set(self, array):
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        assert self.host.flags.c_contiguous and not current_stream().recorded
        self.host[...] = array

    def astype(self, dtype, order, *, copy):
        is_ready = self.dtype == dtype and self.host.flags.c_contiguous and not copy
        return self if is_ready else held(self.host.astype(dtype, order))

    def swapaxes(self, *axes):
        return self._view(self.host.swapaxes(*axes))

    def __getitem__(self, index):
        return self._view(self.host[index, ...])

    def __setitem__(self, index, value):
        self.host[index] = value.host

    def __bool__(self):
        counts["downloads"] += 1
        return bool(self.host)

    def __dlpack_device__(self):
        return 2, self.data.mem.device

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        if dl_device == (1, 0):
            if copy is False:
                raise BufferError("that takes a copy")
            return self.host.copy().__dlpack__(max_version=max_version)
        assert not copy, "CuPy copies only to the CPU"
        return self  # in place of a capsule

    def _view(self, x):
        return Array(x.shape, x.dtype, self.data + (x.ctypes.data - self.data.ptr), x.strides)

    real = property(lambda self: self._view(self.host.real))
    imag = property(lambda self: held(self.host.imag))


def held(x):
    x = np.asarray(x)
    result = Array(x.shape, x.dtype)
    result.host[...] = x
    return result


def lifted(function):
    """NumPy's function, on the stand-in's arrays alone."""

    def bare(x):
        assert not isinstance(x, np.ndarray), "CuPy takes no array of NumPy's"
        return type(x)(map(bare, x)) if type(x) in (list, tuple) else getattr(x, "host", x)

    def call(*args, **kwargs):
        with np.errstate(all="ignore"):
            results = function(*map(bare, args), **kwargs)
        return tuple(map(held, results)) if isinstance(results, tuple) else held(results)

    return call


for _name in "__eq__", "__or__", "__mul__", "all", "copy", "reshape", "sum":
    setattr(Array, _name, lifted(getattr(np.ndarray, _name)))


def asarray(array):
    counts["uploads"] += 1
    return held(array)


def asnumpy(x):
    assert not current_stream().recorded
    counts["downloads"] += 1
    return x.host.copy()


def solve(a, b):
    assert a.shape[:-1] == b.shape[:-1], "CuPy does not broadcast"
    return np.linalg.solve(a, b)


def with_other_signs(function, *places):
    """cuSOLVER need not choose the signs that LAPACK does."""

    def call(*args, **kwargs):
        results = function(*args, **kwargs)
        if not isinstance(results, tuple):
            return results
        return tuple(-x if place in places else x for place, x in enumerate(results))

    return lifted(call)


def solve_triangular(a, b, **options):
    """cuBLAS divides by a zero pivot, and reports nothing."""
    assert a.shape[:-1] == b.shape[:-1], "CuPy does not broadcast"
    try:
        return scipy.linalg.solve_triangular(a, b, check_finite=False, **options)
    except np.linalg.LinAlgError:
        return np.full_like(b, np.nan)


class Stream:
    def __init__(self, non_blocking=False):
        self.ptr, self.recorded, self.queued = id(self), None, []
        self._lags = non_blocking  # its work is done only when another stream waits for it
        STREAMS[self.ptr] = self

    def __enter__(self):
        state.streams.append(self)
        return self

    def __exit__(self, *exception):
        state.streams.pop()

    def synchronize(self):
        assert not self.recorded

    def submit(self, work):
        if self.recorded:
            self.recorded.append(work)
        elif self._lags:
            self.queued.append(work)
        else:
            work()

    def record(self):
        return self

    def wait_event(self, event):
        while event.queued:
            event.queued.pop(0)()

    def begin_capture(self):
        assert self is not Stream.null
        self.recorded = [lambda: counts.update(["replays"])]

    def end_capture(self):
        counts["captures"] += 1
        steps, self.recorded = self.recorded, None
        return types.SimpleNamespace(launch=lambda: [step() for step in steps])


STREAMS = weakref.WeakValueDictionary()
Stream.null = Stream()


def current_stream():
    return state.streams[-1] if state.streams else Stream.null


class Device:
    attributes, compute_capability = ATTRIBUTES, "80"

    def __init__(self, index):
        self.index = index

    def __enter__(self):
        state.devices.append(self.index)

    def __exit__(self, *exception):
        state.devices.pop()


class Libdevice:
    """NVIDIA's functions, which the simulator lacks, from the C library."""

    _libm = ctypes.CDLL(ctypes.util.find_library("m"))

    fmul_rn = dmul_rn = staticmethod(lambda a, b: a * b)
    float_as_int = staticmethod(lambda x: x.view(np.int32))
    int_as_float = staticmethod(lambda x: x.view(np.float32))
    double_as_longlong = staticmethod(lambda x: x.view(np.int64))
    longlong_as_double = staticmethod(lambda x: x.view(np.float64))

    def double2ll_rz(self, x):
        return np.int64(int(x) if abs(x) < 2.0**63 else -(2**63))

    def double2ull_rz(self, x):
        return np.uint64(int(x) if 0 <= x < 2.0**64 else 0).view(np.int64)

    def __getattr__(self, name):
        kind = np.float32 if name.endswith("f") and name != "erf" else np.float64
        function = getattr(self._libm, name)
        function.restype = c_type = np.ctypeslib.as_ctypes_type(kind)

        def call(*operands):
            assert {*map(type, operands)} == {kind}
            return kind(function(*map(c_type, operands)))

        setattr(self, name, call)
        return call


def load(address, kind):
    assert type(address) is np.uint64
    return window(address, (), kind)[()]


def store(address, value):
    assert type(address) is np.uint64
    window(address, (), value.dtype)[()] = value


def shared_array(self, size, dtype):
    """The simulator's own lets two threads that come at once each allocate one."""
    unset = np.full(size * np.dtype(dtype).itemsize, 0xA5, np.uint8).view(dtype)
    return self._allocations.setdefault(sys._getframe(1).f_lineno, unset)


KERNEL_NAMES = {"libdevice": Libdevice(), "load": load, "store": store}


class Module:
    def load(self, cubin):
        self._source = cubin.decode()
        sources[self._source] = None

    def get_function(self, symbol):
        function = compiler.define(self._source, KERNEL_NAMES)

        def quietly(*words):
            with np.errstate(all="ignore"):  # a GPU's integers wrap, and its floats never trap
                function(*words)

        # The simulator gives its own `cuda` to the globals of the function that it is handed.
        function.__globals__["np"] = np
        entry = types.FunctionType(
            quietly.__code__, function.__globals__, closure=quietly.__closure__
        )
        kernel = simulator.jit(entry)

        def launch(grid, block, args):
            assert all(type(x) is int for x in args) and min(grid + block) > 0
            words = np.array(args, np.int64).view(np.uint64)
            counts["launches"] += 1
            current_stream().submit(lambda: kernel[grid, block](*words))

        return launch


def create_handle():
    HANDLES.append(types.SimpleNamespace(stream=Stream.null, workspace=None))
    return len(HANDLES) - 1


def set_stream(handle, pointer):
    HANDLES[handle].stream, HANDLES[handle].workspace = STREAMS[pointer], None


def set_workspace(handle, address, size):
    HANDLES[handle].workspace = window(address, (size,), np.uint8)


def gemm(dtype, handle, flip_a, flip_b, m, n, k, alpha, *rest):
    """cuBLAS's product of stacks, whose columns are contiguous."""
    a, b, (beta, *c, count), size = rest[:3], rest[3:6], rest[6:], np.dtype(dtype).itemsize
    alpha, beta = (np.ctypeslib.as_ctypes_type(dtype).from_address(x).value for x in (alpha, beta))
    assert HANDLES[handle].stream is current_stream() and HANDLES[handle].workspace is not None

    def stack(address, leading, step, rows, columns, flipped):
        rows, columns = (columns, rows) if flipped else (rows, columns)
        assert leading >= max(rows, 1)
        x = window(address, (count, rows, columns), dtype, (step * size, size, leading * size))
        return x.mT if flipped else x

    def work():
        out = stack(*c, m, n, False)
        with np.errstate(all="ignore"):
            product = alpha * (stack(*a, m, k, flip_a) @ stack(*b, k, n, flip_b))
            out[...] = product + beta * out if beta else product

    counts["products"] += 1
    current_stream().submit(work)


HANDLES = []


def module(name, numpy_module=None, same="", **members):
    result = types.ModuleType(name)
    vars(result).update({x: lifted(getattr(numpy_module, x)) for x in same.split()}, **members)
    return result


POOL = types.SimpleNamespace(free_all_blocks=lambda: None)
runtime = module("runtime", getDeviceCount=lambda: DEVICE_COUNT)
cupy = module(
    "cupy",
    np,
    "absolute add ascontiguousarray broadcast_to concatenate conjugate divide equal exp isfinite "
    "isinf isnan matmul multiply negative nonzero not_equal searchsorted square subtract where",
    ndarray=Array,
    empty=Array,
    asarray=asarray,
    asnumpy=asnumpy,
    argsort=lifted(functools.partial(np.argsort, kind="stable")),
    from_dlpack=lambda x: x.__dlpack__(stream=1),
    get_default_memory_pool=lambda: POOL,
    get_default_pinned_memory_pool=lambda: POOL,
    fft=module("fft", np.fft, "fft ifft rfft irfft"),
    linalg=module(
        "linalg",
        np.linalg,
        "cholesky det eigvalsh inv slogdet",
        solve=lifted(solve),
        eigh=with_other_signs(np.linalg.eigh, 1),
        qr=with_other_signs(np.linalg.qr, 0, 1),
        svd=with_other_signs(np.linalg.svd, 0, 2),
    ),
    cuda=module(
        "cuda",
        alloc=lambda size: MemoryPointer(Memory(size)),
        Device=Device,
        Module=Module,
        Stream=Stream,
        runtime=runtime,
        get_current_stream=current_stream,
    ),
)
_triangular = module("cupyx.scipy.linalg", solve_triangular=lifted(solve_triangular))
_scipy = module("cupyx.scipy", linalg=_triangular)
cublas = module(
    "cublas",
    create=create_handle,
    set_stream=set_stream,
    set_workspace=set_workspace,
    Operation=types.SimpleNamespace(N=0, T=1),
    sgemm_strided_batched_64=functools.partial(gemm, np.float32),
    dgemm_strided_batched_64=functools.partial(gemm, np.float64),
)
MODULES = [
    cupy,
    module("cupyx", errstate=lambda linalg: contextlib.nullcontext(), scipy=_scipy),
    _scipy,
    _triangular,
    module("nvmath"),
    module("nvmath.bindings", cublas=cublas),
]
_devices = {}


@contextlib.contextmanager
def installed():
    """In this block, `Cuda` finds the simulator. The modules that import CuPy keep the stand-in,
    so a process cannot have a real GPU as well."""
    interval = sys.getswitchinterval()
    with pytest.MonkeyPatch.context() as patch:
        for each in MODULES:
            patch.setitem(sys.modules, each.__name__, each)
        patch.setattr(compiler, "binary", lambda source, capability: ("kernel", source.encode()))
        patch.setattr(kernelapi.FakeCUDAShared, "array", shared_array)
        patch.setattr(Cuda, "_found", _devices)
        sys.setswitchinterval(1e-5)  # the simulator polls its threads
        try:
            yield
        finally:
            sys.setswitchinterval(interval)
