"""The Bessel functions of real order and argument. Derivatives lead to the neighbouring orders."""

from collections.abc import Callable

import numpy as np

from tape.core.execute import apply
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array
from tape.ops.math.special.families import from_scipy, scipy_special


def _bessel(v: Array, x: Array, *, kind: str) -> Array:
    """`kind` is SciPy's name, such as "jv" or "kve". Orders 0 and 1 have faster routines."""
    special = scipy_special()
    if not v.ndim and v in (0, 1):
        result = getattr(special, kind.replace("v", str(int(v))))(x)
    else:
        result = getattr(special, kind)(v, x)
    if kind == "iv":  # at infinity SciPy gives NaN
        result = np.where(np.isinf(x), np.sign(x) ** v * np.inf, result)
    return np.asarray(result)


def _bessel_i(x: Array, *, order: int) -> Array:
    return _bessel(np.asarray(order), x, kind="iv")


BESSEL = from_scipy("Bessel", 2, _bessel)
BESSEL_I = from_scipy("BesselI", 1, _bessel_i)  # the op of `i0`, `i1` and their derivatives


def _described(function: Callable[..., Tensor], name: str, what: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{what}. It needs SciPy."


def _family(
    kind: str, what: str
) -> tuple[
    Callable[[TensorLike, TensorLike], Tensor],
    Callable[[TensorLike], Tensor],
    Callable[[TensorLike], Tensor],
]:
    """The functions of any order, of order 0 and of order 1."""

    def of_any_order(v: TensorLike, x: TensorLike, /) -> Tensor:
        return apply(BESSEL, v, x, kind=kind)

    def of_order(v: int) -> Callable[[TensorLike], Tensor]:
        def function(x: TensorLike, /) -> Tensor:
            return apply(BESSEL_I, x, order=v) if kind == "iv" else of_any_order(v, x)

        _described(function, kind.replace("v", str(v)), f"{what}, of order {v}")
        return function

    _described(of_any_order, kind, f"{what}, of the constant order `v`")
    return of_any_order, of_order(0), of_order(1)


jv, j0, j1 = _family("jv", "The Bessel function of the first kind")
yv, y0, y1 = _family("yv", "The Bessel function of the second kind")
iv, i0, i1 = _family("iv", "The modified Bessel function of the first kind")
kv, k0, k1 = _family("kv", "The modified Bessel function of the second kind")
ive, i0e, i1e = _family("ive", "exp(-abs(x)) times the modified Bessel function of the first kind")
kve, k0e, k1e = _family("kve", "exp(x) times the modified Bessel function of the second kind")
