"""The names of one call while it is translated, and how branches and loops carry their values."""

import ast
import builtins
import collections
import dataclasses
import functools
import inspect
import textwrap
from collections.abc import Callable, Hashable, Mapping
from types import CodeType, FunctionType

from tape.adjoint import build
from tape.adjoint.build import state
from tape.adjoint.frontend import values
from tape.adjoint.frontend.arrays import View
from tape.adjoint.frontend.scalars import Unsupported
from tape.adjoint.frontend.values import CONFLICT, UNBOUND
from tape.adjoint.ir import FALSE, ZERO, Block, Var
from tape.adjoint.outside import on_numpy

# Two names that no Python variable has. `EXIT` says how control is leaving, if it is.
EXIT, RESULT = "$exit", "$result"
CONTINUED, BROKEN, RETURNED = 1, 2, 3
_MAX_ATTEMPTS = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Definition:
    """A function's syntax, and what its other names mean."""

    node: ast.FunctionDef | ast.Lambda
    filename: str
    outside: Mapping[str, object]
    signature: inspect.Signature
    owner: object  # the function whose globals those are
    enclosing: "Frame | None" = None  # for one that is defined inside another


@functools.lru_cache(maxsize=1024)
def _syntax(code: CodeType, filename: str) -> ast.FunctionDef | ast.Lambda:
    try:
        lines, _ = inspect.findsource(code)
        if code.co_name != "<lambda>":
            lines, first = inspect.getsourcelines(code)
            # Under a header, and not dedented, which would change the strings that span lines.
            header = "if 1:\n" if lines[0] != lines[0].lstrip() else ""
            tree = ast.increment_lineno(
                ast.parse(header + "".join(lines)), first - 1 - bool(header)
            )
            return next(x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef))
        tree = ast.parse(textwrap.dedent("".join(lines)))
    except (OSError, SyntaxError):
        raise Unsupported(f"{code.co_name}, whose source cannot be found") from None
    spans = [x for x in code.co_positions() if x[0] is not None and x[2:] != (0, 0)]

    def is_it(x: ast.AST) -> bool:
        if not isinstance(x, ast.Lambda) or x.lineno != code.co_firstlineno:
            return False
        start, end = (x.body.lineno, x.body.col_offset), (x.body.end_lineno, x.body.end_col_offset)
        return any((span[::2], span[1::2]) == (start, end) for span in spans)

    found = [x for x in ast.walk(tree) if isinstance(x, ast.Lambda) and is_it(x)]
    if len(found) != 1:
        raise Unsupported("a lambda whose source cannot be told from another's")
    return found[0]


def definition_of(function: FunctionType) -> Definition:
    code, plain = function.__code__, on_numpy(function)
    cells = {name: x.cell_contents for name, x in zip(code.co_freevars, plain.__closure__ or ())}
    outside = collections.ChainMap(cells, plain.__globals__, vars(builtins))
    return Definition(
        _syntax(code, code.co_filename),
        code.co_filename,
        outside,
        inspect.signature(function, follow_wrapped=False),
        function,
    )


def bound_names(*nodes: ast.AST) -> list[str]:
    found = [x for node in nodes for x in ast.walk(node) if isinstance(x, ast.Name)]
    return [*dict.fromkeys(x.id for x in found if isinstance(x.ctx, ast.Store))]


