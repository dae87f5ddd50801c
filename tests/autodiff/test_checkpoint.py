"""`checkpoint` changes how much memory a gradient takes, and nothing else."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape

RNG = np.random.default_rng(0)
W, X = RNG.normal(size=(3, 3)), RNG.normal(size=3)


@tape.custom_gradient
def softplus(x):
    return tape.log1p(tape.exp(x)), lambda grad: grad / (1 + tape.exp(-x))


def model(wrap):
    def layer(x):
        return softplus(tape.sin(x @ W.T[::-1]) * x)[[2, 0, 1]]

    def block(x):
        return wrap(layer)(tape.tanh(wrap(layer)(x)))

    return lambda x: tape.square(wrap(block)(wrap(block)(x))).sum()


def batch_loss(f):
    return lambda x: tape.vmap(f)(tape.stack([x, 2 * x])).sum()


TRANSFORMS = {
    "grad": tape.grad,
    "hessian": tape.hessian,
    "third order": lambda f: tape.jacobian(tape.hessian(f)),
    "jvp": lambda f: lambda x: tape.jvp(f, (x,), (x,))[1],
    "hvp": lambda f: lambda x: tape.hvp(f, (x,), (x,)),
    "grad of vmap": lambda f: tape.grad(batch_loss(f)),
    "vmap of grad": lambda f: lambda x: tape.vmap(tape.grad(f))(np.stack([x, 2 * x])),
    "grad of vmap of grad": lambda f: tape.grad(batch_loss(tape.grad(f))),
    "compiled grad": lambda f: tape.function(tape.grad(f)),
    "compiled hessian": lambda f: tape.function(tape.hessian(f)),
    "grad of compiled": lambda f: tape.grad(tape.function(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_results_are_those_without_it(transform):
    actual, expected = (transform(model(wrap))(X) for wrap in (tape.checkpoint, lambda f: f))
    assert type(actual) is np.ndarray
    assert_allclose(actual, np.asarray(expected), rtol=1e-12)


def test_without_a_tape_it_is_a_plain_call():
    result = tape.checkpoint(lambda x, scale: scale * tape.sin(x))(X, scale=2)
    assert type(result) is np.ndarray
    assert_allclose(result, 2 * np.sin(X))


def test_a_vmap_and_a_grad_inside():
    f = batch_loss(tape.grad(model(tape.checkpoint)))
    assert_allclose(tape.grad(tape.checkpoint(f))(X), tape.grad(f)(X), rtol=1e-12)


def test_gradients_reach_what_it_closes_over_and_leave_by_what_it_leaks():
    w, watched, leaked = tape.Variable(2.0), tape.asarray(3.0), []

    @tape.checkpoint
    def f(x):
        leaked.append(tape.exp(w * x))
        return tape.sin(w * watched)

    with tape.GradientTape(persistent=True) as t:
        t.watch(watched)
        y = f(0.5) + leaked[0]
    for _ in range(2):
        assert_allclose(t.gradient(y, [w, watched]), [3 * np.cos(6) + np.e / 2, 2 * np.cos(6)])
    assert len(leaked) == 1


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
def test_variables_are_as_in_the_first_run_and_written_once(compile):
    scale = tape.Variable(2.0)

    @tape.checkpoint
    def f(x):
        y = tape.sin(scale * x)
        scale.assign_add(1.0)
        return tape.exp(scale * y)

    @compile
    def step(x):
        _, pull_back = tape.vjp(f, x)
        scale.assign_add(10.0)
        return pull_back(1.0)[0]

    for a in 2, 13:
        assert_allclose(step(0.1), np.exp((a + 1) * np.sin(a / 10)) * (a + 1) * a * np.cos(a / 10))
    assert scale.item() == 24


def test_an_array_that_changes_later_is_as_it_was():
    shift = X.copy()
    _, pull_back = tape.vjp(tape.checkpoint(lambda x: tape.sin(x + shift)), X)
    shift[:] = 0
    assert_allclose(pull_back(np.ones(3))[0], np.cos(2 * X))


@pytest.mark.parametrize("compile", [tape.function, lambda f: f])
@pytest.mark.parametrize("around", [batch_loss, lambda f: f])
def test_random_draws_are_those_of_the_first_run(compile, around):
    def gradients(wrap):
        rng = tape.random.Generator(0)
        step = compile(tape.grad(around(wrap(lambda x: tape.sin(x * rng.normal(size=3)).sum()))))
        return [step(X), step(X)]

    assert_array_equal(gradients(tape.checkpoint), gradients(lambda f: f))


def test_a_rule_in_numpy_reads_the_recomputed_values():
    cube = tape.register_op("Cube", lambda x: x**3)
    tape.register_gradient("Cube")(lambda op, grad: 3 * op.inputs[0].numpy() ** 2 * grad.numpy())
    f = tape.checkpoint(lambda x: cube(2 * x))
    for transform in tape.function, lambda f: f:
        assert_allclose(transform(tape.jacobian(f))(X), np.diag(24 * X**2))


def test_a_value_still_cannot_leave_the_tape_by_accident():
    with pytest.raises(tape.ConversionError):
        tape.grad(tape.checkpoint(lambda x: x * float(tape.sin(x))))(1.0)


def test_inputs_are_freed_without_the_garbage_collector():
    x = tape.asarray(X)
    array = weakref.ref(x._data)
    gc.disable()
    try:
        tape.vjp(tape.checkpoint(lambda x: tape.checkpoint(tape.sin)(tape.exp(x))), x)[1](X)
        del x
        assert array() is None
    finally:
        gc.enable()


def halved(layer, depth):
    if depth == 1:
        return layer
    half = tape.checkpoint(halved(layer, depth // 2))
    return lambda x: half(half(x))


def peak_bytes(f, x):
    f(x)
    tracemalloc.start()
    try:
        f(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "transform",
    [
        tape.grad,
        lambda f: tape.function(tape.grad(f)),
        lambda f: tape.grad(tape.function(f)),
        lambda f: tape.grad(lambda x: tape.vmap(f)(x[None]).sum()),
    ],
)
def test_it_saves_memory(transform, monkeypatch):
    monkeypatch.setattr(
        "tape.kernels.runtime.buffers.POOLED_FROM", 1 << 60
    )  # a pool would hide them
    x, w = tape.ones((8191, 8)) / 2, tape.asarray(RNG.normal(size=(8, 8)))
    deep = halved(lambda x: tape.tanh(x @ w), 64)
    assert peak_bytes(transform(lambda x: deep(x).sum()), x) < 16 * x.size * 8


def test_it_needs_a_function():
    with pytest.raises(tape.ArgumentError, match="checkpoint needs a function"):
        tape.checkpoint(3)
