"""Linear algebra at its hard points. The op table covers the ordinary ones."""

import inspect
import itertools

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import tape
from tape.testing import check_gradients

la = np.linalg


def normal(*shape, seed=0, kind=float):
    x, y = np.random.default_rng(seed).normal(size=(2, *shape))
    return x + 1j * y if kind is complex else x


def with_spectrum(values, kind=float):
    q = la.qr(normal(len(values), len(values), kind=kind)).Q
    return (q * values) @ q.conj().T


def with_singular_values(values, m, n, kind=float):
    u, _, vh = la.svd(normal(m, n, kind=kind), full_matrices=False)
    return (u * values) @ vh


def along(f, direction):
    """The gradient of f's derivative in a direction."""
    return tape.grad(lambda x: (tape.grad(f)(x) * direction).sum())


@pytest.mark.parametrize("name", ["linalg", "fft"])
def test_every_call_of_the_standard_is_understood(name):
    standard = getattr(pytest.importorskip("array_api_strict"), name)
    for function in standard.__all__:
        theirs = inspect.signature(getattr(standard, function)).parameters.values()
        ours = inspect.signature(getattr(getattr(tape, name), function))
        options = {p.name: p.default for p in theirs if p.kind is p.KEYWORD_ONLY}
        call = ours.bind(*[p for p in theirs if p.name not in options], **options)
        assert all(ours.parameters[key].default == call.arguments[key] for key in options)


def test_no_function_of_numpy_is_missing():
    assert {*la.__all__} <= {*tape.linalg.__all__}


@pytest.mark.parametrize("name", ["eig", "eigh", "qr", "slogdet", "svd"])
def test_results_have_numpys_fields(name):
    assert (
        getattr(la, name)(tape.asarray(np.eye(2)))._fields == getattr(la, name)(np.eye(2))._fields
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda x: la.cond(x),
        lambda x: la.cond(x, -2),
        lambda x: la.cond(x * np.array([0, 1, 1, 1])[:, None, None], 1),
        lambda x: la.cross(x[:3], x[1:], axis=0),
        lambda x: la.diagonal(x, offset=-1),
        lambda x: la.trace(x, offset=1, dtype=np.float32),
        lambda x: la.outer(x[0, 0], x[1, 1]),
        lambda x: la.tensordot(x, x, axes=([1], [2])),
        lambda x: la.tensorinv(x.reshape(4, 2, 2), 1),
        lambda x: la.tensorsolve(x, x[:, 0, 0] + 1),
        lambda x: la.tensorsolve(x, x[0] + 1, axes=(0,)),
        lambda x: la.matrix_rank(x[:, :1] * x[:, :, :1]),
        lambda x: la.matrix_rank(x, np.array([0.1, 0.5, 1, 9])),
        lambda x: la.matrix_rank(x, rtol=0.4),
        lambda x: la.matrix_rank(x[0, 0]),
        lambda x: la.matrix_norm(x, ord=-1, keepdims=True),
        lambda x: la.vector_norm(x, axis=(0, 2), ord=3, keepdims=True),
        lambda x: la.norm(x * (x > 0), 0, axis=0),
        lambda x: la.svd(x, compute_uv=False),
        lambda x: la.multi_dot([x[0, 0], x[1], x[2], x[3, 0]]),
    ],
)
def test_composed_functions_give_numpys_values(call):
    x = normal(4, 2, 2)
    assert_allclose(call(tape.asarray(x)), call(x), rtol=1e-6, strict=True)


@pytest.mark.parametrize("compile", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (la.inv, "singular"),
        (lambda a: la.solve(a, np.ones(2)), "singular"),
        (lambda a: tape.linalg.solve_triangular(a - np.eye(2), np.ones(2)), "singular"),
        (la.cholesky, "not positive definite"),
        (lambda a: la.svd(a * np.nan), "NaN"),
        (lambda a: la.eig(a * np.inf), "infinity"),
        (lambda a: la.det(a[:1]), "square"),
    ],
)
def test_a_failure_is_numpys_error_and_names_the_line(function, message, compile):
    with pytest.raises(la.LinAlgError, match=rf"{message}.*\(test_linalg.py:\d+\)") as caught:
        compile(lambda a: function(a))(tape.asarray(np.ones((2, 2))))
    assert isinstance(caught.value, tape.TapeError)


