"""Fast reverse-mode automatic differentiation for NumPy."""

from tape import graph as _graph
from tape import nn
from tape.autodiff.gradient_tape import GradientTape
from tape.autodiff.reverse import grad, value_and_grad, vjp
from tape.eager.errors import (
    ArgumentError,
    AxisError,
    ConversionError,
    DTypeError,
    GradientError,
    IndexingError,
    RegistryError,
    ShapeError,
    TapeError,
    TraceError,
    UnconnectedError,
)
from tape.eager.execute import execute
from tape.eager.recording import ForwardOp
from tape.eager.settings import get_num_threads, set_num_threads
from tape.eager.spec import TensorSpec
from tape.eager.tensor import Tensor, Variable
from tape.eager.user_ops import register_op
from tape.gradients.custom import custom_gradient
from tape.gradients.registry import not_differentiable, override_gradients, register_gradient
from tape.ops.casts import asarray, astype, conj, imag, real, stop_gradient
from tape.ops.creation import arange, full, full_like, ones, ones_like, zeros, zeros_like
from tape.ops.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    chain,
    clip,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    erf,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    maximum,
    minimum,
    multiply,
    negative,
    not_equal,
    pow,
    remainder,
    sign,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
    where,
)
from tape.ops.logical import logical_and, logical_not, logical_or, logical_xor
from tape.ops.products import matmul
from tape.ops.protocols import implements
from tape.ops.reductions import all, any, argmax, argmin, max, mean, min, prod, sum
from tape.ops.shapes import (
    broadcast_to,
    concat,
    expand_dims,
    matrix_transpose,
    moveaxis,
    permute_dims,
    reshape,
    squeeze,
    stack,
    swapaxes,
)
from tape.ops.softmax import logsumexp

__version__ = "0.1.0"
