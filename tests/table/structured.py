"""The ops that SciPy computes. tests/scipy has the functions that are built on them."""

import numpy as np
import scipy.linalg
import scipy.signal

import tape
from tests.table import Call, Row, sample
from tests.table.linalg import square

DTYPES = ("float64", "complex128")


def row(name, reference, calls, bad, dtypes=DTYPES, **attrs):
    def function(*inputs):
        return tape.execute(name.split()[0], *inputs, **attrs)

    return Row(name, function, reference, calls, dtypes, bad, ulps=256)


def lu(a):
    return scipy.linalg.lu_factor(a) if a.size else (a, np.zeros(a.shape[:-1], np.int32))


def sylvester(a, b, q):
    system = np.kron(a, np.eye(len(b))) + np.kron(np.eye(len(a)), b.T)
    return np.linalg.solve(system, q.ravel()).reshape(q.shape)


def solve_banded(ab, b):
    rows, columns = np.indices((len(b), len(b)))
    band = rows - columns + 2
    return np.linalg.solve(np.where((band >= 0) & (band < 4), ab[band % 4, columns], 0), b)


def require(failures):
    if failures.any():
        raise ValueError
    return failures


def leading(a):
    return a + np.array([3, 0, 0])


ROWS = [
    row(
        "LU",
        lu,
        [Call(sample("44", -1, 1, then=lambda x: x + 4 * np.eye(4)[::-1]))],
        [Call(sample("mn"))],
    ),
    row(
        "SolveBanded",
        solve_banded,
        [Call(sample("4k", -1, 1, then=lambda x: x + 5 * np.eye(4, 1, -2)), sample("kb"))],
        [Call(sample("4k"), sample("mb")), Call(np.zeros((4, 3)), sample("3b"))],
        below=1,
    ),
    row(
        "Sylvester",
        sylvester,
        [Call(square("mm"), square("nn"), sample("mn"))],
        [Call(square("mm"), square("nn"), sample("nm")), Call(np.eye(2), -np.eye(2), sample("22"))],
    ),
    row(
        "Sqrtm",
        lambda a: scipy.linalg.sqrtm(a) if a.size else a,
        [Call(square("nn"))],
        [Call(sample("mn"))],
    ),
    row(
        "TridiagonalEigh",
        lambda d, e: scipy.linalg.eigh_tridiagonal(d, e, select="i", select_range=(1, 2)),
        [Call(sample("5"), sample("4", 1, 2))],
        [Call(sample("5"), sample("5")), Call(sample("2"), sample("1"))],
        DTYPES[:1],
        first=1,
        count=2,
        vectors=True,
        tol=0.0,
        driver="auto",
    ),
    row(
        "SquaredDistances",
        lambda a, b: ((a[:, None] - b) ** 2).sum(-1),
        [Call(sample("mk"), sample("nk"))],
        [Call(sample("mk"), sample("mn"))],
        ("float64", "float32"),
    ),
    row(
        "Deconvolve",
        lambda x, a: scipy.signal.lfilter([1], a, x) if x.size else x,
        [Call(sample("mk"), sample("3", -1, 1, then=leading))],
        [Call(sample("k"), sample("mn"))],
    ),
    row(
        "Convolve of matrices",
        scipy.signal.convolve2d,
        [Call(sample("52"), sample("23"))],
        [Call(sample("mn"), sample("0n"))],
    ),
    row(
        "Require",
        require,
        [Call(sample("n", 0, 1, "int64"))],
        [Call(np.arange(2))],
        ("int64",),
        problem="it does not hold",
        advice="",
        error=tape.ArgumentError,
    ),
]
