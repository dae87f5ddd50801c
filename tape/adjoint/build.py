"""Writes the small language. It folds constants, shares repeats and hoists invariants."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tape.adjoint import bounds
from tape.adjoint.ir import (
    BOOL,
    FALSE,
    IMPURE_OPS,
    INT,
    ONE,
    TRUE,
    ZERO,
    Affine,
    Block,
    Buffers,
    Failure,
    Node,
    Var,
    constant,
)
from tape.core.definition import OPS
from tape.core.families import Elementwise
from tape.core.location import Location
from tape.kernels.runtime.layout import DType

Operand: TypeAlias = Var | float

# The ops that cost less to compute again than to keep.
CHEAP_OPS = frozenset(
    """add sum subtract multiply chain divide negative square sqrt absolute sign copysign maximum
    minimum clip relu where cast floor ceil trunc rint stop depend equal not_equal less less_equal
    greater greater_equal isnan isinf isfinite bitwise_and bitwise_or bitwise_xor invert left_shift
    right_shift""".split()  # noqa: SIM905
)
_TESTS = frozenset(("equal", "not_equal", "less", "less_equal", "isnan", "isinf", "isfinite"))
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_SELECTED_NODES = 6  # a branch with no more than this computes both sides, and selects
_LOOK_BACK = 100  # nodes
_LARGEST_TERM = 1 << 40  # beyond this an integer is no index, and may be meant to wrap around


class _State(threading.local):
    block: Block
    line: Location
    known: dict[Block, dict[Hashable, Var]]  # the pure values of each block, by what they compute


state = _State()


@functools.cache
def elementwise_ops() -> dict[str, Elementwise]:
    """The library's own ops, by the names of their bodies."""
    return {op.body: op for op in OPS.values() if isinstance(op, Elementwise) and op.body}


@contextlib.contextmanager
def new_function(line: Location) -> Iterator[Block]:
    outer = dict(vars(state))
    state.block, state.line = Block(None), line
    state.known = {state.block: {}}
    try:
        yield state.block
    finally:
        vars(state).update(outer)


@contextlib.contextmanager
def inside(block: Block) -> Iterator[Block]:
    outer, state.block = state.block, block
    state.known.setdefault(block, {})
    try:
        yield block
    finally:
        state.block = outer


def undo_point() -> Callable[[], None]:
    """A function that takes back all that is written from now on."""
    marks = [(x, len(x.nodes), len(state.known[x])) for x in state.block.outwards()]

    def undo() -> None:
        for block, nodes, known in marks:
            del block.nodes[nodes:]
            while len(state.known[block]) > known:
                state.known[block].popitem()

    return undo


def emit(
    op: str,
    inputs: Sequence[Var],
    outputs: Sequence[Var] = (),
    attr: Hashable = None,
    blocks: tuple[Block, ...] = (),
) -> list[Var]:
    """Adds a node as it is, whose outputs are like those given."""
    block = state.block
    node = Node(op, [*inputs], [x.like(block) for x in outputs], attr, state.line, blocks)
    for x in node.outputs:
        x.node = node
    block.nodes.append(node)
    return node.outputs


def pure(op: str, *operands: Operand, dtype: DType | None = None, attr: Hashable = None) -> Var:
    """An elementwise op. The operands have one dtype, which Python's numbers take on."""
    if op in _MIRRORED:
        return pure(_MIRRORED[op], *operands[::-1])
    common = next((x.dtype for x in operands[op == "where" :] if isinstance(x, Var)), dtype or INT)
    xs = [x if isinstance(x, Var) else constant(x, common) for x in operands]
    dtype = dtype or (BOOL if op in _TESTS else common)
    if (simpler := _simplified(op, xs, dtype)) is not None:
        return simpler
    form = _affine(op, xs) if dtype == INT else None
    if form is not None and (number := bounds.value_of(form)) is not None:
        return constant(number)
    if form is not None and [*form.values()] == [1] and (alone := next(iter(form))):
        return alone
    key = frozenset(form.items()) if form else (op, dtype, attr, *xs)
    if (found := _known(key)) is None:
        with inside(_home(xs)):
            (found,) = emit(op, xs, [Var(dtype, None)], attr)
            state.known[state.block][key] = found
        found.form = form or found.form
        _note_bounds(op, xs, found)
    return found


