"""New arrays, and arrays joined."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, scalars
from tape.adjoint.frontend.arrays import Array, Index, Lazy, View, as_array
from tape.adjoint.frontend.library.registry import (
    as_dtype,
    as_shape,
    known,
    new_array,
    serves,
)
from tape.adjoint.frontend.library.views import expand_dims, ravel
from tape.adjoint.frontend.scalars import Scalar, Unsupported, integer
from tape.adjoint.ir import ONE, ZERO, constant

serves(np.empty)(lambda shape, dtype=None: arrays.empty(as_shape(shape), as_dtype(dtype)))


@serves(np.full)
def _full(shape: object, fill_value: object, dtype: object = None) -> View:
    result = arrays.empty(as_shape(shape), as_dtype(dtype, as_array(fill_value).dtype))
    arrays.assign(result, fill_value)
    return result


@serves(np.full_like)
def _full_like(a: object, fill_value: object, dtype: object = None) -> View:
    return _full(as_array(a).shape, fill_value, as_dtype(dtype, as_array(a).dtype))


serves(np.zeros)(lambda shape, dtype=None: _full(shape, ZERO, as_dtype(dtype)))
serves(np.ones)(lambda shape, dtype=None: _full(shape, ONE, as_dtype(dtype)))
serves(np.zeros_like)(lambda a, dtype=None: _full_like(a, ZERO, dtype))
serves(np.ones_like)(lambda a, dtype=None: _full_like(a, ONE, dtype))
serves(np.empty_like)(
    lambda a, dtype=None: arrays.empty(as_array(a).shape, as_dtype(dtype, as_array(a).dtype))
)


@serves(np.eye, np.identity)
def _eye(N: object, M: object = None, k: object = ZERO, dtype: object = None) -> Lazy:
    def element(index: Index) -> Scalar:
        return scalars.converted(
            build.equal(build.add(index[0], integer(k)), index[1]), as_dtype(dtype)
        )

    return Lazy(as_shape((N, M or N)), element)


@serves(np.asarray)
def _asarray(a: object, dtype: object = None) -> object:
    is_same = type(a) in (View, Lazy) and as_dtype(dtype, as_array(a).dtype) == as_array(a).dtype
    return a if is_same else new_array(a, dtype)


serves(np.ascontiguousarray)(lambda a: a if type(a) is View and a.is_contiguous else new_array(a))
serves(list)(lambda x: arrays.as_list(new_array(x)))


@serves(np.concatenate)
def _concatenate(parts: object, axis: object = ZERO) -> View:
    xs = [*map(as_array, parts)] if isinstance(parts, tuple) else []
    if len({x.ndim for x in xs}) != 1 or not xs[0].ndim:
        raise Unsupported("np.concatenate of these")
    along = (known(axis) or 0) % xs[0].ndim
    sizes = enumerate(zip(*[x.shape for x in xs]))
    shape = tuple(
        [functools.reduce(build.add if i == along else arrays.require_equal, n) for i, n in sizes]
    )
    result, start = arrays.empty(shape, np.result_type(*[x.dtype for x in xs])), ZERO
    for x in xs:
        offset = build.multiply(start, result.strides[along])
        arrays.assign(dataclasses.replace(result, offset=offset, shape=x.shape), x)
        start = build.add(start, x.shape[along])
    return result


def _each(parts: object, change: Callable[[Array], object]) -> tuple[object, ...]:
    if not isinstance(parts, tuple):
        raise Unsupported("joining something other than a tuple")
    return tuple([change(as_array(x)) for x in parts])


def _at_least(rank: int, x: object) -> object:
    return x if as_array(x).ndim >= rank else _at_least(rank, expand_dims(x, ZERO))


@serves(np.hstack)
def _hstack(parts: object) -> View:
    xs = _each(parts, functools.partial(_at_least, 1))
    return _concatenate(xs, constant(int(as_array(xs[0]).ndim > 1)))


serves(np.atleast_1d)(lambda x: _at_least(1, x))
serves(np.atleast_2d)(lambda x: _at_least(2, x))
serves(np.stack)(
    lambda xs, axis=ZERO: _concatenate(_each(xs, lambda x: expand_dims(x, axis)), axis)
)
serves(np.vstack)(lambda xs: _concatenate(_each(xs, functools.partial(_at_least, 2))))
serves(np.column_stack)(
    lambda xs: _concatenate(_each(xs, lambda x: x if x.ndim > 1 else expand_dims(x, ONE)), ONE)
)
serves(np.append)(lambda arr, values: _concatenate((ravel(arr), ravel(values))))
