"""Explicit SIMD for Numba kernels.

LLVM's own vectoriser gives up on reductions, on many operands and on short rows, so the hot
loops say what they mean. A function under `@staged` is a Numba intrinsic that runs once, at
compile time: arithmetic on its `Lanes` emits instructions, and its Python loops unroll.
"""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import DTypeLike

from tape.kernels.runtime import target

Operand: TypeAlias = "Lanes | float"

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = _builder.get


@contextlib.contextmanager
def building(ir_builder: ir.IRBuilder) -> Iterator[None]:
    """In this block, arithmetic on lanes emits instructions through that builder."""
    token = _builder.set(ir_builder)
    try:
        yield
    finally:
        _builder.reset(token)


def staged(emit: Callable[..., "Lanes | None"]) -> Callable[..., int]:
    """Makes `emit`, a function of int64 scalars, callable from Numba code. None returns 0."""

    def generate(context: Any, ir_builder: Any, signature: Any, arguments: Any) -> Any:
        # Without this, LLVM splits 512-bit vectors in two on Intel processors.
        set.add(ir_builder.function.attributes, '"prefer-vector-width"="512"')
        with building(ir_builder):
            words = [
                Lanes(context.cast(ir_builder, value, kind, types.int64), np.int64)
                for value, kind in zip(arguments, signature.args)
            ]
            result = emit(*words)
            return (constant(0) if result is None else result.astype(np.int64)).value

    def declare(typing_context: object, *argument_types: object) -> Any:
        return types.int64(*argument_types), generate

    parameters = inspect.signature(emit).parameters.values()
    context = inspect.Parameter("typing_context", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    declare.__signature__ = inspect.Signature([context, *parameters])  # type: ignore[attr-defined]
    function: Callable[..., int] = intrinsic(declare)
    return function


def kernel(emit: Callable[["Lanes", "Lanes", "Lanes"], "Lanes | None"]) -> Callable[..., int]:
    """A whole kernel that is staged: `emit(operands, params, task)`."""
    body = staged(emit)

    def run(operands: int, params: int, task: int) -> int:
        return body(operands, params, task)

    vars(run)["emit"] = emit  # for a kernel that inlines this one
    return run


def _arithmetic(floating: str, signed: str, unsigned: str | None = None) -> tuple[Any, Any]:
    """An operator and its reflection, from LLVM's instruction for each kind of number."""

    def operator(a: Operand, b: Operand) -> "Lanes":
        a, b = match(a, b)
        name = {"f": floating, "i": signed}.get(a.dtype.kind, unsigned or signed)
        return Lanes(getattr(builder(), name)(a.value, b.value), a.dtype)

    return operator, lambda a, b: operator(b, a)


def _comparison(symbol: str) -> Any:
    def operator(a: Operand, b: Operand) -> "Lanes":
        a, b = match(a, b)
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return Lanes(getattr(builder(), name)(symbol, a.value, b.value), np.bool_)

    return operator


_Operator: TypeAlias = "Callable[[Lanes, Operand], Lanes]"


class Lanes:
    """A scalar or a vector of one dtype. Scalars and Python numbers spread to match a vector.

    Floats follow IEEE 754, with no contraction unless `fma` asks for it. `//` and `%` truncate,
    as in C. Comparisons give masks, which combine with `&`, `|` and `~`.
    """

    def __init__(self, value: ir.Value, dtype: DTypeLike) -> None:
        self.value, self.dtype = value, np.dtype(dtype)
        self.width: int = getattr(value.type, "count", 1)

    __add__: _Operator
    __radd__: _Operator
    __sub__: _Operator
    __rsub__: _Operator
    __mul__: _Operator
    __rmul__: _Operator
    __truediv__: _Operator
    __rtruediv__: _Operator
    __add__, __radd__ = _arithmetic("fadd", "add")
    __sub__, __rsub__ = _arithmetic("fsub", "sub")
    __mul__, __rmul__ = _arithmetic("fmul", "mul")
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "")
    __floordiv__: _Operator = _arithmetic("", "sdiv", "udiv")[0]
    __mod__: _Operator = _arithmetic("frem", "srem", "urem")[0]
    __and__: _Operator = _arithmetic("", "and_")[0]
    __or__: _Operator = _arithmetic("", "or_")[0]
    __xor__: _Operator = _arithmetic("", "xor")[0]
    __lshift__: _Operator = _arithmetic("", "shl")[0]
    __rshift__: _Operator = _arithmetic("", "ashr", "lshr")[0]
    __lt__: _Operator = _comparison("<")
    __le__: _Operator = _comparison("<=")
    __gt__: _Operator = _comparison(">")
    __ge__: _Operator = _comparison(">=")
    __eq__: _Operator = _comparison("==")  # type: ignore[assignment]
    __ne__: _Operator = _comparison("!=")  # type: ignore[assignment]

    def __bool__(self) -> bool:
        raise TypeError("lanes have no value at compile time: use `select` or `when`")

    def __neg__(self) -> "Lanes":
        return Lanes(builder().fneg(self.value), self.dtype) if self.is_float else 0 - self

    def __invert__(self) -> "Lanes":
        return self ^ (True if self.dtype.kind == "b" else -1)

    def __abs__(self) -> "Lanes":
        return call_llvm("fabs", self) if self.is_float else select(self < 0, -self, self)

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def view(self, dtype: DTypeLike) -> "Lanes":
        """The same bits as another dtype of the same size."""
        return Lanes(builder().bitcast(self.value, llvm_type(dtype, self.width)), dtype)

    def astype(self, dtype: DTypeLike) -> "Lanes":
        """The value in another dtype. Out of an integer's range, a float gives any value."""
        new = np.dtype(dtype)
        if new == self.dtype:
            return self
        if new.kind == "b":
            return self != 0
        grows = new.itemsize > self.dtype.itemsize or self.dtype.kind == "b"
        signed = self.dtype.kind == "i"
        if self.is_float and new.kind == "f":
            name = "fpext" if grows else "fptrunc"
        elif self.is_float:
            name = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            name = "sitofp" if signed else "uitofp"
        else:
            name = ("sext" if signed else "zext") if grows else "trunc"
        return Lanes(getattr(builder(), name)(self.value, llvm_type(new, self.width)), new)

    def spread(self, width: int) -> "Lanes":
        """A scalar, repeated in every lane."""
        if self.width == width:
            return self
        return shuffle(vector([self, self]), None, [0] * width)

    def lane(self, index: int) -> "Lanes":
        """One lane, as a scalar."""
        if self.width == 1:
            return self
        return Lanes(builder().extract_element(self.value, ir.IntType(32)(index)), self.dtype)


