"""The functions of Python, `math` and NumPy that are translated directly. Those that read best as
loops are in `prelude.py`."""

import ast
import builtins
import cmath
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numba
import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, indexing, scalars, values
from tape.adjoint.frontend.arrays import Array, Index, Lazy, List, Shape, View, as_array
from tape.adjoint.frontend.scalars import Complex, Scalar, Unsupported, integer
from tape.adjoint.frontend.values import Series
from tape.adjoint.ir import FALSE, FLOAT, INT, ONE, TRUE, ZERO, Failure, Var, constant
from tape.core.errors import ShapeError
from tape.kernels.runtime.layout import DType
from tape.ops.basic import elementwise
from tape.ops.math.special import gamma, normal

_F = TypeVar("_F", bound=Callable[..., object])
_FUNCTIONS: dict[object, Callable[..., object]] = {}
_NEGATIVE = Failure(ShapeError, "an array cannot have the size {}")
_EMPTY = Failure(ShapeError, "an empty array has no least or greatest element")


def serves(*functions: object) -> Callable[[_F], _F]:
    def register(staged: _F) -> _F:
        _FUNCTIONS.update(dict.fromkeys(functions, staged))
        return staged

    return register


def find(function: object) -> Callable[..., object] | None:
    if isinstance(function, np.ufunc) and not function.signature and function.nout == 1:
        return functools.partial(_ufunc, function)
    is_number_type = isinstance(function, type) and issubclass(function, np.number | np.bool_)
    if is_number_type or isinstance(function, numba.types.Number):
        return functools.partial(astype, dtype=function)
    return _FUNCTIONS.get(function) if callable(function) else None


