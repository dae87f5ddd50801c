"""`tape.numpy` against NumPy. The functions that NumPy hands over are in tests/ops/interop."""

import pickle
import warnings

import numpy
import pytest
import scipy.stats

import tape
from tape import numpy as np
from tape.numpy._shortcuts import COMPOSED
from tests.ops.interop.numpy.test_calls import CALLS, prepared
from tests.ops.test_table import assert_close
from tests.scipy.table import Table, row

RNG = numpy.random.default_rng(0)
V, W, M = RNG.normal(size=4), RNG.normal(size=4), RNG.normal(size=(3, 4))
Z = V + 1j * W


def written(maker):
    def call(np, s):
        a = maker(np)
        a[...] = 2
        a.flat[1] = s
        return a

    return call


def with_flat(np, m, v):
    a = np.array(m)
    a.flat[::5] += v[:3]
    a.T.flat[[1, -1]] = v[0]
    a[1:].flat[a[1:].flatten() > 9] = 0
    b = np.zeros((2, 3))
    b.flat = v
    return a, b, a.flat[-2], a.T.flat[2:9:3], sum(a.flat), a.flat[np.array([[0], [7]])]


def with_parts(np, v, w):
    z = np.zeros(4, complex)
    z.real = v
    z.imag = w**2
    z[1:].real = 3
    return z


def at(name):
    def call(np, v, w):
        a = np.array(v)
        getattr(np, name).at(a, [0, 2, 0, -2, 0], np.append(w, 0.3))
        return a

    return call


def kink(x, scale=1.0):
    return (x * scale if x > 0 else 0.0), x * x


def on_basis(name, prefix):
    def call(np, x, c):
        basis = getattr(np.polynomial, name)
        val, val2d, grid2d, vander, der = (
            getattr(basis, prefix + suffix)
            for suffix in ("val", "val2d", "grid2d", "vander", "der")
        )
        return (
            val(x, c[0]), val(x, c), val(x, c, tensor=False), val(0.3, [c[0, 0]]), val2d(x, x, c),
            grid2d(x, x[:2], c), vander(x, 3), der(c, 2, 0.5, axis=1),
        )  # fmt: skip

    return row(f"{prefix}val", V, M, call=call, order=1)


BASES = {
    "polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "laguerre": "lag",
    "hermite": "herm", "hermite_e": "herme",
}  # fmt: skip
MAKERS = {
    "ndarray": lambda np: np.ndarray((2, 2)),
    "empty": lambda np: np.empty(3),
    "zeros": lambda np: np.zeros((2, 3), order="F"),
    "ones": lambda np: np.ones(3, dtype=complex),
    "array": lambda np: np.array([1.0, 2.0], ndmin=2),
    "eye": lambda np: np.eye(N=2, k=1),
    "linspace": lambda np: np.linspace(0, 1, 3),
    "zeros_like": lambda np: np.zeros_like(V),
    "mgrid": lambda np: np.mgrid[0:1:3j, 0:2],
    "hanning": lambda np: np.hanning(4),
    "fromfunction": lambda np: np.fromfunction(lambda i, j: i + j, (2, 2)),
    "r_": lambda np: np.r_[1.0, 2:4],
}


