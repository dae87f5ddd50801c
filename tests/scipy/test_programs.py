"""Programs for NumPy and SciPy, each a `loss` and a `start`, with only their imports changed."""

import warnings
from pathlib import Path

import numpy as np
import pytest

import tape

PROGRAMS = sorted(Path(__file__).with_name("programs").glob("*.py"))


def run(path, ported):
    source = path.read_text(encoding="utf-8")
    if ported:
        source = source.replace("import numpy as np", "from tape import numpy as np")
        source = source.replace("from scipy", "from tape.scipy")
    names = {"__name__": path.stem}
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
