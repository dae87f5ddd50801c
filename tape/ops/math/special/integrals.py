"""The complete elliptic integrals, the exponential integral, and Lambert's W."""

import math

import numpy as np

from tape.core.execute import apply
from tape.core.families import Elementwise
from tape.core.tensor import Tensor, TensorLike
from tape.kernels.runtime.layout import Array, DType, Layout
from tape.ops.math.special.families import from_scipy, scipy_special


def _elliptic(m: Array, *, second_kind: bool, n: int) -> Array:
    """The nth derivative. It is a hypergeometric function, in which nothing cancels near 0."""
    special, a = scipy_special(), -0.5 if second_kind else 0.5
    if not n:
        return np.asarray(special.ellipe(m) if second_kind else special.ellipk(m))
    factor = math.pi / 2 * special.poch(a, n) * special.poch(0.5, n) / math.factorial(n)
    # Euler's transformation takes out the pole at 1, near which the routine gives up.
    power = n - 1 if second_kind else n
    rest = special.hyp2f1(1 - a, 0.5, n + 1, m) if power else special.hyp2f1(0.5, 1.5, 2, m)
    return np.where(m > 1, np.nan, factor * rest / (1 - m) ** power)


def _lambertw(z: Array, *, k: int, tol: float) -> Array:
    return np.asarray(scipy_special().lambertw(z, k, tol))


def _complex_result(z: Layout, *, k: int, tol: float) -> list[DType]:
    scipy_special("LambertW")
    return [np.dtype(complex)] * 2


ELLIPTIC = from_scipy("Elliptic", 1, _elliptic)
EXPI = from_scipy("Expi", 1, lambda x: scipy_special().expi(x))
LAMBERTW = Elementwise("LambertW", None, _lambertw, _complex_result, arity=1)


def ellipk(m: TensorLike, /) -> Tensor:
    """The complete elliptic integral of the first kind, of the parameter `m`. It needs SciPy."""
    return apply(ELLIPTIC, m, second_kind=False, n=0)


def ellipe(m: TensorLike, /) -> Tensor:
    """The complete elliptic integral of the second kind, of the parameter `m`. It needs SciPy."""
    return apply(ELLIPTIC, m, second_kind=True, n=0)


def expi(x: TensorLike, /) -> Tensor:
    """The integral of exp(t) / t up to `x`. It needs SciPy."""
    return apply(EXPI, x)


def lambertw(z: TensorLike, k: int = 0, tol: float = 1e-8) -> Tensor:
    """The complex w, on branch `k`, for which w * exp(w) == z. It needs SciPy."""
    return apply(LAMBERTW, z, k=int(k), tol=float(tol))
