"""Type checkers reject exactly the lines of a user's program that are marked."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import tape

PROGRAM = """
from typing import assert_type

import tape

t, w = tape.ones(3), tape.Variable([1.0])
w -= 0.1 * w
assert_type(1 << t, tape.Tensor)
assert_type(round(t), int)
assert_type(divmod(t, 2)[0], tape.Tensor)
t.sum(axsi=0)  # rejected


def loss(x: tape.Tensor, scale: float) -> tape.Tensor:
    return (x * scale).sum()


assert_type(tape.function(loss)(t, 2.0), tape.Tensor)
tape.function(loss)(t, "two")  # rejected
tape.grad(loss)(t, 2.0)
tape.grad(loss)(t, scal=2.0)  # rejected
assert_type(tape.GradientTape().gradient(t, w), tape.Tensor)
assert_type(tape.GradientTape().gradient(t, {"w": w}), dict[str, tape.Tensor])


class Model(tape.nn.Module):
    def forward(self, x: tape.Tensor) -> tuple[tape.Tensor, int]:
        return x, 1


assert_type(Model()(t)[1], int)
Model()(t, t)  # rejected
"""


@pytest.mark.parametrize(
    "checker", [["mypy", "--follow-imports=silent"], ["pyright", "--pythonpath", sys.executable]]
)
def test_a_checker_rejects_the_marked_lines_and_no_others(checker, tmp_path):
    (tmp_path / "tape").symlink_to(Path(tape.__file__).parent)
    (tmp_path / "user.py").write_text(PROGRAM)
    command = [sys.executable, "-m", *checker, "user.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    rejected = {*map(int, re.findall(r"user\.py:(\d+):(?:\d+ -)? error", output))}
    marked = {n for n, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# rejected")}
    assert rejected == marked, output