def leibniz(a):
    """The determinant as a polynomial."""
    rows = np.arange(len(a))
    orders = np.array([*itertools.permutations(rows)])
    return (a[rows, orders].prod(-1) * la.det(np.eye(len(a))[orders])).sum()


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(
    "values", [(3, 2, 1, 1), (3, 2, 1, 1e-9), (2, 2, 1, 0), (3, 1, 0, 0), (1, 0, 0, 0), (0,) * 4]
)
def test_the_determinant_has_three_derivatives_at_every_rank(values, kind):
    a = with_singular_values(values, 4, 4, kind)
    ours, exact = (lambda a: la.det(a).real), (lambda a: leibniz(a).real)
    for seed in range(1, 4):
        assert_allclose(tape.grad(ours)(a), tape.grad(exact)(a), atol=1e-11)
        weights = normal(4, 4, seed=seed, kind=kind)
        ours, exact = (
            lambda a, f=f, weights=weights: (tape.grad(f)(a) * weights).sum().real
            for f in (ours, exact)
        )


def test_each_determinant_of_a_stack_gets_its_own_cofactors():
    stack = np.array([[[1.0, 2], [2, 4]], [[1e-200, 0], [0, 1e-200]], [[1e9, 1], [1, 2e-9]]])
    gradient = tape.grad(lambda a: la.det(a).sum())
    expected = stack[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    assert_allclose(gradient(stack), expected, rtol=1e-14)
    assert_allclose(tape.function(gradient)(stack), expected, rtol=1e-14)
    assert tape.grad(la.det)(np.zeros((1, 1))) == 1
    assert np.isnan(tape.grad(la.det)(np.array([[np.nan, 1], [1, 1]]))).any()


def test_a_singular_matrix_spoils_only_its_own_log_determinant():
    stack = np.array([np.ones((2, 2)), 2 * np.eye(2)])
    gradient = tape.grad(lambda a: la.slogdet(a).logabsdet[1])(stack)
    assert_allclose(gradient, [np.zeros((2, 2)), np.eye(2) / 2])
    assert np.isnan(tape.grad(lambda a: la.slogdet(a).logabsdet)(stack[0])).all()


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("values", [(1, 1, 1), (0, 0, 2), (0, 0, 0)])
def test_functions_of_repeated_values_alone(values, kind):
    a, b = with_spectrum(values, kind), with_singular_values(values, 3, 5, kind)
    for f, x in [
        (lambda a: la.eigvalsh((a + a.conj().T) / 2), a),
        (lambda a: la.eigh((a + a.conj().T) / 2).eigenvalues, a),
        (lambda a: la.eigvals(a).real, np.diag(values).astype(kind)),
        (la.svdvals, b),
        (lambda b: la.svd(b).S, b),
        (lambda b: la.svd(b.mT, full_matrices=False).S, b),
    ]:
        assert_allclose(tape.grad(lambda x, f=f: (f(x) ** 2).sum())(x), 2 * x, atol=1e-13)


def test_a_simple_eigenvalue_and_its_vector_ignore_repeats_among_the_others():
    a = with_spectrum([1, 1, 3])
    check_gradients(lambda a: la.eigh(a + a.T).eigenvectors[:, 2] ** 2, a)
    check_gradients(lambda a: la.eigvalsh(a + a.T)[2], a)


def test_what_has_no_derivative_gives_nan():
    repeated, weights = with_spectrum([1, 1, 3]), normal(3, 3, seed=1)
    for f, x in [
        (lambda a: la.eigh(a).eigenvectors, repeated),
        (lambda a: la.svd(a).U, repeated),
        (lambda a: la.svd(a).U, normal(3, 1)),
        (lambda a: la.qr(a, "complete").Q, normal(3, 1)),
        (lambda a: la.eigvals(a).real ** 2, np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 2]])),
    ]:
        assert np.isnan(tape.grad(lambda x, f=f: (f(x) * weights).sum())(x)).any()


