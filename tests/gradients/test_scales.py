"""Derivatives far from 1, where a careless rule overflows or underflows on the way.

If f(s * x) == s**degree * f(x), then the k-th derivative at s * x is s**(degree - k) times that at
x. The op table checks those at x, and a power of two scales them exactly.
"""

import numpy as np
import pytest

import tape
from tape import nn

la = np.linalg

RNG = np.random.default_rng(0)
X = RNG.integers(-99, 99, (4, 4, 2)) @ [1, 1j] / 128 + np.diag([2, 3, 5, 8])  # exact in float32
B = np.float32([1, -2, 3, 0.5])
MASK = np.array([True, True, False, True])

# The degree, and a function of a real or complex matrix.
ANY_KIND = {
    "norm": (1, la.norm),
    "norm of rows": (1, lambda x: la.norm(x, axis=1)),
    "3-norm": (1, lambda x: la.norm(x, 3, 0)),
    "12-norm": (1, lambda x: la.vector_norm(x, ord=12)),
    "-2-norm": (1, lambda x: la.norm(x, -2, 0)),
    "1-norm": (1, lambda x: la.norm(x, 1)),
    "nuclear norm": (1, lambda x: la.norm(x, "nuc")),
    "spectral norm": (1, lambda x: la.norm(x, 2)),
    "direction": (0, lambda x: x / la.norm(x)),
    "cond": (0, la.cond),
    "cond fro": (0, lambda x: la.cond(x, "fro")),
    "mean": (1, np.mean),
    "var": (2, np.var),
    "std": (1, lambda x: np.std(x, 0, ddof=1)),
    "std where": (1, lambda x: np.std(x, where=MASK)),
    "nanstd": (1, np.nanstd),
    "prod": (3, lambda x: np.prod(x[:3], 0)),
    "cumprod": (3, lambda x: np.cumprod(x[:3], 0)[2]),
    "matmul": (2, lambda x: x @ x),
    "det": (2, lambda x: la.det(x[:2, :2])),
    "det 4": (4, la.det),
    "slogdet": (0, lambda x: la.slogdet(x)[1] - 2 * la.slogdet(x[:2, :2])[1]),
    "inv": (-1, la.inv),
    "solve": (-1, lambda x: la.solve(x, B)),
    "solve both": (0, lambda x: la.solve(x[:3, :3], x[:3, 3])),
    "solve_triangular": (0, lambda x: tape.linalg.solve_triangular(x, x[3])),
    "pinv": (-1, lambda x: la.pinv(x[:, :2])),
    "pinv wide": (-1, lambda x: la.pinv(x[:2])),
    "pinv truncated": (-1, lambda x: la.pinv(x, 0.5)),
    "lstsq": (0, lambda x: la.lstsq(x[:, :2], x[:, 3])[0]),
    "lstsq residual": (2, lambda x: la.lstsq(x[:, :2], x[:, 3])[1]),
    "cholesky": (0.5, la.cholesky),
    "qr Q": (0, lambda x: la.qr(x[:, :3]).Q),
    "qr R": (1, lambda x: la.qr(x[:3]).R),
    "eigvalsh": (1, la.eigvalsh),
    "eigh values": (1, lambda x: la.eigh(x, "U")[0]),
    "eigh vectors": (0, lambda x: la.eigh(x)[1] ** 2),
    "eig values": (1, lambda x: np.sort(la.eigvals(x).real)),
    "eig vectors": (0, lambda x: (la.eig(x)[1] ** 2).sum(1)),
    "svd U": (0, lambda x: la.svd(x[:, :3], False).U ** 2),
    "svd S": (1, lambda x: la.svd(x[:3], False).S),
    "svd Vh": (0, lambda x: la.svd(x).Vh ** 2),
    "fft": (1, np.fft.fft2),
    "spectrum": (1, lambda x: abs(np.fft.fft(x))),
    "corrcoef": (0, lambda x: np.corrcoef(x)),
}
REAL_ONLY = {
    "rfft": (1, lambda x: np.fft.irfft(np.fft.rfft(x) * 1j)),
    "average": (1, lambda x: np.average(x[0], weights=B)),
    "average by": (0, lambda x: np.average(B, weights=x[3])),
    "cov by": (0, lambda x: np.cov(B, aweights=abs(x[0]))),
    "polyfit": (-1, lambda x: np.polyfit(x[0], B, 1)[0]),
    "interp": (0, lambda x: np.interp(x[0, 0] * 2, x.diagonal()[1:], B[1:])),
    "gradient": (-1, lambda x: np.gradient(B.astype(x.dtype), x.diagonal())),
    "gradient both": (0, lambda x: np.gradient(x[0], x.diagonal(), edge_order=2)),
    "trapezoid": (1, lambda x: np.trapezoid(B, x[0])),
    "layer_norm": (0, lambda x: nn.layer_norm(x, eps=0)),
    "rms_norm": (0, lambda x: nn.rms_norm(x, eps=0)),
    "batch_norm": (0, lambda x: nn.batch_norm(x, training=True, eps=0)),
}
CASES = [(name, "float32") for name in ANY_KIND | REAL_ONLY]
CASES += [(name, dtype) for name in ANY_KIND for dtype in ("complex64", "float64")]
CASES += [(name, "float64") for name in REAL_ONLY]
EXPONENTS = [-100, -80, -60, -40, -30, 30, 40, 60, 80, 100]  # 2**100 is about 1e30


def pattern(like):
    return np.cos(np.arange(1, like.size + 1)).reshape(like.shape).astype(like.dtype)


def derivatives(f, x):
    """For each order, its results in reverse and in forward mode."""

    def loss(x):
        y = f(x)
        return (y * pattern(y)).sum().real

    gradient, direction = tape.grad(loss), pattern(x)
    value, tangent = tape.jvp(f, (x,), (direction,))
    twice_reverse = tape.grad(lambda x: (gradient(x) * direction).sum().real)(x)
    return (
        [value],
        [gradient(x), tangent],
        [twice_reverse, tape.jvp(gradient, (x,), (direction,))[1]],
    )


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_derivatives_follow_the_scaling_law(name, dtype):
    degree, f = (ANY_KIND | REAL_ONLY)[name]
    x, info = X if dtype == "complex64" else X.real, np.finfo(dtype)
    reference, wrong = derivatives(f, x), []
    for exponent in EXPONENTS:
        found = derivatives(f, (x * 2.0**exponent).astype(dtype))
        for order, results in enumerate(found):
            power = exponent * (degree - order)
            if abs(power) > info.maxexp - 20:  # it, and what is derived from it, is out of range
                break
            for result, expected in zip(results, map(np.asarray, reference[order])):
                error = abs(np.asarray(result, complex) * 2.0**-power - expected).max()
                if not error <= 2000 * info.eps * abs(expected).max():
                    wrong.append((exponent, order))
    assert not wrong
