"""Linear algebra. Where NumPy's function is its own reference, it runs ours on tensors."""

import numpy as np
import scipy.linalg

import tape
from tests.table import Call, Row, sample

DTYPES = ("float64", "float32", "complex128", "int64")
INEXACT = DTYPES[:3]


def dominant(x):
    """Far from singular, and with eigenvalues far apart."""
    return x + 4 * np.eye(*x.shape[-2:]) * np.arange(2, 2 + x.shape[-1])


def square(shape="bnn"):
    return sample(shape, -1, 1, then=dominant)


def row(name, function, calls, bad=(), dtypes=DTYPES, reference=None):
    return Row(name, function, reference or function, calls, dtypes, bad, ulps=256)


def executing(name):
    return lambda *inputs: tape.execute(name, *inputs)


def substitute(a, b, trans=0, lower=False, unit_diagonal=False):
    a = np.tril(a) if lower else np.triu(a)
    a = np.where(np.eye(a.shape[-1]), 1, a) if unit_diagonal else a
    return np.linalg.solve({0: a, "T": a.mT, 2: a.conj().mT}[trans], b)


def adjugate(a, direction=None):
    if direction is not None:
        return adjugate(a + 1e-30j * direction).imag / 1e-30
    return np.linalg.det(a)[..., None, None] * np.linalg.inv(a)


def expm(a):
    return scipy.linalg.expm(a) if a.size else a


def complex_results(function):
    def reference(a):
        results, dtype = function(a), np.result_type(a, 1j)
        return [x.astype(dtype) for x in results] if isinstance(results, tuple) else results + 0j

    return reference


def uncoupled_twice(a, g):
    """Undoes the op by the equation that it solves, and so gives `g` back."""
    inverse, rest = tape.execute("Pinv", a, np.full((1, 1), 0.7))
    z = tape.execute("Uncouple", inverse.conj().mT, rest, g)
    return z - inverse.conj().mT @ z.conj().mT @ rest - rest @ z.conj().mT @ inverse.conj().mT


NOT_SQUARE = [Call(sample("mn")), Call(sample("n")), Call(sample("nn", dtype="float16"))]
TALL, WIDE = square("bkm"), square("mk")

ROWS = [
    row(
        "Solve",
        np.linalg.solve,
        [
            Call(square(), sample("nk")),
            Call(square("nn"), sample("bnk")),
            Call(square(), sample("n")),
        ],
        [Call(square(), sample("mk")), Call(sample("mn"), sample("n")), Call(square(), 1.0)],
    ),
    row(
        "SolveTriangular",
        tape.linalg.solve_triangular,
        [
            Call(square(), sample("nk"), trans=2, lower=True),
            Call(square("nn"), sample("bnk")),
            Call(sample("nn", -0.2, 0.2), sample("n"), "T", unit_diagonal=True),
        ],
        [Call(square(), sample("mk")), Call(square(), sample("n"), "H")],
        reference=substitute,
    ),
    row("Inv", np.linalg.inv, [Call(square())], NOT_SQUARE),
    row("Det", np.linalg.det, [Call(sample("bnn"))], NOT_SQUARE),
    row("Slogdet", np.linalg.slogdet, [Call(square())], NOT_SQUARE),
    row(
        "Adjugate",
        executing("Adjugate"),
        [Call(sample("bnn")), Call(sample("nn"), sample("bnn"))],
        [Call(square(), sample("mm"))],
        INEXACT,
        adjugate,
    ),
    row("Expm", tape.linalg.expm, [Call(sample("bnn", -1, 1))], NOT_SQUARE, reference=expm),
    row(
        "Pinv",
        np.linalg.pinv,
        [Call(TALL), Call(WIDE, rtol=None), Call(TALL, np.array([0.6, 0.9]))],
        [Call(sample("n")), Call(WIDE, 0.1, rtol=0.1)],
    ),
    row(
        "Uncouple",
        uncoupled_twice,
        [Call(square("43"), sample("b43"))],
        dtypes=("float64", "complex128"),
        reference=lambda a, g: g,
    ),
    row(
        "Cholesky",
        np.linalg.cholesky,
        [Call(square()), Call(square("nn"), upper=True)],
        [Call(sample("nn", -2, -1))],
    ),
    row(
        "QR",
        np.linalg.qr,
        [Call(TALL), Call(WIDE), Call(WIDE, "r"), Call(square("43"), "complete")],
        [Call(sample("n")), Call(WIDE, "raw")],
    ),
    row("QR wide", np.linalg.qr, [Call(WIDE, "complete")], dtypes=("complex128",)),
    row(
        "Eigh",
        np.linalg.eigh,
        [Call(square())],
        [Call(square(), UPLO="X")],
    ),
    row("Eigh upper", np.linalg.eigh, [Call(square(), UPLO="U")], (), ("complex128",)),
    row("Eigvalsh", np.linalg.eigvalsh, [Call(square()), Call(square(), UPLO="u")]),
    row(
        "Eig",
        np.linalg.eig,
        [Call(sample("bnn"))],
        NOT_SQUARE,
        reference=complex_results(np.linalg.eig),
    ),
    row(
        "eigvals", np.linalg.eigvals, [Call(square())], reference=complex_results(np.linalg.eigvals)
    ),
    row(
        "SVD",
        np.linalg.svd,
        [Call(TALL, False), Call(WIDE, False), Call(square("34")), Call(square("43"))],
        [Call(sample("n"))],
    ),
    row(
        "SVD wide",
        np.linalg.svd,
        [Call(WIDE, False), Call(square("29"), False), Call(square("92"), False), Call(square())],
        dtypes=("complex128",),
    ),
    row("Svdvals", np.linalg.svdvals, [Call(TALL), Call(WIDE)], [Call(sample("n"))]),
    row(
        "lstsq",
        np.linalg.lstsq,
        [Call(square("53"), sample("5n")), Call(WIDE, sample("m"))],
        [Call(WIDE, sample("k")), Call(WIDE, 1.0)],
    ),
    row(
        "matrix_power",
        np.linalg.matrix_power,
        [Call(sample("bnn", -1, 1), 5), Call(square(), -2), Call(square(), 0)],
        [Call(sample("mn"), 1), Call(square(), 0.5)],
    ),
    row(
        "norm",
        np.linalg.norm,
        [
            Call(sample("bmn")),
            *[Call(sample("mn"), p, 0) for p in (1, 3, -0.5, np.inf, -np.inf)],
            *[Call(sample("mbn"), p, (2, 0), True) for p in ("nuc", 2, -2, 1, -np.inf)],
        ],
        [
            Call(sample("n"), "fro"),
            Call(sample("mn"), [1]),
            Call(sample("mn"), 3),
            Call(sample("bmn"), 2),
        ],
    ),
    row(
        "multi_dot",
        np.linalg.multi_dot,
        [Call([sample("mk"), sample("kn"), sample("nb"), sample("b")])],
        [Call([sample("mk")]), Call([sample("mk"), sample("k"), sample("k")])],
    ),
]
