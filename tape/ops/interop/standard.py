"""How other libraries find and question this one: the Array API's entry points, and DLPack."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from tape.core.context import Context, find_device
from tape.core.device import CPU, DLPACK_CPU, Device, OnDevice
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.scope import local
from tape.core.tensor import Tensor, snapshot, wrap
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import DType
from tape.ops.basic.casts import COPY, asarray
from tape.ops.basic.transfers import Place, device_of, to_device

API_VERSION = "2025.12"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", API_VERSION)
_DLPACK_KINDS = {2: "cuda", 13: "cuda"}  # kDLCUDA and kDLCUDAManaged


def array_namespace(x: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    """The module `tape`."""
    if api_version not in _VERSIONS:
        raise ArgumentError(f"tape follows the Array API of {API_VERSION}, not {api_version!r}")
    return sys.modules["tape"]


class NamespaceInfo:
    """What the namespace can do, and its devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        return CPU

    def devices(self) -> list[Device]:
        return [*Context.current().devices.values()]

    def default_dtypes(self, *, device: Place = None) -> dict[str, DType]:
        find_device(device or CPU)
        defaults: Any = np.__array_namespace_info__().default_dtypes()
        return dict(defaults)

    def dtypes(self, *, device: Place = None, kind: Any = None) -> dict[str, DType]:
        find_device(device or CPU)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))


def dlpack_device(x: Tensor, /) -> tuple[int, int]:
    """Where a capsule's memory would be."""
    return device_of(x)._dlpack_device()


def to_dlpack(x: Tensor, /, *, copy: bool | None = None, **options: Any) -> Any:
    """A DLPack capsule. It shares a contiguous tensor's memory, which must then not be changed."""
    into, advice = "a DLPack capsule", "Use tape.stop_gradient"
    if type(data := snapshot(x)._data) is OnDevice and dlpack_device(x) != DLPACK_CPU:
        x._allow_conversion(into, advice)
        return device_of(x)._to_dlpack(data.buffer, copy=copy, **options)
    array = x._convert(into, advice)
    if not (array.flags.c_contiguous and array.flags.writeable):  # few consumers can take it
        if copy is False:
            raise BufferError("copy=False cannot share a tensor that is a strided view")
        array, copy = buffers.copy_of(array), None
    return array.__dlpack__(copy=copy, **options)


def from_dlpack(x: Any, /, *, device: Place = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's array. Unless it is copied, it must then not be changed."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    kind, index = x.__dlpack_device__() if hasattr(x, "__dlpack_device__") else DLPACK_CPU
    if kind not in _DLPACK_KINDS:
        return asarray(np.from_dlpack(x), device=device, copy=bool(copy))
    if local.scope.tracer:
        local.scope.tracer.abandon("it takes an array from a device")
    home = find_device(f"{_DLPACK_KINDS[kind]}:{index}")
    if copy is False and find_device(device or home) is not home:
        raise ArgumentError(f"copy=False cannot move an array from {home!r} to {device!r}")
    held = home._hold(home._from_dlpack(x))
    shared = wrap(held, held.layout)
    return to_device(apply(COPY, shared) if copy else shared, device)
