"""`tape.function`: when it traces, what it reads live, and how it branches and fails."""

import copy
import ctypes
import dataclasses
import gc
import logging
import math
import pickle
import signal
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tape
from tape.jit import cache, tracer

X = np.array([1.0, -2.0, 3.0])
SCALE = 2.0
SETTINGS = {"offset": 1}


@pytest.fixture(autouse=True)
def warnings_are_errors():
    with warnings.catch_warnings():
        warnings.simplefilter("error", tape.TraceWarning)
        yield


def counted(f):
    """The compiled function, and a list with an entry for each time that its Python ran."""
    traces, logger = [], logging.Logger("runs")  # a replay logs nothing
    logger.addHandler(handler := logging.Handler())
    handler.emit = traces.append

    def wrapper(*args, **kwargs):
        logger.info("running")
        return f(*args, **kwargs)

    return tape.function(wrapper), traces


def test_structure_shapes_dtypes_and_static_values_make_the_key():
    f, traces = counted(lambda x, n=1: sum(x) * n if isinstance(x, list) else x * n)
    calls = [(X,), (X[:2],), (X.astype(np.float32),), ([X, X],), ([X, -X],), (X, 2), (X, True)]
    for count, args in enumerate(calls, 1):
        for _ in range(2):
            np.testing.assert_array_equal(f(*args), f.__wrapped__(*args), strict=True)
        assert len(traces) == 3 * count


def test_the_order_of_a_dicts_keys_is_part_of_its_structure():
    first = tape.function(lambda d: next(iter(d.values())))
    assert first({"a": X, "b": -X})[0] == 1
    assert first({"b": -X, "a": X})[0] == -1


def test_floats_are_inputs_and_stay_weak():
    f, traces = counted(lambda x, lr: (x * (1 - lr / 2) ** 2, lr * 2, isinstance(lr, float)))
    for lr in np.linspace(0, 1, 30).tolist():
        result, doubled, is_float = f(X.astype(np.float32), lr)
        np.testing.assert_allclose(result, X.astype(np.float32) * (1 - lr / 2) ** 2, strict=True)
        assert (type(doubled), doubled, is_float) == (float, lr * 2, True)
    assert len(traces) == 1


def test_converting_a_float_or_using_it_as_an_attr_specialises():
    scale = tape.register_op("ScaleByAttr", lambda x, *, by: x * by, replace=True)
    for body in (lambda x, a: x * math.sqrt(a * a)), (lambda x, a: scale(x, by=a)):
        f, traces = counted(body)
        assert [f(X, a)[0] for a in (2.0, 3.0, 2.0, 3.0)] == [2, 3, 2, 3]
        assert len(traces) == 2


def test_each_path_is_kept_and_a_failed_guard_commits_nothing():
    calls = tape.Variable(0)

    def halve_until_small(x):
        calls.assign_add(1)
        while abs(x).max() > 1:
            x = x / 2
        return x

    f, traces = counted(halve_until_small)
    for scale in [1, 10, 100] * 3:
        assert 0.5 < f(X * scale)[2] <= 1
    assert (len(traces), calls.item()) == (3, 9)


def test_past_the_cap_it_runs_eagerly_with_one_warning():
    f = tape.function(lambda x: x * x.sum().item())
    with pytest.warns(tape.TraceWarning, match="runs eagerly") as caught:
        results = [f(X * n)[0] for n in range(cache.MAX_PATHS + 5)]
    assert results == [2 * n * n for n in range(cache.MAX_PATHS + 5)]
    assert [warning.filename for warning in caught] == [__file__]


def test_data_dependent_shapes():
    f, traces = counted(lambda x: x[x > 0].mean())
    assert [f(x) for x in (X, -X, X[::-1] * 2, -2 * X)] == [2, 2, 4, 4]
    assert len(traces) == 2


def test_variables_arrays_and_tensors_are_read_live():
    variable, array, tensor = tape.Variable(X), X.copy(), tape.asarray(X)
    f, traces = counted(lambda: variable + tape.exp(array) * 0 + tape.asarray(array[::-1]) + tensor)
    f()
    variable.assign(0.0)
    array[:] = 10
    tensor[0] = 5.0
    assert f().tolist() == [15, 8, 13]
    assert len(traces) == 1


def test_an_array_that_the_function_changes_counts_as_it_was_at_each_use():
    @tape.function
    def f(x):
        buffer = np.zeros(3)
        for i in range(3):
            buffer[i] = 1
            x = x + buffer
        return x

    for _ in range(2):
        np.testing.assert_array_equal(f(X), X + np.array([3, 2, 1]))


def scaled(x):
    return x * SCALE + SETTINGS["offset"]


