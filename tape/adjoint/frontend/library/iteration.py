"""What a `for` can run over."""

import dataclasses
import functools

import numba
import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, indexing, scalars, values
from tape.adjoint.frontend.arrays import Array, List, Shape, as_array
from tape.adjoint.frontend.library.registry import (
    as_shape,
    known,
    serves,
)
from tape.adjoint.frontend.scalars import Unsupported, integer
from tape.adjoint.frontend.values import Series
from tape.adjoint.ir import FALSE, ONE, ZERO, Var, constant


def series(x: object) -> Series:
    if isinstance(x, Series):
        return x
    if isinstance(x, tuple):
        return Series(constant(len(x)), lambda i: x[known(i) or 0], needs_constants=True)
    if not isinstance(x, Array) or not x.ndim:
        raise Unsupported("a loop over this")
    return Series(x.shape[0], functools.partial(indexing.get, x))


@serves(range)
def _range(*bounds: object) -> Series:
    start, stop, step = (*[ZERO] * (len(bounds) == 1), *map(integer, bounds), ONE)[:3]
    count = indexing.steps_between(start, stop, step)
    return Series(count, lambda i: build.add(start, build.multiply(i, step)))


serves(numba.prange)(lambda *bounds: dataclasses.replace(_range(*bounds), is_parallel=True))


@serves(zip)
def _zip(*xs: object) -> Series:
    parts = [series(values.stored(x)) for x in xs]
    count = functools.reduce(build.minimum, [x.count for x in parts])
    return Series(
        count, lambda i: tuple([x.item(i) for x in parts]), any(x.needs_constants for x in parts)
    )


@serves(enumerate)
def _enumerate(x: object, start: object = ZERO) -> Series:
    inner = series(values.stored(x))
    return dataclasses.replace(inner, item=lambda i: (build.add(i, integer(start)), inner.item(i)))


@serves(reversed)
def _reversed(x: object) -> Series:
    inner = series(values.stored(x))
    last = build.subtract(inner.count, 1)
    return dataclasses.replace(inner, item=lambda i: inner.item(build.subtract(last, i)))


def _unravelled(place: Var, shape: Shape) -> tuple[Var, ...]:
    if len(shape) <= 1:
        return (place,)[: len(shape)]
    rest, last = (build.pure(op, place, shape[-1]) for op in ("floor_divide", "remainder"))
    return *_unravelled(rest, shape[:-1]), last


@serves(np.ndindex)
def _ndindex(*sizes: object) -> Series:
    shape = as_shape(sizes[0] if len(sizes) == 1 else sizes)
    return Series(arrays.product(shape), lambda i: _unravelled(i, shape))


@serves(np.ndenumerate)
def _ndenumerate(x: object) -> Series:
    array = as_array(values.stored(x))
    return Series(array.size, lambda i: (index := _unravelled(i, array.shape), array.at(index)))


serves(len)(
    lambda x: build.maximum(series(x).count, 0) if isinstance(x, Series) else series(x).count
)


def truth(x: object) -> Var:
    if x is None:
        return FALSE
    return build.less(0, series(x).count) if isinstance(x, List | tuple) else scalars.truth(x)
