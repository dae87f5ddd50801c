"""`tape.njit` as users meet it: arguments, transforms, rules, errors and the cache."""

import collections
import math
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.kernels.runtime import cache

X = np.array([0.5, -1.0, 2.0, 0.25, 1.5, -0.75])


@tape.njit
def energy(x, k=2.0):
    total = 0.0
    for i in range(1, len(x)):
        total += k * (x[i] - x[i - 1]) ** 3
    return total


@pytest.fixture
def calls_of_a_program(pytestconfig):
    """With guard pages, each run is rehearsed twice."""
    return 3 if pytestconfig.getoption("--guard-pages") else 1


def eager_energy(x, k=2.0):
    return k * np.sum(np.diff(x) ** 3)


@tape.njit
def smooth(u, new, c):
    for i in range(1, len(u) - 1):
        new[i] = u[i] + c * (u[i - 1] - u[i + 1]) ** 2


def line_of(f, offset):
    return f"test_dispatcher.py:{f.py_func.__code__.co_firstlineno + offset}"


def test_with_arrays_it_is_numba_s_function():
    assert energy(X) == pytest.approx(eager_energy(X))
    assert numba.njit(lambda x: energy(x, 4.0))(X) == pytest.approx(eager_energy(X, 4.0))
    assert energy.signatures
    smooth(X, new := np.zeros(6), 1.0)
    assert new[1] == 1.25
    single = tape.njit("float32(float32)", fastmath=True)(lambda x: x / 3)
    assert single(1) == np.float32(1 / 3)
    assert pickle.loads(pickle.dumps(energy))(X) == energy(X)


def test_with_tensors_it_is_one_record():
    x = tape.Variable(X)
    with tape.GradientTape() as t:
        total = energy(x, k=3)
    assert [op.name for op in t.records] == ["energy"]
    assert_allclose(t.gradient(total, x), tape.grad(eager_energy)(X, 3))


def test_a_bare_dispatcher_suits_the_transforms_but_takes_no_tensor():
    bare = numba.njit(energy.py_func)
    assert_allclose(tape.grad(bare)(X), tape.grad(eager_energy)(X))
    with pytest.raises(tape.ConversionError, match=r"test_dispatcher\.py.*tape\.njit"):
        bare(tape.asarray(X))


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function])
@pytest.mark.parametrize(
    "transform",
    [
        tape.hessian,
        lambda f: tape.jacobian(lambda x: f(x) * x),
        lambda f: lambda x: tape.hvp(f, (x,), (x[::-1],)),
        lambda f: lambda x: tape.vmap(tape.grad(f))(np.stack([x, 2 * x])),
        lambda f: tape.grad(lambda x: tape.vmap(f)(np.stack([x, 2 * x])).sum()),
        lambda f: tape.grad(lambda x: tape.hessian(f)(x)[0, 0]),
        lambda f: tape.grad(tape.function(f)),
        lambda f: tape.grad(tape.checkpoint(f)),
    ],
)
def test_it_composes(transform, wrap):
    assert_allclose(wrap(transform(energy))(X), transform(eager_energy)(X), atol=1e-12)


def test_in_a_compiled_function_it_is_part_of_the_one_native_program(calls_of_a_program):
    step, x = tape.function(tape.grad(lambda x: np.sin(energy(x * 2)))), tape.asarray(X)
    step(x)
    step(x)
    called = []
    sys.setprofile(lambda frame, event, f: event == "c_call" and called.append(f.__name__))
    step(x)
    sys.setprofile(None)
    assert called.count("program") == calls_of_a_program


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function])
def test_writes_reach_the_caller_with_their_gradients(wrap):
    def run(step, c):
        grid = tape.asarray(np.stack([X, X]))
        step(grid[0], grid[1], c)
        step(grid[1], grid[1, ::-1], c)
        return np.sum(np.sin(grid))

    ours = tape.value_and_grad(lambda c: run(wrap(smooth), c))(0.3)
    assert_allclose(ours, tape.value_and_grad(lambda c: run(smooth.py_func, c))(0.3))


def test_an_ndarray_takes_writes_unless_they_have_a_gradient():
    smooth(tape.asarray(X), new := np.zeros(6), 1.0)
    assert new[1] == 1.25
    with pytest.raises(tape.ConversionError, match=r"tape\.zeros"):
        tape.grad(lambda c: smooth(X, new, c))(2.0)
    with pytest.raises(tape.ArgumentError, match="overlaps"):
        smooth(new, new[::-1], tape.asarray(1.0))
    assert new[1] == 1.25


Settings = collections.namedtuple("Settings", "rates mode steps")


