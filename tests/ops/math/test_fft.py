"""Fourier transforms: every length, size and `norm`, against NumPy and against dense matrices."""

import itertools

import numpy as np
import pytest

import tape

NORMS = ("backward", "ortho", "forward", None)
TAKE_REALS = ("rfft", "ihfft", "rfftn", "rfft2")


def signal(name, shape, seed=0):
    x, y = np.random.default_rng(seed).normal(size=(2, *shape))
    return x if name in TAKE_REALS else x + 1j * y


def check(name, x, **options):
    """The values are NumPy's, and the gradient is the transpose of NumPy's linear map."""

    def transform(x):
        return getattr(np.fft, name)(x, **options)

    result, pull_back = tape.vjp(transform, x)
    np.testing.assert_allclose(result, transform(x), atol=1e-12, strict=True)
    weights = signal("", result.shape, seed=1)
    weights = weights if result.dtype.kind == "c" else weights.real

    def slopes(unit):
        steps = unit * np.eye(x.size).reshape(-1, *x.shape)
        return np.reshape([np.vdot(weights, transform(step)).real for step in steps], x.shape)

    expected = slopes(1) + 1j * slopes(1j) if x.dtype.kind == "c" else slopes(1)
    np.testing.assert_allclose(pull_back(weights)[0], expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_one_axis(name):
    for length, n, norm in itertools.product([2, 5, 6], [None, 1, 2, 3, 4, 9, 14], NORMS):
        check(name, signal(name, (length, 2)), n=n, axis=0, norm=norm)


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
def test_several_axes(kind):
    cases = [(None, None), (None, (2, 0)), ((3, 5), (1, 0)), ((-1, 4), (0, 2)), ((3, 4), (1, 1))]
    for (s, axes), norm in zip(cases, itertools.cycle(NORMS)):
        check(f"{kind}n", signal(f"{kind}n", (2, 3, 4)), s=s, axes=axes, norm=norm)
    check(f"{kind}2", signal(f"{kind}2", (2, 3, 4)))


def test_sizes_without_axes_are_for_the_last_axes():
    x = signal("fftn", (2, 3, 4))
    np.testing.assert_allclose(tape.fft.fftn(x, s=(2, 5)), np.fft.fftn(x, (2, 5), (1, 2)))


@pytest.mark.parametrize("name", ["fftshift", "ifftshift"])
@pytest.mark.parametrize("axes", [None, 1, (0, -1)])
def test_shifts(name, axes):
    check(name, signal(name, (1, 4, 5)), axes=axes)


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies(name):
    ours, theirs = getattr(tape.fft, name), getattr(np.fft, name)
    for n in 1, 4, 7:
        np.testing.assert_allclose(ours(n, d=0.3), theirs(n, 0.3), strict=True)
    assert ours(4, dtype=np.float32).dtype == np.float32
    assert tape.grad(lambda d: ours(4, d=d)[1])(0.5) == pytest.approx(-1)
    for bad in {"dtype": int}, {"device": "gpu"}:
        with pytest.raises(tape.TapeError):
            ours(4, **bad)


def test_float32_keeps_its_dtype_both_ways():
    x = np.arange(5, dtype=np.float32)
    energy, gradient = tape.value_and_grad(lambda x: (np.fft.irfft(np.fft.rfft(x), 5) ** 2).sum())(
        x
    )
    assert energy.dtype == np.float32
    np.testing.assert_allclose(gradient, 2 * x, atol=1e-5, strict=True)


def test_no_function_of_the_standard_or_of_numpy_is_missing():
    standard = pytest.importorskip("array_api_strict")
    assert {*standard.fft.__all__, *np.fft.__all__} == {*tape.fft.__all__}