class Frame:
    def __init__(
        self, definition: Definition, names: dict[str, object], caller: "Frame | None"
    ) -> None:
        self.definition, self.names, self.caller = definition, {**names, EXIT: ZERO}, caller
        self.entry = state.block

    def outwards(self) -> list["Frame"]:
        return [self, *(self.caller.outwards() if self.caller else ())]

    @property
    def exit(self) -> Var:
        code = self.names[EXIT]
        assert isinstance(code, Var)
        return code

    def branch(self, condition: Var, *sides: Callable[[], object]) -> object:
        """Translates both sides, and merges what they give and what they do to the names."""
        if condition.constant is not None:
            return sides[condition is FALSE]()
        before, blocks, ends = self.names, (Block(state.block), Block(state.block)), []
        for block, side in zip(blocks, sides):
            with build.inside(block):
                self.names = dict(before)
                value = values.stored(side())
                ends.append({**self.names, "": value})
        merged: dict[str, object] = {}
        pending: list[tuple[str, list[Var], list[Var]]] = []
        for name in ends[0] | ends[1]:
            pair = [end.get(name, UNBOUND) for end in ends]
            for side_number in (0, 1, 0) if pair[0] is not pair[1] else ():
                with build.inside(blocks[side_number]):
                    pair[side_number] = values.widened(pair[side_number], pair[1 - side_number])
            merged[name] = CONFLICT if any(x is CONFLICT for x in pair) else pair[0]
            if merged[name] is not CONFLICT and pair[0] is not pair[1]:
                pending.append((name, *map(values.leaves, pair)))  # type: ignore[arg-type]
        differing = dict.fromkeys(x for _, a, b in pending for x in zip(a, b) if x[0] is not x[1])
        for side_number, block in enumerate(blocks):
            block.results = [pair_of_vars[side_number] for pair_of_vars in differing]
        outputs = dict(zip(differing, build.close_branch(condition, blocks)))
        for name, a, b in pending:
            merged[name] = values.with_leaves(
                merged[name], (outputs.get(x, x[0]) for x in zip(a, b))
            )
        result, self.names = merged.pop(""), merged
        return result

    def loop(
        self, count: Var, turn: Callable[[Var], Var], assigned: list[str], attr: Hashable
    ) -> None:
        """Translates `goes_on = turn(index)` as a loop.

        What it carries is found by trial: the numbers and pointers that it assigns at first, and
        then whatever else turns out to change, such as a shape or a dtype.
        """
        before = dict(self.names)
        carried = {(name, 0) for name in assigned if name in before and _has_head(before[name])}
        for _ in range(_MAX_ATTEMPTS):
            undo, known = build.undo_point(), {name: values.leaves(x) for name, x in before.items()}
            places = sorted(carried)
            initial = [known[name][i] for name, i in places]
            with build.inside(build.loop_body(count, initial)) as body:
                self.names = _with(before, known, dict(zip(places, body.parameters[1:])))
                start, goes_on = dict(self.names), turn(body.parameters[0])
                ends = {
                    name: values.widened(x, start.get(name, UNBOUND))
                    for name, x in self.names.items()
                }
            changed = {name for name in before if ends[name] is not start[name]}
            lost = {name for name in changed if ends[name] is CONFLICT}
            wider = {name for name in changed - lost if _kinds(ends[name]) != _kinds(start[name])}
            moved = {
                (name, i)
                for name in changed - lost - wider
                for i, (a, b) in enumerate(
                    zip(values.leaves(ends[name]), values.leaves(start[name]))
                )
                if a is not b
            }
            if not (lost or wider or moved - carried):
                break
            undo()
            before |= {name: values.widened(before[name], ends[name]) for name in sorted(wider)}
            before |= dict.fromkeys(lost, CONFLICT)
            carried = {x for x in carried | moved if x[0] not in lost}
        else:
            raise Unsupported("a loop whose types never settle")
        for name in [name for name in ends if name not in before]:  # which may be read afterwards
            before[name] = values.widened(UNBOUND, ends[name])
            known[name] = values.leaves(before[name])
            places += [(name, i) for i in range(len(known[name]))]
            initial += known[name]
            body.parameters += [x.like(body) for x in known[name]]
        body.results = [goes_on, *[values.leaves(ends[name])[i] for name, i in places]]
        final = build.close_loop(count, initial, body, attr)[1:]
        self.names = _with(before, known, dict(zip(places, final)))


def _has_head(x: object) -> bool:
    return isinstance(x, Var | View)


def _kinds(x: object) -> list[object]:
    return [leaf.dtype for leaf in values.leaves(x)]


def _with(
    names: dict[str, object], known: dict[str, list[Var]], new: dict[tuple[str, int], Var]
) -> dict[str, object]:
    result = dict(names)
    for name in {name for name, _ in new}:
        leaves = (new.get((name, i), x) for i, x in enumerate(known[name]))
        result[name] = values.with_leaves(names[name], leaves)
    return result
