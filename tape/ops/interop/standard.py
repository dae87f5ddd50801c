"""How other libraries find and question this one: the Array API's entry points, and DLPack."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from tape.core.context import Context, find_device
from tape.core.device import CPU, Device
from tape.core.errors import ArgumentError
from tape.core.tensor import Tensor
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import DType
from tape.ops.basic.casts import asarray
from tape.ops.basic.transfers import Place

DLPACK_CPU = (1, 0)  # where a capsule's memory is, since a tensor elsewhere is copied here
API_VERSION = "2025.12"
_VERSIONS = (None, "2021.12", "2022.12", "2023.12", "2024.12", API_VERSION)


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

    def devices(self) -> tuple[Device, ...]:
        return tuple(Context.current().devices.values())

    def default_dtypes(self, *, device: Place = None) -> dict[str, DType]:
        find_device(device or CPU)
        defaults: Any = np.__array_namespace_info__().default_dtypes()
        return dict(defaults)

    def dtypes(self, *, device: Place = None, kind: Any = None) -> dict[str, DType]:
        find_device(device or CPU)
        return dict(np.__array_namespace_info__().dtypes(kind=kind))


def to_dlpack(x: Tensor, /, *, copy: bool | None = None, **options: Any) -> Any:
    """A DLPack capsule. It shares a contiguous tensor's memory, which must then not be changed."""
    array = x._convert("a DLPack capsule", "Use tape.stop_gradient")
    if not (array.flags.c_contiguous and array.flags.writeable):  # few consumers can take it
        if copy is False:
            raise BufferError("copy=False cannot share a tensor that is a strided view")
        array, copy = buffers.copy_of(array), None
    return array.__dlpack__(copy=copy, **options)


def from_dlpack(x: Any, /, *, device: Place = None, copy: bool | None = None) -> Tensor:
    """A tensor of another library's array. Unless it is copied, it must then not be changed."""
    if isinstance(x, Tensor):
        return asarray(x, device=device, copy=copy)
    return asarray(np.from_dlpack(x), device=device, copy=bool(copy))
