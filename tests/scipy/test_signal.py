import itertools

import numpy as np
import pytest
import scipy.signal

import tape
from tape.scipy import signal
from tests.scipy.table import Table, assert_same, row

RNG = np.random.default_rng(0)
X, IMAGE, KERNEL = RNG.normal(size=7), RNG.normal(size=(4, 5)), RNG.normal(size=(2, 3))
B, A = np.array([0.3, 0.2]), np.array([1.5, -0.6, 0.2])
MODES = "full", "same", "valid"


def with_sections(m, coefficients, x, zi):
    return m.sosfilt(np.insert(coefficients, 3, 1.0, axis=1), x, zi=zi)


class TestSignal(Table):
    module = "scipy.signal"
    rows = (
        row("convolve", IMAGE, KERNEL, "same", batches=True),
        row("correlate", B + 1j, X * 1j, "valid"),
        row("fftconvolve", IMAGE, KERNEL, "valid", batches=True),
        row("oaconvolve", IMAGE, KERNEL[:1], "same", 1, order=1),
        row("convolve2d", IMAGE, KERNEL, "same", "fill", 0.5),
        row("correlate2d", IMAGE, KERNEL, "full", "symm", order=1),
        row("lfilter", B, A, X, batches=True),
        row("lfilter with state", B, A + 0.1j, IMAGE, 0, IMAGE[:2] / 2),
        row("lfilter of few samples", X, B, B, -1, X[1:] / 2, order=1),
        row("sosfilt", IMAGE[:2] / 3, X, KERNEL[:, :2], call=with_sections, order=1),
    )


def test_every_mode_boundary_and_parity():
    pairs = (IMAGE, KERNEL), (IMAGE, KERNEL.T), (KERNEL, IMAGE), (IMAGE[:1], KERNEL[:1, :1])
    for (a, b), mode in itertools.product(pairs, MODES):
        calls = [(name, (how,)) for name in ("convolve", "correlate") for how in ("direct", "fft")]
        calls += [
            (name, (how,))
            for name in ("convolve2d", "correlate2d")
            for how in ("fill", "wrap", "symm")
        ]
        for name, more in calls:
            ours, theirs = (getattr(m, name)(a, b, mode, *more) for m in (signal, scipy.signal))
            assert_same(ours, theirs, 1e-13)
    assert_same(signal.convolve([1, 2], [3, 4, 5]), scipy.signal.convolve([1, 2], [3, 4, 5]), 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda m: m.convolve(X, IMAGE),
        lambda m: m.convolve(X, X, "half"),
        lambda m: m.fftconvolve(KERNEL, KERNEL.T, "valid"),
        lambda m: m.convolve2d(X, X),
        lambda m: m.lfilter(B, [0, 1], X),
        lambda m: m.lfilter(B, A, X, zi=X),
    ],
)
def test_errors_are_those_that_scipy_raises(call):
    for module in scipy.signal, signal:
        with pytest.raises(ValueError):
            call(module)


@pytest.mark.parametrize(
    "filtered",
    [
        lambda w, x: signal.lfilter(w, [1, 0.5], x),
        lambda w, x: signal.lfilter([1, 2], w, x),
        lambda w, x: signal.convolve(x, w, method="direct"),
        lambda w, x: signal.convolve2d(x[:, None], w[:, None]),
    ],
)
def test_a_missing_sample_spoils_no_gradient_of_the_results_before_it(filtered):
    slope, w = tape.grad(lambda w, x: filtered(w, x)[:3].sum()), np.array([1.0, 0.3])
    with_gap, whole = (slope(w, np.array([1, 2, 3, last, 5])) for last in (np.nan, 4.0))
    np.testing.assert_allclose(with_gap, whole, equal_nan=False)
