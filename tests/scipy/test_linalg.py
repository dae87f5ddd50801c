import numpy as np
import pytest
import scipy.linalg

import tape
from tape.scipy import linalg
from tests.scipy.table import Table, row

RNG = np.random.default_rng(0)
A, B, C = RNG.normal(size=(3, 4, 4))
V, W, TALL = RNG.normal(size=4), RNG.normal(size=3), RNG.normal(size=(4, 3))
Z = A + 1j * B
# Positive definite by either triangle, which differ, so that reading the wrong one shows.
P, Q = (x @ x.T + 4 * np.eye(4) + 0.1 * y for x, y in [(A, B), (B, C)])
H = P + 0.3j * C
STACK = np.stack([A, B])
BANDS = RNG.normal(size=(4, 4)) + 5 * np.eye(4, 1, -1)
STRUCTURES = "sym", "her", "pos", "diagonal", "tridiagonal", "upper triangular", "lower triangular"


def signless(w, v):
    return w, v[:, None] * v.conj()[None]


def generalised(**options):
    return lambda m, a, b: signless(*m.eigh(a, b, **options))


def by_lu(trans):
    return lambda m, a, b: m.lu_solve(m.lu_factor(a), b, trans)


class TestLinalg(Table):
    module = "scipy.linalg"
    rows = (
        row("solve", A, V, batches=True),
        row("solve transposed stack", STACK, TALL, kwargs={"transposed": True}, order=1),
        *[row(f"solve {x}", P, V, kwargs={"assume_a": x}, order=1) for x in STRUCTURES],
        row("solve lower", H, TALL, kwargs={"assume_a": "her", "lower": True}, order=1),
        row("solve_triangular", P, V, kwargs={"trans": "T", "lower": True}, order=1),
        row("cholesky", P, order=1),
        row("cho_factor", P, call=lambda m, a: np.tril(m.cho_factor(a, lower=True)[0]), order=1),
        row("cho_solve", H, V, call=lambda m, a, b: m.cho_solve(m.cho_factor(a), b), batches=True),
        row("cho_solve lower", P, TALL, call=lambda m, c, b: m.cho_solve((c, True), b), order=1),
        row("lu_factor", Z, batches=True),
        row("lu_solve", A, V, call=by_lu(0), batches=True),
        row("lu_solve adjoint", Z, TALL, call=by_lu(2), order=1),
        row("lu_solve stack", STACK, TALL, call=by_lu(1), order=1),
        row("solve_banded", (2, 1), BANDS, V, batches=True),
        row("solveh_banded", BANDS[:2] * [[0.2], [1]], TALL),
        row("solveh_banded lower", BANDS[1:] * [[1], [0.2j], [0.2]], V, kwargs={"lower": True}),
        row("inv", A, order=1),
        row("det", STACK, order=1),
        row("pinv", TALL, order=1),
        row("lstsq", TALL, V, order=1),
        row("qr", TALL, kwargs={"mode": "economic"}, order=1),
        row("norm", A, 1, order=1),
        row("eigh", A, call=lambda m, a: signless(*m.eigh(a, subset_by_index=[1, 2]))),
        row("eigh generalised", A, P, call=generalised(), batches=True),
        row("eigh upper", Z, H, call=generalised(lower=False), order=1),
        *[row(f"eigh type {n}", A, P, call=generalised(type=n), order=1) for n in (2, 3)],
        row("eigvalsh", A, P, kwargs={"subset_by_value": [0, np.inf]}),
        row("eigh_tridiagonal", V, W, batches=True),
        row("eigh_tridiagonal by value", V, W, False, "v", (-1, 9)),
        row("eigvalsh_tridiagonal", V, W, "i", (0, 1)),
        row("eig", Z, order=1),
        row("eigvals", A, order=1),
        row("svd", TALL, False, order=1),
        row("svdvals", TALL, order=1),
        row("expm", A, order=1),
        row("sqrtm", P),
        row("sqrtm complex", np.diag([2.0, -3]) + 0.1 * A[:2, :2], order=0),
        row("solve_sylvester", A, P[:3, :3], TALL, batches=True),
        row("solve_continuous_lyapunov", Z, C),
        row("solve_lyapunov", A, C, order=1),
        row("solve_discrete_lyapunov", Z / 9, C, order=1),
        row("solve_discrete_lyapunov bilinear", Z / 9, C, "bilinear", order=1),
        row("block_diag", A, W, [1, 2], 2.0, STACK, batches=True),
        row("toeplitz", V, W, batches=True),
        row("toeplitz hermitian", Z[0]),
        row("hankel", V, W),
        row("circulant", TALL),
    )


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("solve", (A * np.nan, V)),
        ("solve", (TALL, V)),
        ("solve", (np.zeros((4, 4)), V)),
        ("solve", (A, W)),
        ("cho_factor", (-P,)),
        ("solve_banded", ((1, 1), BANDS, V)),
        ("solve_banded", ((1, 2), 0 * BANDS, V)),
        ("eigh", (A, -P)),
        ("eigh_tridiagonal", (V, V)),
        ("eigh_tridiagonal", (V, W, False, "i", (2, 4))),
        ("solve_sylvester", (A, B, TALL)),
    ],
)
def test_errors_are_those_that_scipy_raises(name, args):
    with pytest.raises(ValueError) as expected:
        getattr(scipy.linalg, name)(*args)
    function = getattr(linalg, name)
    with pytest.raises(expected.type):
        function(*[tape.asarray(x) if isinstance(x, np.ndarray) else x for x in args])


def test_a_compiled_or_batched_call_checks_for_nan():
    for solve in tape.function(lambda a: linalg.solve(a[1], V)), tape.vmap(linalg.inv):
        solve(STACK)
        with pytest.raises(ValueError, match="infs or NaNs"):
            solve(STACK * [[[1]], [[np.nan]]])
    assert np.isnan(linalg.solve(tape.asarray(A * np.nan), V, check_finite=False)).all()


def test_a_few_eigenvectors_of_a_large_tridiagonal_matrix():
    x = np.linspace(-8, 8, 20_001)
    h = x[1] - x[0]

    def width(k):
        """Of the ground state of the harmonic oscillator, which is 1 / (2 sqrt(k))."""
        d, e = 1 / h**2 + k * x**2 / 2, np.full(len(x) - 1, -0.5 / h**2)
        return (x**2) @ linalg.eigh_tridiagonal(d, e, select="i", select_range=(0, 0))[1][:, 0] ** 2

    assert tape.value_and_grad(width)(1.0) == pytest.approx((0.5, -0.25), rel=1e-5)
