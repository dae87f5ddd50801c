"""Functions of numbers, from Python, `math` and NumPy."""

import cmath
import functools
import math
from collections.abc import Callable

import numpy as np

from tape.adjoint.frontend import arrays, indexing, scalars
from tape.adjoint.frontend.arrays import as_array
from tape.adjoint.frontend.library.iteration import truth
from tape.adjoint.frontend.library.registry import (
    FUNCTIONS,
    as_dtype,
    astype,
    call_ufunc,
    known,
    serves,
)
from tape.adjoint.frontend.library.views import imag_part, real_part
from tape.adjoint.frontend.scalars import Complex
from tape.adjoint.ir import FLOAT, INT, ZERO, Var, constant
from tape.ops.basic import elementwise
from tape.ops.math.special import gamma, normal

serves(int, math.trunc)(lambda x: astype(x, INT))
serves(float)(lambda x: astype(x, FLOAT))
serves(bool)(truth)
serves(math.floor)(lambda x: astype(arrays.apply(np.floor, x), INT))
serves(math.ceil)(lambda x: astype(arrays.apply(np.ceil, x), INT))
serves(divmod, np.divmod)(
    lambda a, b: (arrays.apply(np.floor_divide, a, b), arrays.apply(np.remainder, a, b))
)
serves(abs)(lambda x: arrays.apply(np.absolute, x))
serves(pow)(lambda a, b: arrays.apply(np.power, a, b))
serves(np.angle, cmath.phase)(lambda z: arrays.apply(np.arctan2, imag_part(z), real_part(z)))
serves(np.finfo)(lambda dtype: np.finfo(as_dtype(dtype)))
serves(np.dtype)(as_dtype)


@serves(complex)
def _complex(real: object, imag: object = ZERO) -> Complex:
    parts = [astype(x, FLOAT) for x in (real, imag)]
    return Complex(*[x for x in parts if isinstance(x, Var)])


@serves(round)
def _round(x: object, ndigits: object = None) -> object:
    return astype(arrays.apply(np.rint, x), INT) if ndigits is None else _around(x, ndigits)


@serves(np.round, np.around)
def _around(x: object, decimals: object = ZERO) -> object:
    scale = constant(10.0 ** (known(decimals) or 0), FLOAT)
    rounded = arrays.apply(
        np.divide, arrays.apply(np.rint, arrays.apply(np.multiply, x, scale)), scale
    )
    return astype(rounded, as_array(x).dtype)


def _of_floats(function: Callable[..., object], name: str) -> Callable[..., object]:
    def apply(*xs: object) -> object:
        operands = [astype(x, FLOAT) if as_array(x).dtype.kind in "biu" else x for x in xs]
        if isinstance(function, np.ufunc):
            return (
                call_ufunc(function, *operands)
                if len(xs) == function.nin
                else call_ufunc(function, *xs, extra=True)
            )
        return arrays.elementwise(functools.partial(scalars.composed, function, name), *operands)

    return apply


_SPECIAL = {
    "erf": elementwise.erf,
    "erfc": normal.erfc,
    "gamma": gamma.gamma,
    "lgamma": gamma.gammaln,
}
for _module in math, cmath:
    for _name in dir(_module):
        _ours = _SPECIAL.get(_name) or getattr(np, _name, None)
        if (_name in _SPECIAL or isinstance(_ours, np.ufunc)) and _name not in (
            "remainder",
            "gcd",
            "lcm",
            "frexp",
            "modf",
            "ldexp",
        ):
            FUNCTIONS.setdefault(getattr(_module, _name), _of_floats(_ours, f"math.{_name}"))  # type: ignore[arg-type]


@serves(np.where)
def _where(condition: object, a: object = None, b: object = None) -> object:
    if a is None:
        return tuple(indexing.nonzero(as_array(condition)))
    return arrays.elementwise(
        lambda c, a, b: scalars.select(scalars.truth(c), a, b), condition, a, b
    )


serves(np.nonzero)(lambda x: _where(x))


@serves(np.clip)
def _clip(x: object, a_min: object = None, a_max: object = None) -> object:
    if a_min is None or a_max is None:
        a_min, a_max = a_min or constant(-math.inf, FLOAT), a_max or constant(math.inf, FLOAT)
    return arrays.elementwise(
        functools.partial(scalars.composed, elementwise.clip, "np.clip"), x, a_min, a_max
    )
