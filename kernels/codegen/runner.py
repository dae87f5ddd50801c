"""The native loop that runs a program's table, as a function that Python calls directly."""

from collections.abc import Callable

from tape.kernels.codegen import memory
from tape.kernels.codegen.lanes import staged
from tape.kernels.codegen.words import c_function, invoke, read, write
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

_call = c_function("PyObject_CallNoArgs", 1)
_check_signals = c_function("PyErr_CheckSignals", 0)
_decref = c_function("Py_DecRef", 1)
_free = c_function("PyMem_Free", 1)
_integer = c_function("PyLong_FromSsize_t", 1)
_malloc = c_function("PyMem_Malloc", 1)
_new_tuple = c_function("PyTuple_New", 1)
_no_memory = c_function("PyErr_NoMemory", 0)
_raised = c_function("PyErr_Occurred", 0)
_release_gil = c_function("PyEval_SaveThread", 0)
_restore_gil = c_function("PyEval_RestoreThread", 1)
_set_item = c_function("PyTuple_SetItem", 3)
_tuple_item = c_function("PyTuple_GetItem", 2)

_operands_on_stack = staged(lambda: memory.on_stack(8 * MAX_OPERANDS))
_job_on_stack = staged(lambda: memory.on_stack(8 * 3))


def runner() -> Callable[[int, int, int], int]:
    """Allocates, runs the steps, and returns the outputs, or else where a failed step ends."""

    def run(state: int, arguments: int, count: int) -> int:
        table = read(_tuple_item(state, 0), _DATA)
        outputs, wanted = read(table, OUTPUT_COUNT), read(table, ALLOCATOR_COUNT)
        register_count = read(table, REGISTER_COUNT)
        # The address in each slot (arguments, new arrays and registers), then those new arrays.
        bases = _malloc(8 * (count + 2 * wanted + register_count))
        if not bases:
            return _no_memory()
        registers = bases + 8 * (count + wanted)
        arrays = registers + 8 * register_count
        i = 0
        while i < register_count:
            write(registers, i, read(table, ALLOCATORS + wanted + i))
            i += 1
        i = 0
        while i < count:
            write(bases, i, read(read(arguments, i), _DATA))
            i += 1
        made = 0
        while made < wanted:
            array = _call(read(table, ALLOCATORS + made))
            if not array:
                break
            write(arrays, made, array)
            address = read(array, _DATA)
            write(bases, count + made, address if made < outputs else -(-address & -ALIGNMENT))
            made += 1

        result = returned = 0
        if made == wanted:
            thread = _release_gil() if read(table, RELEASES_GIL) else 0
            operands, job, pool = _operands_on_stack(), _job_on_stack(), read(table, POOL)
            at, end, failed = read(table, FIRST_STEP), read(table, END), 0
            while at < end and not failed:
                launch = table + 8 * read(table, at)
                kernel, tasks, params = (
                    read(launch, KERNEL),
                    read(launch, TASKS),
                    launch + 8 * PARAMS,
                )
                operand_count, i = read(launch, OPERAND_COUNT), 0
                while i < operand_count:
                    word = read(table, at + 1 + i)
                    write(operands, i, read(bases, word & _SLOT_MASK) + (word >> SLOT_BITS))
                    i += 1
                failed = -1
                if tasks == STEERS:
                    jump = invoke(kernel, operands, params, registers)
                    at, failed = at + (jump >> 3), jump & 1
                elif tasks > 1 and read(pool, DISTRIBUTE):
                    write(job, 0, kernel)
                    write(job, 1, operands)
                    write(job, 2, params)
                    failed = invoke(read(pool, DISTRIBUTE), pool, job, tasks)
                if failed < 0:
                    failed = i = 0
                    while i < tasks:
                        failed |= invoke(kernel, operands, params, i)
                        i += 1
                at += 1 + operand_count
            if thread:
                _restore_gil(thread)

            # Ctrl-C is raised here, or it would be lost in the callback that frees the scratch.
            if (failed and _raised()) or (thread and _check_signals() & 1):
                result = 0
            elif failed:
                result = _integer(at - read(table, FIRST_STEP))
            elif outputs == 1:
                result, returned = read(arrays, 0), 1
            else:
                result = _new_tuple(outputs)
                while result and returned < outputs:
                    _set_item(result, returned, read(arrays, returned))
                    returned += 1
        while returned < made:
            _decref(read(arrays, returned))
            returned += 1
        _free(bases)
        return result

    return run