def test_a_changed_global_or_closure_value_causes_a_new_trace(monkeypatch):
    power = 1
    f = tape.function(tape.grad(lambda x: scaled(x) ** power))
    assert f(1.0) == 2
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert f(1.0) == 3
    power = 2
    assert f(1.0) == 24
    monkeypatch.setitem(SETTINGS, "offset", 2)
    assert f(1.0) == 30


def test_a_variable_may_be_both_an_argument_and_captured():
    a, b = tape.Variable(1.0), tape.Variable(10.0)

    @tape.function
    def f(v):
        v.assign_add(1.0)
        return a * 1

    assert [f(v).item() for v in (b, a, b, a)] == [1, 2, 2, 3]
    assert b.item() == 12


def test_a_tensor_kept_in_a_closure_is_not_left_stale():
    total = tape.zeros(3)

    @tape.function
    def add(x):
        nonlocal total
        total = total + x

    with pytest.warns(tape.TraceWarning, match="keeps a tensor in 'total'"):
        add(X)
    add(X)
    np.testing.assert_array_equal(total.numpy(), 2 * X)


def test_a_tensor_that_leaks_another_way_is_refused():
    holder = type("Holder", (), {})()
    tape.function(lambda x: setattr(holder, "x", x * 2))(X)
    assert (holder.x == X * 2).all()  # which it saw, so that the call was finished eagerly
    tape.infer_shapes(lambda x: setattr(holder, "x", x * 2), X)
    with pytest.raises(tape.TraceError, match="outside the call"):
        holder.x + 1


def test_a_variable_may_be_created_on_the_first_call():
    state = {}

    def accumulate(x):
        if not state:
            state["total"] = tape.Variable(x * 0)
        return state["total"].assign_add(x) * 1

    f, traces = counted(accumulate)
    assert [f(X)[0] for _ in range(4)] == [1, 2, 3, 4]
    assert len(traces) == 2


def test_retracing_warns_once_and_names_the_argument():
    f = tape.function(lambda x, steps: x * steps)
    with pytest.warns(tape.TraceWarning, match="'steps' changed from 6 to 7") as caught:
        assert [f(X, n)[0] for n in range(20)] == [*range(20)]
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::tape.TraceWarning")
def test_the_cache_forgets_the_least_recently_used(monkeypatch):
    monkeypatch.setattr(cache, "MAX_KEYS", 2)
    f, traces = counted(lambda x, n: x * n)
    for n in 1, 2, 1, 3, 1, 2:
        f(X, n)
    assert len(traces) == 4


def test_a_new_rule_outdates_the_traces():
    op = tape.register_op("Replaced", lambda x: x, replace=True)
    f = tape.function(tape.grad(op))
    for slope in 1.0, 2.0:
        tape.register_gradient("Replaced", replace=True)(lambda _, grad, slope=slope: grad * slope)
        assert f(1.0) == slope


def test_a_failed_trace_leaves_nothing_behind():
    w = tape.Variable(X)

    @tape.function
    def f(x):
        w.assign_add(1.0)
        return w @ x

    with pytest.raises(tape.ShapeError):
        f(np.ones(2))
    assert f(np.ones(3)) == 5
    assert tape.ones(2).sum().item() == 2


@pytest.mark.parametrize("size", [3, 50_000])
def test_an_error_in_replay_is_eagers_and_changes_no_variable(size):
    w = tape.Variable(np.zeros(size))

    def step(index):
        w.assign_add(1.0)
        w[index]

    f = tape.function(step)
    f(np.array([0]))
    with pytest.raises(tape.IndexingError) as compiled:
        f(np.array([size]))
    assert w.numpy().max() == 1
    with pytest.raises(tape.IndexingError) as eager:
        step(np.array([size]))
    assert str(compiled.value) == str(eager.value)


def test_a_guard_protects_the_ops_after_it():
    table = tape.asarray(X)
    f = tape.function(lambda i: table[i] if i < 3 else table[0] * 0)
    assert [f(np.array(i)) for i in (1, 7, 2)] == [-2, 0, 3]


def test_a_large_variable_is_updated_in_place_unless_its_value_is_shared():
    w = tape.Variable(np.zeros(50_000))
    step = tape.function(lambda: w.assign_add(1.0).sum())
    step()
    address = w._data.ctypes.data
    step()
    assert w._data.ctypes.data == address
    earlier, part = tape.asarray(w), w[:3]
    assert step().item() == 150_000
    assert (earlier.numpy().max(), part.tolist()) == (2, [2, 2, 2])


