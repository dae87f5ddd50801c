"""Plans a matrix product whose rows and whose sum each run over several strided axes.

A convolution is such a product, of windows that overlap in memory and so need never be copied
out. With the roles of the axes exchanged, so are both of its transposes.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from tape.kernels.plan import loops
from tape.kernels.plan.formula import FormulaBuilder, Term
from tape.kernels.plan.matmul import DOTS, even_step, matmul, packer, round_up
from tape.kernels.runtime import cache, target, threads
from tape.kernels.runtime.layout import DType, Shape
from tape.kernels.runtime.program import Program, Ref

RANK = 3  # the most axes that the rows or the sum may have
BAND = 576  # the most rows that share one packing of `b`: whole tiles of any height
DEPTH = 512  # the most terms that a lane sums before it writes, and the most runs
PANEL_BYTES = 64 << 10  # of the packed part of `b`

_TALLEST = 9  # rows of a tile: each takes a register for its address
_SHORT = 3  # rows of the tile for a product that has no more
_LANEWISE_BAND = 72  # rows: with so little to compute, all of their columns should stay in L1
_FEW_ROWS = 256  # too few to repay packing a `b` that can be read where it lies
_LONG_SUM = 64 * DEPTH  # terms; longer sums are split, to stay accurate
_PARTIAL_SUMS = 4 << 20  # the most elements that such a split may hold
_GRAIN = 16_000  # vector operations that repay a thread
_FOLD_COST = 4  # of a dot product's lanes into one number, in vector operations
_MOVE_COST = 8  # of packing or writing a vector, in vector operations

_Word = TypeVar("_Word")


class Axis(NamedTuple):
    """The size of one loop, and each operand's stride along it."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0


class Contraction(NamedTuple):
    """For each group, `out[m, n]` is the sum over `k` of `a[m, k] * b[k, n]`.

    The refs say where each operand starts. `out` is all or part of a contiguous array, whose
    last axis `n` walks. In a lanewise product, `a` too is contiguous along `n`.
    """

    a: Ref
    b: Ref
    out: Ref
    groups: Axis
    m: Sequence[Axis]
    k: Sequence[Axis]
    n: Axis

    @property
    def dtype(self) -> DType:
        return self.out.layout.dtype

    @property
    def width(self) -> int:
        """How many lanes a vector has."""
        return target.VECTOR_BYTES // self.dtype.itemsize


class _Tile(NamedTuple):
    kernel: int
    rows: int
    columns: int
    depth: int  # the most terms that it sums before it writes
    packs: bool


class Tiling(NamedTuple, Generic[_Word]):
    """The first params of a contraction: integers here, and lanes in the kernel."""

    itemsize: _Word
    tiles: _Word  # a kernel
    packer: _Word  # another, or 0 to read `b` where it lies
    panel_width: _Word
    band: _Word
    depth: _Word
    part_terms: _Word  # how much of the sum goes into each partial result
    part_stride: _Word


def contract(program: Program, product: Contraction) -> None:
    """Adds the launches for a contraction, all in float32 or all in float64.

    Vectors go along the columns. If there are too few to fill them, another axis takes their place.
    """
    product = product._replace(m=_merged(product.m), k=_merged(product.k))
    _, _, _, groups, m, k, n = product
    size, width = product.dtype.itemsize, product.width
    if not groups.size * _size(m) * n.size:
        return
    if n.size == 1 and (groups.size == 1 or groups.a == groups.out == size):
        _lanewise(program, product._replace(groups=Axis(1), n=groups._replace(a=size)))
    elif groups.size == _size(m[:-1]) == _size(k[:-1]) == 1 and n.size >= width:
        _as_matrices(program, product)
    else:
        _by_columns(program, product)


def _lanewise(program: Program, product: Contraction) -> None:
    """For columns that were groups of one each. If they are few, neighbouring pixels join them."""
    _, _, _, _, m, k, n = product
    pixel = n.size * product.dtype.itemsize
    is_thin = n.size % product.width and n.size < 2 * product.width
    if is_thin and m[-1].a == m[-1].out == pixel and _size(m) > _size(k):
        _with_rows_in_lanes(program, product)
    elif is_thin and k[-1].a == k[-1].b == pixel and (n.size == 1 or n.b == n.a):
        _with_terms_in_lanes(program, product)
    elif n.size == 1:
        _by_columns(program, product._replace(n=Axis(1)))
    else:
        _by_tiles(program, product)


