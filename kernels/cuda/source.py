"""Writes arithmetic on `Lanes` as Python for numba-cuda, so that the CPU's bodies serve a GPU too.

`Lanes` emit instructions through a builder, and the one here writes a line of Python for each. No
line leaves a type to promotion, so numba-cuda and its simulator read it alike. Every integer is
held as unsigned, since Numba takes it that signed ones never overflow.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba.cuda import libdevice

from tape.kernels.codegen.lanes import Lanes, builder, select


class Name(NamedTuple):
    """A variable of the source, in the place of one of LLVM's values."""

    text: str
    type: ir.Type


class NoTranslation(AttributeError):
    """A body uses an instruction or a function that has no form here."""


def spelling(kind: ir.Type, signed: bool = False) -> str:
    """The name of the NumPy type that holds one of LLVM's."""
    if not isinstance(kind, ir.IntType):
        return "float32" if kind == ir.FloatType() else "float64"
    return "bool_" if kind.width == 1 else f"{'int' if signed else 'uint'}{kind.width}"


_Binary = Callable[["SourceBuilder", Name, Name], Name]


def _infix(symbol: str, on_bools: str = "") -> _Binary:
    def instruction(self: "SourceBuilder", a: Name, b: Name) -> Name:
        kind = spelling(a.type)
        text = f"{self.text(a)} {on_bools or symbol if kind == 'bool_' else symbol} {self.text(b)}"
        is_widened = kind in ("uint8", "uint16", "uint32")  # by Numba, to 64 bits
        return self.assign(f"{kind}({text})" if is_widened else text, a.type)

    return instruction


def _by_magnitudes(is_quotient: bool) -> _Binary:
    """C's signed division truncates, where Python's would floor."""

    def instruction(self: "SourceBuilder", a: Name, b: Name) -> Name:
        size = a.type.width // 8
        x, y = Lanes(a, f"i{size}"), Lanes(b, f"i{size}")
        top, bottom = abs(x).view(f"u{size}"), abs(y).view(f"u{size}")
        result = top // bottom if is_quotient else top % bottom
        negative = (x < 0) ^ (y < 0) if is_quotient else x < 0
        name: Name = select(negative, -result, result).value
        return name

    return instruction


