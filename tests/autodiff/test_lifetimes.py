"""Values live as long as a rule needs them and no longer, without the garbage collector's help."""

import gc
import sys
import weakref

import numpy as np
import pytest

import tape


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def memory_of(x):
    return weakref.ref(np.asarray(x, copy=False))


def test_a_tape_keeps_only_what_rules_read_and_frees_that():
    w = tape.Variable(np.ones(3))
    with tape.GradientTape() as t:
        unread = w + 1
        read = tape.exp(unread)
        y = read.sum()
    unread, read = memory_of(unread), memory_of(read)
    assert unread() is None
    assert read() is not None
    t.gradient(y, w)
    assert read() is None


def test_the_walk_frees_values_as_it_goes():
    alive = []

    @tape.custom_gradient
    def probe(x):
        return x, lambda grad: alive.append(later() is not None) or grad

    w = tape.Variable(np.ones(3))
    with tape.GradientTape() as t:
        y = tape.exp(probe(w) + 1)
        total = y.sum()
    later, y = memory_of(y), total
    t.gradient(y, w)
    assert alive == [False]


@tape.custom_gradient
def with_closure(x):
    y = tape.exp(x)
    return y, lambda grad: grad * y


def user_op():
    op = tape.register_op("Exponential", np.exp)
    tape.register_gradient("Exponential")(lambda op, grad: grad.numpy() * op.outputs[0].numpy())
    return op


def overridden(x):
    with tape.override_gradients({"Exp": lambda op, grad: grad}):
        return tape.exp(x)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    "make",
    [
        lambda: lambda x: tape.nn.softmax(x * np.ones(3)) @ x[::-1],
        lambda: lambda x: x[x > 0] * x[[0, 0, 1]],
        lambda: lambda x: tape.stack([x] * 200),
        lambda: with_closure,
        lambda: overridden,
        user_op,
    ],
    ids=["built-in", "indexing", "many inputs", "custom", "overridden", "registered"],
)
def test_a_step_makes_no_reference_cycles(make, nested):
    f, w = make(), tape.Variable(np.ones(3))

    def step():
        with tape.GradientTape(watch_variables=nested):
            tape.grad(lambda x: f(x).sum())(w)
        with tape.GradientTape(persistent=nested) as t:
            y = f(w)
        t.gradient(y, w)
        tape.vjp(f, w)

    step()
    gc.collect(1)
    step()
    assert gc.collect(1) == 0


def test_memory_is_flat_over_training():
    w, x, labels = tape.Variable(np.zeros((4, 3))), np.ones((5, 4)), np.arange(5) % 3

    def train(steps):
        for step in steps:
            with tape.GradientTape() as t:
                loss = tape.nn.cross_entropy(x @ w, labels)
            w.assign_sub(t.gradient(loss, w) / (10.0 + step))
        return sys.getallocatedblocks()

    settled = train(range(4000))  # the bounded caches, and Python's free lists, fill up
    assert train(range(4000, 6000)) - settled < 500


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        for _ in range(50_000):
            x = x * 1.00001
        return x

    assert tape.grad(chain)(1.0) == pytest.approx(1.00001**50_000)


def test_reading_each_element_makes_no_dense_gradient_for_each():
    w = tape.Variable(np.arange(500.0))
    with tape.GradientTape() as outer:
        grad = tape.grad(lambda x: sum(x[i] * x[np.array(i)] for i in range(len(x))))(w)
    assert grad.tolist() == [*range(0, 1000, 2)]
    assert sum(y.size for op in outer.records for y in op.outputs) < 50 * w.size
