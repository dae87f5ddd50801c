"""Plans a matrix product whose rows and whose sum each run over several strided axes.

A convolution is such a product, of windows that overlap in memory and so need never be copied
out. With the roles of the axes exchanged, so are both of its transposes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from tape.kernels import cache, loops, target, threads
from tape.kernels.formula import FormulaBuilder, Term
from tape.kernels.layout import DType, Shape
from tape.kernels.matmul import even_step, packer, round_up
from tape.kernels.program import Program, Ref

RANK = 3  # the most axes that the rows or the sum may have
BAND = 576  # the most rows that share one packing of `b`: whole tiles of any height
DEPTH = 512  # the most terms that a tile sums before it writes
PANEL_BYTES = 64 << 10  # of the packed part of `b`

_TALLEST = 9  # rows of a tile: each takes a register for its address
_FEW_ROWS = 256  # too few to repay packing a `b` that can be read where it lies
_LONG_SUM = 64 * DEPTH  # terms; longer sums are split, to stay accurate
_PARTIAL_SUMS = 4 << 20  # the most elements that such a split may hold
_GRAIN = 16_000  # vector operations that repay a thread
_MOVE_COST = 8  # of packing or writing a vector, in vector operations


class Axis(NamedTuple):
    """The size of one loop, and each operand's stride along it."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0


class Contraction(NamedTuple):
    """For each group, `out[m, n]` is the sum over `k` of `a[m, k] * b[k, n]`.

    The refs say where each operand starts. `out` is all or part of a contiguous array, whose
    last axis `n` walks. `a` may be contiguous along `n` too, with an element for each column.
    """

    a: Ref
    b: Ref
    out: Ref
    groups: Axis
    m: Sequence[Axis]
    k: Sequence[Axis]
    n: Axis


class Tiling(NamedTuple):
    """The first params of a contraction: integers here, and lanes in the kernel."""

    itemsize: Any
    tiles: Any  # a kernel
    packer: Any  # another, or 0 to read `b` where it lies
    panel_width: Any
    band: Any
    depth: Any
    part_terms: Any  # how much of the sum goes into each partial result
    part_stride: Any


def contract(program: Program, product: Contraction) -> None:
    """Adds the launches for a contraction, all in float32 or all in float64."""
    product = product._replace(m=_merged(product.m), k=_merged(product.k))
    groups, m, k, n = product.groups, _size(product.m), _size(product.k), product.n
    if not groups.size * m * n.size:
        return
    vectors = -(-n.size * product.out.layout.dtype.itemsize // target.VECTOR_BYTES)
    tasks = threads.share(groups.size * vectors * m * (k + _MOVE_COST), _GRAIN)
    parts = 1
    if k >= 8 * m and groups.size * m * n.size == product.out.layout.size:  # a long sum, all of out
        runs = min(-(-k // _LONG_SUM), _PARTIAL_SUMS // product.out.layout.size)
        parts = max(1, min(round_up(max(runs, 1), tasks), k // DEPTH))
    if parts == 1:
        _launch(program, product, parts, tasks)
        return
    out = product.out.reshape((product.out.layout.size,))
    partials = program.scratch((parts, out.layout.size), out.layout.dtype)
    _launch(program, product._replace(out=partials), parts, tasks)
    add_up(program, partials, out)


def add_up(program: Program, terms: Ref, out: Ref) -> None:
    """Sums `terms` over the axes along which the contiguous `out` broadcasts to it."""
    builder, dtype = FormulaBuilder(), out.layout.dtype
    total = builder.add(Term("sum", dtype, (builder.input(dtype),)))
    loops.run_formula(program, builder.finish(total), terms.layout.shape, [terms], [out])


def _size(axes: Sequence[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def _merged(axes: Sequence[Axis]) -> list[Axis]:
    """`RANK` axes that walk the same way, the last as long as it can be."""
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1][1:] == tuple(axis.size * stride for stride in axis[1:]):
            axis = axis._replace(size=merged.pop().size * axis.size)
        if axis.size != 1:
            merged.append(axis)
    return [Axis(1)] * (RANK - len(merged)) + merged


def _launch(program: Program, product: Contraction, parts: int, tasks: int) -> None:
    a, b, out, groups, m, k, n = product
    dtype, size = out.layout.dtype, out.layout.dtype.itemsize
    rows, vectors = _tile_shape(n, dtype)
    panel_width = vectors * target.VECTOR_BYTES // size
    column_stride = n.b if n.size > 1 else size
    packs = column_stride != size or n.size % panel_width or _size(m) > _FEW_ROWS
    panels = groups.size * -(-n.size // panel_width)
    shares = _shares(tasks, (parts, _size(m), panels), rows)
    part_terms = -(-_size(k) // parts)
    tiling = Tiling(
        itemsize=size,
        tiles=cache.load("contraction.tiles", dtype, rows, vectors, bool(n.a)),
        packer=packer(dtype, k[-1].b, column_stride) if packs else 0,
        panel_width=panel_width,
        band=even_step(shares[0][3], BAND, rows),
        depth=even_step(part_terms, min(DEPTH, PANEL_BYTES // (panel_width * size)), 1),
        part_terms=part_terms,
        part_stride=out.layout.strides[0] if parts > 1 else 0,
    )
    params = [*tiling, *itertools.chain(groups, n._replace(b=column_stride), *m, *k, *shares)]
    program.launch(cache.load("contraction.blocked"), [a, b, out], params, len(shares))


def _tile_shape(n: Axis, dtype: DType) -> tuple[int, int]:
    """The rows and vectors of the widest tile that leaves few lanes idle."""
    needed = -(-n.size * dtype.itemsize // target.VECTOR_BYTES)
    vectors = target.VECTOR_REGISTERS // (16 if n.a else 8)
    while vectors > 1 and round_up(needed, vectors) > 1.2 * needed:
        vectors //= 2
    return min(_TALLEST, 3 * target.VECTOR_REGISTERS // 4 // vectors), vectors


def _shares(tasks: int, sizes: Shape, rows: int) -> list[Shape]:
    """Each task's bounds in the parts of the sum, the rows and the panels."""

    def steps(grid: Shape) -> Shape:
        units = 1, rows, 1
        return tuple(round_up(-(-n // cuts), unit) for n, cuts, unit in zip(sizes, grid, units))

    def cost(steps: Shape) -> int:
        parts, m, panels = map(min, steps, sizes)
        return parts * (m * (16 * panels + 1) + 16 * _MOVE_COST * panels * -(-m // BAND))

    grids = [
        (i, j, tasks // (i * j)) for i in range(1, tasks + 1) for j in range(1, tasks // i + 1)
    ]
    best = min(map(steps, grids), key=cost)
    spans = [[(i, min(i + step, n)) for i in range(0, n, step)] for n, step in zip(sizes, best)]
    return [(*parts, *band, *panels) for parts, band, panels in itertools.product(*spans)]
