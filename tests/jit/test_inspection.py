"""What the compiler makes of a function, seen through `graph`, and `infer_shapes`."""

import numpy as np
import pytest

import tape
from tape import TensorSpec
from tape.kernels.runtime import cache

X = np.random.default_rng(0).standard_normal((20, 30))


def ops(f, *args):
    return [node.op for node in tape.function(f).graph(*args).nodes]


def test_dead_code_repeats_and_constants_are_removed():
    def f(x):
        tape.cos(x)
        return tape.sin(x) + tape.sin(x) * tape.exp(tape.asarray(np.ones(30)) * 2)

    assert ops(f, X) == ["Sin", "Multiply", "Add"]


def test_transposes_fold_into_products():
    (node,) = tape.function(lambda x: x.T @ x).graph(X).nodes
    assert (node.op, node.attrs) == ("MatMul", {"transpose_a": True, "transpose_b": False})
    assert (node.shape, node.dtype, node.location.filename) == ((30, 30), np.float64, __file__)
    assert [x.op for x in node.inputs] == ["Input", "Input"]


def test_a_normalisation_and_its_reductions_are_one_kernel():
    def f(x, gain):
        centred = x - x.mean(-1)[..., None]
        return (gain * centred / tape.sqrt((centred**2).mean(-1, keepdims=True))).sum(0)

    assert {node.kernel for node in tape.function(f).graph(X, X[0]).nodes} - {None} == {0}


@pytest.mark.parametrize("size", [8, 1000])
def test_a_long_loop_compiles_what_a_short_one_does(size):
    @tape.function
    @tape.grad
    def f(x, a, steps):
        for _ in range(steps):
            x = tape.sin(x * a) + x / 2
        return x.sum()

    x = np.linspace(0, 1, size)
    f(x, x + 1, 10)
    before = cache.counts.total()
    f(x, x + 1, 300)
    assert cache.counts.total() == before


def test_dot_keeps_text_as_text():
    op = tape.register_op('Odd "name"\\', lambda x: x, replace=True)
    dot = tape.function(lambda x: op(x) + 1).graph(X).to_dot()
    assert 'label="Odd \\"name\\"\\\\\\nfloat64[20, 30]' in dot
    assert dot.count("->") == 3


def test_registering_a_function():
    f = tape.function(lambda x, *, times: x * x * times)
    f.register("Squares")
    assert tape.grad(lambda x: tape.execute("Squares", x, times=2))(3.0) == 12
    with pytest.raises(tape.RegistryError):
        f.register("Add")
    f.unregister()
    with pytest.raises(tape.RegistryError):
        tape.execute("Squares", X)


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x, w: x @ w, (None, 4)),
        (lambda x, w: tape.nn.softmax(x @ w + 1).mean(0), (4,)),
        (lambda x, w: x[:, None, :] * w.T, (None, 4, 2)),
        (lambda x, w: (x[:, :, None] * w).reshape(x.shape[0], -1), (None, 8)),
        (lambda x, w: tape.concat([x, w.T])[1:], (None, 2)),
        (lambda x, w: x[x[:, 0] > 0] / x.shape[0], (None, 2)),
        (lambda x, w: tape.grad(lambda w: tape.tanh(x @ w).mean())(w), (2, 4)),
        (lambda x, w: tape.grad(lambda x: tape.logsumexp(x @ w))(x), (None, 2)),
    ],
)
def test_infer_shapes_with_an_unknown_size(f, shape):
    specs = TensorSpec((None, 2), "float32"), TensorSpec((2, 4), "float32")
    assert tape.infer_shapes(f, *specs) == TensorSpec(shape, np.float32)


def test_infer_shapes_computes_and_changes_nothing():
    w = tape.Variable(1.0)
    huge = TensorSpec((10**6, 10**6))
    assert tape.infer_shapes(lambda x: {"y": x @ x * w.assign(2.0)}, huge) == {"y": huge}
    assert w.item() == 1
    with pytest.raises(tape.ShapeError, match=r"\(None, 2\) by \(3, 4\)"):
        tape.infer_shapes(tape.matmul, TensorSpec((None, 2)), TensorSpec((3, 4)))
    with pytest.raises(tape.TraceError, match="no values"):
        tape.infer_shapes(lambda x: x if x.sum() > 0 else -x, huge)
