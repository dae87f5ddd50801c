"""The ways in which the planners divide work, against NumPy. The simulated GPU is so small that
these sizes reach them all, and on a real one they are a hundred times larger."""

import itertools
import os

import numpy as np
import pytest

import tape
from tape import nn

LONG = 30_000 if os.environ.get("TAPE_TEST_GPU") == "1" else 300
RNG = np.random.default_rng(0)


def assert_as_on_cpu(gpu, f, *arrays, exact=False):
    """Eagerly and compiled."""
    expected = f(*map(tape.asarray, arrays))
    for run in f, tape.function(f):
        with tape.Context(placement="error"):
            results = run(*[tape.asarray(x, device=gpu) for x in arrays])
        for x, y in zip(results, expected, strict=True):
            tolerance = 0 if exact else 1e-10
            np.testing.assert_allclose(x.numpy(), y.numpy(), tolerance, tolerance, strict=True)


@pytest.mark.parametrize("shape", [(LONG,), (1, LONG), (LONG, 2), (3, 5, 7)])
def test_reductions_over_any_axes_in_one_group(gpu, shape):
    def f(x):
        y = x * 2
        choices = [c for n in (1, 2) for c in itertools.combinations(range(x.ndim), n)]
        return y, y.max(), *[y.sum(axes) for axes in choices], y.argmin(), y.argmax(0)

    assert_as_on_cpu(gpu, f, RNG.normal(size=shape))


@pytest.mark.parametrize("shape", [(5, 9), (2, 3, 4), (4, LONG)])
def test_reductions_of_rows_that_other_work_uses(gpu, shape, monkeypatch):
    monkeypatch.setattr(gpu._gpu, "capacity", max(gpu._gpu.capacity, 32))  # to split four rows

    def f(x, scale):
        return tape.grad(lambda x, s: nn.softmax(nn.layer_norm(x, s))[..., 0].sum(), (0, 1))(
            x, scale
        )

    assert_as_on_cpu(gpu, f, RNG.normal(size=shape), RNG.normal(size=shape[-1]))


def test_sums_run_in_float64_and_products_in_order(gpu):
    x = np.float32([1e8, *[1] * LONG, -1e8])
    assert tape.asarray(x, device=gpu).sum().item() == LONG
    assert np.cumsum(tape.asarray(x, device=gpu))[-1].item() == LONG
    assert tape.asarray([2.0**900, 2.0**-900] * 8, device=gpu).prod().item() == 1
    assert tape.asarray(np.arange(LONG) * 1e30, device=gpu).prod().item() == 0
    assert tape.asarray([3] * 100, device=gpu).prod().item() == np.prod([3] * 100)


def test_running_sums_in_chunks(gpu):
    assert_as_on_cpu(gpu, lambda x: [x.cumsum(0), x.cumsum(1)], RNG.normal(size=(LONG, 2)))


def test_an_extreme_is_the_first_or_else_the_first_nan(gpu):
    x = np.array([[1, 5, 5, 1], [0, np.nan, 9, np.nan], [-np.inf] * 4])
    assert_as_on_cpu(gpu, lambda x: [x.argmax(1), x.argmin(1), x.argmax()], x)


def test_scatters_give_the_cpus_bits(gpu):
    def f(x, rows, values):
        written = x + 0
        written[:, rows] = values
        return written, tape.grad(lambda x: (x[:, rows] * values).sum())(x)

    arrays = RNG.normal(size=(2, 5)), RNG.integers(-5, 5, 70), RNG.normal(size=(2, 70))
    assert_as_on_cpu(gpu, f, *arrays, exact=True)


def test_sorting_needs_nothing_from_the_cpu(gpu):
    def f(x):
        return tape.sort(x, 0), tape.grad(lambda x: tape.sort(x)[:, 0].sum())(x)

    assert_as_on_cpu(gpu, f, RNG.normal(size=(3, 4)))


def test_first_occurrences(gpu):
    keys = np.array([3, -1, 3, 0, -1, 7, 7, 3, 2**62, 0, -1])
    assert_as_on_cpu(gpu, lambda x: [tape.execute("FirstOccurrence", x)], keys)


def test_products_of_any_strides(gpu):
    def f(a, b):
        shared, backwards = tape.broadcast_to(b[0, 0], (4, 4)), a[::-1, :, ::-1]
        crossed = a[:, None] @ b.mT[None]
        return (
            a @ b[0].T + 1,
            a.mT @ b,
            backwards @ shared,
            crossed,
            a[:, 0] @ b[0, 0],
            a[..., :0] @ b[0, :0],
        )

    assert_as_on_cpu(gpu, f, *RNG.normal(size=(2, 2, 3, 4)))


def test_convolutions_by_parts_of_the_batch(gpu, monkeypatch):
    from tape.kernels.cuda import convolution

    monkeypatch.setattr(convolution, "_WINDOW_BYTES", 1)

    def f(x, w):
        def loss(x, w):
            y = nn.conv2d(x, w, stride=(2, 1), padding=1, dilation=(1, 2), groups=2)
            return (nn.max_pool2d(y, 2, stride=1, padding=1) ** 2).sum()

        return tape.grad(loss, (0, 1))(x, w)

    assert_as_on_cpu(gpu, f, RNG.normal(size=(2, 3, 3, 4)), RNG.normal(size=(2, 2, 2, 2)))


def test_a_compiled_sum_of_gathered_rows(gpu):
    x, index = np.arange(6.0).reshape(3, 2), np.arange(8) % 3
    total = tape.function(lambda x, i: tape.nn.segment_sum(x[i], 2 - i, 3))
    found = total(tape.asarray(x, device="cuda"), tape.asarray(index, device="cuda"))
    assert found.tolist() == (x * [[3], [3], [2]])[::-1].tolist()
