"""Functions of tensors, as SciPy's solvers call them: on arrays, and with exact derivatives."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.autodiff.arguments import to_numpy
from tape.core.errors import ConversionError, GradientError
from tape.core.scope import entered, local
from tape.core.tensor import Tensor
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import asarray, astype
from tape.scipy._solving.closures import is_tracked

OnArrays = Callable[..., Any]


def inexact(x: object) -> Tensor:
    """A tensor in double precision, which is what the solvers work in."""
    x = asarray(x)
    return astype(x, np.result_type(x.dtype, float), copy=False)


def with_args(f: Callable[..., object], args: Sequence[object]) -> Callable[..., Tensor]:
    """The function with its last arguments bound. It gives a tensor that it will not change."""

    def bound(*leading: object) -> Tensor:
        return inexact(f(*leading, *args)).copy()

    return bound


def on_arrays(f: Callable[..., object]) -> OnArrays:
    def call(*arrays: Array | float) -> Any:
        return to_numpy(f(*map(asarray, arrays)))

    return call


def if_it_works(derivative: OnArrays, *arrays: Array | float) -> OnArrays | None:
    """None for a function that leaves the tape, to which SciPy's differences can still apply."""

    def on_exit(x: Tensor) -> tuple[()]:
        if is_tracked(x):  # even by .item(), which would make the derivative wrong
            raise ConversionError("the function leaves the tape")
        return ()

    try:
        with entered(local.scope.replace(on_exit=on_exit)):
            derivative(*arrays)
    except (ConversionError, GradientError):
        return None
    return derivative