class TestNumpy(Table):
    module = "numpy"
    rows = (
        *[row(f"{name} written", 0.7, call=written(make)) for name, make in MAKERS.items()],
        row("array", 0.7, V, call=lambda np, s, v: np.array([[s, 1], (v[0], s * s)]), batches=True),
        row("full", 0.7, call=lambda np, s: np.full((2, 2), s)),
        row("arange", 0.7, 0.31, call=lambda np, s, h: np.arange(s, 2.0, h)),
        row("fromiter", V, call=lambda np, v: np.fromiter((x * x for x in v), float, 3)),
        row("fromfunction", 0.7, call=lambda np, s: np.fromfunction(lambda i, j: s**i + j, (2, 3))),
        row("mgrid", 0.7, call=lambda np, s: (np.mgrid[0:s:3j, 0:2], np.ogrid[0:s:3j, 0:2])),
        row("r_", 0.7, V, call=lambda np, s, v: np.r_[0, v, s, [s, 1], 0:s:3j, 1:3], batches=True),
        row("r_ directed", V, M, call=lambda np, v, m: (np.r_["0,2", v, m], np.r_["-1", m, m])),
        row("c_", V, M, call=lambda np, v, m: (np.c_[v, m.T, 0:4], np.c_[v[0], 1.0])),
        row(
            "lists",
            0.7,
            V,
            call=lambda np, s, v: (
                np.sum([s, v[0]]), np.exp([s, 1]), np.dot([s, 2], [v[0], v[1]]), np.diag([s, s]),
                np.linalg.norm([s, 1]), np.concatenate([[s], v]), np.maximum.reduce([v, v * v]),
                np.linalg.solve([[s, 1], [0, 2]], [1, s]), np.fft.fft([s, 0, 1]), np.sinc((s, 1)),
                np.interp(0.5, [0, 1], [s, v[0]]), np.mean([v, v * s], axis=0), np.shape([s, s]),
            ),
        ),
        row(
            "others",
            0.7,
            call=lambda np, s: (
                np.full_like(V, s), np.fft.rfftfreq(4, s), np.iterable(s) + s,
                np.apply_along_axis(lambda line: line * s, 0, M),
                [x * sum(index) for index, x in np.ndenumerate([[s, 1], [2, s]])],
            ),
        ),
        row("flat", M, V, call=with_flat),
        row("real", V, W, call=with_parts, batches=True),
        *[row(f"{name}.at", V, W, call=at(name), batches=True) for name in ("maximum", "fmin")],
        *[row(f"{name}.at", V, W, call=at(name)) for name in ("multiply", "divide", "logaddexp")],
        row("vectorize", M, V, call=lambda np, m, v: np.vectorize(kink)(m[:2], scale=v)),
        row(
            "vectorize by rows",
            M,
            V,
            call=lambda np, m, v: np.vectorize(np.convolve, signature="(n),(m)->(k)")(m, v),
        ),
        row("roots real", numpy.array([2, -3, -11, 6.0]), call=lambda np, p: np.roots([0, *p])),
        row("roots complex", numpy.array([1, 0.5, 2.0])),
        *[on_basis(name, prefix) for name, prefix in BASES.items()],
        row(
            "Chebyshev",
            V,
            W,
            call=lambda np, c, x: np.polynomial.Chebyshev(c, domain=[-2, 3]).deriv()(x),
        ),
    )  # fmt: skip


def test_submodules_are_real():
    import tape.numpy.linalg
    from tape.numpy.lib.stride_tricks import sliding_window_view
    from tape.numpy.polynomial.legendre import leggauss

    assert tape.numpy.linalg.LinAlgError is numpy.linalg.LinAlgError
    assert tape.grad(lambda x: sliding_window_view(x, 2).sum())(V).tolist() == [1, 2, 2, 1]
    assert isinstance(leggauss(3)[0], tape.Tensor)
    assert np.pi == numpy.pi and np.float32 is numpy.float32 and np.__version__ == numpy.__version__
    names = {}
    exec("from tape.numpy import *", names)
    assert isinstance(names["zeros"](2), tape.Tensor)
    assert pickle.loads(pickle.dumps(np.sin))(0.5) == numpy.sin(0.5)


def test_scalars_and_arrays_are_told_apart():
    x = np.ones(3)
    assert isinstance(x, np.ndarray) and isinstance(V, np.ndarray) and not np.isscalar(x)
    assert np.isscalar(x[0]) and np.isscalar(1.0) and not isinstance(x.sum(), np.ndarray)
    assert not isinstance([1], np.ndarray) and issubclass(tape.Tensor, np.ndarray)
    assert type(np.sqrt(2.0)) is numpy.float64 and type(np.prod((2, 3))) is numpy.int64

    class Mine(np.ndarray):
        pass

    assert type(Mine(2)) is Mine and not isinstance(x, Mine)