def _by_columns(program: Program, product: Contraction) -> None:
    _, _, _, groups, m, _, n = product
    has_long_rows = m[-1].a == product.dtype.itemsize and m[-1].size >= product.width
    if _suits_dots(product):
        _by_dots(program, product)
    elif 4 * n.size <= product.width and has_long_rows and groups.size == m[0].size == 1:
        _transposed(program, product)
    else:
        _by_tiles(program, product)


def _as_matrices(program: Program, product: Contraction) -> None:
    a, b, out, _, (*_, m), (*_, k), n = product
    a, b = a.view((m.size, k.size), (m.a, k.a)), b.view((k.size, n.size), (k.b, n.b))
    matmul(program, a, b, out.view((m.size, n.size), (m.out, n.out)))


def _pixels_abreast(product: Contraction, axis: Axis) -> list[tuple[int, int, int]]:
    """Cuts an axis into groups that fill whole tiles, and a rest: (start, groups, size of each)."""
    unit = math.lcm(product.n.size, 2 * product.width) // product.n.size
    whole, rest = divmod(axis.size, unit)
    return [cut for cut in [(0, whole, unit), (whole * unit, 1, rest)] if cut[1] * cut[2]]


def _with_rows_in_lanes(program: Program, product: Contraction) -> None:
    """Consecutive rows of a lanewise product count as one, against copies of `b`."""
    a, b, out, _, (*outer, inner), k, n = product
    size = product.dtype.itemsize
    for start, count, abreast in _pixels_abreast(product, inner):
        shape = (*(axis.size for axis in k), abreast, n.size)
        copies = _copied(program, b.view(shape, (*(axis.b for axis in k), 0, n.b)))
        terms = [axis._replace(b=stride) for axis, stride in zip(k, copies.layout.strides)]
        rows = [*outer, Axis(count, a=abreast * inner.a, out=abreast * inner.out)]
        refs = _moved(a, start * inner.a), copies, _moved(out, start * inner.out)
        columns = Axis(abreast * n.size, size, size, size)
        _by_tiles(program, Contraction(*refs, Axis(1), _merged(rows), terms, columns))


def _with_terms_in_lanes(program: Program, product: Contraction) -> None:
    """Consecutive terms of a lanewise product go into sums of their own, which then meet."""
    a, b, out, _, m, (*outer, inner), n = product
    size, sizes = product.dtype.itemsize, tuple(axis.size for axis in m)
    cuts = _pixels_abreast(product, inner)
    sums = program.scratch((*sizes, sum(cut[2] for cut in cuts), n.size), product.dtype)
    rest = sums
    for start, count, abreast in cuts:
        part = program.scratch((*sizes, abreast * n.size), product.dtype)
        rows = [axis._replace(out=stride) for axis, stride in zip(m, part.layout.strides)]
        terms = _merged([*outer, Axis(count, abreast * inner.a, abreast * inner.b)])
        refs = _moved(a, start * inner.a), _moved(b, start * inner.b), part
        columns = Axis(abreast * n.size, size, size, size)
        _by_tiles(program, Contraction(*refs, Axis(1), rows, terms, columns))
        loops.copy(program, part, rest.view(part.layout.shape, (*sums.layout.strides[:RANK], size)))
        rest = _moved(rest, abreast * n.size * size)
    total = program.scratch((*sizes, 1, n.size), product.dtype)
    add_up(program, sums, total)
    loops.copy(program, total, out.view(total.layout.shape, (*(x.out for x in m), 0, size)))