def _known(key: Hashable) -> Var | None:
    return next(
        (state.known[x][key] for x in state.block.outwards() if key in state.known[x]), None
    )


def _home(inputs: Sequence[Var]) -> Block:
    """Just outside all the loops in which the inputs do not change."""
    depth, home = max(x.block.depth if x.block else 0 for x in inputs), state.block
    for block in state.block.outwards():
        if block.depth > depth and block.is_loop and block.parent:
            home = block.parent
    return home


def _affine(op: str, xs: list[Var]) -> Affine | None:
    form = None
    if op in ("add", "subtract"):
        form = bounds.combined(xs[0].form, xs[1].form, 1 if op == "add" else -1)
    elif op == "negative":
        form = bounds.combined({}, xs[0].form, -1)
    elif op == "multiply":
        for a, b in xs, xs[::-1]:
            form = form if a.constant is None else bounds.combined({}, b.form, int(a.constant))
    return form if form is None or all(abs(c) < _LARGEST_TERM for c in form.values()) else None


def _note_bounds(op: str, xs: list[Var], result: Var) -> None:
    if result.dtype != INT or xs[-1].dtype != INT:
        return
    is_natural = [bounds.is_at_least(x.form, 0) for x in xs]
    if op == "maximum":
        result.least = min(xs, key=lambda x: len(x.form)).form
    elif op == "minimum":
        result.least, result.greatest = {} if all(is_natural) else None, xs[-1].form
    elif op == "remainder" and bounds.is_at_least(xs[1].form, 1):
        result.least, result.greatest = {}, bounds.combined(xs[1].form, ONE.form, -1)
    elif op in ("multiply", "floor_divide") and all(is_natural):
        result.least, result.greatest = {}, xs[0].form if op == "floor_divide" else None


def _simplified(op: str, xs: list[Var], dtype: DType) -> Var | None:
    a, b = xs[0], xs[-1]
    if op == "where":
        if xs[1:] == [TRUE, FALSE]:
            return a
        return xs[1] if a is TRUE or xs[1] is b else b if a is FALSE else None
    if op == "cast" and a.dtype == dtype:
        return a
    if op != "depend" and all(x.constant is not None for x in xs):
        return _folded(op, xs, dtype)
    for x, other in (a, b), (b, a):
        if (op in ("multiply", "chain") and x.constant == 1) or (op == "sum" and x.constant == 0):
            return other
        if op == "chain" and x.constant is not None and np.isfinite(x.constant):
            return pure("multiply", x, other) if x.constant else x
        if op in ("bitwise_and", "bitwise_or") and x in (TRUE, FALSE):
            return other if (x is TRUE) == (op == "bitwise_and") else x
    return _decided(op, a, b) if a.dtype == INT and not a.is_pointer else None


def _folded(op: str, xs: list[Var], dtype: DType) -> Var:
    numbers = [np.array(x.constant, x.dtype) for x in xs]
    if op in ("cast", "stop"):
        return constant(numbers[0].item(), dtype)
    with np.errstate(all="ignore"):
        return constant(elementwise_ops()["add" if op == "sum" else op].kernel(*numbers), dtype)


def _decided(op: str, a: Var, b: Var) -> Var | None:
    """The result of comparing two integers, if their bounds tell."""
    if op in ("less", "less_equal"):
        gap = int(op == "less")
        return (
            TRUE if bounds.exceeds(b, a, gap) else FALSE if bounds.exceeds(a, b, 1 - gap) else None
        )
    if op in ("equal", "not_equal"):
        if a.form == b.form or bounds.exceeds(a, b, 1) or bounds.exceeds(b, a, 1):
            return TRUE if (a.form == b.form) == (op == "equal") else FALSE
    elif op in ("maximum", "minimum"):
        for x, y in (a, b), (b, a):
            if bounds.exceeds(x, y, 0):
                return x if op == "maximum" else y
    return None


add, subtract, multiply, where = (
    functools.partial(pure, op) for op in ("add", "subtract", "multiply", "where")
)
less, less_equal, equal = (functools.partial(pure, op) for op in ("less", "less_equal", "equal"))
maximum, minimum = functools.partial(pure, "maximum"), functools.partial(pure, "minimum")
both, either = functools.partial(pure, "bitwise_and"), functools.partial(pure, "bitwise_or")
invert = functools.partial(pure, "invert")


