"""Activations. Each is one pass over its input, and a tape keeps only that input."""

import math

from tape.compiler.composite import Composite
from tape.core.errors import ArgumentError
from tape.core.execute import apply
from tape.core.spec import TensorSpec, inexact
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Layout
from tape.ops.basic.casts import astype
from tape.ops.basic.elementwise import chain, expm1, logaddexp, sigmoid, where
from tape.ops.math.special.families import real_result
from tape.ops.math.special.normal import ndtr

# GELU's (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its digits in the left tail. These are the
# coefficients of 2 u.
LINEAR = 2 * math.sqrt(2 / math.pi)
CUBIC = 0.044715 * LINEAR


def as_floats(x: Tensor) -> Tensor:
    return astype(x, inexact(x.dtype), copy=False)


def gelu_logit(x: Tensor) -> Tensor:
    """The cubic whose sigmoid approximates the normal distribution function."""
    return x * (LINEAR + CUBIC * (x * x))


def _gelu(x: Tensor, *, approximate: str) -> Tensor:
    x = as_floats(x)
    return chain(x, sigmoid(gelu_logit(x)) if approximate == "tanh" else ndtr(x))


def _gelu_result(x: Layout, *, approximate: str = "none") -> TensorSpec:
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f'approximate must be "none" or "tanh", not {approximate!r}')
    return TensorSpec(x.shape, real_result("Gelu", x))


def _silu(x: Tensor) -> Tensor:
    x = as_floats(x)
    return chain(x, sigmoid(x))


def _leaky_relu(x: Tensor, *, slope: float) -> Tensor:
    x = as_floats(x)
    return where(x > 0, x, chain(x, slope))


def _elu(x: Tensor, *, alpha: float) -> Tensor:
    x = as_floats(x)
    return where(x > 0, x, alpha * expm1(x))


LEAKY_RELU = Composite(
    "LeakyRelu", lambda x, *, slope: TensorSpec(x.shape, real_result("LeakyRelu", x)), _leaky_relu
)
ELU = Composite("Elu", lambda x, *, alpha: TensorSpec(x.shape, real_result("Elu", x)), _elu)
GELU = Composite("Gelu", _gelu_result, _gelu)
SILU = Composite("Silu", lambda x: TensorSpec(x.shape, real_result("Silu", x)), _silu)


def gelu(x: TensorLike, /, approximate: str = "none") -> Tensor:
    """x times the normal distribution function at x. GPT-2 uses `approximate="tanh"`."""
    return apply(GELU, x, approximate=approximate)


def silu(x: TensorLike, /) -> Tensor:
    """x * sigmoid(x)"""
    return apply(SILU, x)


def leaky_relu(x: TensorLike, /, negative_slope: float = 0.01) -> Tensor:
    """x where that is positive, and negative_slope * x elsewhere."""
    return apply(LEAKY_RELU, x, slope=float(negative_slope))


def elu(x: TensorLike, /, alpha: float = 1.0) -> Tensor:
    """x where that is positive, and alpha * (exp(x) - 1) elsewhere."""
    return apply(ELU, x, alpha=float(alpha))


def softplus(x: TensorLike, /) -> Tensor:
    """log(1 + exp(x)), without overflow."""
    return logaddexp(x, 0.0)


def log_sigmoid(x: TensorLike, /) -> Tensor:
    """log(sigmoid(x)), without underflow."""
    return -softplus(-as_floats(operand(x)))
