"""NumPy's functions that have no gradient: they give positions, truths or descriptions."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core import trees
from tape.core.definition import Kernel
from tape.core.spec import shapes_differ
from tape.core.tensor import Tensor, TensorLike, operand
from tape.kernels.runtime.layout import Kind
from tape.ops.basic.elementwise import isnan
from tape.ops.basic.opaque import run_numpy
from tape.ops.interop.numpy.elementwise import isclose
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import IMPLEMENTATIONS


def _one_array(function: Kernel) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: run_numpy(function, *args, **kwargs)[0]


def _several_arrays(function: Kernel) -> Callable[..., tuple[Tensor, ...]]:
    return lambda *args, **kwargs: run_numpy(function, *args, **kwargs)


def _replacing(replace: Callable[[Tensor], object], function: Kernel) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = trees.map_leaves(
            lambda x: replace(x) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        return function(*args, **kwargs)

    return call


def _blank(x: Tensor) -> Any:
    """Something of the same shape and type, which takes no memory."""
    zero = x.dtype.type(0)
    return zero.item() if x._layout.kind is Kind.WEAK else np.broadcast_to(zero, x.shape)


def _serve(make: Callable[[Kernel], Callable[..., object]], *functions: Kernel) -> None:
    IMPLEMENTATIONS.update({function: make(function) for function in functions})


_by_layout = functools.partial(_replacing, _blank)
_by_reading = functools.partial(_replacing, Tensor._read)

_serve(_one_array, np.argpartition, np.argwhere, np.digitize, np.isin, np.lexsort)
_serve(_one_array, np.nanargmax, np.nanargmin, np.packbits, np.ravel_multi_index, np.unpackbits)
_serve(_one_array, np.bitwise_count, np.gcd, np.lcm, np.spacing)
_serve(_several_arrays, np.ix_, np.unravel_index)
_serve(_by_layout, np.can_cast, np.common_type, np.iscomplexobj, np.isrealobj, np.result_type)
_serve(_by_layout, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)
_serve(_by_layout, np.einsum_path)
_serve(_by_reading, np.array2string, np.array_repr, np.array_str)
_serve(_by_reading, np.may_share_memory, np.shares_memory)

overrides(np.shape)(lambda a: a.shape)
overrides(np.ndim)(lambda a: a.ndim)
overrides(np.size)(lambda a, axis=None: a.size if axis is None else np.size(_blank(a), axis))


@overrides(np.allclose)
def allclose(
    a: TensorLike,
    b: TensorLike,
    rtol: TensorLike = 1e-5,
    atol: TensorLike = 1e-8,
    equal_nan: bool = False,
) -> bool:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@overrides(np.array_equal)
def array_equal(a1: TensorLike, a2: TensorLike, equal_nan: bool = False) -> bool:
    a, b = operand(a1), operand(a2)
    if shapes_differ(a.shape, b.shape):
        return False
    return bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


@overrides(np.array_equiv)
def array_equiv(a1: TensorLike, a2: TensorLike) -> bool:
    a, b = operand(a1), operand(a2)
    clashes = any(1 != m != n != 1 for m, n in zip(a.shape[::-1], b.shape[::-1]))
    return not clashes and bool((a == b).all())
