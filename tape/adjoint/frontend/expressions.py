"""Translates expressions. One that the small language lacks is left to Numba."""

import ast
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Sequence

import numpy as np

from tape.adjoint import build
from tape.adjoint.build import state
from tape.adjoint.frontend import arrays, indexing, library, scalars, values
from tape.adjoint.frontend.arrays import Array, View
from tape.adjoint.frontend.frames import Definition, Frame, bound_names
from tape.adjoint.frontend.scalars import Complex, Unsupported
from tape.adjoint.frontend.values import CONFLICT, UNBOUND, Object
from tape.adjoint.ir import FALSE, TRUE, Var, constant
from tape.core.location import INTERNAL, Location
from tape.ops.interop.originals import original_of

UFUNCS: dict[type, np.ufunc] = {
    ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide, ast.Mod: np.remainder, ast.Pow: np.power,
    ast.BitAnd: np.bitwise_and, ast.BitOr: np.bitwise_or, ast.BitXor: np.bitwise_xor,
    ast.LShift: np.left_shift, ast.RShift: np.right_shift, ast.MatMult: np.matmul,
    ast.USub: np.negative, ast.Invert: np.invert, ast.Eq: np.equal, ast.NotEq: np.not_equal,
    ast.Lt: np.less, ast.LtE: np.less_equal, ast.Gt: np.greater, ast.GtE: np.greater_equal,
}  # fmt: skip


@dataclasses.dataclass
class Captures:
    """The arrays that a function reads from its globals and closures, which become inputs."""

    new_input: Callable[[np.ndarray], View]
    snapshot: dict[tuple[object, str], object]  # shared by all of a function's translations
    views: dict[int, View] = dataclasses.field(default_factory=dict)

    def frozen(self, owner: object, name: str, x: object) -> object:
        """A global's value. As in Numba, it stays what it was when it was first read."""
        if (owner, name) not in self.snapshot:
            self.snapshot[owner, name] = x.copy() if isinstance(x, np.ndarray) else x
        return self.value(self.snapshot[owner, name])

    def value(self, x: object) -> object:
        """A Python object as a value."""
        if isinstance(x, int | float | complex | np.number | np.bool_):
            return scalars.number(x)
        if isinstance(x, tuple):
            return values.retupled(x, [*map(self.value, x)])
        if isinstance(x, np.ndarray) and x.dtype.kind in "biufc":
            return self.views.get(id(x)) or self.views.setdefault(id(x), self.new_input(x))
        return original_of(x)


