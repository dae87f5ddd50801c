"""The buffer pool, and the arena in which a program's scratch buffers lie."""

import itertools

import numpy as np
import pytest

from tape.kernels.runtime import arena, buffers
from tape.kernels.runtime.layout import contiguous


@pytest.fixture(autouse=True)
def empty_pool():
    buffers.release()


def allocate(nbytes):
    return buffers.allocator(contiguous((nbytes,), np.dtype(np.uint8)))()


def test_memory_is_aligned_and_used_again_at_nearly_the_same_size():
    address = allocate(1_000_000).ctypes.data
    assert address % buffers.ALIGNMENT == 0
    assert buffers.idle_bytes() >= 1_000_000
    assert allocate(999_000).ctypes.data == address


@pytest.mark.parametrize(
    "view",
    [
        memoryview,
        np.from_dlpack,
        lambda x: x[10:][::2],
        lambda x: x.view(np.int8),
        lambda x: np.broadcast_to(x, (2, x.size)),
    ],
)
def test_a_view_keeps_its_buffer(view):
    kept = view(buffers.copy_of(np.ones(100_000, np.uint8)))
    allocate(100_000).fill(0)
    assert np.all(kept)
    idle = buffers.idle_bytes()
    del kept
    assert buffers.idle_bytes() == 2 * idle


def test_idle_memory_stays_under_the_limit(monkeypatch):
    monkeypatch.setattr(buffers, "IDLE_LIMIT", 1 << 20)
    arrays = [allocate(300_000) for _ in range(20)]
    del arrays
    assert 0 < buffers.idle_bytes() <= 1 << 20


def test_ever_changing_sizes_do_not_pile_up(monkeypatch):
    monkeypatch.setattr(buffers, "_most_lent", 0)
    for nbytes in range(100_000, 3_000_000, 50_000):
        allocate(nbytes)
    assert buffers.idle_bytes() <= buffers.HEADROOM * buffers._most_lent


@pytest.mark.parametrize("seed", range(5))
def test_buffers_that_live_at_the_same_time_do_not_overlap(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([0, 1, 100, 4096, 40_000, 65_536, 1_000_001], 150).tolist()
    births = rng.integers(100, size=len(sizes)).tolist()
    scratch = [arena.Buffer(n, at, at + int(rng.integers(12))) for n, at in zip(sizes, births)]
    total = arena.pack(scratch)
    assert total < sum(sizes) / 2
    assert all(x.start % buffers.ALIGNMENT == 0 and x.start + x.nbytes <= total for x in scratch)
    for a, b in itertools.combinations(scratch, 2):
        if a.first <= b.last and b.first <= a.last:
            assert a.start + a.nbytes <= b.start or b.start + b.nbytes <= a.start


@pytest.mark.parametrize("nbytes", [1024, 1 << 20])
def test_a_chain_needs_two_buffers(nbytes):
    assert arena.pack([arena.Buffer(nbytes, i, i + 1) for i in range(100)]) < 2.01 * nbytes
