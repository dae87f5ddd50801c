"""What LAPACK, as NumPy offers it, lacks. Each function works on stacks of matrices."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.kernels.runtime.layout import Array

_BLOCK = 32  # the size of triangle that is left to a general solver

# A determinant is found again, by SVD, if rounding the elements could move it by this many ulps.
_TRUSTED_CONDITION = 1e6

# The [13/13] Padé approximant of exp, and the norm up to which it is exact (Higham, 2005).
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_PADE_REACH = 5.37


def _adjoint(x: Array) -> Array:
    return x.conj().mT


def _double(x: Array) -> Array:
    return x.astype(np.promote_types(x.dtype, float), copy=False)


def _all_at_once(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """If one matrix serves a stack of right-hand sides, joins those, to factor it only once."""
    if b.ndim == 2 or math.prod(a.shape[:-2]) != 1:
        return solver(a, b)
    shape = np.moveaxis(b, -2, 0).shape
    columns = np.moveaxis(b, -2, 0).reshape(shape[0], math.prod(shape[1:]))
    return np.moveaxis(solver(a.reshape(a.shape[-2:]), columns).reshape(shape), 0, -2)


def solve(a: Array, b: Array) -> Array:
    return _all_at_once(np.linalg.solve, a, b)


def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
    """Substitutes by halves, so that nearly all the work is in matrix products."""

    def substitute(a: Array, b: Array) -> Array:
        size = a.shape[-1]
        if size <= _BLOCK:  # LU leaves an upper triangle as it is, so this only substitutes
            flip = slice(None, None, -1 if lower else 1)
            upper = np.triu(a[..., flip, flip])
            if unit_diagonal:
                upper[..., range(size), range(size)] = 1
            return np.linalg.solve(upper, b[..., flip, :])[..., flip, :]
        top, bottom = slice(size // 2), slice(size // 2, None)
        first, second = (top, bottom) if lower else (bottom, top)
        x = substitute(a[..., first, first], b[..., first, :])
        y = substitute(a[..., second, second], b[..., second, :] - a[..., second, first] @ x)
        return np.concatenate((x, y) if lower else (y, x), -2)

    return _all_at_once(substitute, a, b)


def adjugate(a: Array, *directions: Array) -> Array:
    """det(a) * inv(a), which exists for a singular matrix too, or a derivative of that."""
    a, *others = np.broadcast_arrays(*map(_double, (a, *directions)))
    if len(others) > 1:
        return _adjugate_by_rows(a, *others)
    try:
        inverse = np.linalg.inv(a)
    except np.linalg.LinAlgError:
        inverse = np.full_like(a, np.nan)
    determinant = np.linalg.det(a)[..., None, None]
    result: Array = determinant * inverse
    condition = np.abs(a * inverse.mT).sum((-2, -1))
    if others:  # these terms cancel as the matrix nears a singular one, which squares the error
        change = inverse @ others[0]
        result = np.linalg.trace(change)[..., None, None] * result - change @ result
        condition = condition**2 / max(a.shape[-1], 1) ** 2
    in_range = np.abs(determinant[..., 0, 0]) >= np.finfo(float).tiny
    trusted = (condition < _TRUSTED_CONDITION) & in_range & np.isfinite(result).all((-2, -1))
    if (again := ~trusted & np.isfinite(a).all((-2, -1))).any():
        result[again] = _adjugate_by_svd(a[again], *(x[again] for x in others))
    return result


def _adjugate_by_svd(a: Array, direction: Array | None = None) -> Array:
    """In the bases of the singular vectors the matrix is diagonal, and nothing needs dividing."""
    u, s, vh = np.linalg.svd(a)
    eye = np.eye(a.shape[-1], dtype=bool)
    if direction is None:
        core = np.where(eye, _products_of_others(s)[..., None], 0)
    else:
        change = _adjoint(u) @ direction @ _adjoint(vh)
        but_two = np.where(eye, 0, _products_of_others(np.where(eye, 1, s[..., None, :])))
        core = np.where(eye, but_two @ np.linalg.diagonal(change)[..., None], -but_two * change)
    phase = np.linalg.det(u @ vh)[..., None, None]
    return np.asarray(phase * (_adjoint(vh) @ core @ _adjoint(u)))


def _products_of_others(x: Array) -> Array:
    before, after = np.ones_like(x), np.ones_like(x)
    before[..., 1:] = np.cumprod(x[..., :-1], -1)
    after[..., :-1] = np.cumprod(x[..., :0:-1], -1)[..., ::-1]
    return np.where(after == 0, 0, before * after)


def _adjugate_by_rows(a: Array, direction: Array, *others: Array) -> Array:
    """A determinant is linear in each row, so its derivative is a sum of determinants that each
    take one row from the direction. That lowers the order by one, for n times the work."""
    total = np.zeros_like(a)
    for row in np.eye(a.shape[-1], dtype=bool)[..., None]:
        term = adjugate(np.where(row, direction, a), *(np.where(row, 0, x) for x in others))
        total += np.where(row.T, 0, term)
    return total


def expm(a: Array, *directions: Array) -> Array:
    """The matrix exponential, or its derivative along some directions."""
    a, *others = np.broadcast_arrays(*map(_double, (a, *directions)))
    if not others:
        return _scale_and_square(a)
    # The derivative is a corner of exp([[a, e], [0, a]]). A large e would only cost accuracy.
    size = np.abs(others[0]).max((-2, -1), keepdims=True, initial=np.finfo(float).tiny)
    zero, n = np.zeros_like(a), a.shape[-1]
    rest = [np.block([[x, zero], [zero, x]]) for x in others[1:]]
    return np.asarray(expm(np.block([[a, others[0] / size], [zero, a]]), *rest)[..., :n, n:] * size)


def _scale_and_square(a: Array) -> Array:
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a = np.where(finite, a, 0)
    squarings = np.maximum(np.frexp(_growth(np.abs(a)) / _PADE_REACH)[1], 0)
    a = a * 0.5**squarings
    a2 = a @ a
    a4 = a2 @ a2
    a6 = a4 @ a2

    def series(c: list[float]) -> Any:
        high = a6 @ (c[6] * a6 + c[5] * a4 + c[4] * a2)
        return high + c[3] * a6 + c[2] * a4 + c[1] * a2 + c[0] * np.eye(a.shape[-1])

    even, odd = series(_PADE[::2]), a @ series(_PADE[1::2])
    result = np.linalg.solve(even - odd, even + odd)
    for done in range(squarings.max(initial=0)):
        result = np.where(done < squarings, result @ result, result)
    return np.where(finite, result, np.nan)


def _growth(magnitudes: Array) -> Array:
    """A bound on the rate at which a matrix's powers grow. For a matrix that is far from normal
    it is much less than the norm, by which we would square too often (Al-Mohy and Higham, 2009)."""

    def largest(x: Array) -> Any:
        return x.max((-2, -1), keepdims=True, initial=np.finfo(float).tiny)

    scale = largest(magnitudes)
    unit = magnitudes / scale
    sums = [unit.sum(-2, keepdims=True)]  # of the columns of each power
    for _ in range(5):
        sums.append(sums[-1] @ unit)
    return np.asarray(scale * np.maximum(largest(sums[3]) ** (1 / 4), largest(sums[5]) ** (1 / 6)))


def pinv(a: Array, rtol: Array) -> tuple[Array, Array]:
    """The pseudo-inverse, and the part of `a` whose singular values it took for zero."""
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    s = s[..., None, :]
    kept = s > rtol * s[..., :1]
    inverse = (_adjoint(vh) * np.where(kept, 1 / s, 0)) @ _adjoint(u)
    if kept.all():
        return inverse, np.zeros_like(inverse.mT)
    return inverse, (u * np.where(kept, 0, s)) @ vh


def uncouple(p: Array, r: Array, g: Array) -> Array:
    """Solves z - p @ z.H @ r - r @ z.H @ p = g, if p.H @ r and r @ p.H are zero."""
    p, r, g = np.broadcast_arrays(p, r, g)
    if not r.any():
        return g
    (u1, s1, vh1), (u2, s2, vh2) = (np.linalg.svd(x, full_matrices=False) for x in (p, r))
    x, y = _adjoint(u1) @ g @ _adjoint(vh2), vh1 @ _adjoint(g) @ u2
    ratio = s1[..., :, None] * s2[..., None, :]
    gain = ratio / (1 - ratio**2)
    above, below = gain * (y + ratio * x), gain * (x + ratio * y)
    return np.asarray(g + u1 @ above @ vh2 + u2 @ _adjoint(below) @ vh1)
