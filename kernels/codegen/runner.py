"""The native loop that runs a program's table, as a function that Python calls directly."""

from collections.abc import Callable

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import Cell, Lanes, as_long_as, constant, kernel, loop, select, when
from tape.kernels.codegen.words import c_call, invoke, read, write
from tape.kernels.runtime.buffers import ALIGNMENT
from tape.kernels.runtime.program import (
    ALLOCATOR_COUNT,
    ALLOCATORS,
    END,
    FIRST_STEP,
    KERNEL,
    MAX_OPERANDS,
    OPERAND_COUNT,
    OUTPUT_COUNT,
    PARAMS,
    POOL,
    REGISTER_COUNT,
    RELEASES_GIL,
    SLOT_BITS,
    STEERS,
    TASKS,
)
from tape.kernels.runtime.threads import DISTRIBUTE

_DATA = object.__basicsize__ // 8  # an ndarray's first field, which NumPy's ABI fixes
_SLOT_MASK = (1 << SLOT_BITS) - 1


def runner() -> Callable[..., int]:
    """Allocates, runs the steps, and returns the outputs, or else where a failed step ends."""

    @kernel
    def run(state: Lanes, arguments: Lanes, count: Lanes) -> Lanes:
        table = read(c_call("PyTuple_GetItem", state, 0), _DATA)
        wanted, register_count = read(table, ALLOCATOR_COUNT), read(table, REGISTER_COUNT)
        # The address in each slot (arguments, new arrays and registers), then those new arrays.
        bases = c_call("PyMem_Malloc", 8 * (count + 2 * wanted + register_count))
        registers = bases + 8 * (count + wanted)
        arrays, result = registers + 8 * register_count, Cell(constant(0))
        with when(bases == 0):
            c_call("PyErr_NoMemory")
        with when(bases != 0):
            with loop(0, count) as i:
                write(bases, i, read(read(arguments, i), _DATA))
            with loop(0, register_count) as i:
                write(registers, i, read(table, ALLOCATORS + wanted + i))
            made, returned = _allocate(table, arrays, bases + 8 * count), Cell(constant(0))
            with when(made == wanted):
                result.value = _run(table, bases, registers, arrays, returned)
            with loop(returned.value, made) as i:
                c_call("Py_DecRef", read(arrays, i))
            c_call("PyMem_Free", bases)
        return result.value

    return run


def _allocate(table: Lanes, arrays: Lanes, addresses: Lanes) -> Lanes:
    """Calls the allocators until one raises, and says how many have not."""
    made, wanted = Cell(constant(0)), Cell(read(table, ALLOCATOR_COUNT))
    with as_long_as(lambda: made.value < wanted.value):
        i = made.value
        array = c_call("PyObject_CallNoArgs", read(table, ALLOCATORS + i))
        wanted.value = select(array != 0, wanted.value, 0)
        with when(array != 0):
            write(arrays, i, array)
            address, is_output = read(array, _DATA), i < read(table, OUTPUT_COUNT)
            write(addresses, i, select(is_output, address, -(-address & -ALIGNMENT)))
            made.value += 1
    return made.value


def _run(table: Lanes, bases: Lanes, registers: Lanes, arrays: Lanes, returned: Cell) -> Lanes:
    """The call's result, or 0 if it has raised. It counts the arrays that the result takes."""
    thread, result, raised = (Cell(constant(0)) for _ in range(3))
    with when(read(table, RELEASES_GIL) != 0):
        thread.value = c_call("PyEval_SaveThread")
    at, failed = Cell(read(table, FIRST_STEP)), Cell(constant(0))
    with as_long_as(lambda: (at.value < read(table, END)) & (failed.value == 0)):
        _step(table, bases, registers, at, failed)
    with when(thread.value != 0):
        c_call("PyEval_RestoreThread", thread.value)
    with when(failed.value != 0):
        raised.value = c_call("PyErr_Occurred")
    # Ctrl-C is raised here, or it would be lost in the callback that frees the scratch.
    with when((thread.value != 0) & (raised.value == 0)):
        raised.value = c_call("PyErr_CheckSignals") & 1

    outputs, succeeded = read(table, OUTPUT_COUNT), (failed.value | raised.value) == 0
    with when((failed.value != 0) & (raised.value == 0)):
        result.value = c_call("PyLong_FromSsize_t", at.value - read(table, FIRST_STEP))
    with when(succeeded & (outputs == 1)):
        result.value, returned.value = read(arrays, 0), outputs
    with when(succeeded & (outputs != 1)):
        result.value = c_call("PyTuple_New", outputs)
        returned.value = select(result.value != 0, outputs, 0)
        with loop(0, returned.value) as i:
            c_call("PyTuple_SetItem", result.value, i, read(arrays, i))
    return result.value


def _step(table: Lanes, bases: Lanes, registers: Lanes, at: Cell, failed: Cell) -> None:
    """Runs the step that starts at a word of the table, and moves on to the next."""
    launch, pool = table + 8 * read(table, at.value), read(table, POOL)
    function, tasks, count = (read(launch, field) for field in (KERNEL, TASKS, OPERAND_COUNT))
    operands, params = memory.on_stack(8 * MAX_OPERANDS), launch + 8 * PARAMS
    with loop(0, count) as i:
        word = read(table, at.value + 1 + i)
        write(operands, i, read(bases, word & _SLOT_MASK) + (word >> SLOT_BITS))
    at.value += 1 + count
    failed.value = constant(-1)
    with when(tasks == STEERS):
        jump = invoke(function, operands, params, registers)
        at.value, failed.value = at.value + (jump >> 3), jump & 1
    with when(tasks > 1), when(read(pool, DISTRIBUTE) != 0):
        job = memory.on_stack(8 * 3)
        for place, value in enumerate((function, operands, params)):
            write(job, place, value)
        failed.value = invoke(read(pool, DISTRIBUTE), pool, job, tasks)
    with when(failed.value < 0):
        failed.value = constant(0)
        with loop(0, tasks) as task:
            failed.value |= invoke(function, operands, params, task)
