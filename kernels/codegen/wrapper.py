"""Lets a program launch a user's own Numba function of arrays."""

import functools
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import staged
from tape.kernels.runtime.layout import DType

Kinds: TypeAlias = tuple[tuple[DType, int], ...]  # the dtype and the rank of each array

_read = staged(memory.word)


@intrinsic  # type: ignore[untyped-decorator]
def as_pointer(typing_context: object, address: object) -> Any:
    def generate(
        context: Any, builder: ir.IRBuilder, signature: object, arguments: list[ir.Value]
    ) -> ir.Value:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.int64), generate


@functools.cache
def wrapped(function: object, inputs: Kinds, outputs: Kinds, attrs: object, _: str) -> int | None:
    """The address of a kernel whose params are its operands' sizes, if Numba can compile one.

    It gives the function copies, and fails if that raises or returns other arrays than promised.
    The last argument is the attrs' `repr`, by which the cache tells 1 from 1.0.
    """
    names = {"numba": numba, "at": as_pointer, "read": _read, "function": function}
    lines, sizes = ["def run(operands, params):"], 0
    for place, (dtype, rank) in enumerate(inputs + outputs):
        shape = "".join(f"read(params, {sizes + axis}), " for axis in range(rank))
        lines.append(f" x{place} = numba.carray(at(read(operands, {place})), ({shape}), t{place})")
        names[f"t{place}"], sizes = dtype.type, sizes + rank
    arguments = [f"x{place}.copy()" for place in range(len(inputs))]
    for place, (name, value) in enumerate(dict(attrs).items()):  # type: ignore[call-overload]
        arguments.append(f"{name}=attr{place}")
        names[f"attr{place}"] = value
    results = [f"y{len(inputs) + place}" for place in range(len(outputs))]
    lines.append(f" {', '.join(results)} = function({', '.join(arguments)})")
    for y in results:
        x = y.replace("y", "x")
        lines += f" {y} = np.asarray({y})", f" if {y}.shape != {x}.shape: return 1"
        lines += (
            f" if ({y}.dtype.kind, {y}.itemsize) != ({x}.dtype.kind, {x}.itemsize): return 1",
            f" {x}.reshape(-1)[:] = {y}.ravel()",
        )
    lines += " return 0", "def kernel(operands, params, task):"
    lines += " try: return run(operands, params)", " except Exception: return 1"
    exec("\n".join(lines), names := names | {"np": np})
    names["run"] = numba.njit(names["run"])
    try:
        names["compiled"] = compiled = numba.cfunc("int64(int64, int64, int64)")(names["kernel"])
    except numba.TypingError:
        return None
    _kept.append(names)
    return int(compiled.address)


_kept: list[object] = []  # so that the addresses stay valid
