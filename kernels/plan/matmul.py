"""Plans the batched matrix product: which loops, what to pack, and who does which part.

Most products go by register tiles, with vectors along the rows of the output. One that has too
few rows or columns for that goes by dot products, with vectors along the sum.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime import cache, target, threads
from tape.kernels.runtime.layout import DType, Shape, broadcast_strides
from tape.kernels.runtime.program import Program, Ref

BAND = 48  # rows of `a` that are multiplied while the next are fetched: whole tiles of any height
SHORT_TILE = 4  # rows of the tile that finishes a band
DOTS = 4  # dot products that share the loads of one row
TINY = 4  # rows and columns of the tile for the smallest products
STACK_BYTES = 64 << 10  # packing space that needs no allocation

_L1_BYTES = 32 << 10
_BLOCK_BYTES = 384 << 10 if target.VECTOR_BYTES == 64 else 192 << 10  # a part of the L2 cache
_DEPTH = 384  # the most terms that a tile sums before it writes
_STREAMING_DEPTH = 16  # as many rows as the processor will prefetch side by side
_FEW_ROWS = 32  # of `a`: too few to repay packing `b`
_FEW_NARROW_ROWS = 4  # of `a`: too few to repay widening a bfloat16 `b` into panels
_FAR = 512  # bytes from one term to the next
_LONG_SUM = 8192  # terms; longer sums are split, to stay accurate
_PARTIAL_SUMS = 4 << 20  # the most elements that such a split may hold
_TINY_STEPS = 64  # the most work that the tiny tile does sooner than the others
_GRAIN = 16_000  # vector operations that repay a thread
_SET_UP_COST = 100  # of each product in a batch, in vector operations
_READ_COST = 4  # of a vector from beyond the L1 cache, in vector operations

_Word = TypeVar("_Word")


class Blocking(NamedTuple, Generic[_Word]):
    """The first params of a tiled product: integers here, and lanes in the kernel."""

    itemsize: _Word
    tile_rows: _Word
    panel_width: _Word  # a power of two
    tall_tiles: _Word  # a kernel, as are `short_tiles` and `packer`
    short_tiles: _Word
    depth: _Word  # of a block of `b`
    columns: _Word
    packs_b: _Word  # if not, only a ragged last panel is packed
    packer: _Word
    a_packer: _Word  # or 0 to read `a` where it lies
    a_offset: _Word  # of its band in the packing space
    scratch_bytes: _Word  # of packing space for each task, or 0 to use the stack


class _Axis(NamedTuple):
    """The size of one of the product's loops, and each operand's stride along it."""

    size: int
    a: int = 0
    b: int = 0
    out: int = 0
    addend: int = 0

    def mirrored(self) -> "_Axis":
        return self._replace(a=self.b, b=self.a)


class _Product(NamedTuple):
    """A product as a nest of loops. The refs say only where each operand starts."""

    a: Ref
    b: Ref
    out: Ref
    addend: Ref | None
    batch: tuple[_Axis, ...]
    m: _Axis
    k: _Axis
    n: _Axis

    @property
    def dtype(self) -> DType:
        return self.out.layout.dtype

    @property
    def is_narrow(self) -> bool:
        """Whether `b` is bfloat16, which only the dot products and the packers can read."""
        return is_bfloat16(self.b.layout.dtype)

    @property
    def batch_size(self) -> int:
        return math.prod(axis.size for axis in self.batch)

    def transposed(self) -> "_Product":
        """The same numbers, computed as b.T @ a.T."""
        *batch, m, k, n = (axis.mirrored() for axis in (*self.batch, self.n, self.k, self.m))
        return _Product(self.b, self.a, self.out, self.addend, tuple(batch), m, k, n)


@functools.singledispatch
def matmul(program: Program, a: Ref, b: Ref, out: Ref, addend: Ref | None = None) -> None:
    """Adds the launches for `out = a @ b + addend`, all in float32 or all in float64.

    The rows of `out` are contiguous, and all other strides are free. Batch axes and the addend
    broadcast to `out`. The addend may be `out` itself. With float32, `b` may be bfloat16.
    """
    if not out.layout.size:
        return
    shape = out.layout.shape
    *a_batch, a_m, a_k = broadcast_strides(a.layout, shape)
    *b_batch, b_k, b_n = broadcast_strides(b.layout, shape)
    added = broadcast_strides(addend.layout, shape) if addend else (0,) * len(shape)
    strides = (*a_batch, a_m, 0), (*b_batch, 0, b_n), out.layout.strides, added
    *batch, m, n = map(_Axis, shape, *strides)
    k = _Axis(a.layout.shape[-1], a_k, b_k)
    product = _folded(_Product(a, b, out, addend, tuple(batch), m, k, n))
    parts = _parts_of_sum(product)
    if parts > 1:
        _split_sum(program, product, parts)
    else:
        _multiply(program, product)


def _folded(product: _Product) -> _Product:
    """Joins batch axes to the rows, the columns or each other, where the strides allow."""
    m, n = product.m, product.n
    batch: list[_Axis] = []
    for axis in reversed(product.batch):
        if axis.size == 1:
            continue
        if not axis.b and (joined := _joined(axis, m)):
            m = joined
        elif not axis.a and n.size > 1 and (joined := _joined(axis, n)):
            n = joined
        elif batch and (joined := _joined(axis, batch[0])):
            batch[0] = joined
        else:
            batch.insert(0, axis)
    return product._replace(batch=tuple(batch), m=m, n=n)


def _joined(outer: _Axis, inner: _Axis) -> _Axis | None:
    if inner.size == 1:
        return outer
    if all(far == near * inner.size for far, near in zip(outer[1:], inner[1:])):
        return inner._replace(size=outer.size * inner.size)
    return None


def _tasks(product: _Product) -> int:
    m, k, n = product.m.size, product.k.size, product.n.size
    elements = m * k * n + _READ_COST * (m * k + k * n + m * n)
    vectors = elements * product.dtype.itemsize / target.VECTOR_BYTES
    return threads.share(product.batch_size * (vectors + _SET_UP_COST), _GRAIN)


def _parts_of_sum(product: _Product) -> int:
    """Into how many parts to split a sum that dwarfs the output, for threads and for accuracy."""
    m, k, n = product.m.size, product.k.size, product.n.size
    streams = m == 1 and product.n.b == product.dtype.itemsize  # parts of `b` are whole rows
    if k < 8 * (1 if streams else max(m, n)):
        return 1
    tasks = -(-_tasks(product) // product.batch_size)
    runs = min(-(-k // _LONG_SUM), _PARTIAL_SUMS // (product.batch_size * m * n))
    return max(1, min(round_up(max(runs, 1), tasks), k // 64))


def _split_sum(program: Program, product: _Product, parts: int) -> None:
    """Multiplies each part of the sum as one of a batch, and then adds up the results."""
    k, axes = product.k, (*product.batch, product.m, product.n)
    depth, rest = divmod(k.size, parts)
    partials = program.scratch((parts + bool(rest), *(axis.size for axis in axes)), product.dtype)
    step, *strides = partials.layout.strides

    *batch, m, n = (axis._replace(out=s, addend=0) for axis, s in zip(axes, strides))
    each = _Product(product.a, product.b, partials, None, tuple(batch), m, k, n)
    part = _Axis(parts, depth * k.a, depth * k.b, step)
    _multiply(program, each._replace(batch=(part, *batch), k=k._replace(size=depth)))
    if rest:
        a, b, out = (
            ref._replace(offset=ref.offset + parts * stride)
            for ref, stride in zip((each.a, each.b, each.out), part[1:])
        )
        _multiply(program, each._replace(a=a, b=b, out=out, k=k._replace(size=rest)))

    *batch, n = (axis._replace(a=0, b=s) for axis, s in zip(axes, strides))
    down = _Axis(partials.layout.shape[0], b=step)
    ones = _one(program, product.dtype)
    total = _Product(ones, partials, product.out, product.addend, tuple(batch), _Axis(1), down, n)
    _by_tiles(program, _folded(total))


def _one(program: Program, dtype: DType) -> Ref:
    one = program.scratch((), dtype)
    program.launch(cache.load("matmul.one", dtype), [one], [])
    return one


def _multiply(program: Program, product: _Product) -> None:
    """Chooses the kernel."""
    size = product.dtype.itemsize
    width = target.VECTOR_BYTES // size
    if product.is_narrow:
        is_thin = product.k.b == 2 and product.m.size <= _FEW_NARROW_ROWS
        (_by_dots if is_thin else _by_tiles)(program, product)
        return
    thin = product.transposed() if product.n.size < product.m.size else product
    m, k, n = thin.m, thin.k, thin.n
    tiny_steps = -(-m.size // TINY) * -(-n.size // TINY) * (k.size + 2 * TINY)
    if n.size == 1 and (k.a == k.b == size or k.size >= 2 * width):
        _by_dots(program, thin)
    elif k.size < 2 * width and tiny_steps <= _TINY_STEPS:
        kernel = cache.load("matmul.tiny", product.dtype)
        _launch(program, kernel, product, _shares(product, TINY, TINY))
    elif k.b == size and m.size <= min(max(1, width // 4), k.size // width):
        _by_dots(program, thin)
    elif m.size == 1 and n.out == size and size in (n.b, k.b):
        _by_tiles(program, thin)
    else:
        _by_tiles(program, product)


def _by_dots(program: Program, product: _Product) -> None:
    size = product.dtype.itemsize
    if product.k.a != size:
        product = _with_contiguous_rows(program, product)
    if product.k.b != product.b.layout.dtype.itemsize:
        product = _with_contiguous_rows(program, product.transposed()).transposed()
    kernel = cache.load("matmul.dots", product.dtype, product.is_narrow)
    _launch(program, kernel, product, _shares(product, 1, DOTS))


def _with_contiguous_rows(program: Program, product: _Product) -> _Product:
    """The same product from a copy of `a`, which is made as 1 @ a."""
    outer, k = (*product.batch, product.m), product.k
    shape = (*(axis.size if axis.a else 1 for axis in outer), k.size)
    copy = program.scratch(shape, product.dtype)
    axes = list(zip((*outer, k), shape, copy.layout.strides))

    *rows, row = (_Axis(size, b=axis.a, out=stride) for axis, size, stride in axes)
    one = _one(program, product.dtype)
    _by_tiles(program, _Product(one, product.a, copy, None, tuple(rows), _Axis(1), _Axis(1), row))

    *batch, m, k = (axis._replace(a=stride) for axis, _, stride in axes)
    return product._replace(a=copy, batch=tuple(batch), m=m, k=k)


def _by_tiles(program: Program, product: _Product) -> None:
    dtype, size, k = product.dtype, product.dtype.itemsize, product.k
    width = target.VECTOR_BYTES // size
    rows, vectors = _tile_shape(product.m.size, -(-product.n.size // width))
    panel_width = vectors * width
    shares = _shares(product, min(rows, SHORT_TILE), panel_width)
    _, _, _, m, _, n = shares[0]  # the largest, which starts at the corner
    ragged = any((bottom - top) % rows for _, _, top, bottom, _, _ in shares)

    # Packing pays when many rows of `a` would each fetch a scattered panel from beyond L1.
    depth = even_step(k.size, _DEPTH, width)
    spread = abs(k.b) / (panel_width * size)
    rereads = m > (_FEW_ROWS if spread > 2 else 8 * _FEW_ROWS) and depth * abs(k.b) > _L1_BYTES
    column_stride = product.n.b if product.n.size > 1 else product.b.layout.dtype.itemsize
    packs_b = column_stride != size or rereads or product.is_narrow
    kept_rows = depth  # of `b` in the L2 cache, or of `out` if `b` only streams past it
    if not packs_b and m <= _FEW_ROWS and spread > 4 and k.size * abs(k.b) > _BLOCK_BYTES:
        depth, kept_rows = _STREAMING_DEPTH, m
    columns = even_step(n, _BLOCK_BYTES // (kept_rows * size), panel_width)
    a_offset = depth * size * (columns if packs_b else panel_width)
    # A strip of a transposed `a` takes a cache line for each term, and those crowd into few sets.
    packs_a = product.m.a == size and abs(k.a) >= _FAR and n > panel_width and depth >= _FEW_ROWS
    space = a_offset + packs_a * depth * size * BAND

    blocking = Blocking(
        itemsize=size,
        tile_rows=rows,
        panel_width=panel_width,
        tall_tiles=cache.load("tile.tiles", dtype, rows, vectors),
        short_tiles=cache.load("tile.tiles", dtype, SHORT_TILE, vectors) if ragged else 0,
        depth=depth,
        columns=columns,
        packs_b=packs_b,
        packer=packer(dtype, k.b, column_stride, product.is_narrow),
        a_packer=packer(dtype, k.a, size) if packs_a else 0,
        a_offset=a_offset,
        scratch_bytes=space if space > STACK_BYTES else 0,
    )
    scratch = product.out  # a stand-in, when the stack will do
    if blocking.scratch_bytes:
        scratch = program.scratch((len(shares), space), np.dtype(np.uint8))
    _launch(program, cache.load("matmul.blocked"), product, shares, blocking, [scratch])


def _tile_shape(m: int, n_vectors: int) -> tuple[int, int]:
    """The rows and vectors of the widest tile that leaves few lanes idle."""
    vectors = target.VECTOR_REGISTERS // 8
    while vectors > 1 and round_up(n_vectors, vectors) > 1.2 * n_vectors:
        vectors //= 2
    return 1 if m == 1 else min(8, 3 * target.VECTOR_REGISTERS // 4 // vectors), vectors


def packer(dtype: DType, row_stride: int, column_stride: int, narrow: bool = False) -> int:
    size = 2 if narrow else dtype.itemsize
    if row_stride == size != column_stride:
        return cache.load("packing.transposer", dtype, narrow)
    return cache.load("packing.copier", dtype, column_stride != size, narrow)


def _shares(product: _Product, rows: int, columns: int) -> list[Shape]:
    """Each task's bounds in the batch, the rows and the columns, cut at multiples of a tile."""
    sizes = product.batch_size, product.m.size, product.n.size
    return _divided(sizes, _tasks(product), rows, columns)


