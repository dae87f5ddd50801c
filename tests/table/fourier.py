"""Fourier transforms. NumPy's function is its own reference: on tensors it runs ours."""

import numpy as np

from tests.table import Call, Row, sample

DTYPES = ("float64", "float32", "complex128", "int64")
BAD = [Call(sample("")), Call(sample("n"), 0), Call(sample("n"), 2.5), Call(sample("n"), norm="L2")]


def row(name, function, calls, bad=()):
    return Row(name, function, function, calls, DTYPES, bad, ulps=64)


ROWS = [
    row("FFT", np.fft.fft, [Call(sample("mk")), Call(sample("mn"), 5, 0, "ortho")], BAD),
    row("FFT inverse", np.fft.ifft, [Call(sample("mk"), 4, norm="forward")]),
    row(
        "RFFT", np.fft.rfft, [Call(sample("km"), axis=0), Call(sample("mk"), 8, 1, "forward")], BAD
    ),
    row("IRFFT", np.fft.irfft, [Call(sample("mk")), Call(sample("km"), 5, 0, "ortho")], BAD),
    row("hfft", np.fft.hfft, [Call(sample("mk"), 7)], BAD),
    row("ihfft", np.fft.ihfft, [Call(sample("mn"))], BAD),
    row("fftn", np.fft.fftn, [Call(sample("bmn"))], [Call(sample("mn"), (2,), (0, 1))]),
    row("rfftn", np.fft.rfftn, [Call(sample("bmn"), (3, 5), (2, 0))], [Call(sample(""))]),
    row("irfftn", np.fft.irfftn, [Call(sample("bmn"), (2, 7), (1, 2))]),
    row("fftshift", np.fft.fftshift, [Call(sample("mn")), Call(sample("mn"), 0)]),
]
