"""NumPy's functions that read best as loops. They are translated as a user's helpers would be, and
never run as Python."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from tape.core.errors import LinAlgError, ShapeError

Array: TypeAlias = Any  # or a number, where a function takes either
_F = TypeVar("_F", bound=Callable[..., object])
_FUNCTIONS: dict[object, Callable[..., object]] = {}


def serves(*functions: object) -> Callable[[_F], _F]:
    def register(definition: _F) -> _F:
        _FUNCTIONS.update(dict.fromkeys(functions, definition))
        return definition

    return register


def is_ours(function: object) -> bool:
    return getattr(function, "__module__", None) == __name__


def find(function: object) -> Callable[..., object] | None:
    return _FUNCTIONS.get(function) if callable(function) else None


@serves(np.dot, np.matmul)
def dot(a: Array, b: Array) -> Array:
    if a.shape[-1] != b.shape[0]:
        raise ShapeError("the inner sizes of a product differ")
    if b.ndim == 1:
        return np.sum(a * b, -1)
    if a.ndim == 1:
        return dot(a[None], b)[0]
    left, right = a, np.ascontiguousarray(b)
    result = np.zeros((len(a), b.shape[1]), (a[:, :0].sum() * b[:0].sum()).dtype)
    for i in range(len(left)):
        for k in range(len(right)):
            factor = left[i, k]
            for j in range(right.shape[1]):
                result[i, j] += factor * right[k, j]
    return result


@serves(np.vdot)
def vdot(a: Array, b: Array) -> Array:
    return dot(np.conj(a.ravel()), b.ravel())


@serves(np.outer)
def outer(a: Array, b: Array) -> Array:
    return a.ravel()[:, None] * b.ravel()


@serves(np.cross)
def cross(a: Array, b: Array) -> Array:
    (a0, a1, a2), (b0, b1, b2) = a.T, b.T
    return np.array([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0]).T


@serves(np.arange)
def arange(start: Array, stop: Array = None, step: Array = 1, dtype: Array = None) -> Array:
    if stop is None:
        start, stop = 0, start
    result = np.empty(max(int(np.ceil((stop - start) / step)), 0), (start + stop + step).dtype)
    for i in range(len(result)):
        result[i] = start + i * step
    return np.asarray(result, dtype)


@serves(np.linspace)
def linspace(start: Array, stop: Array, num: int = 50) -> Array:
    result = np.empty(num)
    for i in range(num):
        result[i] = stop if 0 < i == num - 1 else start + i * ((stop - start) / max(num - 1, 1))
    return result


@serves(np.diag)
def diag(v: Array, k: int = 0) -> Array:
    down, right = max(-k, 0), max(k, 0)
    if v.ndim == 2:
        places = np.arange(min(v.shape[0] - down, v.shape[1] - right))
        return v[places + down, places + right]
    result = np.zeros((len(v) + abs(k), len(v) + abs(k)), v.dtype)
    for i, x in enumerate(v):
        result[i + down, i + right] = x
    return result


@serves(np.fill_diagonal)
def fill_diagonal(a: Array, val: Array) -> None:
    places = np.arange(min(a.shape))
    a[places, places] = val


@serves(np.trace)
def trace(a: Array, offset: int = 0) -> Array:
    return diag(a, offset).sum()


@serves(np.diff)
def diff(a: Array, n: int = 1) -> Array:
    return a if n == 0 else diff(a[..., 1:] - a[..., :-1], n - 1)


@serves(np.roll)
def roll(a: Array, shift: int) -> Array:
    flat = a.ravel()
    cut = -shift % max(len(flat), 1)
    return np.concatenate((flat[cut:], flat[:cut])).reshape(a.shape)


@serves(np.repeat)
def repeat(a: Array, repeats: int) -> Array:
    return (a.ravel()[:, None] * np.ones(repeats, a.dtype)).ravel()


@serves(np.cumsum)
def cumsum(a: Array) -> Array:
    result = a.ravel()[:0].sum() + a.ravel()
    for i in range(1, len(result)):
        result[i] += result[i - 1]
    return result


@serves(np.cumprod)
def cumprod(a: Array) -> Array:
    result = a.flatten()
    for i in range(1, len(result)):
        result[i] *= result[i - 1]
    return result


@serves(np.var)
def var(a: Array) -> Array:
    deviations = a - a.mean()
    return (deviations * np.conj(deviations)).real.mean()


@serves(np.std)
def std(a: Array) -> Array:
    return np.sqrt(var(a))


@serves(np.argmax)
def argmax(a: Array) -> int:
    flat, best = a.ravel(), 0
    for i in range(len(flat)):
        if flat[i] > flat[best] or (np.isnan(flat[i]) and not np.isnan(flat[best])):
            best = i
    return best


@serves(np.argmin)
def argmin(a: Array) -> int:
    return argmax(-a)


@serves(np.sort)
def sort(a: Array) -> Array:
    if a.ndim == 1:
        return a[argsort(a)]
    result = a.copy()
    for row in result.reshape(-1, a.shape[-1]):
        row[:] = sort(row)
    return result


@serves(np.ndarray.sort)
def sort_in_place(a: Array) -> None:
    a[...] = sort(a)


@serves(np.argsort)
def argsort(a: Array) -> Array:
    """A merge sort, so that equal elements keep their order. NaN comes last."""
    keys, n, width = a.copy(), len(a), 1
    order, merged = np.arange(n), np.empty(n, np.int64)
    while width < n:
        for start in range(0, n, 2 * width):
            i, j, end = start, min(start + width, n), min(start + 2 * width, n)
            middle = j
            for k in range(start, end):
                if i < middle and (
                    j >= end or keys[order[i]] <= keys[order[j]] or np.isnan(keys[order[j]])
                ):
                    merged[k], i = order[i], i + 1
                else:
                    merged[k], j = order[j], j + 1
        order, merged, width = merged, order, 2 * width
    return order


@serves(np.interp)
def interp(x: Array, xp: Array, fp: Array) -> Array:
    if x.ndim:
        result, places, known = np.empty(x.size), np.ascontiguousarray(xp), np.ascontiguousarray(fp)
        for i, each in enumerate(x.ravel()):
            result[i] = interp(each, places, known)
        return result.reshape(x.shape)
    if len(xp) != len(fp):
        raise ShapeError("np.interp needs as many values as places")
    low, high = 0, len(xp) - 1
    if x < xp[low] or x > xp[high] or high == 0:
        return 1.0 * (fp[low] if x < xp[low] else fp[high])
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if xp[middle] <= x else (low, middle)
    return fp[low] + (fp[high] - fp[low]) / (xp[high] - xp[low]) * (x - xp[low])


@serves(np.trapezoid)
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0) -> Array:
    return np.sum((dx if x is None else diff(x)) * (y[..., 1:] + y[..., :-1]), -1) / 2


@serves(np.linalg.norm)
def norm(x: Array, ord: Array = None) -> Array:
    """It is measured in units of the largest element, so that no power overflows."""
    if ord is not None and x.ndim != 1:
        if ord != 1 and ord != np.inf:
            raise NotImplementedError("with tensors, a matrix's norm has the order 1, inf or None")
        return np.abs(x).sum(0).max() if ord == 1 else np.abs(x).sum(1).max()
    sizes = np.abs(x).ravel()
    unit = sizes.max() if len(sizes) else sizes.sum()
    if ord is None:
        return (
            unit * np.sqrt(np.sum((x / unit * np.conj(x / unit)).real))
            if 0 < unit < np.inf
            else unit
        )
    if ord == np.inf or ord == -np.inf:
        return unit if ord > 0 else sizes.min()
    return unit * np.sum((sizes / unit) ** ord) ** (1 / ord) if 0 < unit < np.inf else unit


def _factored(a: Array) -> tuple[Array, Array, int]:
    """L and U in one matrix, the order of their rows, and that order's sign."""
    if a.shape[0] != a.shape[1]:
        raise LinAlgError("the matrix is not square")
    lu, order, sign = a.copy(), np.arange(len(a)), 1
    for k in range(len(lu)):
        pivot = k + argmax(np.abs(lu[k:, k]))
        if pivot != k:
            lu[k], lu[pivot] = lu[pivot].copy(), lu[k].copy()
            order[k], order[pivot], sign = order[pivot], order[k], -sign
        for i in range(k + 1, len(lu) if lu[k, k] != 0 else 0):
            factor = lu[i, k] / lu[k, k]
            lu[i, k] = factor
            for j in range(k + 1, len(lu)):
                lu[i, j] -= factor * lu[k, j]
    return lu, order, sign


