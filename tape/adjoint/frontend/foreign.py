"""Leaves to Numba what the small language lacks. Such code has no derivative.

It is compiled as a function of one address: that of a word for a list of boxes, then a word for
each variable of its arguments, and then one for each of its result.
"""

import ast
import functools
import inspect
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from tape.adjoint import build
from tape.adjoint.frontend import arrays, scalars, values
from tape.adjoint.frontend.arrays import List, View
from tape.adjoint.frontend.scalars import Complex, Unsupported
from tape.adjoint.frontend.values import Object
from tape.adjoint.ir import INT, ZERO, Foreign, Var
from tape.kernels.codegen import workspace
from tape.kernels.codegen.workspace import HEADER
from tape.kernels.codegen.wrapper import as_pointer
from tape.kernels.runtime.layout import DType

_WORD = ir.IntType(64)
_SIGNATURE = types.int64(types.int64)


@numba.njit  # type: ignore[untyped-decorator]
def _cell(words: int, place: int, dtype: object) -> Any:
    return numba.carray(as_pointer(words + 8 * place), 1, dtype)


def _contents(context: Any, builder: ir.IRBuilder, box: ir.Value, kind: types.Type) -> ir.Value:
    return builder.inttoptr(
        builder.add(box, _WORD(HEADER)), context.get_value_type(kind).as_pointer()
    )


@functools.cache
def _boxing(kind: Any) -> tuple[Any, Any]:
    """Functions that put a value of this type in a new box, and that give a box's value."""

    def opening(typing_context: object, box: object, is_last: object) -> Any:
        def generate(
            context: Any, builder: ir.IRBuilder, signature: object, arguments: list[ir.Value]
        ) -> ir.Value:
            value = builder.load(_contents(context, builder, arguments[0], kind))
            with builder.if_then(builder.not_(arguments[1])):
                context.nrt.incref(builder, kind, value)
            return value

        return kind(types.int64, types.boolean), generate

    def boxing(typing_context: object, value: object) -> Any:
        def generate(
            context: Any, builder: ir.IRBuilder, signature: object, arguments: list[ir.Value]
        ) -> ir.Value:
            size = _WORD(HEADER + context.get_abi_sizeof(context.get_value_type(kind)))
            declared = ir.FunctionType(workspace.BYTES, [_WORD])
            malloc = builder.module.globals.get("malloc") or ir.Function(
                builder.module, declared, "malloc"
            )
            box = builder.ptrtoint(builder.call(malloc, [size]), _WORD)
            context.nrt.incref(builder, kind, arguments[0])
            builder.store(arguments[0], _contents(context, builder, box, kind))
            return box

        return types.int64(kind), generate

    unbox, new_box = intrinsic(opening), intrinsic(boxing)
    destructor = numba.cfunc(_SIGNATURE)(lambda box: (unbox(box, True), 0)[1])
    address, following, last_rites = destructor.address, workspace.NEXT, workspace.DESTRUCTOR

    def box(words: int, value: object) -> int:
        result: int = new_box(value)
        _cell(result, following, np.int64)[0] = _cell(words, 0, np.int64)[0]
        _cell(result, last_rites, np.int64)[0] = address
        _cell(words, 0, np.int64)[0] = result
        return result

    box.destructor = destructor  # type: ignore[attr-defined]
    return numba.njit(box), unbox


def _word(place: int, x: Var) -> str:
    return f"cell(words, {place}, np.{INT if x.is_pointer else x.dtype.type.__name__})[0]"


class _Wrapper:
    """Writes the source of the function of one address."""

    def __init__(self, is_readonly: bool) -> None:
        self.names: dict[str, object] = {"np": np, "numba": numba, "cell": _cell, "at": as_pointer}
        self.inputs: list[Var] = []
        self.outputs: list[Var] = []
        self.lines: list[str] = []
        self.has_objects = self.gives_objects = False
        self._is_readonly = is_readonly

    def _name(self, thing: object) -> str:
        self.names[name := f"thing{len(self.names)}"] = thing
        return name

    def _word(self, x: Var) -> str:
        self.inputs.append(x)
        return _word(len(self.inputs), x)

    def argument(self, x: object) -> tuple[str, Any]:
        """An expression for a value, and its type."""
        if isinstance(x, Var):
            return self._word(x), numba.from_dtype(x.dtype)
        if isinstance(x, Complex):
            parts = f"complex({self._word(x.real)}, {self._word(x.imag)})"
            return f"np.{x.dtype}({parts})", numba.from_dtype(x.dtype)
        if isinstance(x, Object):
            self.has_objects = True
            return f"{self._name(_boxing(x.type)[1])}({self._word(x.handle)}, False)", x.type
        if isinstance(x, tuple):
            texts, kinds = zip(*map(self.argument, x)) if x else ((), ())
            maker = self._name(type(x)) if hasattr(x, "_fields") else ""
            kind = types.BaseTuple.from_types(kinds, type(x) if maker else None)
            return f"{maker}({''.join(text + ', ' for text in texts)})", kind
        if isinstance(x, List):
            text, kind = self.argument(arrays.dense(x.pointer, x.shape, x.dtype))
            return f"list({text})", types.List(kind.dtype)
        assert isinstance(x, View)
        unit = x.pointer.dtype.itemsize
        start = f"at({self._word(x.pointer)} + {unit} * {self._word(x.offset)})"
        shape = f"({''.join(self._word(size) + ', ' for size in x.shape)})"
        text = f"numba.carray({start}, {shape}, np.{x.dtype.type.__name__})"
        if not x.is_contiguous:
            strides = "".join(f"{unit} * {self._word(stride)}, " for stride in x.strides)
            text = f"np.lib.stride_tricks.as_strided({text}, {shape}, ({strides}))"
        order = "C" if x.is_contiguous else "A"
        return text, types.Array(numba.from_dtype(x.dtype), x.ndim, order, self._is_readonly)

    def _output(self, text: str, dtype: DType, is_pointer: bool = False) -> Var:
        self.outputs.append(x := Var(dtype, None, is_pointer))
        place = len(self.inputs) + len(self.outputs)
        self.lines.append(f"{_word(place, x)} = {text}")
        return x

    def result(self, text: str, kind: object) -> object:
        """Stores what an expression gives, and says what value that is."""
        kind = types.unliteral(kind)
        if isinstance(kind, types.Complex):
            part = scalars.real_dtype(np.dtype(str(kind)))
            return Complex(self._output(f"{text}.real", part), self._output(f"{text}.imag", part))
        if isinstance(kind, types.Number | types.Boolean):
            return self._output(text, np.dtype(str(kind)))
        if isinstance(kind, types.BaseTuple):
            items = [self.result(f"{text}[{i}]", each) for i, each in enumerate(kind)]
            return getattr(getattr(kind, "instance_class", None), "_make", tuple)(items)
        if kind == types.none:
            return None
        if isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number | types.Boolean):
            name, dtype = f"array{len(self.lines)}", np.dtype(str(kind.dtype))
            box = self._name(_boxing(kind.copy(layout="C", readonly=False))[0])
            self.lines += f"{name} = {text}.copy()", f"{box}(words, {name})"
            pointer = self._output(f"{name}.ctypes.data", scalars.real_dtype(dtype), True)
            shape = tuple([self._output(f"{name}.shape[{i}]", INT) for i in range(kind.ndim)])
            return View(pointer, ZERO, shape, (), dtype)
        if isinstance(kind, types.Callable | types.IteratorType | types.Optional):
            raise Unsupported(f"a value of type {kind}")
        self.has_objects = self.gives_objects = True
        return Object(self._output(f"{self._name(_boxing(kind)[0])}(words, {text})", INT), kind)


