"""What a Python name can hold while a function is translated, and how two such values merge.

A value is a number, an array, a tuple of values, a foreign `Object`, or else something that is
known by then, such as None, a string, a dtype or a function.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tape.adjoint import build
from tape.adjoint.frontend import arrays, scalars
from tape.adjoint.frontend.arrays import Lazy, List, View
from tape.adjoint.frontend.scalars import Complex, Unsupported
from tape.adjoint.ir import ZERO, Var, constant


@dataclasses.dataclass(frozen=True, eq=False)
class Object:
    """Something that only Numba's code can use, such as a dict."""

    handle: Var
    type: object


@dataclasses.dataclass(frozen=True, eq=False)
class Series:
    """What a `for` can run over. Its count may be negative, which is as 0."""

    count: Var
    item: Callable[[Var], object]
    needs_constants: bool = False  # whether it has to be written out, as a tuple has
    is_parallel: bool = False


UNBOUND = object()
CONFLICT = object()  # the value of a name that has unlike things on different paths


def retupled(like: tuple[object, ...], items: Sequence[object]) -> tuple[object, ...]:
    return getattr(type(like), "_make", tuple)(items)


def stored(x: object) -> object:
    """A value that a name may keep: any expression in it has been computed."""
    if isinstance(x, tuple):
        return retupled(x, [*map(stored, x)])
    return arrays.copy(x) if isinstance(x, Lazy) else x


def replaced(x: object, replace: Callable[[Var], Var]) -> object:
    """The value with each of its variables replaced, in a fixed order."""
    if isinstance(x, Var):
        return replace(x)
    if isinstance(x, tuple):
        return retupled(x, [replaced(item, replace) for item in x])
    if isinstance(x, Complex | View | Object):
        fields = {k: replaced(v, replace) for k, v in vars(x).items() if isinstance(v, Var | tuple)}
        return dataclasses.replace(x, **fields)  # type: ignore[arg-type]
    return x


def leaves(x: object) -> list[Var]:
    found: list[Var] = []
    replaced(x, lambda leaf: found.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return found


def with_leaves(x: object, new: Iterator[Var]) -> object:
    return replaced(x, lambda _: next(new))


def holds(x: object, items: List | None) -> bool:
    """Whether a value is, or contains, some version of a list, or else any list."""
    if isinstance(x, tuple):
        return any(holds(item, items) for item in x)
    return isinstance(x, List) and (not items or x.identity is items.identity)


def widened(x: object, other: object) -> object:
    """`x`, in a form that `other` can take too."""
    if x is other or other is UNBOUND:
        return x
    if x is UNBOUND:
        return replaced(other, _blank)
    if isinstance(x, Var | Complex) and isinstance(other, Var | Complex):
        is_same = x.dtype == other.dtype
        return x if is_same else scalars.converted(x, scalars.common_dtype(x.dtype, other.dtype))
    if isinstance(x, tuple) and isinstance(other, tuple) and len(x) == len(other):
        items = [*map(widened, x, other)]
        return CONFLICT if any(item is CONFLICT for item in items) else retupled(x, items)
    if isinstance(x, List) and isinstance(other, List):
        if x.identity is not other.identity:
            raise Unsupported("a name for different lists")
        dtype = np.promote_types(x.dtype, other.dtype)
        return x if x.dtype == dtype else arrays.as_list(arrays.copy(x, dtype), None, x.identity)
    if type(x) is View and type(other) is View:
        return x if (x.ndim, x.dtype) == (other.ndim, other.dtype) else CONFLICT
    if isinstance(x, Object) and isinstance(other, Object):
        return x if x.type == other.type else CONFLICT
    is_equal = type(x) is type(other) and isinstance(x, str | np.dtype) and x == other
    return x if is_equal else CONFLICT


def _blank(x: Var) -> Var:
    return build.allocate(ZERO, x.dtype) if x.is_pointer else constant(0, x.dtype)
