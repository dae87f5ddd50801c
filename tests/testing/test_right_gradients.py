"""The checker raises no false alarm, however hard a right function is to difference."""

import numpy as np
import pytest

import tape
from tape.testing import check_gradients

RNG = np.random.default_rng(0)
X = RNG.normal(size=5)
Z = X + 1j * RNG.normal(size=5)

SMOOTH = {
    "ordinary": (lambda x: np.tanh(x) * x, X),
    "float32": (lambda x: np.tanh(x.astype(np.float32) * np.float32(3)), X.astype(np.float32)),
    "python float": (lambda x: x * x * x, 2.0),
    "complex": (lambda z: z * z.conj() + z * z, Z),
    "complex to real": (abs, Z),
    "tiny input": (np.exp, X * 1e-12),
    "tiny result": (lambda x: 1e-200 * np.tanh(x), X),
    "huge input": (lambda x: x * x, X * 1e100),
    "fast wave": (np.sin, X * 1e7),
    "mixed scales": (np.log, np.array([1e-30, 1e-8, 1.0, 1e8, 1e30])),
    "mixed scales summed": (lambda x: np.log(x).sum(), np.array([1e-30, 1e-8, 1.0, 1e8, 1e30])),
    "near an edge": (lambda x: np.log(1 - x), np.array([1 - 1e-9, 0.5, 0.1, 0.2, 0.3])),
    "saturated": (np.tanh, X * 30),
    "steep": (lambda x: np.tanh(1e6 * (x - 1)), 1 + X * 1e-6),
    "ripple": (lambda x: x + 1e-6 * np.sin(1e7 * x), X),
    "large offset": (lambda x: np.tanh(x) + 1e12, X),
    "cancelling offset": (lambda x: (np.tanh(x) + 1e10) - 1e10, X),
    "cancelling ratio": (lambda x: (1 - np.cos(x)) / (x * x), X * 1e-5),
    "constant": (lambda x: np.sin(x) * np.sin(x) + np.cos(x) * np.cos(x), X),
    "stationary": (lambda x: x * x * x, np.zeros(5)),
    "steps": (np.floor, X * 1000),
    "partly NaN": (np.log, X),
    "empty": (np.tanh, np.zeros(0)),
}
KINKED = {
    "Abs": (abs, np.array([0.0, 1.0, 0.0, -2.0, 0.0])),
    "Maximum": (lambda x: (np.maximum(x, 0.0) * X).sum(), np.zeros(5)),
    "Max": (np.max, np.array([1.0, 3.0, 3.0, 3.0, 2.0])),
    "Floor": (np.floor, np.array([0.0, 1.0, 5000.0, 0.5, -3.0])),
    "Sqrt": (lambda x: np.sqrt(x).sum(), np.array([0.0, 1.0, 0.0, 4.0, 0.0])),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_right_function_passes(name):
    report = check_gradients(*SMOOTH[name], order=2)
    assert (report.precision, report.tolerance) == (np.float64, 1e-6)


@pytest.mark.parametrize("name", KINKED)
def test_a_kink_passes_and_is_reported(name):
    report = check_gradients(*KINKED[name], order=2)
    assert report.kinks[0].startswith(f"{name} (test_right_gradients.py:")


def test_a_million_parameters_take_a_few_evaluations():
    calls = []

    def loss(w):
        calls.append(None)
        return tape.tanh(w).sum()

    check_gradients(loss, RNG.normal(size=1_000_000))
    assert len(calls) <= 16
