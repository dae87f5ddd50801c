"""A function's first call imports modules and reads its source, which a trace must not mind."""

import subprocess
import sys

PROGRAM = """
import numpy as np
import tape
from tape.scipy.integrate import solve_ivp

@tape.njit
def decay(t, y):
    return -y

@tape.njit
def doubled(y):
    return 2 * y

@tape.function
def f(y):
    y = solve_ivp(decay, (0, 1), y, t_eval=[1], rtol=1e-8).y[:, 0]
    return tape.fori_loop(0, 3, lambda i, y: doubled(y), y)

assert np.allclose(f(np.ones(2)), 8 / np.e)
"""


def test_a_first_call_inside_a_traced_body_does_not_make_it_eager(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM, encoding="utf-8")
    subprocess.run([sys.executable, "-W", "error", path], check=True)