def call(
    body: list[ast.stmt],
    known: Mapping[str, object],
    arguments: Mapping[str, object],
    text: str,
    reason: Unsupported,
    has_effects: bool,
) -> object:
    """The value that some statements return, given the names that are `known` and `arguments`."""
    parameters = ast.arguments([], [ast.arg(name) for name in arguments], None, [], [], None, [])
    module = ast.parse("def foreign(): pass")
    definition: Any = module.body[0]
    definition.args, definition.body = parameters, body
    names = dict(known)
    try:
        exec(compile(ast.fix_missing_locations(module), build.state.line.filename, "exec"), names)
    except SyntaxError:  # such as `nonlocal`, which means nothing by itself
        raise reason from None
    for writes in _may_hide_writes(names["foreign"], set()), True:
        wrapper, function = _Wrapper(not writes), numba.njit(boundscheck=True)(names["foreign"])
        texts, kinds = zip(*map(wrapper.argument, arguments.values())) if arguments else ((), ())
        try:
            function.compile(kinds)
            break
        except Exception as error:
            if writes:
                raise reason from error
    returned = function.nopython_signatures[0].return_type
    # An array is copied out, so it must be no view of something that outlives the call.
    if _is_readonly(returned) or ((writes or wrapper.has_objects) and _holds_array(returned)):
        raise reason
    result = wrapper.result("result", returned)
    function.disable_compile()
    lines = [
        "def run(words):",
        f" result = function({', '.join(texts)})",
        *[f" {x}" for x in wrapper.lines],
    ]
    lines += "def guarded(words):", " try: run(words)", " except Exception: return 1", " return 0"
    exec("\n".join(lines), scope := wrapper.names | {"function": function})
    scope["run"] = numba.njit(scope["run"])
    compiled = numba.cfunc(_SIGNATURE)(scope["guarded"])
    flags = (
        has_effects or writes or returned == types.none,
        writes,
        wrapper.has_objects,
        wrapper.gives_objects,
    )
    foreign = Foreign(
        text,
        f"{reason} ({reason.line})" if reason.line != build.state.line else str(reason),
        compiled.address,
        (compiled, scope),
        *flags,
    )
    outputs = dict(
        zip(wrapper.outputs, build.emit("call", wrapper.inputs, wrapper.outputs, foreign))
    )
    return _owned(values.replaced(result, lambda x: outputs.get(x, x)))


def _may_hide_writes(function: object, seen: set[object]) -> bool:
    """Numba refuses most writes to a read-only array, but not those by way of these names."""
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function) or function in seen:
        return False
    seen.add(function)
    names = function.__code__.co_names
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    reached = [*cells, *map(function.__globals__.get, names)]
    reached += [getattr(x, name, None) for x in filter(inspect.ismodule, reached) for name in names]
    is_ours = function.__module__ and function.__module__.startswith("numpy")
    hides = not {"flat", "nditer", "fill_diagonal", "ctypes", "as_strided"}.isdisjoint(names)
    return not is_ours and (hides or any(_may_hide_writes(x, seen) for x in reached))


def _holds_array(kind: object) -> bool:
    return (
        any(map(_holds_array, kind))
        if isinstance(kind, types.BaseTuple)
        else isinstance(kind, types.Array)
    )


def _is_readonly(kind: object) -> bool:
    if isinstance(kind, types.BaseTuple):
        return any(map(_is_readonly, kind))
    return isinstance(kind, types.Array) and not kind.mutable


def _owned(x: object) -> object:
    if isinstance(x, tuple):
        return values.retupled(x, [*map(_owned, x)])
    if not isinstance(x, View):
        return x
    for size in x.shape:
        size.least = {}
    return arrays.copy(arrays.dense(x.pointer, x.shape, x.dtype))
