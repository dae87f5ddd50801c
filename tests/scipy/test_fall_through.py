"""Names that have no differentiable version."""

import pickle

import numpy as np
import pytest
import scipy.constants
import scipy.linalg
import scipy.optimize

import tape
from tape.ops.interop.originals import Unsupported, or_original


def test_submodules_are_real():
    import tape.scipy.constants
    from tape.scipy.cluster.vq import whiten
    from tape.scipy.stats.qmc import Sobol

    assert tape.scipy.constants.c == scipy.constants.c
    assert Sobol is scipy.stats.qmc.Sobol
    assert np.array_equal(whiten(tape.asarray([[1.0], [3.0]])), [[1.0], [3.0]])
    assert tape.scipy.__version__ == scipy.__version__
    with pytest.raises(ModuleNotFoundError):
        import tape.scipy.nonsense
    assert not hasattr(tape.scipy.linalg, "nonsense")


def test_a_star_import_brings_the_originals_names():
    names = {}
    exec("from tape.scipy.linalg import *", names)
    assert {*scipy.linalg.__all__} <= {*names}


def test_an_original_takes_and_gives_tensors():
    from tape.scipy.linalg import hilbert, schur

    def corner(x):
        matrix = hilbert(2)
        matrix[0, 0] = x
        return np.linalg.det(matrix)

    assert float(tape.grad(corner)(1.0)) == pytest.approx(1 / 3)
    for ours, theirs in zip(schur(hilbert(3)), scipy.linalg.schur(scipy.linalg.hilbert(3))):
        assert isinstance(ours, tape.Tensor) and np.array_equal(ours, theirs)
    assert np.array_equal(pickle.loads(pickle.dumps(hilbert))(2), hilbert(2))


def test_a_lost_gradient_is_an_error_that_names_the_function_and_the_line():
    from tape.scipy.linalg import schur

    with pytest.raises(tape.ConversionError, match=r"scipy\.linalg\.schur.*test_fall_through\.py"):
        tape.grad(lambda a: schur(a)[0].sum())(np.eye(2))


def test_an_original_under_tape_function_follows_its_arguments():
    from tape.scipy.linalg import hankel

    compiled = tape.function(lambda c: hankel(c) * 2)
    for c in np.arange(3.0), np.ones(3):
        assert np.array_equal(compiled(c), scipy.linalg.hankel(c) * 2)


def test_a_trace_that_was_made_without_a_tape_loses_no_gradient_under_one():
    from tape.scipy.linalg import schur

    compiled = tape.function(lambda a: (schur(a)[0] * a).sum())
    compiled(tape.eye(2))
    with pytest.raises(tape.ConversionError, match="schur"):
        tape.grad(compiled)(tape.eye(2))


def test_an_option_that_we_lack_goes_to_the_original():
    @or_original("scipy.linalg.norm")
    def norm(a, ord=None):
        if ord is not None:
            raise Unsupported(f"{ord=}")
        return tape.sqrt(tape.sum(a * a))

    x = np.array([3.0, 4.0])
    assert norm(tape.asarray(x), 1) == 7 and norm(tape.asarray(x), axis=0) == 5
    for options, shown in ({"ord": 1}, "ord=1"), ({"axis": 0}, "`axis`"):
        with pytest.raises(tape.ConversionError, match=f"scipy.linalg.norm with {shown}"):
            tape.grad(norm)(x, **options)
    with pytest.raises(TypeError, match="axsi"):
        norm(x, axsi=0)


def test_an_original_takes_and_gives_sparse_arrays():
    from tape.scipy import sparse
    from tape.scipy.sparse import csgraph

    def graph(weights):
        return sparse.csr_array((weights, ([0, 1], [1, 2])), shape=(3, 3))

    assert csgraph.shortest_path(graph(tape.asarray([1.0, 2.0])))[0, 2] == 3
    tree = csgraph.minimum_spanning_tree(graph(tape.asarray([1.0, 2.0])))
    assert tape.grad(lambda x: (tree @ x).sum())(np.ones(3)).tolist() == [0, 1, 2]
    with pytest.raises(tape.ConversionError, match=r"csgraph\.shortest_path"):
        tape.grad(lambda w: csgraph.shortest_path(graph(w))[0, 2])(np.ones(2))


TIMES = np.linspace(0, 1, 5)


@pytest.mark.parametrize(
    ("solve", "substitute"),
    [
        (lambda m, p: m.curve_fit(lambda t, a: a * t + p, TIMES, TIMES), "least_squares"),
        (lambda m, p: m.curve_fit(lambda t, a: a * t, TIMES, p * TIMES), "least_squares"),
        (lambda m, p: m.leastsq(func=lambda a: [a[0] - p, a[0]], x0=[1.0]), "least_squares"),
        (lambda m, p: [m.bisect(lambda x: x - p, 0, 3)], "brentq"),
    ],
)
def test_a_solver_with_no_derivative_names_one_that_has(solve, substitute, capfd):
    from tape.scipy import optimize

    expected = solve(scipy.optimize, 2.0)[0]
    np.testing.assert_allclose(solve(optimize, tape.asarray(2.0))[0], expected)
    with pytest.raises(tape.ConversionError, match=f"Use tape.scipy.optimize.{substitute}, or"):
        tape.grad(lambda p: np.sum(solve(optimize, p)[0]))(2.0)
    assert not capfd.readouterr().err


def test_a_closure_is_refused_with_the_option_that_ours_lacks():
    from tape.scipy.integrate import quad

    with pytest.raises(tape.ConversionError, match=r"quad with `weight`.* It has no differ"):
        tape.grad(lambda p: quad(lambda t: p * t, 0, 1, weight="sin", wvar=2)[0])(1.0)
