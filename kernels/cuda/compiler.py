"""Compiles a kernel's source with numba-cuda. That takes NVVM, but neither a GPU nor its driver."""

import functools
import importlib.metadata
import inspect
import re
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda import libdevice
from numba.cuda.extending import intrinsic

from tape.kernels.cuda.source import NAMES
from tape.kernels.runtime import cache

Capability: TypeAlias = tuple[int, int]

_GLOBAL = 1  # NVVM's address space for the device's memory


@intrinsic  # type: ignore[untyped-decorator]
def load(typing_context: object, address: Any, kind: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = context.get_value_type(kind.dtype).as_pointer(_GLOBAL)
        return builder.load(builder.inttoptr(arguments[0], pointer))

    return kind.dtype(address, kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def store(typing_context: object, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        where, x = arguments
        builder.store(x, builder.inttoptr(where, x.type.as_pointer(_GLOBAL)))
        return context.get_dummy_value()

    return cuda.types.void(address, value), generate


DEVICE_NAMES = {"libdevice": libdevice, "load": load, "store": store}


def define(source: str, names: Mapping[str, object]) -> types.FunctionType:
    """The function of a source, with these meanings for `libdevice`, `load` and `store`."""
    namespace: dict[str, Any] = {**NAMES, "cuda": cuda, **names}
    exec(compile(source, "<kernel>", "exec"), namespace)  # it holds no text of the user's
    function: types.FunctionType = [*namespace.values()][-1]
    return function


def to_ptx(source: str, capability: Capability) -> str:
    function = define(source, DEVICE_NAMES)
    signature = (cuda.types.uint64,) * len(inspect.signature(function).parameters)
    ptx: str = cuda.compile_ptx(function, signature, cc=capability, debug=False, opt=True)[0]
    return ptx


def binary(source: str, capability: Capability) -> tuple[str, bytes]:
    """The kernel's symbol and its cubin. A driver refuses PTX from an NVVM newer than itself."""

    def compile_entry(key: str) -> bytes:
        ptx, options = to_ptx(source, capability), LinkerOptions(arch="sm_{}{}".format(*capability))
        (symbol,) = re.findall(r"\.entry (\w+)", ptx)
        cubin = Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin")
        return f"{symbol}\n".encode() + bytes(cubin.code)

    entry = cache.stored(cache.key_of((source, capability, _toolchain())), compile_entry)
    symbol, _, cubin = entry.partition(b"\n")
    return symbol.decode(), cubin


@functools.cache
def _toolchain() -> tuple[str, ...]:
    """All that a cubin depends on, besides its source and its architecture."""
    versions = map(importlib.metadata.version, ("numba-cuda", "cuda-bindings"))
    return *versions, Path(__file__).read_text(encoding="utf-8")