def test_ctrl_c_waits_for_the_commit():
    interrupt = tape.register_op(
        "Interrupt", lambda x: (signal.raise_signal(signal.SIGINT), x)[1], lambda x: x, replace=True
    )
    large, small = tape.Variable(np.zeros(50_000)), tape.Variable(0.0)

    @tape.function
    def step(x):
        x = interrupt(x)
        large.assign_add(x)
        small.assign_add(x)

    with pytest.raises(KeyboardInterrupt):
        step(np.array(1.0))
    assert large.numpy().min() == small.item()


def test_results_are_never_overwritten():
    x = X.copy()
    f = tape.function(lambda t, x: (t * 2, x, x[::-1]))
    first = f(tape.asarray(X), x)
    x[:] = 0
    f(tape.zeros(3) + 0, x)
    assert [y.tolist() for y in first] == [[2, -4, 6], [1, -2, 3], [3, -2, 1]]


def test_threads_share_a_function_and_its_updates_are_atomic():
    count = tape.Variable(0)

    @tape.function
    def f(x):
        count.assign_add(1)
        return tape.exp(x).sum()

    inputs = [np.full(100_000, n / 100) for n in range(100)]
    f(inputs[0])
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_allclose([*pool.map(f, inputs)], [np.exp(x).sum() for x in inputs])
    assert count.item() == 101


def test_python_kernels_run_between_native_stretches():
    ordered = tape.register_op("Ordered", lambda x: (np.sort(x), np.argsort(x)), replace=True)

    def f(x):
        values, order = ordered(tape.sin(x)[::-1])
        return tape.abs(values * 1j) + x[order], order.reshape(3, 1)

    compiled = tape.function(f)
    for x in X, X * 2:
        for result, expected in zip(compiled(x), f(tape.asarray(x))):
            np.testing.assert_allclose(result, expected.numpy())


def test_a_trace_that_is_too_long_is_refused(monkeypatch):
    assert tracer.MAX_NODES >= 1_000_000
    monkeypatch.setattr(tracer, "MAX_NODES", 100)
    with pytest.raises(tape.TraceError, match=r"tape\.scan"):
        tape.function(lambda x: sum(x * n for n in range(100)))(X)


@dataclasses.dataclass
class Model:
    w: tape.Variable
    offset: float = 0.0

    @tape.function
    def __call__(self, x):
        return x * self.w + self.offset


def test_methods_keep_their_traces_on_the_instance():
    a, b = Model(tape.Variable(2.0)), Model(tape.Variable(3.0))
    assert (a(X)[0], b(X)[0]) == (2, 3)
    for duplicate in copy.deepcopy(a), pickle.loads(pickle.dumps(a)):
        duplicate.w.assign(5.0)
        assert (duplicate(X)[0], a(X)[0]) == (5, 2)
    alive = weakref.ref(a)
    del a
    gc.collect()
    assert alive() is None


def test_a_class_method_is_keyed_on_its_class():
    class Base:
        scale = 2

        @classmethod
        @tape.function
        def scaled(cls, x):
            return x * cls.scale

    class Derived(Base):
        scale = 3

    assert [cls.scaled(X)[0] for cls in (Base, Derived, Base)] == [2, 3, 2]


def test_off_and_check_modes(monkeypatch):
    def build(mode):
        monkeypatch.setenv("TAPE_FUNCTION", mode)

        class Checked(Model):
            __call__ = tape.function(Model.__call__.__wrapped__)

        monkeypatch.delenv("TAPE_FUNCTION")  # it is read when a function is decorated
        model = Checked(tape.Variable(2.0))
        assert model(X)[0] == 2
        model.offset = 1.0
        return model

    assert build("check")(X)[0] == build("off")(X)[0] == 3
    with pytest.raises(tape.ArgumentError, match="off or check"):
        build("eager")


def test_check_mode_finds_state_that_python_cannot_see(monkeypatch):
    monkeypatch.setenv("TAPE_FUNCTION", "check")
    rand = ctypes.CDLL(None).rand
    with pytest.raises(tape.TraceError, match="C library"):
        tape.function(lambda x: x * rand())(X)


def test_check_mode_updates_once(monkeypatch):
    monkeypatch.setenv("TAPE_FUNCTION", "check")
    w = tape.Variable(0.0)
    step = tape.function(lambda: w.assign_add(1.0) * 1)
    assert [step().item() for _ in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2000, 3)])
def test_a_sum_of_negative_zeros_is_positive_as_in_numpy(shape):
    x, axis = np.full(shape, -0.0), -1 if shape else None
    result = tape.function(lambda x: x.sum(axis))(x)
    assert np.array_equal(np.signbit(result), np.signbit(x.sum(axis)))