def _suits_dots(product: Contraction) -> bool:
    """Whether vectors along the sum would be quicker, with the cost of folding them."""
    runs = _merged([axis._replace(b=0) for axis in product.k])
    m, k, n, width = _size(product.m), _size(runs), product.n.size, product.width
    vectors = _size(runs[:-1]) * (1 + -(-runs[-1].size // width) * 1.2)
    cost = n * (vectors + _FOLD_COST + _FOLD_COST * k / m)
    return runs[-1].a == product.dtype.itemsize and cost < k * -(-n // width)


def _by_dots(program: Program, product: Contraction) -> None:
    """Multiplies by a copy of `b` that is contiguous along the sum."""
    axes = product.groups, product.n, *product.k
    sizes, _, strides, _ = zip(*axes)
    b = _copied(program, product.b.view(sizes, strides))
    groups, n, *k = (axis._replace(b=stride) for axis, stride in zip(axes, b.layout.strides))
    product = product._replace(b=b, groups=groups, n=n, k=_merged(k))
    columns = max(count for count in range(1, DOTS + 1) if n.size % count == 0)
    rows = min(8, 3 * target.VECTOR_REGISTERS // 4 // columns)
    kernel = cache.load("panels.dots", product.dtype, rows, columns)
    depth = DEPTH * min(product.k[-1].size, product.width)
    _launch(program, product, _Tile(kernel, rows, columns, depth, packs=False))


def _transposed(program: Program, product: Contraction) -> None:
    """Exchanges the columns with the last axis of the rows, by way of a copy."""
    a, b, out, _, (_, outer, inner), k, n = product
    result = program.scratch((outer.size, n.size, inner.size), product.dtype)
    far, mid, near = result.layout.strides
    groups, columns = Axis(outer.size, b=outer.a, out=far), Axis(inner.size, b=inner.a, out=near)
    rows, terms = _merged([Axis(n.size, a=n.b, out=mid)]), [Axis(x.size, x.b, x.a) for x in k]
    _by_tiles(program, Contraction(b, a, result, groups, rows, terms, columns))
    loops.copy(program, result, out.view(result.layout.shape, (outer.out, n.out, inner.out)))


def _by_tiles(program: Program, product: Contraction) -> None:
    """Multiplies by the widest tile that leaves few lanes idle."""
    m, n, width = _size(product.m), product.n, product.width
    needed, vectors = -(-n.size // width), target.VECTOR_REGISTERS // (16 if n.a else 8)
    while vectors > 1 and round_up(needed, vectors) > 1.2 * needed:
        vectors //= 2
    if not n.a and needed % 4 and not needed % 3 and target.VECTOR_REGISTERS > 16:
        vectors = 3
    rows = min(_TALLEST, 3 * target.VECTOR_REGISTERS // 4 // vectors) if m > _SHORT else _SHORT
    kernel = cache.load("panels.tiles", product.dtype, rows, vectors, bool(n.a))
    depth = min(DEPTH, PANEL_BYTES // (vectors * target.VECTOR_BYTES))
    packs = (n.size > 1 and n.b != product.dtype.itemsize) or m > _FEW_ROWS
    packs = packs or n.size % (vectors * width) != 0
    _launch(program, product, _Tile(kernel, rows, vectors * width, depth, packs))


def _launch(program: Program, product: Contraction, tile: _Tile) -> None:
    """Shares the work out. A sum that dwarfs the output is split, for threads and for accuracy."""
    a, b, out, groups, m, k, n = product
    rows, terms, size = _size(m), _size(k), product.dtype.itemsize
    vectors = groups.size * -(-n.size // product.width)
    tasks, parts = threads.share(vectors * rows * (terms + _MOVE_COST), _GRAIN), 1
    is_whole = out.layout.contiguous and groups.size * rows * n.size == out.layout.size
    if terms >= 8 * rows and is_whole:
        runs = min(-(-terms // _LONG_SUM), _PARTIAL_SUMS // out.layout.size)
        parts = max(1, min(round_up(max(runs, 1), tasks), terms // DEPTH))
    written = program.scratch((parts, out.layout.size), product.dtype) if parts > 1 else out

    shares = _shares(tasks, (parts, rows, groups.size * -(-n.size // tile.columns)), tile.rows)
    run = k[-1].size if 0 < k[-1].size <= tile.depth else 1  # blocks hold whole runs if they can
    part_runs = -(-terms // (parts * run))
    n = n if n.size > 1 else n._replace(b=size)
    tiling = Tiling(
        itemsize=size,
        tiles=tile.kernel,
        packer=packer(product.dtype, k[-1].b, n.b) if tile.packs else 0,
        panel_width=tile.columns,
        band=even_step(shares[0][3], _LANEWISE_BAND if n.a else BAND, tile.rows),
        depth=run * even_step(part_runs, tile.depth // run, 1),
        part_terms=run * part_runs,
        part_stride=out.layout.nbytes,
    )
    params = [*tiling, *itertools.chain(groups, n, *m, *k, *shares)]
    program.launch(cache.load("contraction.blocked"), [a, b, written], params, len(shares))
    if parts > 1:
        add_up(program, written, out.reshape((out.layout.size,)))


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


def _moved(x: Ref, distance: int) -> Ref:
    return x._replace(offset=x.offset + distance)


def _copied(program: Program, x: Ref) -> Ref:
    return loops.dense(program, x, x.layout.shape, x.layout.dtype)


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