@functools.lru_cache(maxsize=256)  # a network's layers have few distinct sizes
def _divided(sizes: Shape, tasks: int, rows: int, columns: int) -> list[Shape]:
    if tasks == 1:
        return [(0, sizes[0], 0, sizes[1], 0, sizes[2])]

    def steps(grid: Shape) -> Shape:
        units = 1, rows, columns
        return tuple(round_up(-(-n // cuts), unit) for n, cuts, unit in zip(sizes, grid, units))

    def cost(steps: Shape) -> int:
        count, m, n = map(min, steps, sizes)
        return count * (m * n + _READ_COST * (m + 2 * n))

    grids = [
        (i, j, tasks // (i * j)) for i in range(1, tasks + 1) for j in range(1, tasks // i + 1)
    ]
    best = min(map(steps, grids), key=cost)
    spans = [[(i, min(i + step, n)) for i in range(0, n, step)] for n, step in zip(sizes, best)]
    return [(*items, *band, *block) for items, band, block in itertools.product(*spans)]


def _launch(
    program: Program,
    kernel: int,
    product: _Product,
    shares: list[Shape],
    blocking: Shape = (),
    scratch: Sequence[Ref] = (),
) -> None:
    a, b, out, addend, batch, m, k, n = product
    strides = m.a, k.a, k.b, n.b, m.out, n.out, m.addend, n.addend
    params = [*blocking, k.size, addend is not None, len(batch), *strides]
    params += itertools.chain(*reversed(batch), *shares)
    program.launch(kernel, [a, b, out, addend or out, *scratch], params, len(shares))


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def even_step(size: int, most: int, unit: int) -> int:
    """A multiple of `unit` that cuts `size` into nearly equal pieces of about `most` at most."""
    pieces = -(-size // most)
    return round_up(-(-size // pieces), unit) if size else unit