@pytest.mark.parametrize("centre", [0, 1])
@pytest.mark.parametrize(
    "f", [la.eigvalsh, lambda a: la.eigh(a)[0], la.svdvals, lambda a: la.svd(a)[1]]
)
def test_second_derivatives_at_a_repeated_value_are_not_guessed(f, centre):
    def energy(a):
        return ((f(a) - centre) ** 2).sum()

    a, shear = np.eye(2), 1 - np.eye(2)
    assert np.isnan(along(energy, shear)(a)).any()
    assert np.isnan(tape.function(along(energy, shear))(a)).any()
    assert np.isnan(tape.hvp(energy, (a,), (shear,))).any()


def test_second_derivatives_at_a_singular_value_of_zero_are_not_guessed():
    second = along(lambda a: (la.svdvals(a) ** 2).sum(), np.ones((3, 2)))(np.eye(3, 2) * [1, 0])
    assert np.isnan(second).any()


def test_forward_mode_at_repeated_values():
    a, change = with_spectrum([1, 1, 3]), with_spectrum([1, 2, 4]) + np.ones((3, 3))
    for f in lambda a: la.eigh(a)[0], lambda a: la.svd(a)[1], la.eigvalsh, la.svdvals:
        _, slope = tape.jvp(lambda a, f=f: (f(a) ** 2).sum(), (a,), (change,))
        assert slope == pytest.approx(2 * np.vdot(a, change))


@pytest.mark.parametrize("f", [la.qr, la.svd], ids=["qr", "svd"])
def test_the_columns_that_complete_a_basis_do_no_harm_unused(f):
    full = "complete" if f is la.qr else True
    check_gradients(lambda a: f(a, full)[0][:, :2], normal(5, 2), order=2)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize(
    ("f", "read"),
    [
        (la.cholesky, np.tril),
        (lambda a: la.cholesky(a, upper=True), np.triu),
        (lambda a: la.eigh(a).eigenvectors, np.tril),
        (lambda a: la.eigvalsh(a, "U"), np.triu),
        (lambda a: la.svd(a, compute_uv=False, hermitian=True), np.tril),
        (lambda a: la.pinv(a, hermitian=True), np.tril),
    ],
)
def test_the_gradient_lies_in_the_triangle_that_is_read(f, read, kind):
    a = read(with_spectrum([1, 2, 4], kind))
    assert_allclose(f(tape.asarray(a)), f(a), atol=1e-14)
    gradient = tape.grad(lambda a: (f(a) * normal(3, 3, seed=1)).sum().real)(a)
    assert_allclose(gradient, read(gradient))
    check_gradients(f, a, order=2)


def test_a_matrix_of_which_only_one_triangle_is_filled():
    lowest = tape.grad(lambda b: la.eigvalsh(np.diag([1.0, 2.0]) + np.diag(b, -1))[0])
    assert_allclose(lowest(np.array([0.5])), -(0.5**0.5))


def test_the_log_determinant_by_cholesky():
    a = with_spectrum([1, 2, 4])
    gradient = tape.grad(lambda a: 2 * np.log(np.diagonal(la.cholesky((a + a.T) / 2))).sum())(a)
    assert_allclose(gradient, la.inv(a))


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.parametrize("trans", ["N", "T", "C"])
def test_large_triangles_are_solved_without_reading_the_rest(lower, unit, trans):
    a, b = normal(101, 101, kind=complex) / 20 + 2 * np.eye(101), normal(101, 3)
    expected = scipy.linalg.solve_triangular(a, b, trans, lower, unit)
    read = np.tri(101, k=-unit, dtype=bool)
    a = np.where(read if lower else read.T, a, np.nan)
    assert_allclose(tape.linalg.solve_triangular(a, b, trans, lower, unit), expected, atol=1e-13)


@pytest.mark.parametrize("kind", [float, complex])
@pytest.mark.parametrize("shape", [(5, 3), (3, 5)])
@pytest.mark.parametrize("values", [(2, 2, 2), (2, 2, 0), (3, 0, 0), (3, 2, 1)])
def test_the_pseudo_inverse_at_repeated_zero_and_dropped_values(values, shape, kind):
    a = with_singular_values(values, *shape, kind)
    check_gradients(lambda a: la.pinv(a, 0.5), a, order=2)


