"""Sparse arrays and their solvers, against SciPy's and against finite differences."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import tape
from tape.scipy import sparse
from tape.scipy.sparse import linalg
from tape.testing import check_gradients
from tests.scipy.table import Table, row

rng = np.random.default_rng(0)
ROWS, COLUMNS = np.array(
    [[0, 3, 1, 2, 0, 3, 1, 0, 2], [0, 3, 1, 2, 2, 0, 3, 0, 1]]
)  # with a repeat
V = rng.uniform(0.2, 1, 9) + 3 * (ROWS == COLUMNS)
Z = V + 1j * rng.uniform(-1, 1, 9)
X, B = rng.normal(size=(4, 3)), rng.normal(size=4)


def built(m, v, name="csr_array"):
    return getattr(m, name)((v, (ROWS, COLUMNS)), shape=(4, 4))


def dense(x):
    return x.toarray() if hasattr(x, "toarray") else np.asarray(x) if type(x) is np.matrix else x


def of_matrix(name, function, *more, v=V, **options):
    """A row for `function(module, A, *more)`. The name begins with a function's or a class's."""
    kind = name.split()[0] if name.split()[0][:4] in ("csr_", "csc_", "coo_") else "csr_array"

    def call(m, v, *more):
        result = function(m, built(m, v, kind), *more)
        return [*map(dense, result)] if type(result) is list else dense(result)

    return row(name, v, *more, call=call, **options)


def assigned(m, a, b):
    a = a.copy()
    a[0, :] = b[None]
    a[2, 2] = 5.0
    a.setdiag(b[:3], 1)
    return a


def products(m, a, x, b):
    return [a @ x, a @ b, b @ a, x.T @ a, a.T @ x]


def arithmetic(m, a, b):
    return [
        a + a.T,
        2 * a - a.T / b[0],
        -np.abs(a),
        a.multiply(a.T),
        a.multiply(b),
        a @ a,
        a.power(2),
    ]


def elementwise(m, a):
    return [np.sqrt(a), np.sin(a), a.tanh(), a.expm1(), a.log1p(), a.sign()]


def compared(m, a):
    masks = [a != a.T, a > 0.5, a >= a.T, a != 0, a[1, 1] < a, a <= -1, a == np.zeros((4, 4))]
    return [a.multiply(mask) for mask in masks]


def in_place(m, a, b):
    a = a.copy()
    same, transpose = a, a.T
    a *= b[0]
    a /= b[1]
    a[2, 2] = b[2]
    a *= a
    return [a, same, transpose]


def parts(m, a):
    free = np.array([0, 2, 3])
    return [
        a[1:, :3],
        a[free, :][:, free],
        a[0, 0],
        a[[0, 1], [2, 0]],
        a.diagonal(1),
        a.reshape(2, 8),
    ]


def sums(m, a):
    return [a.sum(), a.sum(0), a.sum(axis=1), a.mean(0), a.trace()]


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
class TestSparse(Table):
    module = "scipy.sparse"
    rows = (
        of_matrix("csr_array products", products, X, B, batches=True),
        of_matrix("csc_array products", products, X, B),
        of_matrix("coo_array products", products, X, B, order=1),
        of_matrix("csr_array complex", products, X * (1 + 2j), B, v=Z),
        of_matrix("csr_array arithmetic", arithmetic, B, order=1, batches=True),
        of_matrix("coo_array elementwise", elementwise, order=1),
        of_matrix("csr_array compared", compared, order=1, compiles=False),
        of_matrix("csr_array in place", in_place, B, order=1),
        of_matrix("csc_array parts", parts, order=1),
        of_matrix("coo_array sums", sums, order=1),
        of_matrix("csr_array assigned", assigned, B, order=1),
        of_matrix("csr_matrix", lambda m, a, b: [a * b, a * a, a**2, b * a, a.sum(1), a[1]], B),
        of_matrix("csc_matrix", lambda m, a: [a.tocsr(), a.tocoo(), a + np.eye(4)], order=1),
        of_matrix("coo_matrix", lambda m, a: [a.data, a.tocsc().data, a.tocsr().indices], order=1),
        row("csr_array dense", X, call=lambda m, x: m.csr_array(x * (X > 0)) @ x.T, order=1),
        row(
            "csr_array compressed",
            B,
            call=lambda m, b: m.csr_array((b, [2, 0, 2, 1], [0, 3, 4])).toarray(),
        ),
        row("diags", B, call=lambda m, b: m.diags([b[1:], b, -1], [-1, 0, 1]).toarray()),
        row("diags_array", B, call=lambda m, b: m.diags_array(b, offsets=1).toarray(), order=1),
        row("spdiags", X, call=lambda m, x: m.spdiags(x.T, [0, -1, 2], 4, 4).toarray(), order=1),
        row("eye", B, call=lambda m, b: m.eye(4, k=1) * b, order=1),
        row("eye_array", B, call=lambda m, b: m.eye_array(3, 4) @ b, order=1),
        row("identity", B, call=lambda m, b: (b[0] * m.identity(2)).toarray(), order=1),
        of_matrix("kron", lambda m, a: m.kron(a, a[:2]), order=1),
        of_matrix("kronsum", lambda m, a: m.kronsum(a, a[:2, :2]), order=1),
        of_matrix("bmat", lambda m, a: m.bmat([[a, None], [a.T, a]]), order=1),
        of_matrix("block_array", lambda m, a, x: m.block_array([[a, x], [x.T, None]]), X, order=1),
        of_matrix("block_diag", lambda m, a: m.block_diag([a, a[:1]]), order=1),
        of_matrix("hstack", lambda m, a: m.hstack([a, a.T]), order=1),
        of_matrix("vstack", lambda m, a: m.vstack([a, a], format="csc"), order=1),
        of_matrix("tril", lambda m, a: m.tril(a), order=1),
        of_matrix("triu", lambda m, a: m.triu(a, 1), order=1),
        of_matrix("issparse", lambda m, a: a.data * m.issparse(a) + m.issparse(a.data), order=0),
    )


def of_system(name, function, b=B, v=V, kind="csc_array", **options):
    def call(m, v, b):
        return function(m, built(sparse if m is linalg else scipy.sparse, v, kind), b)

    return row(name, v, b, call=call, **options)


def matrix_free(m, a, b):
    diagonal = a.diagonal()
    operator = m.LinearOperator((4, 4), lambda v: a @ v + b[0] ** 2 * v)
    jacobi = m.LinearOperator((4, 4), lambda v: v / diagonal)
    return m.gmres(operator, b, x0=b, M=jacobi, rtol=1e-13)[0]


class TestLinalg(Table):
    module = "scipy.sparse.linalg"
    rows = (
        of_system("spsolve", lambda m, a, b: m.spsolve(a, b), batches=True),
        of_system("spsolve rows", lambda m, a, b: m.spsolve(a, b), X, kind="csr_array"),
        of_system("spsolve complex", lambda m, a, b: m.spsolve(a, b), v=Z, kind="csr_array"),
        of_system("spsolve complex b", lambda m, a, b: m.spsolve(a, b), B * (1 + 1j), order=1),
        of_system("splu", lambda m, a, b: [m.splu(a).solve(b, t) for t in "NTH"], B + 0j, Z),
        of_system("factorized", lambda m, a, b: m.factorized(a)(b), order=1),
        of_system("cg", lambda m, a, b: m.cg(a + a.T, b, rtol=1e-13)[0], batches=True),
        of_system("gmres", lambda m, a, b: m.gmres(a, b, rtol=1e-13)[0], v=Z, order=1),
        of_system("bicgstab", lambda m, a, b: m.bicgstab(a.toarray(), b, rtol=1e-13)[0], order=1),
        of_system("LinearOperator", matrix_free),
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("width", [0, 1, 3, 127])
def test_kernels_on_uneven_rows_and_several_threads(dtype, width):
    a = scipy.sparse.random_array((900, 700), density=0.08, rng=0, dtype=dtype, format="lil")
    a[5], a[100:200] = 1, 0
    a, x = a.tocsr(), rng.normal(size=(700, width)).astype(dtype)
    weights = rng.normal(size=(900, width)).astype(dtype)

    def product(data, x):
        return sparse.csr_array((data, a.indices, a.indptr), a.shape) @ x

    result, pull_back = tape.vjp(product, a.data, x)
    for_data, for_x = pull_back(weights)
    expected = a @ x, (weights @ x.T)[a.tocoo().coords], a.T @ weights
    for actual, wanted in zip((result, for_data, for_x), expected):
        np.testing.assert_allclose(actual, wanted, atol=1e3 * np.finfo(dtype).eps, strict=True)


def test_nothing_is_made_dense():
    n = 300_000

    def energy(k):
        a = sparse.diags_array([-k[1:], 3 * k, -k[1:]], offsets=[-1, 0, 1]) + sparse.eye_array(n)
        return linalg.spsolve((a @ a.T)[1:, 1:], np.ones(n - 1)).sum()

    assert tape.grad(energy)(np.ones(n))[n // 2] == pytest.approx(-0.25)


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_derivatives_use_the_factors_again(monkeypatch, transform):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(
        scipy.sparse.linalg, "splu", lambda *a, **k: calls.append(1) or splu(*a, **k)
    )
    transform(tape.hessian(lambda v: linalg.spsolve(built(sparse, v), B).sum()))(V)
    assert len(calls) == 1


@pytest.mark.parametrize("solve", [linalg.spsolve, lambda a, b: linalg.gmres(a, b, rtol=1e-13)[0]])
def test_forward_mode_through_a_solve(solve):
    def f(v):
        return (solve(built(sparse, v), B) ** 2).sum()

    np.testing.assert_allclose(tape.jvp(f, (V,), (V,))[1], -2 * f(V))  # f(s V) = f(V) / s ** 2
    np.testing.assert_allclose(tape.hvp(f, (V,), (V,)), -3 * tape.grad(f)(V), atol=1e-12)


def test_a_stored_zero_has_a_gradient():
    def total(x):
        a = sparse.csr_array(x)
        a.eliminate_zeros()
        return (a + a).sum()

    assert (tape.grad(total)(np.eye(2)) == 2).all()
    assert sparse.csr_array(np.eye(2)).nnz == 2


def test_a_comparison_stores_only_what_is_true():
    a = built(sparse, V)
    symmetric = a + a.T
    assert (symmetric != symmetric.T).nnz == 0 < (a != a.T).nnz
    assert a[:1, :1] and not a[1:2, :1]
    with pytest.raises(ValueError, match="ambiguous"):
        bool(a != a)


def test_a_compiled_function_follows_comparisons_and_scaling_in_place():
    held = built(sparse, V)

    @tape.function
    def f(v):
        a = built(sparse, v)
        return a.multiply(a > held) @ B

    for v in 2 * V, V[::-1], V[::-1]:
        a, dense = built(scipy.sparse, v).toarray(), held.toarray()
        np.testing.assert_allclose(f(v), a * (a > dense) @ B)
        held *= 0.1


def test_a_sum_refuses_an_out_that_it_would_not_fill():
    with pytest.raises(tape.ArgumentError, match="`out`"):
        built(sparse, V).mean(0, out=tape.zeros(4))


def test_a_sparse_array_is_an_argument_and_a_result():
    a = built(sparse, V)
    grad = tape.grad(lambda a: (a @ B).sum())(a)
    np.testing.assert_allclose(grad.toarray(), (a.toarray() != 0) * B)
    doubled = tape.function(lambda v: 2 * built(sparse, v))(V)
    assert scipy.sparse.issparse(doubled) and np.allclose(doubled.toarray(), 2 * a.toarray())


def test_a_compiled_function_follows_changes_to_indices_and_to_scipys_arrays():
    rows, theirs = ROWS.copy(), built(scipy.sparse, V)

    def f(v):
        return (sparse.coo_array((v, (rows, COLUMNS)), (4, 4)) + theirs) @ B

    compiled = tape.function(f)
    for change in (
        lambda: None,
        lambda: rows.fill(1),
        lambda: theirs.data.fill(2),
        lambda: theirs.indices.fill(0),
    ):
        change()
        np.testing.assert_allclose(compiled(V), f(V))


def test_what_is_scipys_alone_raises_rather_than_lose_a_gradient():
    a = built(sparse, V)
    assert a.tolil()[3, 0] == V[5] and a.max() == a.data.max()
    assert linalg.norm(a) == pytest.approx(np.linalg.norm(a.toarray()))
    for lose in (linalg.norm, lambda a: a.max(), lambda a: a.tolil(), lambda a: linalg.splu(a).U):
        with pytest.raises(tape.ConversionError):
            tape.grad(lambda v: lose(built(sparse, v)))(V)  # noqa: B023


def test_scipys_operators_serve_as_preconditioners_and_as_constants():
    theirs = built(scipy.sparse, V, "csc_array")
    M = scipy.sparse.linalg.LinearOperator((4, 4), scipy.sparse.linalg.spilu(theirs).solve)
    check_gradients(lambda v: linalg.gmres(built(sparse, v), B, M=M, rtol=1e-13)[0], V)
    operator = scipy.sparse.linalg.aslinearoperator(theirs)
    np.testing.assert_allclose(theirs @ linalg.gmres(operator, B)[0].numpy(), B)
    with pytest.raises(tape.ConversionError, match="gmres"):
        tape.grad(lambda b: linalg.gmres(operator, b)[0].sum())(B)


@pytest.mark.parametrize("transform", [lambda f: f, tape.function])
def test_a_failed_solve_has_no_gradient(transform):
    assert linalg.cg(built(sparse, V), B, maxiter=1)[1] == 1
    with pytest.raises(tape.GradientError, match="cg found no solution"):
        transform(tape.grad(lambda b: linalg.cg(built(sparse, V), b, maxiter=1)[0].sum()))(B)
    with (
        pytest.warns(scipy.sparse.linalg.MatrixRankWarning),
        pytest.raises(tape.GradientError, match="spsolve found no solution"),
    ):
        transform(tape.grad(lambda v: linalg.spsolve(built(sparse, v), B).sum()))(0 * V)
    with pytest.raises(RuntimeError, match="singular"):
        linalg.splu(built(sparse, 0 * V))


@pytest.mark.parametrize(
    "call",
    [
        lambda: sparse.csr_array((B, [0, 1, 2, 9], [0, 2, 4]), (2, 4)),
        lambda: sparse.csr_array((B, [0, 1, 2, -1], [0, 2, 4]), (2, 4)),
        lambda: sparse.csr_array((B, [0, 1, 2, 3], [0, 9, 4]), (2, 4)),
        lambda: sparse.coo_array((B, (ROWS, COLUMNS))),
        lambda: sparse.coo_array((V, (ROWS, COLUMNS)), (2, 2)),
        lambda: built(sparse, V) @ np.ones(5),
        lambda: built(sparse, V) + sparse.eye(3),
        lambda: built(sparse, V)._with_data(tape.ones(2)) @ B,
        lambda: linalg.spsolve(built(sparse, V)[:3], B),
        lambda: linalg.spsolve(built(sparse, V), B[:3]),
        lambda: linalg.cg(built(sparse, V), B[:3]),
    ],
)
def test_bad_input(call):
    with pytest.raises(ValueError) as raised:
        call()
    assert isinstance(raised.value, tape.TapeError)


def test_a_matrix_warns_that_it_has_no_dense_matrix_to_give():
    with pytest.warns(UserWarning, match="np.matrix"):
        assert sparse.csr_matrix(np.eye(2)).todense().tolist() == [[1, 0], [0, 1]]
