"""Translates statements, and inlines calls. `break`, `continue` and `return` become a variable,
on which the statements after them depend."""

import ast
import dataclasses
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tape.adjoint import build
from tape.adjoint.build import state
from tape.adjoint.frontend import arrays, declarations, indexing, library, prelude, values
from tape.adjoint.frontend.arrays import SMALL, List, View
from tape.adjoint.frontend.expressions import Captures, Expressions
from tape.adjoint.frontend.frames import (
    BROKEN,
    CONTINUED,
    EXIT,
    RESULT,
    RETURNED,
    Definition,
    bound_names,
    definition_of,
)
from tape.adjoint.frontend.scalars import Complex, Unsupported
from tape.adjoint.frontend.values import CONFLICT
from tape.adjoint.ir import CHECKPOINT, FALSE, PRANGE, TRUE, ZERO, Failure, Var, constant
from tape.core.location import INTERNAL

_MAX_DEPTH = 24  # of calls within calls
_ENDLESS = constant(1 << 62)
_EXITS = ast.Break, ast.Continue, ast.Return
_CODES = dict(zip(_EXITS, map(constant, (BROKEN, CONTINUED, RETURNED))))


def _exits(nodes: Sequence[ast.AST], in_loop: bool = False) -> Iterator[type]:
    """The kinds of statement by which control may leave some statements."""
    for node in nodes:
        if isinstance(node, ast.Return | ast.Raise | ast.Assert) or (
            isinstance(node, _EXITS) and not in_loop
        ):
            yield type(node)
        elif isinstance(node, ast.For | ast.While):
            yield from [*_exits(node.body, True), *_exits(node.orelse, in_loop)]
        elif not isinstance(node, ast.FunctionDef | ast.expr):
            yield from _exits([*ast.iter_child_nodes(node)], in_loop)


class Recursion(Exception):
    """Leads back to the outermost call of a function that cannot be inlined to the end."""


