"""The ops behind `tape.random`. Each is a plain function of its inputs, as all ops are."""

import math

import numpy as np
from numpy.typing import DTypeLike

from tape.compiler.composite import Composite
from tape.core.definition import OpDef
from tape.core.errors import ArgumentError, DTypeError, ShapeError
from tape.core.recording import GRADIENTS, NOT_DIFFERENTIABLE
from tape.core.spec import TensorSpec, as_dtype, as_shape, broadcast_shapes
from tape.core.tensor import Tensor
from tape.kernels.plan import gather, philox
from tape.kernels.plan.philox import LOW
from tape.kernels.runtime.layout import Array, Layout, Shape
from tape.kernels.runtime.program import Program, Ref
from tape.ops.basic.batching import BATCHING, over_leading_axes
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import cos, log, sqrt, where


def _drawn(key: Layout, number: Layout, *, shape: Shape, dtype: DTypeLike) -> TensorSpec:
    if any(x.shape or x.dtype != np.int64 for x in (key, number)):
        raise DTypeError(f"Philox needs two int64 scalars, not {key} and {number}")
    if as_dtype(dtype) not in (np.uint64, np.float32, np.float64):
        raise DTypeError(f"Philox gives uint64, float32 or float64, not {as_dtype(dtype)}")
    if any(size < 0 for size in as_shape(shape)):
        raise ShapeError(f"Philox cannot fill the shape {shape}")
    return TensorSpec(as_shape(shape), dtype)


def _philox(key: Array, number: Array, *, shape: Shape, dtype: DTypeLike) -> Array:
    size, dtype = math.prod(as_shape(shape)), np.dtype(dtype)
    blocks = np.arange(-(-size * dtype.itemsize // philox.BLOCK_BYTES), dtype=np.uint64)
    a, b, c, d = np.broadcast_arrays(blocks & LOW, blocks >> 32, *_words(int(number)))
    keys = _words(int(key))
    for _ in range(philox.ROUNDS):
        first, second = a * philox.MULTIPLIERS[0], c * philox.MULTIPLIERS[1]
        a, c = (second >> 32) ^ b ^ keys[0], (first >> 32) ^ d ^ keys[1]
        b, d = second & LOW, first & LOW
        keys = [(word + step) & LOW for word, step in zip(keys, philox.KEY_STEPS)]
    bits = np.stack([a, b, c, d], -1).astype("<u4").ravel().view(f"<u{dtype.itemsize}")[:size]
    if dtype.kind != "f":
        return bits
    digits = np.finfo(f"f{dtype.itemsize}").nmant + 1
    return np.asarray((bits >> (8 * dtype.itemsize - digits)) * 2.0**-digits)


def _words(x: int) -> list[np.uint64]:
    return [np.uint64(x & LOW), np.uint64(x >> 32 & LOW)]


def _lower_philox(program: Program, key: Ref, number: Ref, out: Ref, **attrs: object) -> None:
    philox.draw(program, key, number, out)


def _permuted(bits: Layout) -> TensorSpec:
    if not bits.ndim or bits.dtype != np.uint64:
        raise DTypeError(f"Permutation needs rows of uint64, not {bits}")
    return TensorSpec(bits.shape, np.int64)


def _permutation(bits: Array) -> Array:
    result = np.empty(bits.shape, np.int64)
    for *row, i in np.ndindex(bits.shape):
        there = (*row, int(bits[(*row, i)]) % (i + 1))
        result[(*row, i)], result[there] = result[there], i
    return result


def _checked(faults: Array, *, problem: str) -> Array:
    if faults.any():
        raise ArgumentError(problem)
    return faults


def _normal(u: Tensor, v: Tensor) -> Tensor:
    """Box and Muller's transform of two uniforms."""
    return sqrt(-2.0 * log(1.0 - u)) * cos(2 * math.pi * v)


def _between(high: Tensor, low: Tensor, first: Tensor, last: Tensor) -> Tensor:
    """Scales a fraction of 128 bits to a range. No value's chance is off by more than 2**-128."""
    count = last - first + 1  # 0 for all 2**64 values
    rest = high * count
    carry = astype(rest + _upper_half(low, count) < rest, np.uint64)
    return first + where(count == 0, high, _upper_half(high, count) + carry)


def _upper_half(a: Tensor, b: Tensor) -> Tensor:
    """Of the 128-bit product."""
    inner = (a >> 32) * (b & LOW) + ((a & LOW) * (b & LOW) >> 32)
    outer = (a & LOW) * (b >> 32) + (inner & LOW)
    return (a >> 32) * (b >> 32) + (inner >> 32) + (outer >> 32)


def _common(*inputs: Layout) -> TensorSpec:
    return TensorSpec(broadcast_shapes("a draw", *(x.shape for x in inputs)), inputs[0].dtype)


PHILOX = OpDef("Philox", _drawn, _philox, _lower_philox)
PERMUTATION = OpDef("Permutation", _permuted, _permutation, philox.permutation)
NORMAL = Composite("Normal", _common, _normal, register=False)
BETWEEN = Composite("Between", _common, _between, register=False)
# Raises if any of some flags is set, in a compiled function too.
CHECK_PARAMETERS = OpDef(
    "CheckParameters",
    lambda faults, *, problem: TensorSpec(faults.shape, np.int64),
    _checked,
    lambda program, faults, out, *, problem: gather.check_range(program, faults, 1, out),
    can_fail=True,
    register=False,
)
BATCHING[PERMUTATION] = BATCHING[CHECK_PARAMETERS] = over_leading_axes
GRADIENTS.add(NOT_DIFFERENTIABLE, PHILOX, PERMUTATION, NORMAL, BETWEEN, CHECK_PARAMETERS)