def test_a_scalar_is_a_key_unless_a_gradient_is_lost():
    assert dict.fromkeys(np.linspace(0, 1, 3), 0).keys() == {0, 0.5, 1}
    assert {1: "one"}[np.arange(2)[1]] == "one"
    with pytest.raises(TypeError, match="unhashable"):
        hash(np.ones(1))
    with pytest.raises(tape.ConversionError, match="a key"):
        tape.grad(lambda s: {0.5: 1.0}[s] * s)(0.5)


def test_what_no_tensor_can_hold_stays_numpys():
    def make():
        dates = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")
        return (
            np.array(["a", "bc"]), np.zeros(2, [("x", float)]), np.empty(2, object), dates,
            np.where(np.ones(2) > 0, dates, dates[0]), np.full(2, "a"),
        )  # fmt: skip

    with tape.GradientTape():
        watched = make()
    for a, b in zip(make(), watched):
        assert type(a) is type(b) is numpy.ndarray and a.dtype == b.dtype


def test_an_option_that_we_lack_is_numpys_unless_a_gradient_is_lost():
    x = np.linspace(0, 1, 6)
    expected = numpy.polyfit(x.numpy(), x.numpy() ** 3, 1, cov=True)
    assert_close(np.polyfit(x, x**3, 1, cov=True), expected, 64)
    with pytest.raises(tape.ArgumentError, match="polyfit does not support cov"):
        tape.grad(lambda y: np.polyfit(x, y, 1, cov=True)[1].sum())(x**3)
    with pytest.raises(tape.ConversionError, match=r"numpy\.sort_complex.*test_namespace\.py"):
        tape.grad(lambda v: np.sort_complex([v[0], v[1]]).real.sum())(V)
    with pytest.raises(tape.ConversionError, match=r"numpy\.random\.normal"):
        tape.grad(np.random.normal)(0.5)


def test_an_array_is_copied_in_and_a_tensor_is_not():
    source = V.copy()
    for x in np.asarray(source), np.atleast_1d(source), np.array(source):
        x[0] = 9
    assert source[0] == V[0]
    assert np.asarray(x) is x
    np.array(x)[0] = 1
    assert x[0] == 9


def test_out_is_assigned_and_never_written_into():
    out = np.zeros(4)
    before = out.copy()
    np.clip(np.array(V), 0, 1, out)
    assert numpy.array_equal(out, V.clip(0, 1)) and not before.any()
    np.median(np.array([V, W]), 0, out, True)
    assert numpy.allclose(out, (V + W) / 2)


def test_shuffles_reach_a_tensor():
    for ours, theirs in (np.random, numpy.random), (np.random.default_rng(1), None):
        a, b = np.array(M.T), M.T.copy()
        numpy.random.seed(1)
        ours.shuffle(a)
        numpy.random.seed(1)
        (theirs or numpy.random.default_rng(1)).shuffle(b)
        assert numpy.array_equal(a, b)


def test_a_trace_follows_outside_arrays_and_draws():
    data = V.copy()
    scaled = tape.function(lambda s: np.asarray(data) * s + np.cumsum(data))
    scaled(2.0)
    data[0] = 5
    assert numpy.allclose(scaled(2.0), data * 2 + data.cumsum())
    noisy = tape.function(lambda s: np.random.rand(2) * s)
    with warnings.catch_warnings(action="ignore"):
        assert len({noisy(1.0).tolist()[0] for _ in range(4)}) == 4


