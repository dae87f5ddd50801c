"""Sizes that a trace leaves open, so that it serves other sizes than those of its call.

A `Size` acts as the int that it is in the call being traced. Arithmetic on it gives another. A
comparison gives this call's answer and adds a guard, and any other use guards the very value.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from tape.core import trees
from tape.core.errors import TraceError
from tape.kernels.runtime.layout import Layout, layout

# A factor is the number of a symbol, or a division or a remainder that does not come out even.
_Factor: TypeAlias = "int | tuple[Callable[[int, int], int], int | Size, int | Size]"
_Product: TypeAlias = "frozenset[tuple[_Factor, int]]"  # each factor with its power
_Sum: TypeAlias = "dict[_Product, int]"  # each product with its coefficient

_K = TypeVar("_K")

_ONE: _Product = frozenset()


class Guard(NamedTuple):
    size: Size
    test: Callable[[int, int], bool]  # against 0
    outcome: bool


def is_zero(difference: int, _: int) -> bool:
    """The test of a guard on a size's very value, which one that happens to be equal is not."""
    return difference == 0


class Sizes:
    """A value for each symbol. Called on a layout, a shape or an attr, it puts them in."""

    def __init__(self, symbols: Symbols | None = None, values: Sequence[int] = ()) -> None:
        self.symbols, self.values = symbols, values
        self._known: dict[int, tuple[Any, object]] = {}  # by id, with the object to keep that

    def __call__(self, x: Any) -> Any:
        if not self.values or (kind := type(x)) is int:
            return x
        if kind is Size or kind is Layout:
            if id(x) not in self._known:
                self._known[id(x)] = self._size(x) if kind is Size else self._layout(x), x
            return self._known[id(x)][0]
        if kind is dict:
            return {name: self(value) for name, value in x.items()}
        return kind(map(self, x)) if kind is tuple or kind is list else x

    @contextlib.contextmanager
    def assumed(self, guards: set[Guard]) -> Iterator[None]:
        """In this block the symbols have these values, and what is asked of them adds guards."""
        if not self.symbols:
            yield
            return
        now = self.symbols.now
        previous, now.assumed = now.assumed, (self, guards)
        try:
            yield
        finally:
            now.assumed = previous

    def satisfy(self, guards: set[Guard]) -> bool:
        """A division that an earlier guard would have ruled out is a failure too."""
        with contextlib.suppress(ZeroDivisionError):
            return all(test(self(size), 0) == outcome for size, test, outcome in guards)
        return False

    def _size(self, x: Size) -> int:
        def value(factor: _Factor) -> int:
            if isinstance(factor, tuple):
                return factor[0](self(factor[1]), self(factor[2]))
            return self.values[factor]

        return sum(
            coefficient
            * math.prod([value(factor) for factor, power in product for _ in range(power)])
            for product, coefficient in x.terms.items()
        )

    def _layout(self, x: Layout) -> Layout:
        return layout(self(x.shape), x.dtype, x.strides, x.kind, x.device) if is_open(x) else x


NO_SIZES = Sizes()


def is_open(x: object) -> bool:
    """Whether a layout, a shape or an attr depends on a symbol."""
    if type(x) is Layout:
        return Size in map(type, x.shape)
    if isinstance(x, dict | tuple | list):
        return any(map(is_open, x.values() if isinstance(x, dict) else x))
    return type(x) is Size


def estimate(size: Any) -> int:
    """A size as it is in this call, with no guard: for a choice between ways that are all right."""
    return int(size.symbols.sizes(size) if type(size) is Size else size)


class _Now(threading.local):
    assumed: tuple[Sizes, set[Guard]] | None = None


class Symbols:
    """The open sizes of one trace. Equal expressions in them are one object.

    `as_tensor` and `with_float(size, method, *others)` take a size out of the integers, by ops.
    """

    def __init__(
        self, count: int, as_tensor: Callable[[Size], Any], with_float: Callable[..., Any]
    ) -> None:
        self.as_tensor, self.with_float = as_tensor, with_float
        self.now = _Now()
        self._sizes: dict[frozenset[tuple[_Product, int]], Size] = {}
        self.all: list[Size] = [self.factor(number) for number in range(count)]

    @property
    def sizes(self) -> Sizes:
        return self._assumed()[0]

    def factor(self, factor: _Factor) -> Any:
        return self.sum({frozenset([(factor, 1)]): 1})

    def sum(self, terms: _Sum) -> Any:
        if terms.keys() <= {_ONE}:
            return terms.get(_ONE, 0)
        if (key := frozenset(terms.items())) not in self._sizes:
            self._sizes[key] = Size(self, terms)
        return self._sizes[key]

    def test(self, test: Callable[[int, int], bool], difference: Any) -> bool:
        if type(difference) is not Size:
            return test(difference, 0)
        sizes, guards = self._assumed()
        guards.add(Guard(difference, test, outcome := test(sizes(difference), 0)))
        return outcome

    def _assumed(self) -> tuple[Sizes, set[Guard]]:
        if not self.now.assumed:
            advice = "Use int() on a size before anything keeps it."
            raise TraceError("a size that a trace left open was used after the trace", advice)
        return self.now.assumed