def test_arguments_of_many_kinds():
    @tape.njit
    def f(x, settings, helper, extra=None, weights=(1.0, 2)):
        total = weights[1] * helper(x, settings.rates[settings.steps])
        return -total if settings.mode == "negated" and extra is None else total

    ours = tape.grad(lambda rate: f(X, Settings([1.0, rate], "negated", 1), energy))(3.0)
    assert ours == pytest.approx(-eager_energy(X))
    with pytest.raises(tape.DTypeError, match="'extra' cannot be a dict"):
        f(tape.asarray(X), Settings([1.0], "", 0), energy, {})


def test_single_precision_stays_so_in_arrays_and_gradients():
    x = X.astype(np.float32)
    assert tape.njit(lambda x: np.sin(x) * x * 2)(tape.asarray(x)).dtype == np.float32
    assert_allclose(tape.grad(energy)(x), tape.grad(eager_energy)(x), rtol=1e-6, strict=True)


def test_a_complex_argument():
    def f(z):
        return abs((z * z[::-1] + 1j).sum())

    assert_allclose(tape.grad(tape.njit(f))(X + 1j * X**2), tape.grad(f)(X + 1j * X**2))


def test_other_sizes_compile_nothing():
    tape.grad(energy)(X)
    before = cache.counts.total()
    for x in np.arange(7.0), np.arange(1000.0):
        assert_array_equal(energy(tape.asarray(x)), energy(x))
    assert cache.counts.total() <= before + 1  # the function without its gradient


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.where(x > 0, np.sqrt(x), 0.0).sum(),
        lambda x: np.sqrt(x[0] * 0) * 0 + x[2],
        lambda x: np.maximum(x, 0.5).sum() + max(x[0], 0.5) + max(0.5, x[0]) + abs(x[0] - 0.5),
        lambda x: np.minimum(x, 0.25).max() + (x * 0).max(),
    ],
)
def test_zero_wins_and_ties_are_as_in_eager_mode(f):
    assert_allclose(tape.grad(tape.njit(f))(X), tape.grad(f)(X), equal_nan=False)
    assert_allclose(tape.function(tape.grad(tape.njit(f)))(X), tape.grad(f)(X), equal_nan=False)


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function])
def test_the_gradient_is_that_of_the_draw_that_was_made(wrap):
    @tape.njit
    def noisy(scale):
        result = np.empty(3)
        for i in range(3):
            result[i] = np.random.normal(0.0, scale) + np.random.uniform(scale, 2 * scale)
        return result * np.random.rand(3)

    seed = numba.njit(lambda n: np.random.seed(n))
    both = wrap(tape.value_and_grad(lambda scale: noisy(scale).sum()))
    seed(1)
    expected = [noisy(2.0).sum() for _ in range(3)]
    seed(1)
    assert_allclose([both(2.0) for _ in range(3)], [(value, value / 2) for value in expected])


def test_a_helper_s_own_rule_serves_inside_and_to_second_order():
    @tape.njit
    def rounded_square(x, weights):
        return math.floor(x * x * 1e9) / 1e9 * weights.sum()

    @rounded_square.register_partials
    def partials(x, weights):
        return 2 * x * weights.sum(), x * x

    f = tape.njit(lambda x: rounded_square(x[0], x[1:]) * x[2])
    for transform in tape.grad, tape.hessian:
        expected = transform(lambda x: x[0] ** 2 * x[1:].sum() * x[2])(X)
        assert_allclose(transform(f)(X), expected, atol=1e-7)
    assert tape.grad(rounded_square)(3.0, np.ones(2)) == 12


@tape.njit
def reads(x, count, shift):
    total = 0.0
    for i in range(count):
        total += x[i + 1] * x[shift]
    if total > 100:
        raise OverflowError("too {large}")
    return total


@pytest.mark.parametrize("wrap", [lambda f: f, tape.grad, lambda f: tape.function(tape.grad(f))])
def test_errors_name_the_line_inside(wrap):
    f, x = wrap(reads), tape.asarray(X)
    f(x, 5, -6)
    f(x, 0, 99)
    for count, shift, index in (6, 0, 6), (1, -7, -7), (1, 6, 6):
        with pytest.raises(IndexError, match=rf"index {index} .* size 6 \({line_of(reads, 4)}\)"):
            f(x, count, shift)
    with pytest.raises(OverflowError, match=r"too \{large\}") as caught:
        f(x * 100, 5, 0)
    assert line_of(reads, 6) in caught.value.__notes__[0]


@tape.njit
def through_numba(x, out):
    out[0] = 1.0
    return np.median(x)


@tape.njit
def through_a_dict(x, out):
    kept = {0: 0.0}
    kept[1] = x[0]
    return kept[1]


@pytest.mark.parametrize("f", [through_numba, through_a_dict])
def test_what_has_no_derivative_raises_before_anything_runs(f):
    out = tape.zeros(1)
    with pytest.raises(tape.GradientError, match=line_of(f, 3)):
        tape.grad(f)(X, out)
    assert out[0] == 0
    assert f(tape.asarray(X), out) == f(X, np.zeros(1))


