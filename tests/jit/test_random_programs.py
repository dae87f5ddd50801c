"""A slice of the random programs, and proof that their checks catch faults.

`python -m tests.programs 20000` runs many more.
"""

import dataclasses

import pytest

import tape
from tests.programs import stateful
from tests.programs.checks import check
from tests.programs.program import ON_TAPE, Input, Program
from tests.programs.writer import write

SQUASH = Program(
    seed=0,
    inputs=[Input((5,), "f8")] * 3,
    text="def program(s, x0, x1, x2):\n    v0 = softmax(x0 * x1, 0)  # rounds\n    return [v0]",
    transforms=["grad"],
    state=None,
)


@pytest.mark.parametrize(("seed", "large_share"), [(i, i < 4) for i in range(40)])
def test_every_mode_agrees(seed, large_share):
    program = write(seed, large_share)
    print(program)
    assert check(program)["compiled"]


def test_a_value_that_is_slightly_off_is_caught(monkeypatch):
    monkeypatch.setitem(ON_TAPE, "softmax", lambda x, axis: tape.nn.softmax(x) * (1 + 1e-11))
    with pytest.raises(AssertionError, match="NumPy"):
        check(SQUASH)


@pytest.mark.parametrize("transforms", [["grad"], ["jvp"], ["vmap", "checkpoint", "grad"]])
def test_a_gradient_that_is_slightly_off_is_caught(monkeypatch, transforms):
    program = dataclasses.replace(SQUASH, transforms=transforms)
    assert check(program)["finite differences"] == 1
    off = tape.custom_gradient(lambda x: (x, lambda grad: 1.001 * grad))
    monkeypatch.setitem(ON_TAPE, "softmax", lambda x, axis: tape.nn.softmax(off(x)))
    with pytest.raises(AssertionError, match="finite differences"):
        check(program)


@pytest.mark.parametrize("seed", range(100))
def test_a_program_with_python_state_and_writes(seed):
    stateful.check(seed)