def test_least_squares_with_dependent_columns():
    a, b = with_singular_values([3, 1, 0], 6, 3), normal(6, seed=1)
    x, residuals, rank, _ = la.lstsq(tape.asarray(a), b, 1e-3)
    assert rank == 2
    assert_allclose(x, la.lstsq(a, b, 1e-3)[0])
    assert_allclose(residuals, [((a @ x.numpy() - b) ** 2).sum()])
    check_gradients(lambda a, b: la.lstsq(a, b, 1e-3)[:2], a, b)


def test_least_squares_fits_closely_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 50), 12)
    x = tape.linalg.lstsq(a, a.sum(1))[0].numpy()
    assert_allclose(a @ x, a.sum(1), rtol=1e-13)


@pytest.mark.parametrize(
    "a",
    [
        np.zeros((2, 2)),
        np.array([[1, 1e8], [0, -1]]),
        np.array([[-49.0, 24], [-64, 31]]),
        np.eye(3, k=1) * 1e3,
        normal(6, 6, kind=complex) * 20,
        normal(3, 3) * np.array([1e-9, 1, 30])[:, None, None],
    ],
)
def test_the_exponential_over_a_range_of_norms(a):
    expected = scipy.linalg.expm(a)
    scale = abs(expected).max((-2, -1), keepdims=True)
    assert_allclose(tape.linalg.expm(a) / scale, expected / scale, atol=1e-12)


@pytest.mark.parametrize("size", [0, 1e-100, 1e100])
def test_the_exponentials_gradient_whatever_its_size(size):
    a, weights = normal(3, 3), normal(3, 3, seed=1)
    gradient = tape.grad(lambda a: (tape.linalg.expm(a) * (weights * size)).sum())(a)
    assert_allclose(gradient, size * scipy.linalg.expm_frechet(a.T, weights)[1], rtol=1e-12)


def test_the_exponential_of_nan_is_nan():
    result = tape.linalg.expm(np.array([[[np.nan]], [[np.inf]], [[0.0]]]))
    assert_allclose(result.ravel(), [np.nan, np.nan, 1])


@pytest.mark.parametrize("kind", [float, complex])
def test_every_norm_has_a_gradient_of_zero_at_zero(kind):
    cases = [(3, p) for p in (None, 1, 2, 3, 0.5, -1, np.inf, -np.inf)]
    for shape, p in cases + [((2, 3), p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf)]:
        assert not tape.grad(lambda x, p=p: la.norm(x, p))(np.zeros(shape, kind)).any()


def test_the_euclidean_norm_curves_along_an_element_that_is_zero():
    for x in np.array([2.0, 0]), np.array([2.0, 0j]):
        second = tape.grad(lambda x: tape.grad(la.norm)(x)[1].real)(x)
        assert_allclose(second, [0, 0.5])


def test_tied_singular_values_share_the_spectral_norms_gradient():
    q = la.qr(normal(3, 3)).Q * np.sign(normal(3))
    assert_allclose(tape.grad(lambda a: la.norm(a, "nuc"))(q), q)
    assert_allclose(tape.grad(lambda a: la.norm(a, 2))(np.eye(3)), np.eye(3) / 3)


def test_a_chain_is_multiplied_in_the_cheapest_order():
    factors = [tape.Variable(normal(*shape)) for shape in [(9, 2), (2, 9), (9, 2), (2, 9)]]
    with tape.GradientTape() as t:
        la.multi_dot(factors)
    assert [op.outputs[0].size for op in t.records] == [4, 18, 81]


@pytest.mark.parametrize(
    "f", [la.det, la.inv, la.pinv, la.cholesky, la.eigh, la.eig, la.svd, la.qr]
)
def test_gradients_of_empty_matrices(f):
    for shape in (0, 0), (0, 2, 2):
        outputs, pull_back = tape.vjp(f, np.zeros(shape))
        assert pull_back(outputs)[0].shape == shape
