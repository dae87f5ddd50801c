"""L-BFGS, on problems whose minima are known, and beside PyTorch's."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape.optim import LBFGS

START = np.array([-1.2, 1.0, -0.5, 0.7])


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-7), ("f4", 1e-3)])
def test_it_finds_the_minimum_of_several_variables(compile, dtype, tolerance):
    a, b = tape.Variable(START[:3], dtype), tape.Variable(START[3], dtype)
    loss = compile(lambda: rosenbrock(tape.concat([a, b[None]])))
    assert LBFGS([a, b], iterations=200).step(loss) < tolerance
    assert_allclose([*a.numpy(), b.item()], 1, tolerance)


@pytest.mark.parametrize("scale", [1e-3, 1.0])
def test_its_moves_are_pytorch_s(scale):
    torch = pytest.importorskip("torch")
    x, theirs = tape.Variable(START), torch.tensor(START, requires_grad=True)
    opt = torch.optim.LBFGS([theirs], 1, 15, 500, history_size=5, line_search_fn="strong_wolfe")

    def closure():
        opt.zero_grad()
        (loss := scale * rosenbrock(theirs)).backward()
        return loss

    opt.step(closure)
    LBFGS(x, iterations=15, history=5).step(lambda: scale * rosenbrock(x))
    assert_allclose(x, theirs.detach(), 1e-7)


def test_a_resumed_run_makes_the_same_moves():
    x, y = tape.Variable(START), tape.Variable(START)
    LBFGS(x, iterations=12).step(lambda: rosenbrock(x))
    first, second = LBFGS(y, iterations=6), LBFGS(y, iterations=6)
    first.step(lambda: rosenbrock(y))
    second.load_state_dict(first.state_dict())
    second.step(lambda: rosenbrock(y))
    assert_array_equal(x, y)


def test_it_backs_out_of_where_the_loss_is_nan():
    x = tape.Variable(0.5)
    LBFGS(x).step(lambda: 100 * x - np.log(x))
    assert x.item() == pytest.approx(0.01)


def test_an_error_leaves_the_best_point():
    x, calls = tape.Variable(START), itertools.count()
    with pytest.raises(ZeroDivisionError):
        LBFGS(x).step(lambda: rosenbrock(x) + 0 / (next(calls) - 1))
    assert_array_equal(x, START)


@pytest.mark.parametrize("loss", [lambda x: x, lambda x: x.sum() * np.nan, lambda x: 1.0])
def test_bad_losses(loss):
    x = tape.Variable(START)
    with pytest.raises(tape.TapeError):
        LBFGS(x).step(lambda: loss(x))
