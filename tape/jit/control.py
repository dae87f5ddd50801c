"""`scan`, `fori_loop`, `while_loop` and `cond`.

Each means the Python in its docstring, and eagerly it is just that. In a trace, or where `vmap`
gives the examples different ways to go, it becomes one op instead.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import numpy as np

from tape.autodiff.arguments import as_leaf, differentiable
from tape.autodiff.checkpoints import checkpoint as checkpointed
from tape.autodiff.vmap.interpreter import Mapped
from tape.compiler.loop import COUNT, Form
from tape.core import trees
from tape.core.errors import ArgumentError, DTypeError, ShapeError, TraceError
from tape.core.execute import apply
from tape.core.location import locate, warn
from tape.core.scope import local
from tape.core.spec import as_shape
from tape.core.tensor import Tensor, TensorLike, Tensors, from_array, operand, snapshot
from tape.jit.cache import TraceWarning
from tape.jit.captures.search import Untraceable
from tape.jit.carries import BETWEEN_BRANCHES, Tree, is_weak, own
from tape.jit.staging import Staged, Turn, block_size, stage_cond, stage_loop
from tape.kernels.runtime.layout import Layout
from tape.ops.basic.casts import asarray, astype
from tape.ops.basic.shapes import reshape, stack
from tape.ops.basic.slicing import SLICE


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: object,
    xs: object = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each row `x` of `xs`, and gives the last carry and the
    stacked `y`. All may be trees. Without `xs`, `length` is the number of turns.

    With `checkpoint`, a gradient keeps about the square root of the turns, and runs them twice.
    `unroll` is accepted as in JAX, and has no effect.
    """
    f, state = differentiable("scan", f), Tree("carry", init)
    leaves, rows = trees.flatten(xs)
    scanned = [snapshot(as_leaf(x, "xs", rows, index)) for index, x in enumerate(leaves)]
    outputs: list[Tree] = []

    def turn(carries: list[Tensor], row: Tensors) -> tuple[list[Tensor], Tensors]:
        ys: list[Tensor] = []

        def body(carry: object) -> object:
            result = f(carry, rows.unflatten(row))
            if not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError("the function of scan must return a pair: (carry, y)")
            if not outputs:
                outputs.append(Tree("y", result[1]))
            ys.extend(outputs[0].leaves(result[1]))
            return result[0]

        return state.step(carries, body), ys

    form = Form(0, 0, _length(scanned, rows, length), bool(reverse))
    results = _scan("scan", turn, [f], state.leaves(init), scanned, form, checkpoint)
    count = state.structure.num_leaves
    return state.result(results[:count]), outputs[0].result(results[count:])


def fori_loop(
    lower: SupportsIndex,
    upper: SupportsIndex,
    body_fun: Callable[[Any, Any], object],
    init_val: object,
    *,
    unroll: int | bool | None = None,
) -> Any:
    """Runs `carry = body_fun(i, carry)` for `i` from `lower` up to `upper`, and gives the last.

    `i` is a tensor, and the bounds may be. `unroll` is accepted as in JAX, and has no effect.
    """
    body, state = differentiable("fori_loop", body_fun), Tree("carry", init_val)
    start, stop = _bound(lower), _bound(upper)

    def turn(carries: list[Tensor], _: Tensors) -> tuple[list[Tensor], Tensors]:
        i = carries.pop(0)
        return [own(i) + 1, *state.step(carries, functools.partial(body, own(i)))], []

    carries = [own(operand(start)), *state.leaves(init_val)]
    if isinstance(start, Tensor) or isinstance(stop, Tensor):
        results = _while("fori_loop", lambda carries: carries[0] < stop, turn, [body], carries)
    elif stop > start:
        results = _scan(
            "fori_loop", turn, [body], carries, [], Form(0, 0, stop - start), start=start
        )
    else:
        results = carries
    return state.result(results[1:])


def while_loop(
    cond_fun: Callable[[Any], TensorLike], body_fun: Callable[[Any], object], init_val: object
) -> Any:
    """Runs `carry = body_fun(carry)` while `cond_fun(carry)` is true, and gives the last."""
    functions = test, body = [differentiable("while_loop", f) for f in (cond_fun, body_fun)]
    state = Tree("carry", init_val)

    def turn(carries: list[Tensor], _: Tensors) -> tuple[list[Tensor], Tensors]:
        return state.step(carries, body), []

    starts = state.leaves(init_val)
    return state.result(_while("while_loop", lambda x: test(state(x)), turn, functions, starts))


def cond(
    pred: TensorLike,
    true_fun: Callable[..., object],
    false_fun: Callable[..., object],
    *operands: object,
) -> Any:
    """Gives `true_fun(*operands)` if `pred` is true, and otherwise `false_fun(*operands)`."""
    functions = [differentiable("cond", f) for f in (true_fun, false_fun)]
    arguments, predicate = Tree("operands", operands), _predicate("cond", pred)
    given, results = arguments.leaves(operands), list[Tree]()

    def branch(function: Callable[..., object]) -> Tensors:
        result = function(*arguments(given))
        if not results:
            results.append(Tree("result", result, BETWEEN_BRANCHES))
        return results[0].leaves(result)

    def match(yes: Sequence[Layout], no: Tensors) -> Tensors:
        for a, b in zip(yes, [x._layout for x in no]):
            if a.dtype != b.dtype and a.dtype.kind in "iu" and b.dtype.kind in "iu":  # one may wrap
                raise DTypeError(BETWEEN_BRANCHES.format("a result", "dtype", a.dtype, b.dtype))
        return results[0].matched(yes, no)

    def stage() -> Staged:
        return stage_cond(predicate, branch, functions, match)

    def in_python() -> Tensors:
        results.clear()
        return branch(functions[not predicate])

    if not isinstance(pred, Tensor | np.ndarray):
        leaves = in_python()
    else:
        leaves = _run("cond", stage, in_python, is_needed=type(predicate._data) is Mapped)
    return results[0](leaves)


