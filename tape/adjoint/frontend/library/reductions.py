"""Sums, products and extremes."""

import builtins
import functools
from collections.abc import Callable

import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, scalars, values
from tape.adjoint.frontend.arrays import Array, Index, Lazy, as_array
from tape.adjoint.frontend.library.registry import (
    FUNCTIONS,
    known,
    serves,
)
from tape.adjoint.frontend.scalars import Scalar
from tape.adjoint.ir import FALSE, FLOAT, INT, ONE, TRUE, ZERO, Failure, Var
from tape.core.errors import ShapeError

_EMPTY = Failure(ShapeError, "an empty array has no least or greatest element")


def _fold(x: Array, combine: Callable[[Scalar, Scalar], Scalar], initial: Scalar) -> Scalar:
    def turn(index: Index, *carried: Var) -> list[Var]:
        so_far = values.with_leaves(initial, iter(carried))
        return values.leaves(scalars.converted(combine(so_far, x.at(index)), initial.dtype))  # type: ignore[arg-type]

    return values.with_leaves(initial, iter(arrays.each(x.shape, turn, *values.leaves(initial))))  # type: ignore[return-value]


def _reduction(reduce: Callable[[Array], Scalar]) -> Callable[..., object]:
    def apply(a: object, axis: object = None) -> object:
        x = as_array(a)
        if (along := known(axis)) is None or x.ndim == 1:
            return reduce(x)
        along %= x.ndim

        def element(index: Index) -> Scalar:
            line = Lazy(
                x.shape[along : along + 1], lambda i: x.at([*index[:along], *i, *index[along:]])
            )
            return reduce(line)

        return arrays.copy(Lazy(x.shape[:along] + x.shape[along + 1 :], element))

    return apply


def _total(x: Array) -> Scalar:
    """Floats are summed in float64, and in any order."""
    wide = np.promote_types(x.dtype, FLOAT) if x.dtype.kind in "fc" else INT

    def plus(a: Scalar, b: Scalar) -> Scalar:
        pairs = zip(values.leaves(a), values.leaves(scalars.converted(b, wide)))
        return values.with_leaves(a, (build.pure("sum", *pair) for pair in pairs))  # type: ignore[return-value]

    total = _fold(x, plus, scalars.converted(ZERO, wide))
    return scalars.converted(total, x.dtype if x.dtype.kind in "fc" else INT)


def depending(y: Var, slopes: Array, x: Array) -> Var:
    """`y`, with these derivatives by the elements of `x`."""
    slope = arrays.broadcast(slopes, x.shape)

    def turn(index: Index, y: Var) -> list[Var]:
        operands = [scalars.converted(each, y.dtype) for each in (slope(index), x.at(index))]
        return [build.pure("depend", y, *operands)]  # type: ignore[arg-type]

    return arrays.each(x.shape, turn, y)[0]


def _extreme(ufunc: np.ufunc, x: Array) -> Scalar:
    """Equal extremes share the gradient."""
    build.check(build.less(0, x.size), _EMPTY)
    best = _fold(x, functools.partial(scalars.apply, ufunc), x.at([ZERO] * x.ndim))
    if not isinstance(best, Var) or not best.is_float:
        return best
    best = build.pure("stop", best)
    is_best = as_array(arrays.apply(np.equal, x, best))
    shares = arrays.apply(np.divide, is_best, _total(is_best))
    return depending(best, as_array(shares), x)


def _product(x: Array) -> Scalar:
    return _fold(
        x, scalars.multiply, scalars.converted(ONE, x.dtype if x.dtype.kind in "fc" else INT)
    )


serves(np.sum)(_reduction(_total))
serves(np.prod)(_reduction(_product))
serves(np.mean)(_reduction(lambda x: scalars.apply(np.divide, _total(x), x.size, in_array=True)))
serves(np.max, np.amax)(_reduction(functools.partial(_extreme, np.maximum)))
serves(np.min, np.amin)(_reduction(functools.partial(_extreme, np.minimum)))
serves(np.any, any)(
    _reduction(lambda x: _fold(x, functools.partial(scalars.apply, np.logical_or), FALSE))
)
serves(np.all, all)(
    _reduction(lambda x: _fold(x, functools.partial(scalars.apply, np.logical_and), TRUE))
)
serves(builtins.sum)(lambda x, start=ZERO: arrays.apply(np.add, start, FUNCTIONS[np.sum](x, ZERO)))


def _python_extreme(beats: np.ufunc, *xs: object) -> Scalar:
    """As in Python, the first of equals is the result, and so has all the gradient."""

    def better(a: Scalar, b: Scalar) -> Scalar:
        if isinstance(a, Var) and isinstance(b, Var) and a.dtype == b.dtype == INT:
            return build.pure("maximum" if beats is np.greater else "minimum", a, b)
        return scalars.select(scalars.truth(scalars.apply(beats, b, a)), b, a)

    items = xs[0] if len(xs) == 1 else xs
    if isinstance(items, tuple):
        return functools.reduce(better, [as_array(x).at([]) for x in items])
    array = as_array(items)
    build.check(build.less(0, array.size), _EMPTY)
    return _fold(array, better, array.at([ZERO] * array.ndim))


serves(max)(lambda *xs: _python_extreme(np.greater, *xs))
serves(min)(lambda *xs: _python_extreme(np.less, *xs))
