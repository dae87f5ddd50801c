"""Plans a matrix product as one call of cuBLAS, after copying any operand that it cannot read."""

import math

from tape.kernels.cuda.gpu import Matrices
from tape.kernels.cuda.loops import Axis, merged
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.plan import loops, matmul
from tape.kernels.plan.bfloat16 import is_bfloat16, widen
from tape.kernels.runtime.layout import Shape, broadcast_strides
from tape.kernels.runtime.program import Ref


@matmul.matmul.register(GpuProgram)
def multiply(program: GpuProgram, a: Ref, b: Ref, out: Ref, addend: Ref | None = None) -> None:
    """out = a @ b + addend, with any strides."""
    shape, dtype, k = out.layout.shape, out.layout.dtype, a.layout.shape[-1]
    if not out.layout.size:
        return
    if is_bfloat16(b.layout.dtype):
        widen(program, b, wide := program.scratch(b.layout.shape, dtype))
        b = wide
    stack = _as_stack(out, shape[:-2])
    fits = stack and not program.moves(out) and _is_by_rows(stack)
    result = out if fits else program.scratch(shape, dtype)
    if addend:
        loops.copy(program, addend, result)
    elif not k:
        loops.fill(program, 0, result)
    if k:
        _launch(program, a, b, result, adds=addend is not None)
    loops.copy(program, result, out)


def _launch(program: GpuProgram, a: Ref, b: Ref, out: Ref, adds: bool) -> None:
    batch = out.layout.shape[:-2]
    (a, a_is_flipped), (b, b_is_flipped) = (_factor(program, x, batch) for x in (a, b))
    c = _as_stack(out, batch)
    assert c
    if b.layout.shape[0] == 1 < a.layout.shape[0] and not a_is_flipped:
        tall_a, tall_c = _as_one_matrix(a), _as_one_matrix(c)
        if tall_a and tall_c:
            a, c = tall_a, tall_c
    sizes = *c.layout.shape, a.layout.shape[1 if a_is_flipped else 2]
    left, right = _described(a, a_is_flipped), _described(b, b_is_flipped)
    launch = program.gpu.product(c.layout.dtype, sizes, left, right, _described(c, False), adds)
    program.add(lambda entries, addresses: launch(*addresses), [a, b, c])


def _factor(program: GpuProgram, x: Ref, batch: Shape) -> tuple[Ref, bool]:
    """A stack with contiguous rows, and whether those are the factor's columns."""
    dtype = x.layout.dtype
    stack = _as_stack(x, batch) or _as_stack(
        loops.dense(program, x, (*batch, *x.layout.shape[-2:]), dtype), batch
    )
    assert stack
    flipped = transposed(stack)
    if is_flipped := not _is_by_rows(stack) and _is_by_rows(flipped):
        stack = flipped
    if _is_by_rows(stack) and not program.moves(stack):
        return stack, is_flipped
    if not (copy := program.staged.get(stack)):
        loops.copy(program, stack, copy := program.scratch(stack.layout.shape, dtype))
        if program.is_input(stack):  # which no launch changes
            program.staged[stack] = copy
    return copy, is_flipped


def transposed(stack: Ref) -> Ref:
    (count, rows, columns), (step, down, across) = stack.layout.shape, stack.layout.strides
    return stack.view((count, columns, rows), (step, across, down))


def _stride_of_all(sizes: Shape, strides: Shape) -> int | None:
    """The stride of one axis that stands for several, if there is one."""
    axes = merged(Axis(size, (stride,)) for size, stride in zip(sizes, strides))
    return None if axes[1:] else sum(axis.strides[0] for axis in axes)


def _as_stack(x: Ref, batch: Shape) -> Ref | None:
    """With one leading axis, whose size is 1 if the batch shares a matrix."""
    *_, rows, columns = x.layout.shape
    strides = broadcast_strides(x.layout, (*batch, rows, columns))
    if (step := _stride_of_all(batch, strides[:-2])) is None:
        return None
    return x.view((math.prod(batch) if step else 1, rows, columns), (step, *strides[-2:]))


def _as_one_matrix(stack: Ref) -> Ref | None:
    (count, rows, columns), strides = stack.layout.shape, stack.layout.strides
    if (step := _stride_of_all((count, rows), strides[:2])) is None:
        return None
    tall = stack.view((1, count * rows, columns), (0, step, strides[2]))
    return tall if _is_by_rows(tall) else None


def _is_by_rows(stack: Ref) -> bool:
    (_, rows, columns), (step, down, across) = stack.layout.shape, stack.layout.strides
    size = stack.layout.dtype.itemsize
    return (columns == 1 or across == size) and (rows == 1 or down >= columns * size) and step >= 0


def _described(stack: Ref, is_flipped: bool) -> Matrices:
    step, down, _ = (stride // stack.layout.dtype.itemsize for stride in stack.layout.strides)
    return Matrices(is_flipped, down or stack.layout.shape[2], step)
