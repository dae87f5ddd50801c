"""Small inputs that invite a silent wrong result, each of another kind."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tape
from tape import nn


def test_shape_inference_does_not_guess():
    with pytest.raises(tape.TapeError):
        tape.infer_shapes(lambda x: x.sum(0) if x.shape[0] > 1 else x, tape.TensorSpec((None, 3)))


@pytest.mark.parametrize("wrap", [tape.checkpoint, tape.function])
def test_a_wrapped_block_stays_in_its_model(wrap):
    block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5))
    model = nn.Sequential(wrap(block), nn.Linear(8, 1)).eval()
    assert (len(model.variables()), block.training) == (4, False)


def test_optimiser_state_goes_by_name():
    a, b, gradients = (
        tape.Variable(np.zeros(2)),
        tape.Variable(np.zeros(2)),
        {"a": np.ones(2), "b": None},
    )
    old, new = tape.optim.Adam({"a": a, "b": b}, lr=0.1), tape.optim.Adam({"b": b, "a": a}, lr=0.1)
    for _ in range(5):
        old.step(gradients)
    new.load_state_dict(old.state_dict())
    new.step(gradients)
    assert_allclose(a, -0.6, rtol=1e-6)


def test_a_result_in_another_library_s_wrapper():
    """As xarray and pint hold a tensor. An error would do too."""

    class Labelled:
        def __init__(self, data):
            self.data = data

        def __array__(self, dtype=None, copy=None):
            return np.asarray(self.data, dtype)

    try:
        gradient = tape.grad(lambda x: Labelled((3 * x).sum()))(np.ones(2))
    except tape.TapeError:
        return
    assert_allclose(gradient, 3)


def test_only_the_lower_triangle_is_filled():
    def lowest(b):
        return np.linalg.eigvalsh(np.diag([1.0, 2.0]) + np.diag(b, -1))[0]

    assert_allclose(tape.grad(lowest)(np.array([0.5])), -(0.5**0.5))


def test_norm_of_tiny_values():
    assert_allclose(
        tape.grad(tape.linalg.vector_norm)(np.float32([3e-24, 4e-24])), [0.6, 0.8], rtol=1e-5
    )


def test_slope_in_a_tail():
    assert_allclose(tape.grad(np.tanh)(np.float32(10)), np.cosh(10.0) ** -2, rtol=1e-5)


def test_logsumexp_of_impossible_events():
    def f(x):
        return np.logaddexp(tape.logsumexp(x[:2]), x[2])

    assert_allclose(tape.grad(f)(np.array([-np.inf, -np.inf, 1.0])), [0, 0, 1])
    assert_allclose(tape.grad(tape.logsumexp)(np.array([np.inf, 1.0])), [1, 0])


def test_curvature_of_a_squared_magnitude_at_zero():
    assert_allclose(
        tape.hessian(lambda v: np.sum(np.abs(np.fft.fft(v)) ** 2))(np.ones(4)),
        8 * np.eye(4),
        atol=1e-12,
    )


def itself(r):
    return r * r


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function])
@pytest.mark.parametrize("square", [np.square, itself, lambda r: r**2, lambda r: np.power(r, 2)])
@pytest.mark.parametrize("size", [np.abs, np.linalg.norm, lambda v: np.hypot(v[0], v[1])])
def test_any_square_of_any_magnitude_is_curved_at_zero(size, square, wrap):
    hessian = tape.hessian(wrap(lambda v: square(size(v)).sum()))
    for v in np.zeros(2), np.array([0.0, 3.0]):
        assert_allclose(hessian(v), 2 * np.eye(2), atol=1e-12)


def test_detect_anomaly_lists_where_a_convention_chose_the_derivative():
    def matern(v):
        r = np.sqrt(np.sum(v * v))
        return (1 + r) * np.exp(-r)

    with tape.detect_anomaly() as report:
        tape.grad(matern)(np.ones(2))
        assert not report.conventions
        tape.grad(matern)(np.zeros(2))
    assert report.conventions == [
        f"Sqrt (test_silent_faults.py:{matern.__code__.co_firstlineno + 1})"
    ]


@pytest.mark.parametrize("f", [np.squeeze, lambda x: x[0] if x.shape[0] == 1 else x])
def test_a_rank_that_depends_on_an_unknown_size_is_refused(f):
    with pytest.raises(tape.ShapeError, match="unknown"):
        tape.infer_shapes(f, tape.TensorSpec((None, 3)))


def test_optimiser_state_without_an_order_goes_by_position(tmp_path):
    variables = {name: tape.Variable(np.zeros(2)) for name in "ba"}
    old, new = tape.optim.Adam(variables), tape.optim.Adam(variables)
    old.step({"a": np.ones(2), "b": None})
    tape.save(tmp_path / "old", {k: x for k, x in old.state_dict().items() if "order" not in k})
    new.load_state_dict(tape.load(tmp_path / "old", like=new))
    assert new.state_dict()["steps"].tolist() == old.state_dict()["steps"].tolist()


def test_optimiser_state_follows_a_module_s_names():
    def stepped(order, saved=None):
        model = nn.Module()
        for name in order:
            setattr(model, name, tape.Variable(0.0))
        optimiser = tape.optim.SGD(model.variables(), 1.0, momentum=0.5)
        if saved:
            optimiser.load_state_dict(saved)
        optimiser.step([{"a": 100.0, "b": 2.0}[name] for name in order])
        return model, optimiser.state_dict()

    model, _ = stepped("ba", stepped("ab")[1])
    assert (model.a.item(), model.b.item()) == (-150, -3)


def test_a_magnitude_that_crosses_a_compiled_call_keeps_its_smooth_square():
    norm, square = tape.function(lambda v: np.linalg.norm(v)), tape.function(lambda r: r**2)
    for f in lambda v: norm(v) ** 2, lambda v: square(np.linalg.norm(v)):
        assert_allclose(tape.hessian(f)(np.zeros(2)), 2 * np.eye(2))