class Call(Expressions):
    """One call of a function."""

    checkpoints = False  # whether the reverse sweep is to run its outermost loops again
    is_parallel = False  # Numba's option, without which `prange` is `range`
    declared: Mapping[str, object] = types.MappingProxyType({})  # Numba's option `locals`

    def __init__(
        self,
        definition: Definition,
        names: dict[str, object],
        caller: "Call | None",
        captures: Captures,
    ) -> None:
        super().__init__(definition, names, caller)
        self.captures = captures

    def run(self) -> object:
        body = self.definition.node.body
        try:
            self.suite(
                body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
            )
        except Recursion as recursion:
            if recursion.args[0] is not self:
                raise
            reason = Unsupported("recursion whose depth is not a small constant")
            reason.line = state.line
            raise reason from None
        if (result := self.names.get(RESULT)) is CONFLICT:
            raise Unsupported("a function that returns unlike things")
        return result

    def suite(self, statements: Sequence[ast.stmt]) -> None:
        for place, node in enumerate(statements):
            rest = statements[place + 1 :]
            if self.exit is not ZERO:
                self.when(build.equal(self.exit, 0), lambda: self._resume([node, *rest]))  # noqa: B023
                return None
            if isinstance(node, ast.If) and any(
                x and isinstance(x[-1], _EXITS) for x in (node.body, node.orelse)
            ):
                # What follows is part of the other side, which saves a second test.
                sides = [
                    x if x and isinstance(x[-1], _EXITS) else [*x, *rest]
                    for x in (node.body, node.orelse)
                ]
                return self.execute(ast.copy_location(ast.If(node.test, *sides), node))
            self.execute(node)
        return None

    def _resume(self, statements: Sequence[ast.stmt]) -> None:
        self.names[EXIT] = ZERO
        self.suite(statements)

    def when(self, condition: Var, action: Callable[[], object]) -> None:
        self.branch(condition, lambda: action() and None, lambda: None)

    def execute(self, node: ast.stmt) -> None:
        self.at_line(node)
        undo, names = build.undo_point(), dict(self.names)
        try:
            if not (method := getattr(self, f"on_{type(node).__name__}", None)):
                raise Unsupported(f"`{ast.unparse(node).splitlines()[0]}`")
            method(node)
        except Unsupported as reason:
            reason.line = reason.line or state.line
            if {*_exits([node])} & {*_EXITS}:
                raise
            undo()
            self.names, assigned = names, bound_names(node)
            ending = ast.parse(f"return ({''.join(name + ', ' for name in assigned)})").body
            results = self.left_to_numba(node, [node, *ending], reason)
            assert isinstance(results, tuple)
            self.names.update(zip(assigned, results))

    def on_Pass(self, node: ast.stmt) -> None:
        pass

    def on_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def on_FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Unsupported("a decorator on an inner function")
        self.names[node.name] = self.on_Lambda(node)

    def on_Break(self, node: ast.Break | ast.Continue | ast.Return) -> None:
        if isinstance(node, ast.Return):
            result = node.value and self.evaluate(node.value)
            self.names[RESULT] = (
                result if INTERNAL[self.definition.filename] else values.stored(result)
            )
        self.names[EXIT] = _CODES[type(node)]

    on_Continue = on_Return = on_Break

    def on_Raise(self, node: ast.Raise) -> None:
        is_call = isinstance(node.exc, ast.Call)
        kind = node.exc and self.static(
            node.exc.func if isinstance(node.exc, ast.Call) else node.exc
        )
        if not isinstance(kind, type) or not issubclass(kind, Exception):
            raise Unsupported("this `raise`")
        self._require(FALSE, kind, getattr(node.exc, "args", [])[:is_call])

    def on_Assert(self, node: ast.Assert) -> None:
        self._require(
            library.truth(self.evaluate(node.test)), AssertionError, [node.msg] if node.msg else []
        )

    def _require(self, condition: Var, kind: type[Exception], messages: list[ast.expr]) -> None:
        text = "".join(
            str(x.value) if isinstance(x, ast.Constant) else ast.unparse(x) for x in messages
        )
        build.check(condition, Failure(kind, text.replace("{", "{{").replace("}", "}}")))

    def on_If(self, node: ast.If) -> None:
        sides = [functools.partial(self.suite, x) for x in (node.body, node.orelse)]
        self.branch(library.truth(self.evaluate(node.test)), *sides)

    def on_Assign(self, node: ast.Assign) -> None:
        x = self.evaluate(node.value)
        is_used_at_once = len(node.targets) == 1 and isinstance(node.targets[0], ast.Subscript)
        x = x if is_used_at_once and not self._calls_helper(node.targets[0]) else values.stored(x)
        for target in node.targets:
            self.assign(target, x)

    def _calls_helper(self, node: ast.expr) -> bool:
        calls = [x.func for x in ast.walk(node) if isinstance(x, ast.Call)]
        return not all(library.is_pure(self.static(x), x) for x in calls)

    def on_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.assign(node.target, values.stored(self.evaluate(node.value)))

    def assign(self, target: ast.expr, x: object) -> None:
        if isinstance(target, ast.Name):
            self.names[target.id] = declarations.converted(x, self.declared.get(target.id))
        elif isinstance(target, ast.Tuple | ast.List):
            for each, item in zip(target.elts, self.items(x, len(target.elts))):
                self.assign(each, item)
        elif isinstance(target, ast.Subscript) and isinstance(
            array := self.evaluate(target.value), View
        ):
            indexing.put(array, self.evaluate(target.slice), x)
        else:
            raise Unsupported(f"an assignment to `{ast.unparse(target)}`")

    def on_AugAssign(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            array, key = (
                values.stored(self.evaluate(target.value)),
                values.stored(self.evaluate(target.slice)),
            )
            if not isinstance(array, View):
                raise Unsupported(f"an assignment to `{ast.unparse(target)}`")
        elif isinstance(old := self.evaluate(target), View) and not isinstance(old, List):
            array, key = old, ...
        else:
            return self.assign(
                target, values.stored(self.operate(node.op, old, self.evaluate(node.value)))
            )
        old = indexing.get(array, key) if self._calls_helper(node.value) else None
        old, x = values.stored(old), arrays.operand(self.evaluate(node.value))
        is_exact = x.dtype == array.dtype and array.dtype.kind in "fc" and indexing.is_basic(key)
        if (
            is_exact
            and isinstance(node.op, ast.Add | ast.Sub)
            and not isinstance(old, Var | Complex)
        ):
            term = x if isinstance(node.op, ast.Add) else arrays.apply(np.negative, x)
            indexing.put(array, key, term, "accumulate")
        else:
            indexing.put(array, key, self.operate(node.op, old or indexing.get(array, key), x))
        return None

    def on_For(self, node: ast.For) -> None:
        # A name for what is looped over, so that the body cannot resize any list in it.
        lists = [x.id for x in ast.walk(node.iter) if isinstance(x, ast.Name)]
        self.names[held := f"$loop{id(node)}"] = tuple(
            [x for x in map(self.local, lists) if isinstance(x, List) and _is_whole(node.iter)]
        )
        series, exits = (
            library.series(values.stored(self.evaluate(node.iter))),
            {*_exits(node.body)},
        )

        def turn(index: Var) -> Var:
            self.assign(node.target, values.stored(series.item(index)))
            return self._turn(node)

        count = series.count.constant
        if count is not None and (series.needs_constants or (count <= SMALL and _is_light(node))):
            for index in range(int(count)):
                self.when(build.less(self.exit, BROKEN), lambda: turn(constant(index)))  # noqa: B023
        else:
            self._loop(
                node,
                series.count,
                turn,
                not exits,
                PRANGE if series.is_parallel and self.is_parallel else None,
            )
        del self.names[held]
        self._leave_loop(node)

    def on_While(self, node: ast.While) -> None:
        def test() -> Var:
            return library.truth(self.evaluate(node.test))

        def turn(index: Var) -> Var:
            return library.truth(self.branch(self._turn(node), test, lambda: FALSE))

        self.when(test(), lambda: self._loop(node, _ENDLESS, turn, runs_through=False))
        self._leave_loop(node)

    def _turn(self, node: ast.For | ast.While) -> Var:
        """Gives whether the loop may go on."""
        self._resume(node.body)
        goes_on = (
            build.less(self.exit, BROKEN)
            if {*_exits(node.body)} & {ast.Break, ast.Return}
            else TRUE
        )
        self.names[EXIT] = build.where(goes_on, ZERO, self.exit)
        return goes_on

    def _loop(
        self,
        node: ast.stmt,
        count: Var,
        turn: Callable[[Var], Var],
        runs_through: bool,
        attr: str | None = None,
    ) -> None:
        def marked(index: Var) -> Var:
            state.block.runs_through = runs_through
            goes_on = turn(index)
            self.at_line(node)
            return goes_on

        is_outermost = self.checkpoints and not state.block.depth
        self.loop(count, marked, bound_names(node), CHECKPOINT if is_outermost else attr)

    def _leave_loop(self, node: ast.For | ast.While) -> None:
        code, may_return = self.exit, ast.Return in _exits(node.body)
        self.names[EXIT] = (
            build.where(build.equal(code, RETURNED), code, ZERO) if may_return else ZERO
        )
        if node.orelse:
            self.when(build.equal(code, 0), lambda: self._resume(node.orelse))

    def comprehension(self, node: ast.ListComp) -> object:
        body: list[ast.stmt] = ast.parse("items.append(0)").body
        call = next(x for x in ast.walk(body[0]) if isinstance(x, ast.Call))
        call.args, call.func = [node.elt], ast.Attribute(ast.Name("$items", ast.Load()), "append")
        for part in reversed(node.generators):
            for test in reversed(part.ifs):
                body = [ast.If(test, body, [])]
            body = [ast.For(part.target, part.iter, body, [])]
        for x in ast.walk(body[0]):
            ast.copy_location(x, x if hasattr(x, "col_offset") and x is not call else node)
        inner = Call(
            self.on_Lambda(ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)),
            {"$items": arrays.new_list([])},
            self,
            self.captures,
        )
        inner.suite(body)
        return inner.names["$items"]

    def call(self, function: Any, args: Sequence[object], kwargs: dict[str, object]) -> object:
        if function in (list.append, list.pop) and len(args) == 1 + (function is list.append):
            return self._resize(*args)
        if isinstance(function, type) and hasattr(function, "_fields"):
            fields = {name: values.stored(x) for name, x in kwargs.items()}
            return self.captures.value(function(*map(values.stored, args), **fields))
        if staged := library.find(function):
            return library.invoke(staged, function, args, kwargs)
        if hasattr(function, "ufunc") and hasattr(function, "__wrapped__"):  # `numba.vectorize`
            return arrays.elementwise(lambda *xs: self.call(function.__wrapped__, xs, {}), *args)  # type: ignore[arg-type]
        python: Any = prelude.find(function) or getattr(function, "py_func", function)
        is_users = inspect.isfunction(python) and not INTERNAL[python.__code__.co_filename]
        if not (
            is_users
            or isinstance(function, Definition)
            or python is not function
            or prelude.is_ours(python)
        ):
            raise Unsupported(library.name_of(function))
        definition = function if isinstance(function, Definition) else definition_of(python)
        if not INTERNAL[definition.filename]:
            args, kwargs = (
                [*map(values.stored, args)],
                {k: values.stored(x) for k, x in kwargs.items()},
            )
        try:
            bound = definition.signature.bind(*args, **kwargs)
        except TypeError:
            raise Unsupported(f"{library.name_of(function)} with these arguments") from None
        bound.apply_defaults()
        return self.inline(
            function, definition, {k: self.captures.value(x) for k, x in bound.arguments.items()}
        )

    def inline(
        self,
        function: object,
        definition: Definition,
        names: dict[str, object],
        checkpoints: bool = False,
    ) -> object:
        """The result of a call, with the types and the rule that the function's dispatcher has."""
        earlier = [x for x in self.outwards() if x.definition.node is definition.node and x.caller]
        is_open_ended = earlier and earlier[0].entry is not state.block
        if len(earlier) >= _MAX_DEPTH or (is_open_ended and not INTERNAL[definition.filename]):
            raise Recursion(earlier[-1])
        names, returned = declarations.apply_signature(function, names)
        inner = Call(definition, names, self, self.captures)
        inner.checkpoints, inner.declared = checkpoints, getattr(function, "locals", {})
        inner.is_parallel = bool(getattr(function, "targetoptions", {}).get("parallel"))
        result = declarations.converted(inner.run(), returned)
        rule = getattr(function, "_partials", None)
        # A rule that calls its own function differentiates that as it is written.
        if not rule or any(x.definition.owner is rule for x in self.outwards()):
            return result
        partials = self.call(rule, [*names.values()], {})
        return declarations.with_partials(result, partials, [*names.values()], rule)

    def _resize(self, *args: object) -> object:
        """`append`, or else `pop`, which binds the list's one name to its new value."""
        old, *items = args
        assert isinstance(old, List)
        names = [
            (x, k) for x in self.outwards() for k, v in x.names.items() if values.holds(v, old)
        ]
        if len(names) != 1 or self.names.get(name := names[0][1]) is not old:
            raise Unsupported(
                "resizing a list that is an argument, is looped over or has two names"
            )
        if not all(isinstance(x, Var | Complex) for x in items):
            raise Unsupported("a list of something other than numbers")
        if items:
            self.names[name] = old.appended(arrays.as_array(items[0]).at([]))
            return None
        last = indexing.get(old, constant(-1))
        self.names[name] = dataclasses.replace(old, shape=(build.subtract(old.shape[0], 1),))
        return last


def _is_whole(iterated: ast.expr) -> bool:
    """Whether a loop runs over what it names, and not over numbers such as `range(len(items))`."""
    return not (isinstance(iterated, ast.Call) and ast.unparse(iterated.func).endswith("range"))


def _is_light(loop: ast.For) -> bool:
    """Whether writing a loop out is sure to give little code."""
    return sum(isinstance(x, ast.For | ast.While) for x in ast.walk(loop)) <= 2