class Expressions(Frame):
    captures: Captures

    def call(self, function: object, args: Sequence[object], kwargs: dict[str, object]) -> object:
        raise NotImplementedError

    def comprehension(self, node: ast.ListComp) -> object:
        raise NotImplementedError

    def at_line(self, node: ast.expr | ast.stmt) -> None:
        if not INTERNAL[self.definition.filename]:
            state.line = Location(self.definition.filename, node.lineno)

    def evaluate(self, node: ast.expr) -> object:
        if isinstance(node, ast.Name | ast.Constant | ast.Slice | ast.Tuple | ast.Lambda):
            return getattr(self, f"on_{type(node).__name__}")(node)
        undo, names = build.undo_point(), dict(self.names)
        try:
            if not (method := getattr(self, f"on_{type(node).__name__}", None)):
                raise Unsupported(f"`{ast.unparse(node)}`")
            return method(node)
        except Unsupported as reason:
            undo()
            self.names = names
            return self.left_to_numba(node, [ast.Return(node)], reason)

    def left_to_numba(
        self, node: ast.expr | ast.stmt, body: list[ast.stmt], reason: Unsupported
    ) -> object:
        from tape.adjoint.frontend import foreign

        reason.line = reason.line or state.line
        is_ours = INTERNAL[self.definition.filename] and not ast.unparse(node).startswith(
            "np.random"
        )
        if is_ours or any(isinstance(x, ast.NamedExpr) for x in ast.walk(node)):
            raise reason
        self.at_line(node)
        mentioned = dict.fromkeys(x.id for x in ast.walk(node) if isinstance(x, ast.Name))
        outside, arguments = self.definition.outside, {}
        known = {name: outside[name] for name in ("__name__", *mentioned) if name in outside}
        for name in mentioned:
            if isinstance(x := self.local(name), Definition) or x is CONFLICT:
                raise reason
            if values.leaves(x):
                arguments[name] = x
            elif x is not UNBOUND:
                known[name] = x
        calls = [x for x in ast.walk(node) if isinstance(x, ast.Call)]
        is_pure = all(library.is_pure(self.static(x.func), x.func) for x in calls)
        has_objects = any(isinstance(x, Object) for x in arguments.values())
        has_effects = isinstance(node, ast.stmt) or not is_pure or bool(calls and has_objects)
        text = f"`{ast.unparse(node).splitlines()[0]}`"
        if has_effects and any(values.holds(x, None) for x in arguments.values()):
            raise reason  # Numba would change a copy of the list
        try:
            return foreign.call(body, known, arguments, text, reason, has_effects)
        except Unsupported as error:
            raise reason from error.__cause__

    def local(self, name: str) -> object:
        frame = self.definition.enclosing
        if name in self.names or not isinstance(frame, Expressions):
            return self.names.get(name, UNBOUND)
        return frame.local(name)

    def static(self, node: ast.expr) -> object:
        """What a dotted name means, if that is known without computing."""
        if isinstance(node, ast.Attribute):
            holder = self.static(node.value)
            return (
                getattr(holder, node.attr, None) if isinstance(holder, types.ModuleType) else None
            )
        if not isinstance(node, ast.Name):
            return None
        x = self.local(node.id)
        return self.definition.outside.get(node.id) if x is UNBOUND else x

    def in_order(self, nodes: Sequence[ast.expr], in_library: bool = False) -> list[object]:
        """The operands' values. A formula is computed before a helper can change its parts."""
        results: list[object] = []
        for node in nodes:
            calls = [x.func for x in ast.walk(node) if isinstance(x, ast.Call)] if results else []
            if not all(library.is_pure(self.static(x), x) for x in calls):
                results = [*map(values.stored, results)]
            if isinstance(node, ast.Starred):
                results += self.items(self.evaluate(node.value))
            elif in_library and isinstance(node, ast.List):
                results.append(tuple(self.in_order(node.elts, in_library)))
            else:
                results.append(self.evaluate(node))
        return results

    def items(self, x: object, count: int | None = None) -> list[object]:
        series = library.series(values.stored(x))
        length = (
            series.count if count is None else arrays.require_equal(series.count, constant(count))
        )
        if length.constant is None:
            raise Unsupported("unpacking an array of unknown length")
        return [series.item(constant(i)) for i in range(int(length.constant))]

    def on_Constant(self, node: ast.Constant) -> object:
        return self.captures.value(node.value)

    def on_Name(self, node: ast.Name) -> object:
        if (x := self.local(node.id)) is CONFLICT:
            raise Unsupported(f"{node.id!r}, whose type depends on the path")
        if x is not UNBOUND:
            return x
        if node.id not in self.definition.outside or node.id in bound_names(self.definition.node):
            raise Unsupported(f"{node.id!r}, which has no value here")
        return self.captures.frozen(
            self.definition.owner, node.id, self.definition.outside[node.id]
        )

    def on_NamedExpr(self, node: ast.NamedExpr) -> object:
        x = values.stored(self.evaluate(node.value))
        self.names[node.target.id] = x
        return x

    def on_Tuple(self, node: ast.Tuple) -> object:
        return tuple(self.in_order(node.elts))

    def on_List(self, node: ast.List) -> object:
        items = self.in_order(node.elts)
        if not all(isinstance(x, Var | Complex) for x in items):
            raise Unsupported("a list of something other than numbers")
        return arrays.new_list(items)

    def on_ListComp(self, node: ast.ListComp) -> object:
        return self.comprehension(node)

    def on_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Definition:
        given, kind = node.args, inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults = [values.stored(self.evaluate(x)) for x in given.defaults]
        defaults[:0] = [inspect.Parameter.empty] * (len(given.args) - len(defaults))
        parameters = [
            inspect.Parameter(x.arg, kind, default=y) for x, y in zip(given.args, defaults)
        ]
        signature = inspect.Signature(parameters)
        return dataclasses.replace(self.definition, node=node, signature=signature, enclosing=self)

    def on_Slice(self, node: ast.Slice) -> object:
        return slice(*[x and self.evaluate(x) for x in (node.lower, node.upper, node.step)])

    def on_UnaryOp(self, node: ast.UnaryOp) -> object:
        x = self.evaluate(node.operand)
        if isinstance(node.op, ast.Not):
            return build.invert(library.truth(x))
        return arrays.apply(UFUNCS.get(type(node.op), np.positive), x)

    def on_BinOp(self, node: ast.BinOp) -> object:
        return self.operate(node.op, *self.in_order([node.left, node.right]))

    def operate(self, op: ast.operator | ast.cmpop, *xs: object) -> object:
        a, b = xs
        if isinstance(op, ast.Is | ast.IsNot) and (a is None or b is None):
            return TRUE if (a is b) == isinstance(op, ast.Is) else FALSE
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(a, str) and isinstance(b, str):
            return TRUE if (a == b) == isinstance(op, ast.Eq) else FALSE
        if isinstance(op, ast.Add) and isinstance(a, tuple) and isinstance(b, tuple):
            return a + b
        if isinstance(op, ast.Mult) and isinstance(a, arrays.List) and a.shape[0].constant == 1:
            count = build.maximum(scalars.integer(b), 0)
            return arrays.as_list(arrays.copy(arrays.Lazy((count,), arrays.broadcast(a, (count,)))))
        if type(op) not in UFUNCS or any(isinstance(x, tuple | arrays.List) for x in xs):
            raise Unsupported("an operator on these types")
        return self.call(UFUNCS[type(op)], xs, {})

    def on_Compare(self, node: ast.Compare) -> object:
        def rest(left: object, place: int) -> object:
            right = self.evaluate(node.comparators[place])
            result = self.operate(node.ops[place], left, right)
            if place + 1 == len(node.ops):
                return result
            return self.branch(library.truth(result), lambda: rest(right, place + 1), lambda: FALSE)

        if len(node.ops) == 1:
            return self.operate(node.ops[0], *self.in_order([node.left, *node.comparators]))
        return rest(self.evaluate(node.left), 0)

    def on_BoolOp(self, node: ast.BoolOp, place: int = 0) -> object:
        x = self.evaluate(node.values[place])
        if place + 1 == len(node.values):
            return x
        sides: list[Callable[[], object]] = [
            functools.partial(self.on_BoolOp, node, place + 1),
            lambda: x,
        ]
        return self._either(library.truth(x), *sides[:: 1 if isinstance(node.op, ast.And) else -1])

    def on_IfExp(self, node: ast.IfExp) -> object:
        sides = [functools.partial(self.evaluate, x) for x in (node.body, node.orelse)]
        return self._either(library.truth(self.evaluate(node.test)), *sides)

    def _either(self, condition: Var, *sides: Callable[[], object]) -> object:
        if (result := self.branch(condition, *sides)) is CONFLICT:
            raise Unsupported("a choice between unlike things")
        return result

    def on_Subscript(self, node: ast.Subscript) -> object:
        x, key = self.in_order([node.value, node.slice])
        return self.subscript(x, key)

    def subscript(self, x: object, key: object) -> object:
        if isinstance(x, Array):
            return indexing.get(x, key)
        if not isinstance(x, tuple):
            raise Unsupported("this subscript")
        if isinstance(key, slice):
            return x[slice(*map(library.known, (key.start, key.stop, key.step)))]
        index = indexing.checked(key, constant(len(x)))

        def among(start: int) -> object:
            if start == len(x) - 1:
                return x[start]
            return self._either(
                build.equal(index, start), lambda: x[start], lambda: among(start + 1)
            )

        return among(0)

    def on_Attribute(self, node: ast.Attribute) -> object:
        x, name = self.evaluate(node.value), node.attr
        if isinstance(x, Array | Var | Complex) and name in library.ATTRIBUTES:
            return library.ATTRIBUTES[name](x)
        if name in getattr(x, "_fields", ()):
            return getattr(x, name)
        if values.leaves(x) or isinstance(x, Array) or not hasattr(x, name):
            raise Unsupported(f"the attribute {name!r}")
        is_module = isinstance(x, types.ModuleType)
        return (
            self.captures.frozen(x, name, getattr(x, name))
            if is_module
            else self.captures.value(getattr(x, name))
        )

    def on_Call(self, node: ast.Call) -> object:
        function, first = self._callee(node.func)
        if any(x.arg is None for x in node.keywords):
            raise Unsupported("`**` in a call")
        nodes = [*node.args, *[x.value for x in node.keywords]]
        given = [*first, *self.in_order(nodes, library.takes_lists_as_tuples(function))]
        count = len(given) - len(node.keywords)
        self.at_line(node)
        kwargs = {str(x.arg): value for x, value in zip(node.keywords, given[count:])}
        result = self.call(function, given[:count], kwargs)
        self.at_line(node)
        return result

    def _callee(self, node: ast.expr) -> tuple[object, list[object]]:
        """A function, and the object whose method it is."""
        if not isinstance(node, ast.Attribute) or self.static(node) is not None:
            return self.evaluate(node), []
        x = self.evaluate(node.value)
        if isinstance(x, arrays.List) and node.attr in ("append", "pop"):
            return getattr(list, node.attr), [x]
        if isinstance(x, Array | Var | Complex) and not isinstance(x, arrays.List):
            return library.method(node.attr), [x]
        if values.leaves(x) or not hasattr(x, node.attr):
            raise Unsupported(f"`{ast.unparse(node)}`, which is unknown")
        return getattr(x, node.attr), []