class SourceBuilder:
    """As much of LLVM's `IRBuilder` as scalar `Lanes` call, with blocks in place of branches."""

    def __init__(self) -> None:
        self.module = ir.Module()  # where `lanes.call` declares its functions
        self._constants: dict[str, str] = {}
        self._declarations: list[str] = []
        self._lines: list[str] = []
        self._depth = 1

    def __getattr__(self, name: str) -> None:
        raise NoTranslation(name)

    def source(self, name: str, parameters: list[str]) -> str:
        """A module that defines the function."""
        constants = [f"{constant} = {value}" for value, constant in self._constants.items()]
        header = f"def {name}({', '.join(parameters)}):"
        return "\n".join([*constants, header, *self._declarations, *self._lines, ""])

    def text(self, x: Name | ir.Constant) -> str:
        if isinstance(x, Name):
            return x.text
        number = x.constant % (1 << x.type.width) if isinstance(x.type, ir.IntType) else x.constant
        value = f"{spelling(x.type)}({number!r})"
        return self._constants.setdefault(value, f"c{len(self._constants)}")

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def assign(self, expression: str, kind: ir.Type) -> Name:
        name = Name(f"v{len(self._lines)}", kind)
        self.line(f"{name.text} = {expression}")
        return name

    def declare(self, expression: str) -> str:
        """A variable that is set once, at the top of the function."""
        name = f"s{len(self._declarations)}"
        self._declarations.append(f"    {name} = {expression}")
        return name

    @contextlib.contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth, start = self._depth + 1, len(self._lines)
        yield
        if len(self._lines) == start:
            self.line("pass")
        self._depth -= 1

    fadd, fsub, fdiv = _infix("+"), _infix("-"), _infix("/")
    add, sub, mul = _infix("+", "^"), _infix("-", "^"), _infix("*", "&")
    and_, or_, xor, shl, lshr = map(_infix, ("&", "|", "^", "<<", ">>"))
    udiv, urem = _infix("//"), _infix("%")
    sdiv, srem = _by_magnitudes(is_quotient=True), _by_magnitudes(is_quotient=False)

    def fmul(self, a: Name, b: Name) -> Name:
        """NVVM would contract a plain product with a sum, which the exact steps cannot bear."""
        return self._libdevice("fmul_rn" if a.type == ir.FloatType() else "dmul_rn", a, b)

    def fneg(self, x: Name) -> Name:
        return self.assign(f"-{self.text(x)}", x.type)

    def ashr(self, a: Name, b: Name) -> Name:
        return self._cast(f"{self._signed(a)} >> {self._signed(b)}", a.type)

    def icmp_unsigned(self, symbol: str, a: Name, b: Name) -> Name:
        return self.assign(f"{self.text(a)} {symbol} {self.text(b)}", ir.IntType(1))

    fcmp_ordered = fcmp_unordered = icmp_unsigned  # in Python too, only != holds for NaN

    def icmp_signed(self, symbol: str, a: Name, b: Name) -> Name:
        return self.assign(f"{self._signed(a)} {symbol} {self._signed(b)}", ir.IntType(1))

    def select(self, condition: Name, a: Name, b: Name) -> Name:
        test, yes, no = map(self.text, (condition, a, b))
        if spelling(a.type) in ("bool_", "uint8"):  # too narrow for the instruction
            return self._cast(f"cuda.selp({test}, uint16({yes}), uint16({no}))", a.type)
        return self.assign(f"cuda.selp({test}, {yes}, {no})", a.type)

    def zext(self, x: Name, kind: ir.Type) -> Name:
        return self._cast(self.text(x), kind)

    def sext(self, x: Name, kind: ir.Type) -> Name:
        return self._cast(self._signed(x), kind)

    trunc = fpext = fptrunc = uitofp = zext
    sitofp = sext

    def fptosi(self, x: Name, kind: ir.Type) -> Name:
        return self._cast(f"libdevice.double2ll_rz(float64({self.text(x)}))", kind)

    def fptoui(self, x: Name, kind: ir.Type) -> Name:
        return self._cast(f"libdevice.double2ull_rz(float64({self.text(x)}))", kind)

    def bitcast(self, x: Name, kind: ir.Type) -> Name:
        if x.type == kind:
            return x
        if isinstance(kind, ir.IntType):
            function = "float_as_int" if kind.width == 32 else "double_as_longlong"
            return self._cast(f"libdevice.{function}({self.text(x)})", kind)
        function = "int_as_float" if kind == ir.FloatType() else "longlong_as_double"
        return self.assign(f"libdevice.{function}({self._signed(x)})", kind)

    def call(self, function: ir.Function, arguments: tuple[Name, ...]) -> Name:
        """One of LLVM's functions of floats, or the C library's: libdevice has both."""
        name = function.name
        if name.startswith("llvm."):
            name = name.split(".")[1] + ("f" if arguments[0].type == ir.FloatType() else "")
        return self._libdevice(name, *arguments)

    def _libdevice(self, name: str, *arguments: Name) -> Name:
        if not hasattr(libdevice, name):
            raise NoTranslation(name)
        listed = ", ".join(map(self.text, arguments))
        return self.assign(f"libdevice.{name}({listed})", arguments[0].type)

    def _signed(self, x: Name) -> str:
        return f"{spelling(x.type, signed=True)}({self.text(x)})"

    def _cast(self, expression: str, kind: ir.Type) -> Name:
        return self.assign(f"{spelling(kind)}({expression})", kind)


def writer() -> SourceBuilder:
    """The builder of the kernel that is being written."""
    current: SourceBuilder = builder()
    return current


# What a source may name, besides `cuda`, `libdevice`, `load` and `store`.
NAMES: dict[str, object] = {
    name: getattr(np, name)
    for name in ["inf", "nan", "bool_", "float32", "float64"]
    + [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
}