def llvm_type(dtype: DTypeLike, width: int = 1) -> ir.Type:
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        element = {4: ir.FloatType, 8: ir.DoubleType}[dtype.itemsize]()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if width == 1 else ir.VectorType(element, width)


def mangled(dtype: DTypeLike, width: int) -> str:
    """A type as it is spelt in the names of LLVM's intrinsics."""
    element: str = llvm_type(dtype).intrinsic_name
    return element if width == 1 else f"v{width}{element}"


def constant(number: float | Sequence[float], dtype: DTypeLike = np.int64, width: int = 1) -> Lanes:
    """One number in every lane, or a number for each."""
    numbers = number if isinstance(number, Sequence) else [number] * width
    cast = float if np.dtype(dtype).kind == "f" else int
    values = [llvm_type(dtype)(cast(n)) for n in numbers]
    return Lanes(llvm_type(dtype, len(values))(values) if len(values) > 1 else values[0], dtype)


def vector(scalars: Sequence[Lanes]) -> Lanes:
    """Scalars side by side."""
    if len(scalars) == 1:
        return scalars[0]
    value = llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for index, scalar in enumerate(scalars):
        value = builder().insert_element(value, scalar.value, ir.IntType(32)(index))
    return Lanes(value, scalars[0].dtype)


def shuffle(a: Lanes, b: Lanes | None, lanes: Sequence[int]) -> Lanes:
    """The chosen lanes of `a` followed by `b`."""
    if len(lanes) == 1:
        return (a if b is None or lanes[0] < a.width else b).lane(lanes[0] % a.width)
    other = a if b is None else b
    return Lanes(
        builder().shuffle_vector(a.value, other.value, constant(lanes, np.int32).value), a.dtype
    )


def match(*operands: Operand) -> list[Lanes]:
    """The operands at one width, Python numbers taking the dtype of the first lanes."""
    lanes = [x for x in operands if isinstance(x, Lanes)]
    dtype, width = lanes[0].dtype, max(x.width for x in lanes)
    return [
        x.spread(width) if isinstance(x, Lanes) else constant(x, dtype, width) for x in operands
    ]


