"""Kernels that steer a program through a loop, and one that is a whole loop of tiny launches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from tape.kernels.codegen import gather, loop as nests, memory
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    builder,
    call,
    constant,
    kernel,
    loop,
    select,
    when,
)
from tape.kernels.codegen.words import invoke, write
from tape.kernels.plan.turns import Launch

_FACTORIES: dict[str, Callable[..., Any]] = {
    "loop.nest": nests.nest,
    "gather.offsets": gather.offsets,
    "gather.rows": gather.rows,
}


def enter() -> Callable[..., int]:
    """Sets the counter and the cursors, and skips the loop if it has no turn to make."""

    @kernel
    def emit(operands: Lanes, params: Lanes, registers: Lanes) -> Lanes:
        counter, length, has_flag, most, cursors, backwards = memory.words(params, 6)
        first, starts = registers + (counter + 1) * 8, operands + 8
        write(first, -1, count := _count(operands, most))
        with loop(0, cursors) as i:
            memory.store(first + i * 8, memory.word(starts, i))
        with loop(0, backwards) as i:
            last_row = memory.word(first, i) - (count - 1) * memory.word(params, 6 + i)
            memory.store(first + i * 8, last_row)
        return select(_goes_on(count, has_flag, starts + cursors * 8), constant(0), length)

    return emit


def repeat() -> Callable[..., int]:
    """Moves the cursors on, and goes back for another turn if there is one."""

    @kernel
    def emit(operands: Lanes, params: Lanes, registers: Lanes) -> Lanes:
        counter, length, has_flag, period, pairs, walkers = memory.words(params, 6)
        first = registers + counter * 8
        write(first, 0, left := memory.word(first, 0) - 1)
        with loop(1, walkers + 1) as i:
            memory.store(first + i * 8, memory.word(first, i) + memory.word(params, 5 + i))
        with loop(0, pairs) as i:
            a, b = memory.words(pair := first + (1 + walkers + 2 * i) * 8, 2)
            write(pair, 0, b)
            write(pair, 1, a)
        jump = select(_goes_on(left, has_flag, operands), -length, 0)
        return select(_is_interrupted(left, period), 1, jump)

    return emit


def skip() -> Callable[..., int]:
    """Skips some steps unless a bool is as expected."""

    @kernel
    def emit(operands: Lanes, params: Lanes, registers: Lanes) -> Lanes:
        length, expected = memory.words(params, 2)
        flag = memory.load(memory.word(operands, 0), np.bool_).astype(np.int64)
        return select(flag == expected, constant(0), length)

    return emit


def fused(
    launches: Sequence[Launch], walkers: int, pair_sizes: Sequence[int], flag: int | None
) -> Callable[..., int]:
    """The operands are the limit and the first address of each buffer, with the cursors first. The
    params are the count, the period, the direction and the strides, and then the params and the
    kernel of each launch whose own are not fixed."""

    @kernel
    def emit(operands: Lanes, params: Lanes, task: Lanes) -> Lanes:
        most, period, reverse, *strides = memory.words(params, 3 + walkers)
        count = _count(operands, most)
        pairs = [(walkers + 2 * i, walkers + 2 * i + 1) for i in range(len(pair_sizes))]
        used = {number for launch in launches for number, _ in launch.operands}
        last = max([*used, -1 if flag is None else flag, walkers + 2 * len(pairs) - 1])
        homes = memory.words(operands + 8, last + 1)
        homes[:walkers] = [x - reverse * (count - 1) * stride for x, stride in zip(homes, strides)]
        # A scalar carry lies on the stack and stays there, so that LLVM can keep it in a register.
        scalars = {pair: np.dtype(f"u{n}") for pair, n in zip(pairs, pair_sizes) if n in (1, 4, 8)}
        starts = [*homes]
        for (carry, new), word in scalars.items():
            starts[carry], starts[new] = memory.on_stack(8), memory.on_stack(8)
            memory.store(starts[carry], memory.load(homes[carry], word))
        addresses, left, status = [*map(Cell, starts)], Cell(count), Cell(constant(1))
        test, turn, done, end = (builder().append_basic_block() for _ in range(4))

        def fail_if(condition: Lanes) -> None:
            with when(condition, likely=False):
                builder().branch(end)

        builder().branch(test)
        builder().position_at_end(test)
        goes_on = left.value > 0
        if flag is not None:
            goes_on &= memory.load(addresses[flag].value, np.bool_)
        builder().cbranch(goes_on.value, turn, done)

        builder().position_at_end(turn)
        given = params + 8 * (3 + walkers)
        for launch in launches:
            places = [addresses[number].value + offset for number, offset in launch.operands]
            result = _launched(launch, places, given)
            if launch.can_fail:
                fail_if(result.astype(np.bool_))
            given += 8 * (launch.params + 1 if isinstance(launch.params, int) else 0)
        for address, stride in zip(addresses, strides):
            address.value += stride
        for a, b in pairs:
            if (a, b) in scalars:
                memory.store(starts[a], memory.load(starts[b], scalars[a, b]))
            else:
                addresses[a].value, addresses[b].value = addresses[b].value, addresses[a].value
        left.value -= 1
        fail_if(_is_interrupted(left.value, period))
        builder().branch(test)

        builder().position_at_end(done)
        for (carry, new), size in zip(pairs, pair_sizes):
            if (carry, new) in scalars:
                memory.store(homes[carry], memory.load(starts[carry], scalars[carry, new]))
                continue
            with loop(0, size) as i:
                memory.store(homes[carry] + i, memory.load(addresses[carry].value + i, np.uint8))
        status.value = constant(0)
        builder().branch(end)
        builder().position_at_end(end)
        return status.value

    return emit


def _launched(launch: Launch, operands: list[Lanes], given: Lanes) -> Any:
    if not launch.origin:
        assert isinstance(launch.params, int)
        table = memory.on_stack(8 * len(operands))
        for place, address in enumerate(operands):
            write(table, place, address)
        return invoke(memory.word(given, launch.params), table, given, constant(0))
    factory, settings = launch.origin
    params = given if isinstance(launch.params, int) else [*map(constant, launch.params)]
    # A nest reads the address of its stash whether it has one or not.
    return _FACTORIES[factory](*settings).emit([*operands, constant(0)], params, constant(0))


def _count(operands: Lanes, most: Lanes) -> Lanes:
    limit = memory.word(memory.word(operands, 0), 0)
    return select(limit < most, limit, most)


def _goes_on(left: Lanes, has_flag: Lanes, operand: Lanes) -> Lanes:
    result = Cell(left > 0)
    with when(has_flag != 0):
        result.value &= memory.load(memory.word(operand, 0), np.bool_)
    return result.value


def _is_interrupted(left: Lanes, period: Lanes) -> Lanes:
    """Runs Python's signal handlers now and then, and says whether one has raised."""
    result, word = Cell(constant(False, np.bool_)), ir.IntType(32)
    with when(((left & period) == 0) & (left > 0), likely=False):
        state = call("PyGILState_Ensure", word)
        result.value = Lanes(call("PyErr_CheckSignals", word), np.int32) != 0
        call("PyGILState_Release", ir.VoidType(), state)
    return result.value
