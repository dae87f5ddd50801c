"""NumPy, Numba and SciPy programs, each a `loss` and a `start`, with only the imports changed."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import tape

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))
IMPORTS = {
    "import numpy as np": "from tape import numpy as np",
    "from numba": "from tape",
    "from scipy": "from tape.scipy",
    "from tests.scipy.plain_scan": "from tape",
}


def run(path, ported):
    source = path.read_text(encoding="utf-8")
    for theirs, ours in IMPORTS.items() if ported else ():
        source = source.replace(theirs, ours)
    names = {"__name__": "__main__"}  # Numba imports the module of a function that it compiles
    exec(compile(source, path, "exec"), names)
    return names["loss"], names["start"]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_the_gradient_is_that_of_the_original(path):
    (original, start), (loss, _) = run(path, ported=False), run(path, ported=True)
    compiled = tape.function(tape.value_and_grad(loss))
    for point in start, start * 1.01:
        steps = 1e-5 * np.eye(len(point))
        slopes = [(original(point + step) - original(point - step)) / 2e-5 for step in steps]
        with warnings.catch_warnings(action="error"):
            assert float(loss(point)) == pytest.approx(original(point), rel=1e-10)
            for value, gradient in tape.value_and_grad(loss)(point), compiled(point):
                assert float(value) == pytest.approx(original(point), rel=1e-10)
                np.testing.assert_allclose(gradient, slopes, rtol=1e-6, atol=1e-8)