def cast(x: Var, dtype: DType) -> Var:
    return pure("cast", x, dtype=dtype)


def from_form(form: Affine) -> Var:
    terms = (multiply(x or ONE, coefficient) for x, coefficient in form.items())
    return functools.reduce(add, terms, ZERO)


def load(pointer: Var, index: Var, attr: Hashable = None) -> Var:
    key = "load", pointer, index, attr
    if (found := _known(key) if pointer.is_input else _just_loaded(pointer, index)) is None:
        (found,) = emit("load", [pointer, index], [Var(pointer.dtype, None)], attr)
        state.known[state.block][key] = found
    return found


def _just_loaded(*place: Var) -> Var | None:
    """What this block has read from a place, if nothing can have been written since."""
    for node in itertools.islice(reversed(state.block.nodes), _LOOK_BACK):
        if node.op == "load" and (*node.inputs,) == place:
            return node.outputs[0]
        if node.op in IMPURE_OPS and node.op not in ("load", "check"):
            break
    return None


def store(pointer: Var, index: Var, x: Var, op: str = "store") -> None:
    assert x.dtype == pointer.dtype
    emit(op, [pointer, index, x])


def allocate(count: Var, dtype: DType, is_zeroed: bool = False) -> Var:
    return emit("allocate", [count], [Var(dtype, None, is_pointer=True)], Buffers(is_zeroed))[0]


def check(condition: Var, failure: Failure, *details: Var) -> None:
    key = "check", condition
    if condition is not TRUE and not _known(key):
        emit("check", [condition, *details], attr=failure)
        state.known[state.block][key] = condition


def loop_body(count: Var, carried: Sequence[Var]) -> Block:
    body = Block(state.block, is_loop=True)
    index = Var(INT, body)
    index.least, index.greatest = {}, bounds.combined(count.form, ONE.form, -1)
    body.parameters = [index, *[x.like(body) for x in carried]]
    return body


def close_loop(count: Var, initial: Sequence[Var], body: Block, attr: Hashable = None) -> list[Var]:
    return emit("loop", [count, *initial], [count, *initial], attr, (body,))


def loop(
    count: Var, turn: Callable[..., Sequence[Var] | None], *initial: Var, attr: Hashable = None
) -> list[Var]:
    """Runs `carried = turn(index, *carried)` so many times."""
    with inside(loop_body(count, initial)) as body:
        body.results = [TRUE, *(turn(*body.parameters) or ())]
    return close_loop(count, initial, body, attr)[1:]


def close_branch(condition: Var, blocks: tuple[Block, ...]) -> list[Var]:
    nodes = [node for block in blocks for node in block.nodes]
    is_light = len(nodes) <= _SELECTED_NODES and all(node.op in CHEAP_OPS for node in nodes)
    if not is_light or any(x.is_pointer for x in blocks[0].results):
        return emit("if", [condition], blocks[0].results, None, blocks)
    new: dict[Var, Var] = {}
    for node in nodes:
        new[node.outputs[0]] = repeat(node, [new.get(x, x) for x in node.inputs])[0]
    pairs = zip(*[[new.get(x, x) for x in block.results] for block in blocks])
    return [where(condition, a, b) for a, b in pairs]


def branch(condition: Var, *sides: Callable[[], Sequence[Var] | None]) -> list[Var]:
    """The results of the first function if the condition holds, and else of any second one."""
    sides = (*sides, lambda: None)[:2]
    if condition.constant is not None:
        return [*(sides[condition is FALSE]() or ())]
    blocks = Block(state.block), Block(state.block)
    for block, side in zip(blocks, sides):
        with inside(block):
            block.results = [*(side() or ())]
    return close_branch(condition, blocks)


def repeat(node: Node, inputs: Sequence[Var]) -> list[Var]:
    """A node that has no blocks, again with other inputs."""
    state.line = node.line
    if node.op == "load":
        return [load(inputs[0], inputs[1], node.attr)]
    if node.op in IMPURE_OPS:
        return emit(node.op, inputs, node.outputs, node.attr)
    return [pure(node.op, *inputs, dtype=node.outputs[0].dtype, attr=node.attr)]