def select(condition: Lanes, a: Operand, b: Operand) -> Lanes:
    """`a` where the condition holds and `b` elsewhere. One of the two must be lanes."""
    a, b, condition = match(a, b, condition)
    return Lanes(builder().select(condition.value, a.value, b.value), a.dtype)


def least(a: Operand, b: Operand) -> Lanes:
    """The smaller operand, or `b` if either is NaN."""
    a, b = match(a, b)
    return select(a < b, a, b)


def greatest(a: Operand, b: Operand) -> Lanes:
    """The larger operand, or `b` if either is NaN."""
    a, b = match(a, b)
    return select(a > b, a, b)


def call(name: str, result: ir.Type, *arguments: ir.Value) -> ir.Value:
    """Calls an external function, or one of LLVM's, on raw LLVM values."""
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return builder().call(function, arguments)


def call_llvm(name: str, *operands: Operand) -> Lanes:
    """One of LLVM's lanewise intrinsics, such as "sqrt", "floor" or "copysign"."""
    first, *_ = matched = match(*operands)
    full_name = f"llvm.{name}.{mangled(first.dtype, first.width)}"
    return Lanes(call(full_name, first.value.type, *(x.value for x in matched)), first.dtype)


def call_libm(name: str, *operands: Lanes) -> Lanes:
    """A function of the C library, one lane at a time."""
    first, *_ = matched = match(*operands)
    name += "f" if first.dtype == np.float32 else ""
    name = "_hypotf" if name == "hypotf" and "windows" in target.TRIPLE else name
    results = [
        call(name, llvm_type(first.dtype), *(x.lane(i).value for x in matched))
        for i in range(first.width)
    ]
    return vector([Lanes(result, first.dtype) for result in results])


def fma(a: Operand, b: Operand, c: Operand) -> Lanes:
    """a * b + c, rounded once where the processor can (`target.HAS_FMA`) and twice elsewhere."""
    a, b, c = match(a, b, c)
    return call_llvm("fma", a, b, c) if a.is_float and target.HAS_FMA else a * b + c


def fold(x: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Combines the lanes into a scalar, by halves."""
    for level in reversed(range(int(math.log2(x.width)))):
        half = 1 << level
        x = combine(shuffle(x, None, range(half)), shuffle(x, None, range(half, 2 * half)))
    return x


def any_lane(mask: Lanes) -> Lanes:
    """Whether a mask holds in some lane."""
    bits = builder().bitcast(mask.value, ir.IntType(mask.width))
    return Lanes(builder().icmp_unsigned("!=", bits, bits.type(0)), np.bool_)


def opaque(x: Lanes) -> Lanes:
    """An integer of which LLVM knows nothing. Added to several offsets in a loop, it stays one
    register, where LLVM would step a pointer for each."""
    kind = ir.FunctionType(x.value.type, [x.value.type])
    return Lanes(builder().asm(kind, "", "=r,0", [x.value], side_effect=False), x.dtype)


class Cell:
    """A variable that loops and branches may assign. It lives in a register."""

    def __init__(self, initial: Lanes) -> None:
        with builder().goto_entry_block():
            self._slot = builder().alloca(initial.value.type)
        self._dtype, self._width = initial.dtype, initial.width
        self.value = initial

    @property
    def value(self) -> Lanes:
        return Lanes(builder().load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Lanes) -> None:
        builder().store(new.spread(self._width).value, self._slot)


@contextlib.contextmanager
def loop(start: Lanes | int, stop: Lanes | int, step: Lanes | int = 1) -> Iterator[Lanes]:
    """`for index in range(start, stop, step)` at run time, for a positive step."""
    index = Cell(start if isinstance(start, Lanes) else constant(start))
    with as_long_as(lambda: index.value < stop):
        yield index.value
        index.value += step


@contextlib.contextmanager
def as_long_as(condition: Callable[[], Lanes]) -> Iterator[None]:
    """`while condition():` at run time, for a scalar."""
    test, body, done = (builder().append_basic_block() for _ in range(3))
    builder().branch(test)
    builder().position_at_end(test)
    builder().cbranch(condition().value, body, done)
    builder().position_at_end(body)
    yield
    builder().branch(test)
    builder().position_at_end(done)


@contextlib.contextmanager
def when(condition: Lanes, likely: bool | None = None) -> Iterator[None]:
    """`if condition:` at run time, for a scalar."""
    with builder().if_then(condition.value, likely=likely):
        yield
