"""The ways to declare a special function. Each takes real numbers and gives floats."""

import functools
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np

from tape.compiler.composite import Composite
from tape.core.errors import DTypeError
from tape.core.families import Elementwise
from tape.core.spec import TensorSpec, broadcast_shapes, inexact, promoted
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.basic.batching import BATCHING, broadcasting
from tape.ops.basic.casts import astype
from tape.ops.basic.extras import scipy_module


def real_result(name: str, *inputs: Layout) -> DType:
    """The float dtype of an op that is not defined for complex numbers."""
    dtype = inexact(promoted(*inputs))
    if dtype.kind == "c":
        raise DTypeError(f"{name} is not defined for {dtype}")
    return dtype


def double(x: Tensor) -> Tensor:
    return astype(x, np.float64, copy=False)


def from_body(name: str, body: str, scalar: Callable[[float], float]) -> Elementwise:
    """A function with a native body. `scalar` serves the dtypes that have no kernels."""
    kernel = np.vectorize(scalar, "d")
    return Elementwise(name, body, kernel, lambda x: [real_result(name, x)] * 2, arity=1)


def from_formula(name: str, formula: Callable[..., Tensor]) -> Composite:
    """A function of other ops. They run in float64, so float32 loses no digits."""

    @functools.wraps(formula)  # its signature declares the inputs and the attrs
    def infer(*inputs: Layout, **attrs: object) -> TensorSpec:
        shape = broadcast_shapes(name, *(x.shape for x in inputs))
        return TensorSpec(shape, real_result(name, *inputs))

    def expand(*inputs: Tensor, **attrs: object) -> Tensor:
        dtype = real_result(name, *[x._layout for x in inputs])
        return astype(formula(*map(double, inputs), **attrs), dtype, copy=False)

    op = Composite(name, infer, expand)
    BATCHING[op] = broadcasting
    return op


def from_scipy(
    name: str, arity: int, function: Callable[..., Array], register: bool = True
) -> Elementwise:
    """A function of float64 arrays that calls `scipy_special`."""

    @functools.wraps(function)
    def typing(*inputs: Layout, **attrs: object) -> list[DType]:
        scipy_special(name)
        return [real_result(name, *inputs)] * (arity + 1)

    def kernel(*arrays: Array, **attrs: object) -> Array:
        return function(*(np.asarray(x, np.float64) for x in arrays), **attrs)

    return Elementwise(name, None, kernel, typing, arity, register=register)


def scipy_special(user: str = "this function") -> ModuleType:
    return scipy_module("special", user)


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """By Horner's rule. There are at least two coefficients, and the constant is the first."""
    result = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        result = (result + coefficient) * x
    return result + coefficients[0]
