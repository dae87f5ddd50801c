"""A compiled function follows what changes around it, or else says that it cannot."""

import dataclasses
import functools
import math
import random
import types

import numpy as np
import pytest

import tape

pytestmark = pytest.mark.filterwarnings("error::tape.TraceWarning")

X = np.array([1.0, -2.0, 3.0])

HELPERS = """
SCALE = 2.0
def scale(): return SCALE
def scaled(x): return x * SCALE
class Layer:
    def forward(self, x): return x * SCALE
    def factor(self): return SCALE
    @property
    def gain(self): return SCALE
    @staticmethod
    def constant(): return SCALE
class Outer:
    def __init__(self): self.layers = [Layer()]
    def __call__(self, x): return x * self.layers[0].factor()
layer, outer = Layer(), Outer()
"""


@pytest.fixture
def helpers():
    """A module of the user's."""
    module = types.ModuleType("helpers")
    module.__file__ = "helpers.py"
    exec(compile(HELPERS, module.__file__, "exec"), vars(module))
    return module


def traces():
    return tape.metrics()["traces"]


@pytest.mark.parametrize(
    "source",
    [
        "lambda x: x * helpers.SCALE",
        "lambda x: x * helpers.scale()",
        "lambda x: helpers.layer.forward(x)",
        "lambda x: x * helpers.layer.factor()",
        "lambda x: x * helpers.layer.gain",
        "lambda x: x * helpers.Layer.constant()",
        "lambda x: helpers.outer(x)",
        "lambda x, f=helpers.scale: x * f()",
        "lambda x: getattr(helpers, 'scaled')(x)",
    ],
)
def test_a_global_is_watched_however_it_is_reached(helpers, source):
    f = tape.function(eval(source, {"helpers": helpers}))
    before = traces()
    for scale in 2.0, 2.0, 3.0, 3.0, 2.0:
        helpers.SCALE = scale
        assert f(X)[0] == scale
    assert traces() - before == 2


def test_a_helper_that_is_rebound_or_reloaded(helpers):
    f = tape.function(lambda x: helpers.scaled(x))
    assert f(X)[0] == 2
    helpers.scaled = lambda x: x * 3
    assert f(X)[0] == 3
    helpers.scaled.__code__ = (lambda x: x * 4).__code__
    assert f(X)[0] == 4


def test_a_global_that_is_defined_after_the_first_trace():
    space = {}
    f = tape.function(eval("lambda x: x if x[0] > 0 else x * LATER", space))
    f(X)
    for space["LATER"] in 2, 3:
        assert f(-X)[0] == -space["LATER"]


def test_containers_among_default_and_bound_arguments():
    settings = {"scale": 2}

    def scaled(x, settings=settings):
        return x * settings["scale"]

    bound = functools.partial(lambda s, x: x * s["scale"], settings)
    for f in map(tape.function, [scaled, bound]):
        for settings["scale"] in 2, 3:
            assert f(X)[0] == settings["scale"]


def test_a_set_that_is_changed_in_place():
    chosen = {0}
    f = tape.function(lambda x: sum(x[i] for i in chosen))
    assert f(X) == f(X) == 1
    chosen.add(2)
    assert f(X) == 4


@pytest.mark.parametrize(
    "kind", [types.SimpleNamespace, dataclasses.make_dataclass("Options", "k")]
)
def test_the_fields_of_an_argument_that_bundles_settings(kind):
    f, options, x = tape.function(lambda x, options: x * options.k), kind(k=0), np.arange(3)
    for options.k in 1, 1.0, 2:
        np.testing.assert_array_equal(f(x, options), x * options.k, strict=True)


def test_a_retracing_warning_names_the_value_that_changed():
    scale, steps = 1, 0
    f = tape.function(lambda x: x * scale * steps)
    with pytest.warns(tape.TraceWarning, match="the value of 'steps' changed"):
        while (steps := steps + 1) < 10:
            assert f(X)[0] == steps


def test_a_method_that_is_not_called_causes_no_trace():
    history = []

    class Trainer:
        @tape.function
        def step(self, x):
            return x * 2

        def fit(self):
            for _ in range(10):
                history.append(self.step(X))

    before = traces()
    Trainer().fit()
    assert traces() - before == 1


def test_arrays_in_a_list_are_read_live():
    array = X.copy()
    f = tape.function(lambda: tape.asarray([[array], [array]]).sum())
    assert f().item() == 4
    array[:] = 1
    assert f().item() == 6