def invoke(
    staged: Callable[..., object],
    function: object,
    args: Sequence[object],
    kwargs: dict[str, object],
) -> object:
    try:
        if not isinstance(staged, functools.partial):
            _signature(staged).bind(*args, **kwargs)
    except TypeError:
        raise Unsupported(f"{name_of(function)} with these arguments") from None
    return staged(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def name_of(function: object) -> str:
    name = getattr(function, "__name__", "this call")
    module = getattr(function, "__module__", None) or "builtins"
    return f"{module}.{name}".replace("numpy.", "np.").removeprefix("builtins.")


def method(name: str) -> object:
    own = {
        "astype": astype,
        "fill": _fill,
        "flatten": _flatten,
        "item": _item,
        "sort": np.ndarray.sort,
    }
    own |= {"reshape": _reshape_method, "transpose": _transpose_method}
    if name not in own and not (hasattr(np, name) and hasattr(np.ndarray, name)):
        raise Unsupported(f"the method {name!r}")
    return own.get(name) or getattr(np, name)


def is_pure(function: object, node: ast.expr) -> bool:
    """Whether a call is sure to change nothing, and to draw nothing."""
    if function is None:  # a method
        return (
            isinstance(node, ast.Attribute)
            and hasattr(np, node.attr)
            and node.attr not in ("sort", "put")
        )
    module = getattr(function, "__module__", None) or ""
    is_library = module.split(".")[0] in ("numpy", "math", "cmath", "builtins") or isinstance(
        function, np.ufunc
    )
    return is_library and "random" not in ast.unparse(node) + module and function is not print


def takes_lists_as_tuples(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith("numpy")


def known(x: object) -> int | None:
    """The value of an integer that has to be a constant, such as an axis."""
    if x is not None and integer(x).constant is None:
        raise Unsupported("an axis or a place that is no constant")
    return None if x is None else int(integer(x).constant or 0)


def truth(x: object) -> Var:
    if x is None:
        return FALSE
    return build.less(0, series(x).count) if isinstance(x, List | tuple) else scalars.truth(x)


def _dtype(x: object, default: DType = FLOAT) -> DType:
    try:
        dtype = default if x is None else np.dtype(str(x) if isinstance(x, numba.types.Type) else x)  # type: ignore[call-overload]
    except TypeError:
        raise Unsupported("this dtype") from None
    scalars.number(np.zeros((), dtype)[()])
    return dtype


def _shape(x: object) -> Shape:
    sizes = tuple(map(integer, x if isinstance(x, tuple) else [x]))
    for size in sizes:
        build.check(build.less_equal(0, size), _NEGATIVE, size)
    return sizes


def _ufunc(ufunc: np.ufunc, *xs: object, **options: object) -> object:
    if options or len(xs) not in (ufunc.nin, ufunc.nin + 1):
        raise Unsupported(f"np.{ufunc.__name__} with these arguments")
    result = arrays.apply(ufunc, *xs[: ufunc.nin]) if ufunc is not np.positive else _copy(xs[0])
    if len(xs) > ufunc.nin:
        arrays.assign(_memory(xs[-1]), result)
    return result if len(xs) == ufunc.nin else xs[-1]


def _memory(x: object) -> View:
    if not isinstance(x, View):
        raise Unsupported("a write to something other than an array")
    return x


# Iteration.


def series(x: object) -> Series:
    if isinstance(x, Series):
        return x
    if isinstance(x, tuple):
        return Series(constant(len(x)), lambda i: x[known(i) or 0], needs_constants=True)
    if not isinstance(x, Array) or not x.ndim:
        raise Unsupported("a loop over this")
    return Series(x.shape[0], functools.partial(indexing.get, x))


@serves(range, numba.prange)
def _range(*bounds: object) -> Series:
    start, stop, step = (*[ZERO] * (len(bounds) == 1), *map(integer, bounds), ONE)[:3]
    count = indexing.steps_between(start, stop, step)
    return Series(count, lambda i: build.add(start, build.multiply(i, step)))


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
    shape = _shape(sizes[0] if len(sizes) == 1 else sizes)
    return Series(arrays.product(shape), lambda i: _unravelled(i, shape))


@serves(np.ndenumerate)
def _ndenumerate(x: object) -> Series:
    array = as_array(values.stored(x))
    return Series(array.size, lambda i: (index := _unravelled(i, array.shape), array.at(index)))


serves(len)(
    lambda x: build.maximum(series(x).count, 0) if isinstance(x, Series) else series(x).count
)

# Numbers.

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
serves(np.angle, cmath.phase)(lambda z: arrays.apply(np.arctan2, _imag(z), _real(z)))
serves(np.finfo)(lambda dtype: np.finfo(_dtype(dtype)))
serves(np.dtype)(_dtype)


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
                _ufunc(function, *operands)
                if len(xs) == function.nin
                else _ufunc(function, *xs, extra=True)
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
            _FUNCTIONS.setdefault(getattr(_module, _name), _of_floats(_ours, f"math.{_name}"))  # type: ignore[arg-type]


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


# Reductions.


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
serves(builtins.sum)(lambda x, start=ZERO: arrays.apply(np.add, start, _FUNCTIONS[np.sum](x, ZERO)))

# New arrays.

serves(np.empty)(lambda shape, dtype=None: arrays.empty(_shape(shape), _dtype(dtype)))


@serves(np.full)
def _full(shape: object, fill_value: object, dtype: object = None) -> View:
    result = arrays.empty(_shape(shape), _dtype(dtype, as_array(fill_value).dtype))
    arrays.assign(result, fill_value)
    return result


@serves(np.full_like)
def _full_like(a: object, fill_value: object, dtype: object = None) -> View:
    return _full(as_array(a).shape, fill_value, _dtype(dtype, as_array(a).dtype))


serves(np.zeros)(lambda shape, dtype=None: _full(shape, ZERO, _dtype(dtype)))
serves(np.ones)(lambda shape, dtype=None: _full(shape, ONE, _dtype(dtype)))
serves(np.zeros_like)(lambda a, dtype=None: _full_like(a, ZERO, dtype))
serves(np.ones_like)(lambda a, dtype=None: _full_like(a, ONE, dtype))
serves(np.empty_like)(
    lambda a, dtype=None: arrays.empty(as_array(a).shape, _dtype(dtype, as_array(a).dtype))
)


@serves(np.eye, np.identity)
def _eye(N: object, M: object = None, k: object = ZERO, dtype: object = None) -> Lazy:  # noqa: N803
    def element(index: Index) -> Scalar:
        return scalars.converted(
            build.equal(build.add(index[0], integer(k)), index[1]), _dtype(dtype)
        )

    return Lazy(_shape((N, M or N)), element)


@serves(np.array)
def _array(x: object, dtype: object = None) -> View:
    if isinstance(x, tuple):
        return arrays.from_items(x, dtype and _dtype(dtype))  # type: ignore[arg-type]
    return arrays.copy(as_array(x), _dtype(dtype, as_array(x).dtype))


@serves(np.copy)
def _copy(x: object) -> object:
    return _array(x) if isinstance(x, Array | tuple) else x


@serves(np.asarray)
def _asarray(a: object, dtype: object = None) -> object:
    is_same = type(a) in (View, Lazy) and _dtype(dtype, as_array(a).dtype) == as_array(a).dtype
    return a if is_same else _array(a, dtype)


serves(np.ascontiguousarray)(lambda a: a if type(a) is View and a.is_contiguous else _array(a))
serves(list)(lambda x: arrays.as_list(_array(x)))


@serves(np.astype)
def astype(x: object, dtype: object) -> object:
    return arrays.elementwise(lambda each: scalars.converted(each, _dtype(dtype)), x)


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
    return x if as_array(x).ndim >= rank else _at_least(rank, _expand_dims(x, ZERO))


@serves(np.expand_dims)
def _expand_dims(a: object, axis: object) -> object:
    x = as_array(a)
    return indexing.get(x, (*[slice(None)] * ((known(axis) or 0) % (x.ndim + 1)), None))


@serves(np.hstack)
def _hstack(parts: object) -> View:
    xs = _each(parts, functools.partial(_at_least, 1))
    return _concatenate(xs, constant(int(as_array(xs[0]).ndim > 1)))


serves(np.atleast_1d)(lambda x: _at_least(1, x))
serves(np.atleast_2d)(lambda x: _at_least(2, x))
serves(np.stack)(
    lambda xs, axis=ZERO: _concatenate(_each(xs, lambda x: _expand_dims(x, axis)), axis)
)
serves(np.vstack)(lambda xs: _concatenate(_each(xs, functools.partial(_at_least, 2))))
serves(np.column_stack)(
    lambda xs: _concatenate(_each(xs, lambda x: x if x.ndim > 1 else _expand_dims(x, ONE)), ONE)
)
serves(np.append)(lambda arr, values: _concatenate((_ravel(arr), _ravel(values))))

# Views.


@serves(np.reshape)
def _reshape(a: object, shape: object) -> View:
    x, sizes = as_array(a), [*map(integer, shape if isinstance(shape, tuple) else [shape])]
    if (unknown := constant(-1)) in sizes:
        rest = arrays.product([size for size in sizes if size is not unknown])
        sizes[sizes.index(unknown)] = (
            x.size if rest is ONE else build.pure("floor_divide", x.size, rest)
        )
    arrays.require_equal(x.size, arrays.product(new := _shape(tuple(sizes))))
    source = x if isinstance(x, View) and x.is_contiguous else arrays.copy(x)
    return View(source.pointer, source.offset, new, arrays.dense_strides(new, x.dtype), x.dtype)


@serves(np.transpose)
def _transpose(a: object, axes: object = None) -> Array:
    x = as_array(a)
    order = (
        [(known(i) or 0) % x.ndim for i in axes]
        if isinstance(axes, tuple)
        else [*range(x.ndim)][::-1]
    )
    if sorted(order) != [*range(x.ndim)]:
        raise Unsupported("a transpose with these axes")
    shape = tuple([x.shape[axis] for axis in order])
    if isinstance(x, View):
        return View(x.pointer, x.offset, shape, tuple([x.strides[axis] for axis in order]), x.dtype)
    return Lazy(shape, lambda index: x.at([index[order.index(i)] for i in range(x.ndim)]), [x])


@serves(np.ravel)
def _ravel(a: object) -> View:
    return _reshape(a, as_array(a).size)


def _part(is_imaginary: bool, x: object) -> object:
    if isinstance(x, View) and x.dtype.kind == "c":
        return View(
            x.pointer, build.add(x.offset, is_imaginary), x.shape, x.strides, x.pointer.dtype
        )
    if as_array(x).dtype.kind != "c":
        return arrays.elementwise(lambda each: constant(0, each.dtype), x) if is_imaginary else x
    return arrays.elementwise(lambda z: z.imag if is_imaginary else z.real, x)


_real, _imag = serves(np.real)(lambda x: _part(False, x)), serves(np.imag)(lambda x: _part(True, x))
serves(np.flip)(
    lambda m: indexing.get(as_array(m), (slice(None, None, constant(-1)),) * as_array(m).ndim)
)
serves(np.shape)(lambda a: as_array(a).shape)
serves(np.size)(lambda a: as_array(a).size)
_fill = lambda x, value: arrays.assign(_memory(x), value)  # noqa: E731
_flatten = lambda x: _ravel(_array(x))  # noqa: E731
_item = lambda x: indexing.get(_ravel(x), ZERO)  # noqa: E731
_reshape_method = lambda x, *shape: _reshape(x, shape[0] if len(shape) == 1 else shape)  # noqa: E731
_transpose_method = lambda x, *axes: _transpose(x, axes[0] if len(axes) == 1 else axes or None)  # noqa: E731
_FUNCTIONS |= {x: x for x in (astype, _fill, _flatten, _item, _reshape_method, _transpose_method)}

ATTRIBUTES: dict[str, Callable[[Array | Scalar], object]] = {
    "shape": lambda x: as_array(x).shape,
    "size": lambda x: as_array(x).size,
    "ndim": lambda x: constant(as_array(x).ndim),
    "dtype": lambda x: x.dtype,
    "T": _transpose,
    "real": _real,
    "imag": _imag,
}
