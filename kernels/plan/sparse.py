"""Plans products with a matrix in compressed rows: `values`, `indices` and `indptr`.

The kernels trust the indices, which a `Pattern` has checked. Dense operands are matrices.
"""

from tape.kernels.plan import loops
from tape.kernels.runtime import cache, threads
from tape.kernels.runtime.layout import DType
from tape.kernels.runtime.program import Program, Ref

_GRAIN = 20_000  # products of two numbers


def multiply(
    program: Program, values: Ref, x: Ref, indices: Ref, indptr: Ref, out: Ref, transpose: bool
) -> None:
    """out = A @ x, or A.T @ x."""
    (length, width), dtype = out.layout.shape, out.layout.dtype
    if not out.layout.size:
        return
    values, x = _dense(program, values, dtype), _dense(program, x, dtype)
    tasks = threads.share(values.layout.size * width, _GRAIN)
    if not transpose:
        _launch(program, "gathered", [indices, indptr, values, x, out], [width], tasks)
        return
    # Any task may add to any row, so each but the first has a result of its own to add to.
    tasks = max(1, min(tasks, values.layout.size // (2 * length)))
    others = program.scratch((tasks - 1, length, width), dtype)
    operands = [indices, indptr, values, x, out, others]
    _launch(program, "scattered", operands, [width, out.layout.size], tasks)
    for task in range(tasks - 1):
        part = others.view(out.layout.shape, out.layout.strides, task * out.layout.nbytes)
        loops.add_into(program, part, out)


def sample(program: Program, a: Ref, b: Ref, indices: Ref, indptr: Ref, out: Ref) -> None:
    """out = the stored elements of a @ b.T."""
    width, dtype = a.layout.shape[1], out.layout.dtype
    operands = [indices, indptr, out, _dense(program, a, dtype), _dense(program, b, dtype)]
    _launch(program, "sampled", operands, [width], threads.share(out.layout.size * width, _GRAIN))


def _dense(program: Program, x: Ref, dtype: DType) -> Ref:
    return loops.dense(program, x, x.layout.shape, dtype)


def _launch(program: Program, name: str, refs: list[Ref], params: list[int], tasks: int) -> None:
    indices, indptr, values = (x.layout for x in refs[:3])
    kernel = cache.load(f"sparse.{name}", values.dtype, indices.dtype, params[0] == 1)
    program.launch(kernel, refs, [indptr.size - 1, indices.size, tasks, *params], tasks)
