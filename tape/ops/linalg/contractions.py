"""NumPy's many products, each a contraction or a broadcast multiplication."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from tape.core.errors import ArgumentError, AxisError, ShapeError
from tape.core.spec import as_shape, broadcast_shapes, normalize_axes, normalize_axis
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Shape
from tape.ops.basic.casts import conj
from tape.ops.basic.shapes import moveaxis, reshape, stack
from tape.ops.linalg.einsum import contract, einsum
from tape.ops.linalg.products import matmul

__all__ = ["tensordot", "vecdot"]


def tensordot(a: TensorLike, b: TensorLike, /, axes: int | Sequence[Any] = 2) -> Tensor:
    """Sums products over the last `axes` axes of `a` and the first of `b`, or over two lists."""
    if not isinstance(axes, Iterable):
        (count,) = as_shape(axes)
        if count < 0:
            raise ArgumentError(f"tensordot cannot sum over {count} axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentError(f"tensordot needs a number of axes or two lists of them, not {axes}")
    return _over("tensordot", operand(a), operand(b), *map(as_shape, axes))


def _over(name: str, a: Tensor, b: Tensor, of_a: Shape, of_b: Shape) -> Tensor:
    """Sums products over pairs of axes. The other axes of `a` come first, then those of `b`."""
    of_a, of_b = normalize_axes(name, of_a, a.ndim), normalize_axes(name, of_b, b.ndim)
    if len(of_a) != len(of_b):
        raise AxisError(f"{name} cannot pair {len(of_a)} axes with {len(of_b)}")
    for i, j in zip(of_a, of_b):
        _check_sizes(name, a, b, i, j)
    partners = dict(zip(of_b, of_a))
    left = tuple(range(a.ndim))
    right = tuple([partners.get(axis, a.ndim + axis) for axis in range(b.ndim)])
    return contract([a, b], (left, right), tuple([x for x in left + right if x not in of_a]))


def _check_sizes(name: str, a: Tensor, b: Tensor, i: int, j: int) -> None:
    m, n = a.shape[normalize_axis(name, i, a.ndim)], b.shape[normalize_axis(name, j, b.ndim)]
    if m != n:
        problem = f"cannot multiply {a.shape} by {b.shape}: inner sizes {m} and {n} differ"
        raise ShapeError(f"{name} {problem}")


def dot(a: TensorLike, b: TensorLike) -> Tensor:
    """Sums products over the last axis of `a` and the last but one of `b`, or its only one."""
    a, b = operand(a), operand(b)
    if not a.ndim or not b.ndim:
        return _over("dot", a, b, (), ())
    return matmul(a, b) if b.ndim <= 2 else _over("dot", a, b, (-1,), (-2,))


def inner(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Sums products over the last axes, for every pair of the others."""
    a, b = operand(a), operand(b)
    axes = (-1,) if a.ndim and b.ndim else ()
    return _over("inner", a, b, axes, axes)


def vdot(a: TensorLike, b: TensorLike, /) -> Tensor:
    """sum(conj(a) * b), of the flattened arrays."""
    return _over("vdot", conj(reshape(a, -1)), reshape(b, -1), (0,), (0,))


def outer(a: TensorLike, b: TensorLike) -> Tensor:
    """Each element of `a` times each of `b`, as a matrix."""
    return reshape(a, -1)[:, None] * reshape(b, -1)


def vecdot(a: TensorLike, b: TensorLike, /, *, axis: int = -1) -> Tensor:
    """sum(conj(a) * b) along an axis, broadcast over the others."""
    a, b = operand(a), operand(b)
    _check_sizes("vecdot", a, b, axis, axis)
    if axis != -1:
        a, b = moveaxis(a, axis, -1), moveaxis(b, axis, -1)
    broadcast_shapes("vecdot", a.shape, b.shape)
    return einsum("...i,...i", conj(a), b)


