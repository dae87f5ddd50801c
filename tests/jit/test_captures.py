"""A compiled function does what the eager one does, whatever state it reads or writes."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import operator
import os
import time
import types
from unittest import mock

import numba
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose

import tape
from tape import nn

pytestmark = pytest.mark.filterwarnings("ignore::tape.TraceWarning")


def assert_as_eager(make):
    """`make(wrap)` builds a function of the turn, around `wrap(step)`."""

    def run(wrap):
        turn = make(wrap)
        return [np.asarray(turn(i)).item() for i in range(5)]

    assert run(tape.function) == pytest.approx(run(lambda f: f))


def first_call_flag(wrap):
    state = types.SimpleNamespace(first=True, velocity=tape.Variable(0.0))

    @wrap
    def step(g):
        if state.first:
            state.velocity.assign(g)
            state.first = False
        else:
            state.velocity.assign(0.9 * state.velocity + g)
        return state.velocity * 1

    return lambda i: step(tape.asarray(2.0))


def one_element_of_a_large_array(wrap):
    a = np.zeros(1_000_000)

    @wrap
    def step(x):
        a[1] += 1
        return x * a[1]

    return lambda i: step(tape.asarray(2.0))


def changed_attribute(wrap):
    config = types.SimpleNamespace(solver=types.SimpleNamespace())
    step = wrap(lambda x: x * config.solver.penalty)
    return lambda i: (setattr(config.solver, "penalty", 1.0 + i), step(tape.asarray(2.0)))[1]


def numpy_result_of_a_captured_array(wrap):
    data = np.ones(3)
    step = wrap(lambda x: x - data.mean())
    return lambda i: (data.fill(i), step(tape.asarray(2.0)))[1]


def refilled_dataclass(wrap):
    batch = dataclasses.make_dataclass("Batch", ["x"])(np.zeros(3))
    step = wrap(lambda batch: nn.relu(batch.x / 2).sum())
    return lambda i: (batch.x.fill(i), step(batch))[1]


def dict_subclass(wrap):
    batch = type("Batch", (dict,), {})()
    step = wrap(lambda w, batch: w * batch["x"])
    return lambda i: (batch.update(x=np.full(1, float(i))), step(tape.ones(1), batch))[1]


def list_argument_that_grows(wrap):
    step, cache = wrap(lambda x, cache: (cache.append(x), np.concatenate(cache).sum())[1]), []
    return lambda i: step(np.ones(1), cache)


def arguments_that_overlap(wrap):
    v = tape.Variable(np.zeros(4))

    @wrap
    def step(x, y):
        x[0] += 1
        return y[0] * 1

    return lambda i: step(v, v[:2])


def write_to_an_argument(wrap):
    @wrap
    def scale(u, c):
        u *= c

    def f(c):
        u = tape.ones(2)
        scale(u, c)
        return u.sum() + c

    return lambda i: tape.grad(f)(3.0)


def caught_error(wrap):
    @wrap
    def f(s):
        try:
            return np.linalg.cholesky(s * np.eye(2)).sum()
        except np.linalg.LinAlgError:
            return 1e10 + 0 * s

    return lambda i: f(tape.asarray((-1.0) ** i))


class Slotted:
    __slots__ = ("rate",)


class Computed:
    hidden = 0.0
    rate = property(lambda self: 2 * self.hidden)


def slot(wrap):
    holder = Slotted()
    step = wrap(lambda x: x * holder.rate)
    return lambda i: (setattr(holder, "rate", i / 2), step(TWO))[1]


def computed_property(wrap):
    holder = Computed()
    step = wrap(lambda x: x * holder.rate)
    return lambda i: (setattr(holder, "hidden", i / 2), step(TWO))[1]


def computed_name(wrap):
    holder = types.SimpleNamespace()
    step = wrap(lambda x: x * getattr(holder, "ra" + "te".lower()))
    return lambda i: (setattr(holder, "rate", i / 2), step(TWO))[1]


def reflection_on_a_part(wrap):
    holder = types.SimpleNamespace(part=types.SimpleNamespace())
    step = wrap(lambda x: x * getattr(holder.part, "rate", 7.0))
    return lambda i: (i and setattr(holder.part, "rate", i / 2), step(TWO))[1]


def environment(wrap):
    step = wrap(lambda x: x * float(os.getenv("TAPE_FUNCTION_TEST")))
    return lambda i: mock.patch.dict(os.environ, TAPE_FUNCTION_TEST=str(i))(lambda: step(TWO))()


def attribute_getter(wrap):
    holder, get = Computed(), operator.attrgetter("hidden")
    step = wrap(lambda x: x * get(holder))
    return lambda i: (setattr(holder, "hidden", i / 2), step(TWO))[1]


def cleared_cache(wrap):
    source = [0.0]
    get = functools.cache(lambda: source[0])
    step = wrap(lambda x: x * get())
    return lambda i: (source.insert(0, i / 2), get.cache_clear(), get(), step(TWO))[-1]


def log_of_integers(wrap):
    log = []
    step = wrap(lambda x: log.append(int(x.argmax())))
    return lambda i: (step(np.eye(2)[i % 2]), sum(log) + 10 * len(log))[1]


def float_in_an_argument(wrap):
    state = {"u": tape.ones(1), "t": 0.0}

    @wrap
    def step(state):
        state["u"] *= 2
        state["t"] += 0.1

    return lambda i: (step(state), state["t"] * (type(state["t"]) is float))[1]


def write_before_an_error(wrap):
    @wrap
    def step(u, place):
        u[0] += 1
        return u[place] if len(u) < 3 else 1 / 0

    def turn(i):
        with contextlib.suppress(IndexError, ZeroDivisionError):
            step(u := tape.zeros(2 + i // 4), tape.asarray(i))
        return u[0]

    return turn


def replaced_layer(wrap):
    model = nn.Module()
    step = wrap(lambda x: model.head(x).sum())

    def turn(i):
        model.head = nn.Linear(1, 1)
        model.head.load_state_dict({"weight": np.full((1, 1), i / 2), "bias": np.zeros(1)})
        return step(np.ones(1, np.float32))

    return turn


def user_dict(wrap):
    settings = collections.UserDict()
    step = wrap(lambda x: x * settings["rate"])
    return lambda i: (settings.update(rate=i / 2), step(TWO))[1]


def deque(wrap):
    recent = collections.deque(maxlen=2)
    step = wrap(lambda x: x * sum(recent))
    return lambda i: (recent.append(i / 2), step(TWO))[1]


def pandas_column(wrap):
    frame = pd.DataFrame({"a": [0.0, 1.0]})
    step = wrap(lambda x: x * frame["a"].sum())

    def turn(i):
        frame.loc[0, "a"] = i
        return step(TWO)

    return turn


def partial_s_argument(wrap):
    rates = [0.0]
    step = wrap(functools.partial(lambda rates, x: x * rates[0], rates))
    return lambda i: (rates.insert(0, i / 2), step(TWO))[1]


def iterator(wrap):
    counter = itertools.count()
    step = wrap(lambda x: x * next(counter))
    return lambda i: step(TWO)


def numpy_generator(wrap):
    rng = np.random.default_rng(0)
    step = wrap(lambda x: x * rng.random())
    return lambda i: step(TWO)


def scipy_draw(wrap):
    np.random.seed(0)
    step = wrap(lambda x: x * scipy.stats.norm.rvs())
    return lambda i: step(TWO)


def returned_view(wrap):
    u, step = tape.zeros(3), wrap(lambda u: u[1:])

    def turn(i):
        step(u)[0] += 1
        return u.sum()

    return turn


def keys_that_are_equal(wrap):
    step = wrap(lambda x, d: x * sum(len(repr(key)) for key in d))
    return lambda i: step(TWO, {(0.0, -0.0, 1, True, 1.0)[i]: None})


def float_division_by_zero(wrap):
    @wrap
    def step(x, s):
        try:
            return x * (1 / s)
        except ZeroDivisionError:
            return x * 0

    return lambda i: step(TWO, 2.0 - i)


def stencil_that_trades_buffers(wrap):
    @wrap
    def advance(u, new, c):
        new[1:-1] = u[1:-1] + c * (u[2:] - 2 * u[1:-1] + u[:-2])

    def f(c):
        u, new = tape.asarray(np.arange(5.0) ** 3), tape.zeros(5)
        for _ in range(3):
            advance(u, new, c)
            u, new = new, u
        return (u * u).sum()

    return lambda i: tape.grad(f)(0.1 * i)


TWO = tape.asarray(2.0)
MAKERS = [x for x in [*globals().values()] if getattr(x, "__code__", None)]
MAKERS = [x for x in MAKERS if x.__code__.co_varnames[:1] == ("wrap",)]


@pytest.mark.parametrize("mode", ["", "check"])
@pytest.mark.parametrize("make", MAKERS)
def test_compiled_as_eager(make, mode, monkeypatch):
    monkeypatch.setenv("TAPE_FUNCTION", mode)
    assert_as_eager(make)


def test_a_clock_is_read_on_each_call_with_one_warning():
    step = tape.function(lambda x: x * time.perf_counter_ns())
    with pytest.warns(tape.TraceWarning, match=r"test_captures\.py:\d+") as caught:
        assert len({step(TWO).item() for _ in range(5)}) == 5
    assert len(caught) == 1


def test_a_new_batch_object_is_not_traced_again():
    batch, before = dataclasses.make_dataclass("Batch", ["x"]), tape.metrics()["traces"]
    step = tape.function(lambda b: b.x.sum())
    assert [step(batch(np.full(2, float(i)))) for i in range(4)] == [0, 2, 4, 6]
    assert tape.metrics()["traces"] - before == 1


def test_a_test_of_an_array_argument_s_type_is_warned_of():
    with pytest.warns(tape.TraceWarning, match="type ndarray"):
        tape.function(lambda x: x * isinstance(x, np.ndarray))(np.ones(1))


def test_no_name_of_an_op_or_attr_is_special():
    scale = tape.register_op("Call", lambda x, rule: x * rule)
    tape.register_gradient("Call")(lambda op, grad: [grad * op.attrs["rule"]])
    step = tape.function(lambda x: scale(x, rule=3.0).sum())
    assert [tape.grad(step)(np.ones(1))[0] for _ in range(2)] == [3, 3]


def test_a_fresh_generator_draws_afresh():
    f = tape.function(lambda x: x + np.random.default_rng().normal())
    assert len({f(np.ones(1)).item() for _ in range(4)}) == 4


def test_value_and_gradient_share_their_draw():
    kernel = numba.njit(lambda x: np.floor(x + np.random.random(x.shape)))
    noisy = tape.register_op("RoundAtRandom", kernel, replace=True)
    tape.register_gradient("RoundAtRandom", replace=True)(lambda op, grad: (grad,))
    value, gradient = tape.value_and_grad(tape.function(lambda x: (noisy(x) ** 2).sum()))(
        np.full(1000, 0.5)
    )
    assert_allclose(gradient.sum() / 2, value)