def counting():
    t = 0

    def f(x):
        nonlocal t
        t += 1
        return x / t

    return f


def counting_in_a_dict():
    state = {"t": 0}

    def f(x):
        state["t"] += 1
        return x / state["t"]

    return f


class CountingInAnAttribute:
    def __init__(self):
        self.t = 0

    def __call__(self, x):
        self.t += 1
        return x / self.t


def writing_to_an_array():
    model = types.SimpleNamespace(w=np.ones(3))

    def f(x):
        model.w *= 2
        return x.sum() * model.w

    return f


def drawing():
    rng = np.random.default_rng(0)
    return lambda x: x + rng.normal()


def drawing_from_numpy():
    np.random.seed(0)
    return lambda x: x + np.random.rand()


def drawing_from_python():
    random.seed(0)
    return lambda x: x + random.random()


@pytest.mark.parametrize(
    "make",
    [
        counting,
        counting_in_a_dict,
        CountingInAnAttribute,
        writing_to_an_array,
        drawing,
        drawing_from_numpy,
        drawing_from_python,
    ],
)
def test_a_function_that_changes_its_own_state_runs_eagerly(make):
    inputs = [X, X, X, X[:2], X[:2], X[:2], X]
    expected = [*map(make(), inputs)]
    with pytest.warns(tape.TraceWarning, match="changes '.+' on each call") as caught:
        results = [*map(tape.function(make()), inputs)]
    np.testing.assert_allclose(np.concatenate(results), np.concatenate(expected))
    assert len(caught) == 1


def test_logs_and_tables_filled_once_leave_it_compiled():
    log, table = [], {}

    @tape.function
    def f(x):
        log.append("start")
        if len(x) not in table:
            table[len(x)] = np.arange(len(x))
        log.append("end")
        return x * table[len(x)]

    before = tape.metrics()["cache_hits"]
    assert [f(X)[2] for _ in range(5)] == [6] * 5
    assert (log, tape.metrics()["cache_hits"] - before) == (["start", "end"] * 5, 3)


def test_a_counter_counts_every_call():
    stats = types.SimpleNamespace(calls=0)

    @tape.function
    def f(x):
        stats.calls += 1
        return x * 2

    with pytest.warns(tape.TraceWarning, match="changes 'calls' on each call"):
        assert [f(X)[2] for _ in range(5)] == [6] * 5
    assert stats.calls == 5


def test_a_kept_tensor_is_noticed_for_every_kind_of_call():
    total = 0.0

    @tape.function
    def add(x):
        nonlocal total
        total = total + x.sum()

    with pytest.warns(tape.TraceWarning, match="keeps a tensor in 'total'"):
        for x in X, X[:1], X, X[:1]:
            add(x)
    assert total.item() == 6


def test_a_tensor_kept_in_an_attribute_is_carried_to_the_next_call():
    class Cell:
        state = 0.0

        @tape.function
        def __call__(self, x):
            self.state = self.state + x
            return self.state

    cell = Cell()
    with pytest.warns(tape.TraceWarning, match="keeps a tensor in 'state'"):
        assert [cell(X)[0] for _ in range(3)] == [1, 2, 3]


def test_a_change_to_an_argument_reaches_the_caller():
    def rebind(x, params):
        params["w"] = params["w"] - x

    def subtract(x, params):
        params["w"] -= x

    for update in rebind, subtract:
        tape.function(update)(X, params := {"w": np.zeros(3)})
        assert params["w"].tolist() == [-1, 2, -3]
        returning = tape.function(lambda params, update=update: update(X, params) or params)
        assert returning({"w": np.zeros(3)})["w"][0] == -1
    params = {"w": tape.zeros(3)}
    tape.function(subtract)(X, params)
    assert params["w"].tolist() == [-1, 2, -3]


@pytest.mark.parametrize(
    "use",
    [
        lambda a: (a > 0) + (a > 1),
        lambda a: a * (a != 1.5),
        lambda a: divmod(a, 2)[1] + divmod(7, a)[0],
        lambda a: a.real,
        lambda a: a * 1j,
        math.trunc,
    ],
)
def test_a_float_argument_acts_as_a_float(use):
    x, f = X.astype(np.float32), tape.function(lambda x, a: x * use(a))
    for a in 1.5, -2.5, 0.5:
        np.testing.assert_array_equal(f(x, a), x * use(a), strict=True)