def test_the_derivative_can_be_read():
    source = energy.gradient_source(X)
    compile(source, "gradient", "exec")
    assert f"# {line_of(energy, 4)}" in source


def test_checkpoints_change_no_gradient():
    def heat(u, c):
        for _ in range(50):
            u = u + c * np.sin(np.roll(u, 1) - u)
        return u

    for transform in tape.jacobian, lambda f: tape.hessian(lambda *x: f(*x)[0]):
        results = [transform(tape.njit(heat, checkpoint=flag))(X, 0.1) for flag in (False, True)]
        assert_allclose(*results, atol=1e-14)


def test_a_warm_process_compiles_nothing_until_a_helper_changes(tmp_path):
    (tmp_path / "main.py").write_text(
        "import tape, helper\nfrom tape.kernels.runtime.cache import counts\n"
        "@tape.njit\ndef f(x):\n    return helper.g(x) * x\n"
        "print(tape.grad(f)(1.0), counts['compiled'] > 0)\n"
    )
    paths = {"TAPE_CACHE_DIR": str(tmp_path), "PYTHONPATH": str(Path(tape.__file__).parents[1])}

    def run(factor):
        helper = f"import numba\n@numba.njit\ndef g(x):\n    return {factor} * x\n"
        (tmp_path / "helper.py").write_text(helper)
        command = [sys.executable, "-B", str(tmp_path / "main.py")]
        return subprocess.check_output(command, env=os.environ | paths, text=True).split()

    assert [*map(run, (2, 2, 3))] == [["4.0", "True"], ["4.0", "False"], ["6.0", "True"]]


@tape.njit
def roots(x):
    total = 0.0
    for value in x:
        total += value
    for value in x:
        total += np.sqrt(abs(value - 2))
    return total + np.log(x[1] + 2)


def test_detect_anomaly_names_the_line_inside():
    for f, x, offset in (roots, X - 5, 7), (tape.grad(roots), np.array([2.5, -2.0]), 7):
        with pytest.raises(tape.AnomalyError, match=line_of(roots, offset)), tape.detect_anomaly():
            f(tape.asarray(x)).numpy()


def test_the_profiler_names_the_loops_inside():
    with tape.profile() as profile:
        assert_allclose(tape.grad(roots)(X + 0.1), tape.grad(roots.py_func)(X + 0.1))
    lines = {str(row.location) for row in profile.rows}
    assert {line_of(roots, 3), line_of(roots, 5)} <= lines


def test_the_checker_names_a_wrong_rule_inside():
    cube = tape.njit(lambda x: x**3)
    rule = cube.register_partials(lambda x: 2 * x**2)
    line = f"test_dispatcher.py:{rule.__code__.co_firstlineno}"
    with pytest.raises(tape.testing.GradientCheckError, match=f"the rule at {line} is wrong"):
        tape.testing.check_gradients(tape.njit(lambda x: cube(x[0]) * x[1]), X)


def test_a_numba_kernel_of_a_registered_op_joins_the_native_program(calls_of_a_program):
    @numba.njit
    def kernel(x, power):
        if x[0] < 0:
            raise ValueError("negative")
        x **= power
        return x, x.sum()

    op = tape.register_op("Raised", kernel, infer=lambda x, power: [x, ((), x.dtype)])
    step, x = tape.function(lambda x: sum(op(x[::2] + 1, power=2))), tape.asarray(X)
    assert_allclose(step(x), sum(kernel(X[::2] + 1, 2)))
    called = []
    sys.setprofile(lambda frame, event, f: event == "c_call" and called.append(f.__name__))
    step(x)
    sys.setprofile(None)
    assert called.count("program") == calls_of_a_program
    with pytest.raises(ValueError, match="negative"):
        step(x - 9)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: tape.vmap(tape.grad(f)),
        lambda f: tape.grad(lambda x: np.sin(tape.vmap(f)(x)).sum()),
        lambda f: lambda x: tape.jvp(tape.vmap(f), [x], [x * x])[1],
        lambda f: lambda x: tape.vmap(tape.vmap(f))(x[None] * x[:9, None]),
        lambda f: lambda x: tape.vmap(lambda k: f(x[0], k))(x[:, 0]),
    ],
)
def test_a_compiled_vmap_has_a_graph_that_does_not_grow_with_the_batch(transform):
    compiled, sizes = tape.function(transform(energy)), set()
    for count in 10, 40:
        batch = np.linspace(0.1, 1, count)[:, None] * X
        assert_allclose(compiled(batch), transform(eager_energy)(batch))
        sizes.add(len(compiled.graph(batch).nodes))
    assert len(sizes) == 1
