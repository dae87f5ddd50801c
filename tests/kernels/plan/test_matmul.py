import ctypes
import mmap
import sys

import numpy as np
import pytest

from tape.kernels.plan.matmul import matmul
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import Program

GUARD = 12345.0
ORDERS = ["rows", "columns", "padded", "spaced", "reversed"]

both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def laid_out(x, order):
    """The same values with other strides, and with NaN in the gaps between them."""
    if order == "rows":
        return x.copy()
    if order == "columns":
        return x.mT.copy().mT
    if order == "reversed":
        return np.flip(np.flip(x).copy())
    step = 2 if order == "spaced" else 1
    room = np.full([step * n + 2 for n in x.shape], np.nan, x.dtype)
    view = room[(slice(1, -1, step),) * x.ndim]
    view[...] = x
    return view


def multiply(a, b, addend=None, in_place=False, padded=True):
    """The product, written into the middle of an array whose rest must not change."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if padded:
        room = np.full([n + 2 for n in shape], GUARD, a.dtype)
        out = room[(slice(1, -1),) * len(shape)]
    else:
        room = np.full(np.prod(shape) + 128, GUARD, a.dtype)
        out = room[64:-64].reshape(shape)
    out[...] = addend if in_place else np.nan
    arrays = [a, b, out] + ([] if addend is None or in_place else [addend])
    program = Program()
    refs = [program.input(layout_of(x)) for x in arrays]
    matmul(program, *refs, *refs[2:3] * in_place)
    program.finish()(*arrays)
    result = out.copy()
    out[...] = GUARD
    assert (room == GUARD).all()
    return result


def check(a, b, addend=None, **options):
    wide_a, wide_b, added = a.astype(float), b.astype(float), 0 if addend is None else addend
    error = abs(multiply(a, b, addend, **options) - (wide_a @ wide_b + added))
    bound = 100 * np.finfo(a.dtype).eps * (abs(wide_a) @ abs(wide_b) + abs(added))
    assert (error <= bound).all(), [(x.shape, x.strides) for x in (a, b)]


def normal(rng, dtype, *shape, order=None):
    return laid_out(rng.standard_normal(shape).astype(dtype), order or rng.choice(ORDERS))


@both_dtypes
def test_every_edge_of_a_tile(dtype):
    rng = np.random.default_rng(0)
    for m in [*range(1, 20), 47, 49, 55]:
        for n in (1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127):
            k = rng.choice([1, 2, 15, 16, 17, 70])
            check(normal(rng, dtype, m, k), normal(rng, dtype, k, n))


@both_dtypes
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (101, 801, 703),
        (530, 400, 20),
        (9, 20_001, 17),
        (1, 700, 900),
        (7, 700, 900),
        (900, 700, 1),
        (3, 300, 200),
        (200, 300, 2),
        (1, 30_001, 1),
        (300, 1, 300),
    ],
)
def test_blocks_in_every_order(dtype, m, k, n):
    rng = np.random.default_rng(1)
    for first, second in [*zip(ORDERS, ORDERS), ("rows", "columns"), ("columns", "rows")]:
        a, b = normal(rng, dtype, m, k, order=first), normal(rng, dtype, k, n, order=second)
        check(a, b, padded=first == second)


@both_dtypes
@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_random_batches_and_addends(dtype, count, monkeypatch):
    monkeypatch.setattr(threads, "count", count)
    rng = np.random.default_rng(count)

    def operand(*shape, kept):
        """Some axes have size 1, and some of those are broadcast again, with a stride of 0."""
        sizes = [n if rng.random() < 0.75 else 1 for n in shape]
        x = normal(rng, dtype, *sizes, order="rows" if rng.random() < 0.3 else None)
        return np.broadcast_to(x, (*sizes[: len(shape) - kept], *shape[len(shape) - kept :]))

    for _ in range(100):
        batch = rng.integers(1, 5, rng.integers(4))
        m, n = rng.choice([1, 1, 2, 5, 16, 37, 64], 2)
        k = rng.choice([1, 3, 33, 130, 1031])
        a, b = operand(*batch, m, k, kept=2), operand(*batch[rng.integers(2) :], k, n, kept=2)
        addend = operand(*(a[..., :1] @ b[..., :1, :]).shape, kept=0) if rng.integers(3) else None
        in_place = addend is not None and rng.random() < 0.3
        check(a, b, addend, in_place=in_place, padded=rng.random() < 0.5)


@pytest.mark.parametrize(
    ("batch", "m", "k", "n"),
    [(0, 2, 3, 4), (2, 0, 3, 4), (2, 3, 4, 0), (2, 9, 0, 70), (1, 1, 0, 1)],
)
def test_empty_axes(batch, m, k, n):
    a, b, bias = np.ones((batch, m, k)), np.ones((k, n)), np.arange(float(n))
    np.testing.assert_array_equal(multiply(a, b), a @ b)
    np.testing.assert_array_equal(multiply(a, b, bias), a @ b + bias)


@pytest.mark.parametrize("order", ["rows", "columns"])
@pytest.mark.parametrize(("m", "k", "n"), [(13, 21, 19), (1, 37, 5), (5, 9001, 3)])
def test_infinity_and_nan_reach_only_their_own_sums(m, k, n, order):
    a, b = np.ones((m, k), np.float32), np.ones((k, n), np.float32)
    a[-1, -1], b[-1, 0], b[0, -1], b[-1, 1] = np.inf, 0, np.nan, -1
    with np.errstate(invalid="ignore"):
        expected = (a[:, :, None] * b).sum(axis=1)
    np.testing.assert_array_equal(multiply(a, laid_out(b, order)), expected)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("size", [1, 3])
def test_long_float32_sums_stay_accurate(size, count, monkeypatch):
    monkeypatch.setattr(threads, "count", count)
    x = np.random.default_rng(2).random((10**6, size), np.float32)
    np.testing.assert_allclose(multiply(x.T, x), x.T.astype(float) @ x.astype(float), rtol=1e-6)


def at_the_end_of_memory(x):
    """A copy that ends where a page that cannot be read begins."""
    size = -(-x.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - x.nbytes : size].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@both_dtypes
def test_nothing_is_read_beyond_the_end(dtype):
    rng = np.random.default_rng(4)

    def fenced(rows, columns):
        if rng.integers(2):
            return at_the_end_of_memory(normal(rng, dtype, columns, rows)).T
        return at_the_end_of_memory(normal(rng, dtype, rows, columns))

    for m, k, n in rng.choice([1, 2, 3, 7, 17, 35, 64, 125], (300, 3)).tolist():
        check(fenced(m, k), fenced(k, n), fenced(m, n))


def test_the_same_bits_every_time():
    rng = np.random.default_rng(3)
    a, b = normal(rng, np.float32, 40, 9000), normal(rng, np.float32, 9000, 30)
    assert len({multiply(a, b).tobytes() for _ in range(5)}) == 1
