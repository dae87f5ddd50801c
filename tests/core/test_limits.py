"""What docs/limits.md says: rank, size, nesting, memory and Ctrl-C."""

import functools
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import tape

WIDEST = (1,) * 62 + (2, 2)


def test_the_highest_rank_computes_and_differentiates():
    x = np.arange(4.0).reshape(WIDEST)
    slope = tape.grad(lambda x: (tape.sin(x) @ np.eye(2)).sum())
    for f in slope, tape.function(slope):
        np.testing.assert_allclose(f(x), np.cos(x))


@pytest.mark.parametrize(
    "widen",
    [
        lambda x: x[None],
        lambda x: tape.ones((1, *x.shape)),
        lambda x: x.reshape(1, *x.shape),
        lambda x: tape.stack([x, x]),
        lambda x: tape.vmap(lambda a: a * x)(np.ones(3)),
        tape.jacobian(tape.sin),
        tape.function(lambda x: x[None]),
    ],
)
def test_a_higher_rank_is_refused(widen):
    with pytest.raises(tape.ShapeError, match=r"axes.*64 \(test_limits.py"):
        widen(tape.ones(WIDEST))


def test_sizes_that_no_memory_holds_are_refused():
    def outer(size):
        return tape.ones((size, 1)) * tape.ones(size)

    with pytest.raises(tape.ShapeError, match="too large"):
        outer(2**31)
    with pytest.raises(MemoryError):
        outer(2**28)
    with pytest.raises(MemoryError):
        tape.function(lambda: (outer(2**22) @ outer(2**22)).sum())()


def nested(wrap, depth, core):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), core)


def test_containers_nest_up_to_the_recursion_limit():
    def innermost(x):
        return innermost(x[0]) if isinstance(x, list) else x

    loop = []
    loop.append(loop)
    slope = tape.grad(lambda x: innermost(x) * 3)
    for f in slope, tape.function(slope):
        for too_deep in nested(lambda x: [x], 5000, 1.0), loop:
            with pytest.raises(RecursionError):
                f(too_deep)
        assert innermost(f(nested(lambda x: [x], 100, 1.0))) == 3


@pytest.mark.parametrize(("transform", "expected"), [(tape.grad, 0), (tape.function, 2)])
def test_transforms_nest_up_to_the_recursion_limit(transform, expected):
    with pytest.raises(RecursionError):
        nested(transform, 1000, lambda x: x * 2)(1.0)
    assert nested(transform, 50, lambda x: x * 2)(1.0) == expected
    assert tape.grad(lambda x: x * x)(3.0) == 6


UNDER_A_CAP = """
import resource, numpy as np, tape

def outer(megabytes):
    return tape.asarray(np.ones((megabytes, 1))) * tape.asarray(np.ones(2**17))

w = tape.Variable(np.zeros(50_000))

@tape.function
def step(megabytes):
    w.assign_add(1.0)
    return outer(megabytes)

step(2), outer(2)
with open("/proc/self/statm") as sizes:
    used = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (400 << 20), resource.RLIM_INFINITY))

for f in outer, step:
    try:
        f(1000)
    except MemoryError:
        print("refused")
step(2)
print(w.numpy().max())
outer(100), outer(101)  # their buffers are now idle, and must make room
print(outer(320).shape[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on the address space")
def test_under_a_memory_cap_the_error_is_a_memory_error_and_work_goes_on():
    root = Path(tape.__file__).parents[1]
    command = [sys.executable, "-c", UNDER_A_CAP]
    output = subprocess.run(command, cwd=root, stdout=subprocess.PIPE, text=True, timeout=300)
    assert output.stdout.split() == ["refused", "refused", "2.0", "320"]


@pytest.mark.parametrize("size", [3, 50_000], ids=["rebound", "in place"])
def test_ctrl_c_in_a_long_replay_arrives_and_leaves_the_variables_in_step(size):
    first, last = tape.Variable(np.zeros(size)), tape.Variable(0.0)

    @tape.function
    def step(x):
        first.assign_add(1.0)
        for _ in range(30):
            x = tape.tanh(x @ x)
        last.assign_add(x.min() * 0 + 1)

    def train():
        threading.Timer(0.02, signal.raise_signal, [signal.SIGINT]).start()
        for _ in range(200):
            step(x)

    x = tape.asarray(np.eye(200))
    step(x)
    for _ in range(3):
        with pytest.raises(KeyboardInterrupt):
            train()
        assert set(first.tolist()) == {last.item()}


HUGE = 2**31 + 1001
huge = pytest.mark.skipif(
    not os.environ.get("TAPE_TEST_HUGE"), reason="needs 10 GB: set TAPE_TEST_HUGE=1"
)


@pytest.fixture
def mostly_zeros():
    """Its untouched pages take no memory."""
    array = np.zeros(HUGE, np.int8)
    array[[5, 2**31, -1]] = 1, 2, 7
    return tape.asarray(array, copy=False)


@huge
@pytest.mark.parametrize("compile", [lambda f: f, tape.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: x.sum(), 10),
        (lambda x: x.argmax(), HUGE - 1),
        (lambda x: (x + x)[-1], 14),
        (lambda x: (x > 0).sum(), 3),
        (lambda x: (-x[::-1])[0], -7),
        (lambda x: x[np.array([2**31, -1])], [2, 7]),
        (lambda x: x[1:].reshape(2, -1).max(axis=1), [1, 7]),
        (lambda x: x[1:].reshape(-1, 2).max(axis=0), [1, 7]),
        (lambda x: tape.concat([x, x[-1:]])[-3:], [0, 7, 7]),
        (lambda x: tape.nonzero(x)[0], [5, 2**31, HUGE - 1]),
    ],
)
def test_more_than_2_to_the_31_elements(mostly_zeros, compile, f, expected):
    assert compile(f)(mostly_zeros).tolist() == expected


@huge
def test_a_gradient_of_more_than_2_to_the_31_elements():
    array = np.zeros(HUGE, np.float32)
    array[[5, 2**31, -1]] = 1, 2, 7
    step = tape.function(tape.value_and_grad(lambda x: (x * x).sum()))
    value, grad = step(tape.asarray(array, copy=False))
    assert value.item() == 54
    assert grad[np.array([4, 5, 2**31, -1])].tolist() == [0, 2, 4, 14]
    assert grad.sum().item() == 20
