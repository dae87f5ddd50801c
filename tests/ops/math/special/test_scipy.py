"""With SciPy's own functions, and without SciPy."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.special

import tape
from tape import special

# The Bessel functions of any order, which must be constant, are in tests/scipy/test_special.py.
OTHERS = "lambertw", "logsumexp", "polygamma", "iv", "ive", "jv", "kv", "kve", "yv"
UFUNCS = [name for name in special.__all__ if name not in OTHERS]


def run(script, **environment):
    root = Path(tape.__file__).parent.parent
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("name", UFUNCS)
def test_scipys_ufuncs_are_differentiated(name):
    theirs = getattr(scipy.special, name)

    def f(x):
        return theirs(*[x] * theirs.nin)

    slope = (f(0.4 + 1e-6) - f(0.4 - 1e-6)) / 2e-6
    assert tape.value_and_grad(f)(0.4) == pytest.approx((f(0.4), slope), rel=1e-7)


def test_another_ufunc_of_the_same_name_is_not_taken_for_scipys():
    import numba

    @numba.vectorize(["float64(float64)"])
    def gamma(x):
        return x**2.2

    with pytest.raises(tape.ConversionError, match="of the ufunc gamma"):
        tape.grad(gamma.ufunc)(0.4)


def test_scipy_finds_these_functions_through_the_array_api():
    script = f"""
import numpy as np, scipy.special, scipy.stats, tape

counts = { {name: getattr(scipy.special, name).nin for name in UFUNCS} }
calls = [lambda x, n=n: getattr(scipy.special, n)(*[x] * counts.get(n, 1)) for n in {UFUNCS}]
calls.append(lambda x: scipy.stats.entropy(tape.stack([x, 0.0, 1.0])))
for f in *calls, lambda x: scipy.special.polygamma(1, x):
    slope = (f(0.4 + 1e-6) - f(0.4 - 1e-6)) / 2e-6
    np.testing.assert_allclose(tape.value_and_grad(f)(0.4), (f(0.4), slope), rtol=1e-7)
"""
    run(script, SCIPY_ARRAY_API="1")


def test_the_elementary_functions_need_no_scipy():
    script = """
import sys, math
sys.modules["scipy"] = None
import tape
from tape import special

for name in "erf erfc expit logit log_expit ndtr log_ndtr gamma gammaln digamma".split():
    assert math.isfinite(tape.grad(getattr(special, name))(0.4))
for function in special.xlogy, special.xlog1py, special.betaln:
    assert math.isfinite(tape.grad(function)(0.4, 0.5))
try:
    special.gammainc(1.0, 2.0)
except tape.MissingExtraError as error:
    assert isinstance(error, ImportError) and "numba-tape[scipy]" in str(error)
else:
    raise AssertionError
"""
    run(script)


def test_importing_tape_does_not_import_scipy():
    run("import sys, tape; assert 'scipy' not in sys.modules")