def matvec(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Matrices times vectors, broadcast over the leading axes."""
    a, b = operand(a), operand(b)
    normalize_axis("matvec", -2, a.ndim)
    _check_sizes("matvec", a, b, -1, -1)
    broadcast_shapes("matvec", a.shape[:-2], b.shape[:-1])
    return einsum("...ij,...j", a, b)


def vecmat(a: TensorLike, b: TensorLike, /) -> Tensor:
    """Conjugated vectors times matrices, broadcast over the leading axes."""
    a, b = operand(a), operand(b)
    _check_sizes("vecmat", a, b, -1, -2)
    broadcast_shapes("vecmat", a.shape[:-1], b.shape[:-2])
    return einsum("...i,...ij", conj(a), b)


def kron(a: TensorLike, b: TensorLike) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`."""
    a, b = operand(a), operand(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    blocks = reshape(a, [size for m in left for size in (m, 1)])
    within = reshape(b, [size for n in right for size in (1, n)])
    return reshape(blocks * within, [m * n for m, n in zip(left, right)])


def cross(
    a: TensorLike,
    b: TensorLike,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
    axis: int | None = None,
) -> Tensor:
    """The cross product of vectors of 3 elements, or of 2, which lie in the plane z = 0."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = moveaxis(a, axisa, 0), moveaxis(b, axisb, 0)
    if len(a) not in (2, 3) or len(b) not in (2, 3):
        raise ShapeError(f"cross needs vectors of 2 or 3 elements, not {len(a)} and {len(b)}")
    u: list[Tensor] = [*a]
    v: list[Tensor] = [*b]

    def minor(i: int, j: int) -> Tensor:
        """u[i] * v[j] - u[j] * v[i], without the term that a missing z makes zero."""
        if i >= len(u) or j >= len(v):
            return -(u[j] * v[i])
        return u[i] * v[j] - u[j] * v[i] if j < len(u) and i < len(v) else u[i] * v[j]

    if len(u) == len(v) == 2:
        return minor(0, 1)
    return stack([minor(1, 2), minor(2, 0), minor(0, 1)], axisc)


def multi_dot(arrays: Iterable[TensorLike]) -> Tensor:
    """The product of a chain of matrices, in the cheapest order. Its ends may be vectors."""
    factors = [*map(operand, arrays)]
    if len(factors) < 2:
        raise ArgumentError(f"multi_dot needs at least two arrays, not {len(factors)}")
    if len(factors) == 2:
        return dot(*factors)
    first, *middle, last = factors
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        listed = ", ".join(str(x.shape) for x in factors)
        raise ShapeError(f"multi_dot needs matrices, with vectors only at the ends, not {listed}")
    return matrix_chain(*factors)


def matrix_chain(*factors: Tensor) -> Tensor:
    """`a @ b @ c ...`, bracketed so that it takes the fewest multiplications."""
    rows = [math.prod(factors[0].shape[-2:-1]), *(x.shape[-1] for x in factors[:-1])]
    splits = _cheapest_splits((*rows, math.prod(factors[-1].shape[1:][-1:])))

    def product(start: int, stop: int) -> Tensor:
        if stop - start == 1:
            return factors[start]
        return matmul(product(start, splits[start, stop]), product(splits[start, stop], stop))

    return product(0, len(factors))


@functools.lru_cache(maxsize=1024)
def _cheapest_splits(sizes: Shape) -> dict[tuple[int, int], int]:
    """Where to divide each run of factors, if factor i is `sizes[i]` by `sizes[i + 1]`."""
    costs = {(i, i + 1): 0 for i in range(len(sizes) - 1)}
    splits = {}
    for length in range(2, len(sizes)):
        for i, k in enumerate(range(length, len(sizes))):
            costs[i, k], splits[i, k] = min(
                (costs[i, j] + costs[j, k] + sizes[i] * sizes[j] * sizes[k], j)
                for j in range(i + 1, k)
            )
    return splits