def _run(
    name: str, stage: Callable[[], Staged], in_python: Callable[[], Tensors], is_needed: bool
) -> Tensors:
    """As one op where that is needed or is being traced, and if it can be one."""
    scope = local.scope
    if not is_needed and not (scope.tracer and scope.rules is None):
        return in_python()
    try:
        staged = stage()
    except Untraceable as reason:
        problem, stop, advice = str(reason).partition(". ")
        problem = f"{problem} ({locate(reason.site)}){stop}{advice}"
        if is_needed:
            raise TraceError(f"{name} must trace its function here, but {problem}") from None
    except Exception as error:
        if is_needed:
            raise
        problem = f"tracing it failed: {error}"  # as Python will too, if it comes to that
    else:
        return staged()
    results = in_python()
    warn(
        f"{name} is traced as plain Python, and so compiles slowly, because {problem}", TraceWarning
    )
    return results


def _scan(
    name: str,
    turn: Turn,
    functions: Sequence[object],
    carries: list[Tensor],
    scanned: Tensors,
    form: Form,
    in_blocks: bool = False,
    start: int | None = None,
) -> Tensors:
    def block(rows: range, carries: list[Tensor]) -> tuple[list[Tensor], list[Tensors]]:
        outputs = []
        for i in rows:
            carries, row = turn(carries, [apply(SLICE, x, key=(i,)) for x in scanned])
            outputs.append(row)
        return carries, outputs

    def in_python() -> Tensors:
        assert form.length
        order = -1 if form.reverse else 1
        rows, size = (
            range(form.length)[::order],
            block_size(form.length) if in_blocks else form.length,
        )
        state, outputs = carries, []
        for first in range(0, form.length, size):
            run = functools.partial(block, rows[first : first + size], state)
            state, more = (checkpointed(run) if in_blocks else run)()
            outputs += more
        return [*state, *[_stacked(rows, order) for rows in zip(*outputs)]]

    stage = functools.partial(stage_loop, turn, functions, carries, scanned, form, in_blocks, start)
    return _run(
        name, stage, in_python, is_needed=form.length == 0
    )  # only a trace knows shapes then


def _stacked(rows: Tensors, order: int) -> Tensor:
    """A first row that came from Python's numbers takes the dtype that the turns settle on."""
    last = rows[-1].dtype
    return stack([x if x.dtype == last else astype(x, last) for x in rows[::order]])


def _while(
    name: str,
    test: Callable[[Tensors], TensorLike],
    turn: Turn,
    functions: Sequence[object],
    carries: list[Tensor],
) -> Tensors:
    goes_on = _predicate(name, test(carries))

    def counted(state: list[Tensor], _: Tensors) -> tuple[list[Tensor], Tensors]:
        new, _ = turn(state[COUNT + 1 :], [])
        return [_predicate(name, test(new)), state[COUNT] + 1, *new], []

    def stage() -> Staged:
        state = [goes_on, from_array(np.array(0)), *carries]
        staged = stage_loop(counted, functions, state, [], Form(0, 0, None))
        return lambda: staged()[COUNT + 1 :]

    def in_python() -> Tensors:
        nonlocal carries, goes_on
        while type(goes_on._data) is not Mapped:
            if not goes_on:
                return carries
            carries, _ = turn(carries, [])
            goes_on = _predicate(name, test(carries))
        return _run(name, stage, in_python, is_needed=True)

    return _run(name, stage, in_python, is_needed=False)


def _predicate(name: str, value: TensorLike) -> Tensor:
    x = asarray(value)
    if x.size != 1:
        raise ShapeError(f"the condition of {name} must be one bool, not {x._layout}")
    return astype(reshape(x, ()) if x.ndim else x, bool, copy=False)


def _bound(x: SupportsIndex) -> int | Tensor:
    if isinstance(x, int | np.integer):
        return as_shape([x])[0]
    tensor = x if isinstance(x, Tensor) and is_weak(x) else asarray(x)
    if tensor.ndim or tensor.dtype.kind not in "iu":
        raise DTypeError(f"a bound of fori_loop must be one integer, not {tensor._layout}")
    return own(tensor)


def _length(scanned: Tensors, structure: trees.Structure, length: int | None) -> int:
    lengths = {} if length is None else {as_shape([length])[0]: "length"}
    for index, x in enumerate(scanned):
        name = trees.leaf_name("xs", structure, index)
        if not x.ndim:
            raise ShapeError(f"scan goes along the first axis, and {name} has none")
        lengths.setdefault(x.shape[0], name)
    if not lengths:
        raise ArgumentError("scan needs xs, or a length")
    if len(lengths) > 1 or min(lengths) < 0:
        listed = " and ".join(f"{size} for {name}" for size, name in lengths.items())
        raise ShapeError(f"scan needs one length that is not negative, but has {listed}")
    return next(iter(lengths))
