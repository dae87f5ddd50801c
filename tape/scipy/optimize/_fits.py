"""SciPy's own `curve_fit` and `leastsq`, made to say why they cannot be differentiated.

MINPACK converts a function's result itself, and replaces any error in that with one of its own.
So the result is converted before MINPACK sees it.
"""

import functools
from collections.abc import Callable

import numpy as np
import scipy.optimize

from tape.core.tensor import Tensor
from tape.ops.interop.originals import Original, stands_in


def _giving_arrays(argument: object) -> object:
    if not callable(argument):
        return argument

    @functools.wraps(argument)  # `curve_fit` counts the parameters in its signature
    def call(*args: object) -> object:
        result = argument(*args)
        return np.array(result) if isinstance(result, Tensor | list | tuple) else result

    return call


def _stand_in(fit: Callable[..., object]) -> None:
    @functools.wraps(fit)
    def call(*args: object, **kwargs: object) -> object:
        options = {name: _giving_arrays(value) for name, value in kwargs.items()}
        return fit(*map(_giving_arrays, args), **options)

    stands_in(fit)(Original(call, f"scipy.optimize.{fit.__name__}"))


_stand_in(scipy.optimize.curve_fit)
_stand_in(scipy.optimize.leastsq)