class Size:
    """A polynomial in the symbols."""

    __slots__ = ("symbols", "terms")

    def __init__(self, symbols: Symbols, terms: _Sum) -> None:
        self.symbols, self.terms = symbols, terms

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int  # so that `isinstance` answers as it does in eager mode

    def __index__(self) -> int:
        value: int = self.symbols.sizes(self)
        self.symbols.test(is_zero, self - value)
        return value

    def __bool__(self) -> bool:
        return self.symbols.test(operator.ne, self)

    def __hash__(self) -> int:
        """Our caches tell sizes apart as objects. Any other table must find it by its value."""
        is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("tape.")
        return id(self) >> 4 if is_ours else hash(int(self))

    def __add__(self, other: Any) -> Any:
        if type(other) not in _INTEGERS:
            return self._with("__add__", other)
        return self.symbols.sum(_added(self.terms.items(), _terms(other).items()))

    def __mul__(self, other: Any) -> Any:
        if type(other) not in _INTEGERS:
            return self._with("__mul__", other)
        terms = [
            (frozenset(_added(a, b).items()), first * second)
            for a, first in self.terms.items()
            for b, second in _terms(other).items()
        ]
        return self.symbols.sum(_added(terms))

    def __sub__(self, other: Any) -> Any:
        return self + -other if type(other) in _INTEGERS else self._with("__sub__", other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other if type(other) in _INTEGERS else self._with("__rsub__", other)

    def __pow__(self, other: Any) -> Any:
        is_small = type(other) is int and 0 <= other <= _HIGHEST_POWER
        return math.prod([self] * other) if is_small else self._with("__pow__", other)

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Size:
        return self

    def __abs__(self) -> Any:
        return -self if self.symbols.test(operator.lt, self) else self

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or not hasattr(int, name):
            raise AttributeError(f"'int' object has no attribute {name!r}")
        return getattr(operator.index(self), name)

    @property
    def __array_struct__(self) -> object:
        return np.array(operator.index(self)).__array_struct__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), args, kwargs)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Any, kwargs: Any
    ) -> Any:
        """NumPy must be given a real int, which yields to arrays in promotion."""
        if any(hasattr(x, "_layout") for x in trees.each_leaf(args)):
            return NotImplemented  # a tensor's turn
        args, kwargs = trees.map_leaves(lambda x: int(x) if type(x) is Size else x, (args, kwargs))
        return function(*args, **kwargs)

    def _with(self, name: str, *others: Any) -> Any:
        """What an int's method does, for operands that are not all integers."""
        if all(type(x) in (int, float, Size) for x in others) and name in _REAL:
            result = self.symbols.with_float(self, name, *others)
            if result is not NotImplemented:
                return result
        if not all(
            isinstance(x, int | float | complex) and not hasattr(x, "_layout") for x in others
        ):
            return NotImplemented
        value, others = (
            operator.index(self),
            tuple([int(x) if type(x) is Size else x for x in others]),
        )
        if not hasattr(operator, name) and hasattr(operator, plain := "__" + name[3:]):
            return getattr(operator, plain)(*others, value)
        return getattr(operator, name, getattr(int, name))(value, *others)

    __radd__, __rmul__ = __add__, __mul__


_INTEGERS = int, bool, Size
_HIGHEST_POWER = 8
_REAL = {
    f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv", "pow") for side in ("", "r")
}


def _terms(x: int | Size) -> _Sum:
    return x.terms if type(x) is Size else {_ONE: int(x)}


def _added(*parts: Iterable[tuple[_K, int]]) -> dict[_K, int]:
    """The total for each key, where that is not 0."""
    totals: dict[_K, int] = {}
    for key, amount in itertools.chain(*parts):
        totals[key] = totals.get(key, 0) + amount
    return {key: total for key, total in totals.items() if total}


def _quotient(a: int | Size, b: int | Size) -> _Sum | None:
    """a / b, if each term of `a` is a multiple of `b`."""
    (divisor, scale), *others = _terms(b).items()
    inverse, terms = [(factor, -power) for factor, power in divisor], {}
    for product, coefficient in _terms(a).items():
        rest = _added(product, inverse)
        if others or coefficient % scale or min(rest.values(), default=0) < 0:
            return {_ONE: 1} if a is b else None
        terms[frozenset(rest.items())] = coefficient // scale
    return terms


def _division(name: str, divide: Callable[[int, int], int], reflected: bool) -> Callable[..., Any]:
    def method(x: Size, other: Any) -> Any:
        a, b = (other, x) if reflected else (x, other)
        if type(other) not in _INTEGERS or not b:
            return x._with(name, other)
        if (terms := _quotient(a, b)) is None:
            return x.symbols.factor((divide, a, b))
        return x.symbols.sum(_added(terms.items())) if divide is operator.floordiv else 0

    return method


def _comparison(test: Callable[[int, int], bool]) -> Callable[..., Any]:
    def method(x: Size, other: Any) -> Any:
        if type(other) not in _INTEGERS:
            return x._with(f"__{test.__name__}__", other)
        if type(other) is Size and other.symbols is not x.symbols:  # in a cache, from another trace
            return test is operator.ne
        return x.symbols.test(test, x - other)

    return method


def _as_int(name: str) -> Callable[..., Any]:
    return lambda x, *others: x._with(name, *others)


for _test in operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge:
    setattr(Size, f"__{_test.__name__}__", _comparison(_test))
for _divide in operator.floordiv, operator.mod:
    for _name in f"__{_divide.__name__}__", f"__r{_divide.__name__}__":
        setattr(Size, _name, _division(_name, _divide, reflected=_name.startswith("__r")))
for _name in "truediv", "and", "or", "xor", "lshift", "rshift":
    setattr(Size, f"__{_name}__", _as_int(f"__{_name}__"))
    setattr(Size, f"__r{_name}__", _as_int(f"__r{_name}__"))
for _name in "rpow", "invert", "int", "float", "repr", "round", "trunc", "floor", "ceil":
    setattr(Size, f"__{_name}__", _as_int(f"__{_name}__"))
