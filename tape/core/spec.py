"""Shapes and dtypes without values, and the rules that most ops share."""

from __future__ import annotations

import dataclasses
import math
import operator
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from types import FrameType
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core import bfloat16
from tape.core.errors import ArgumentError, AxisError, DTypeError, ShapeError
from tape.core.location import INTERNAL
from tape.core.sizes import Size
from tape.kernels.runtime.layout import DType, Kind, Layout, Shape

Axes: TypeAlias = int | Sequence[int] | None
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

STRING: DType = np.dtypes.StringDType()
MAX_RANK = 64  # NumPy's
_INT = frozenset([int])


@dataclasses.dataclass(frozen=True, init=False, slots=True)
class TensorSpec:
    """A shape and a dtype. For `infer_shapes`, a size may be None."""

    shape: tuple[Any, ...]
    dtype: DType

    def __init__(self, shape: Iterable[int | None] | int, dtype: DTypeLike = float) -> None:
        object.__setattr__(self, "shape", tuple(shape) if isinstance(shape, Iterable) else (shape,))
        object.__setattr__(self, "dtype", as_dtype(dtype))

    @property
    def ndim(self) -> int:
        return len(self.shape)


class Unknown:
    """A size that `infer_shapes` was not told: a factor times some unnamed sizes.

    To our shape rules it is never known to be unequal, less or greater. So they need no special
    case for it, as long as each check tests for the failure: `if k != n: raise`. Users' code may
    branch on the answer, and so gets an error.
    """

    def __init__(self, factor: int = 1, sizes: Counter[object] | None = None) -> None:
        self.factor, self.sizes = factor, sizes or Counter([object()])

    def __mul__(self, other: int | Unknown) -> Unknown:
        if isinstance(other, Unknown):
            return Unknown(self.factor * other.factor, self.sizes + other.sizes)
        return Unknown(self.factor * other, self.sizes)

    def __floordiv__(self, other: int | Unknown) -> int | Unknown:
        factor, sizes = (other.factor, other.sizes) if isinstance(other, Unknown) else (other, None)
        if self.factor % factor or not (sizes or Counter()) <= self.sizes:
            return Unknown()
        rest = self.sizes - (sizes or Counter())
        return Unknown(self.factor // factor, rest) if rest else self.factor // factor

    def _anything(self, other: object) -> Unknown:
        return Unknown()

    def _never(self, other: object) -> bool:
        if other is not self:
            self._refuse_users()
        return False

    def __eq__(self, other: object) -> bool:
        if other is not self and other is not None:
            self._refuse_users()
        return other is self

    def __bool__(self) -> bool:
        self._refuse_users()
        return True

    def _refuse_users(self) -> None:
        caller = sys._getframe(2)
        if not INTERNAL[caller.f_code.co_filename] and not _is_shape_rule(caller):
            self.__index__()

    def __index__(self) -> int:
        raise ShapeError("the function needs the value of a size that is unknown")

    def __repr__(self) -> str:
        return "None"

    __hash__ = object.__hash__
    __rmul__ = __mul__
    __add__ = __radd__ = __sub__ = __rsub__ = __rfloordiv__ = __mod__ = __rmod__ = _anything
    __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _never


def _is_shape_rule(frame: FrameType | None) -> bool:
    """Whether users' code is running as the `infer` of one of their ops."""
    while frame and not INTERNAL[frame.f_code.co_filename]:
        frame = frame.f_back
    return frame is not None and frame.f_globals["__name__"].startswith("tape.core.")


def least(a: int, b: int) -> Any:
    """The smaller of two sizes, which is unknown if either is."""
    return b if isinstance(b, Unknown) else min(a, b)


def as_dtype(dtype: DTypeLike | None) -> DType:
    """A dtype that tensors can have, in native byte order."""
    if isinstance(dtype, str) and dtype == bfloat16.NAME:
        return bfloat16.bfloat16()
    try:
        result = np.dtype(dtype)
    except TypeError:
        raise DTypeError(f"{dtype!r} is not a dtype") from None
    if result.kind in "TU":
        return STRING
    if result.kind not in "biufc":
        if result.name == bfloat16.NAME:
            return bfloat16.bfloat16()
        raise DTypeError(f"a tensor holds numbers, bools or strings, not {result}")
    return np.dtype(f"{result.kind}{result.itemsize}")


def as_shape(shape: SupportsIndex | Iterable[SupportsIndex]) -> Shape:
    """One size or several, as a tuple of ints."""
    if type(shape) is tuple and _INT.issuperset(map(type, shape)):
        return shape
    is_several = (
        type(shape) is not int and isinstance(shape, Iterable) and getattr(shape, "ndim", None) != 0
    )
    sizes: Any = shape if is_several else (shape,)
    try:
        return tuple([n if type(n) in (int, Size, Unknown) else operator.index(n) for n in sizes])
    except TypeError:
        raise ArgumentError(f"expected integers, not {shape!r}") from None


def require_possible(name: str, result: TensorSpec | Layout) -> None:
    """Raises unless NumPy could make such an array, given the memory."""
    if result.ndim > MAX_RANK:
        raise ShapeError(f"{name} would give {result.ndim} axes, and the limit is {MAX_RANK}")
    if math.prod(result.shape) * result.dtype.itemsize > sys.maxsize:
        raise ShapeError(f"{name} would give the shape {result.shape}, which is too large")


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if size == 1:
                continue
            if result[axis] == 1 or isinstance(result[axis], Unknown):
                result[axis] = size
            elif size != result[axis]:
                listed = " with ".join(map(str, shapes))
                raise ShapeError(
                    f"{name} cannot broadcast {listed}: sizes {result[axis]} and {size} differ"
                )
    return tuple(result)


def shapes_differ(a: Shape, b: Shape) -> bool:
    return len(a) != len(b) or any(map(operator.ne, a, b))


def normalize_axis(name: str, axis: int, ndim: int) -> int:
    """An axis, counted from the front."""
    try:
        axis = operator.index(axis)
    except TypeError:
        raise ArgumentError(f"{name} needs an integer axis, not {axis!r}") from None
    if not -ndim <= axis < ndim:
        raise AxisError(f"{name} has no axis {axis} in an array of {ndim} dimensions")
    return axis % ndim


def normalize_axes(name: str, axes: Axes, ndim: int) -> Shape:
    """Distinct axes in the order given, counted from the front. None means all."""
    if axes is None:
        return tuple(range(ndim))
    given = axes if isinstance(axes, Sequence) else (axes,)
    result = tuple([normalize_axis(name, axis, ndim) for axis in given])
    if len(set(result)) < len(result):
        raise AxisError(f"{name} was given an axis twice in {axes}")
    return result


def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if axis in axes else size for axis, size in enumerate(shape)])
    return tuple([size for axis, size in enumerate(shape) if axis not in axes])


def weak_type(layout: Layout) -> Any:
    """An operand as NumPy's promotion wants it: a dtype, or a Python scalar's type."""
    if layout.kind is Kind.WEAK:
        return {"f": float, "c": complex}.get(layout.dtype.kind, int)
    return bfloat16.computed_as(layout.dtype)


def promoted(*layouts: Layout) -> DType:
    """The dtype that operands have in common."""
    kinds = map(weak_type, layouts)
    try:
        return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    except np.exceptions.DTypePromotionError:
        raise DTypeError("strings and numbers have no dtype in common") from None


def inexact(dtype: DType) -> DType:
    """The dtype in which a mean or a softmax of such values is computed."""
    dtype = bfloat16.computed_as(dtype)
    return dtype if dtype.kind in "fc" else np.dtype(float)
