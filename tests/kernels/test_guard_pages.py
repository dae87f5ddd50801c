"""The bounds checks of `pytest --guard-pages` catch what they should."""

import signal
import subprocess
import sys

import pytest

COPY = """
import resource, sys
import numpy as np
from tape.kernels.plan import loops
from tape.kernels.runtime.layout import layout_of
from tape.kernels.runtime.program import Program
from tests import guard_pages

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
guard_pages.install()
count, read_from, write_to = map(int, sys.argv[1:])
x, program = np.arange(5.0), Program()
source, destination = program.input(layout_of(x)), program.output(x.shape, x.dtype)
source = source.view((count,), (8,), 8 * read_from)
loops.copy(program, source, destination.view((count,), (8,), 8 * write_to))
assert (program.finish()(x) == x).all()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other signals")
@pytest.mark.parametrize(
    ("copy", "code", "message"),
    [
        ("5 0 0", 0, ""),
        ("5 1 0", -signal.SIGSEGV, ""),
        ("5 0 -1", -signal.SIGSEGV, ""),
        ("4 0 0", 1, "did not write"),
    ],
)
def test_a_copy_that_is_off_by_one_is_caught(copy, code, message, pytestconfig):
    command = [sys.executable, "-c", COPY, *copy.split()]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath)
    assert result.returncode == code
    assert message in result.stderr