def test_an_infinite_imaginary_part_leaves_the_real_one():
    z = np.ones(3, np.complex64)
    z.imag = [np.inf, -np.inf, np.nan]
    z.real = [1, 2, 3]
    numpy.testing.assert_array_equal(z.real, [1, 2, 3])
    numpy.testing.assert_array_equal(z.imag, [np.inf, -np.inf, np.nan])
    z.imag[:2] = [-0.0, 0.0]
    z.real *= -1
    assert np.signbit(z.imag[:2]).tolist() == [True, False]
    with pytest.raises(TypeError):
        np.ones(2).imag = 1
    with pytest.raises(IndexError):
        np.ones((2, 2)).flat[4]


@pytest.mark.parametrize("call", [c for c in CALLS if any(f"np.{n}(" in c for n in COMPOSED)])
def test_a_shortcut_gives_what_the_ops_do(call):
    function, arrays = prepared(call)
    mirrored = type(function)(function.__code__, {"np": np})
    with warnings.catch_warnings(action="ignore"):
        tensors = [*map(tape.asarray, arrays)]
        assert_close(mirrored(*tensors), function(*map(tape.asarray, arrays)), 64)


@pytest.mark.parametrize("name", ["default_rng", "RandomState"])
def test_a_generator_draws_tensors_for_us_and_arrays_for_a_library(name):
    ours, theirs = (getattr(module.random, name)(3) for module in (np, numpy))
    for draw in lambda rng: rng.normal(size=2), lambda rng: rng.choice(5, 3, replace=False):
        assert isinstance(x := draw(ours), tape.Tensor) and numpy.array_equal(x, draw(theirs))
    assert type(scipy.stats.norm.rvs(size=2, random_state=ours)) is numpy.ndarray
    noisy = tape.function(lambda s: ours.random(2) * s)
    with warnings.catch_warnings(action="ignore"):
        assert len({noisy(1.0).tolist()[0] for _ in range(4)}) == 4


def test_a_compiled_function_sees_an_array_and_serves_many_sizes():
    def weighted(x):
        n = x.shape[0]
        return (np.arange(n) + np.ones(n)) @ x if isinstance(x, np.ndarray) else None

    compiled, traces = tape.function(weighted), []
    with warnings.catch_warnings(action="error"):
        for n in range(5, 10):
            assert compiled(numpy.ones(n)) == n * (n + 1) / 2
            traces.append(tape.metrics()["traces"])
    assert traces[1] == traces[-1]


def test_a_write_through_a_view_reaches_the_array_or_raises():
    a = np.zeros((2, 2))
    np.einsum("ij->ji", a)[0, 1] = 5
    np.require(a)[0, 0] = 7
    for view in np.einsum("ii->i", a), np.lib.stride_tricks.as_strided(a, (2,), (24,)):
        assert view.tolist() == [7, 0]
        with pytest.raises(tape.ArgumentError, match="read-only"):
            view[1] = 1
    with pytest.raises(tape.ArgumentError, match="nditer"):
        np.nditer([V, a.ravel()], op_flags=[["readonly"], ["readwrite"]])
    assert [*np.nditer(a)] == [7, 0, 5, 0]


def test_a_cast_by_a_scalar_type_names_its_replacement():
    with pytest.raises(tape.ConversionError, match="astype"):
        tape.grad(np.float64)(1.0)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "code",
    [
        "np.ascontiguousarray(a)", "np.ascontiguousarray(a.T)", "np.ascontiguousarray(a[:, 0])",
        "np.asfortranarray(a)", "np.asfortranarray(a[1])", "np.asarray(a.T, order='C')",
        "np.array(a, order='F')", "a.ravel()", "a.reshape(-1, order='F')", "np.diff(a, 0)",
        "np.linalg.matrix_power(a, 1)",
    ],
)  # fmt: skip
def test_what_is_a_view_in_numpy_is_one_here(code, order):
    def written(np, value):
        a = np.zeros((3, 3), order=order)
        eval(code)[1] = value
        return a

    numpy.testing.assert_array_equal(written(np, 2.0), written(numpy, 2.0))
    slope = tape.function(tape.jacobian(lambda value: written(np, value)))(2.0)
    numpy.testing.assert_array_equal(slope, written(numpy, 1.0))