@serves(np.linalg.solve)
def solve(a: Array, b: Array) -> Array:
    if len(a) != len(b):
        raise ShapeError("the matrix and the right-hand side have different sizes")
    lu, order, _ = _factored(a)
    x = b[order] + lu[:0].sum()
    for i in range(len(x)):
        x[i] -= dot(lu[i, :i], x[:i])
    for i in range(len(x) - 1, -1, -1):
        if lu[i, i] == 0:
            raise LinAlgError("the matrix is singular")
        x[i] = (x[i] - dot(lu[i, i + 1 :], x[i + 1 :])) / lu[i, i]
    return x


@serves(np.linalg.inv)
def inv(a: Array) -> Array:
    return solve(a, np.eye(len(a), dtype=a.dtype))


@serves(np.linalg.det)
def det(a: Array) -> Array:
    lu, _, sign = _factored(a)
    return (sign * diag(lu).prod()).astype(a.dtype)


@serves(np.linalg.slogdet)
def slogdet(a: Array) -> tuple[Array, Array]:
    lu, _, sign = _factored(a)
    pivots = diag(lu)
    phases = np.where(pivots == 0, pivots, pivots / np.abs(pivots))
    return (sign * phases.prod()).astype(a.dtype), np.log(np.abs(pivots)).sum()


@serves(np.linalg.cholesky)
def cholesky(a: Array) -> Array:
    if a.shape[0] != a.shape[1]:
        raise LinAlgError("the matrix is not square")
    lower = np.zeros_like(a)
    for i in range(len(a)):
        for j in range(i):
            lower[i, j] = (a[i, j] - vdot(lower[j, :j], lower[i, :j])) / lower[j, j]
        square = (a[i, i] - vdot(lower[i, :i], lower[i, :i])).real
        if not square > 0:
            raise LinAlgError("the matrix is not positive definite")
        lower[i, i] = np.sqrt(square)
    return lower


@serves(np.random.normal)
def normal(loc: Array = 0.0, scale: Array = 1.0, size: Array = None) -> Array:
    """As Numba makes it from a standard draw, which has no parameter."""
    return loc + scale * (
        np.random.standard_normal() if size is None else np.random.standard_normal(size)
    )


@serves(np.random.lognormal)
def lognormal(mean: Array = 0.0, sigma: Array = 1.0, size: Array = None) -> Array:
    return np.exp(normal(mean, sigma, size))


@serves(np.random.uniform)
def uniform(low: Array = 0.0, high: Array = 1.0, size: Array = None) -> Array:
    return low + (high - low) * (np.random.random() if size is None else np.random.random(size))


@serves(np.random.exponential)
def exponential(scale: Array = 1.0, size: Array = None) -> Array:
    return -scale * np.log(1.0 - uniform(0.0, 1.0, size))
