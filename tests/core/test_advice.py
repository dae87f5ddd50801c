"""An error names what the user called, and what to write in its place."""

import numpy as np
import pytest
import scipy.integrate
import scipy.linalg
import scipy.optimize
import scipy.special
import scipy.stats

import tape


def fill(t):
    np.eye(4)[0, 2] = t


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (
            lambda t: scipy.optimize.brentq(lambda x: x * x - t, 0, 3),
            "optimize.brentq.*tape.scipy.optimize",
        ),
        (
            lambda t: scipy.integrate.quad(lambda x: x * t, 0, 1)[0],
            "integrate.quad.*tape.scipy.integrate",
        ),
        (lambda t: scipy.linalg.expm(t * np.eye(2)), "linalg.expm.*tape.scipy.linalg"),
        (lambda t: scipy.stats.norm.logpdf(t), "stats.norm.logpdf.*tape.scipy.stats"),
        (lambda t: scipy.special.struve(1, t), "special.struve.*custom_gradient"),
        (fill, r"element of an ndarray.*tape\.asarray"),
        (lambda t: np.r_[0.0, t], r"np\.r_.*np\.hstack"),
        (lambda t: (t * np.ones((2, 2))).sum(dim=1), "`dim`.*`axis`"),
    ],
)
def test_the_cure_is_named_and_is_never_to_leave_the_tape(f, message):
    with pytest.raises(tape.TapeError, match=message) as caught:
        tape.grad(f)(2.0)
    assert "test_advice.py" in str(caught.value)
    assert ".item()" not in str(caught.value)
    assert ".numpy()" not in str(caught.value)


def test_a_jacobian_that_cannot_fit_is_refused_before_it_is_computed():
    with pytest.raises(MemoryError, match=r"2,000,000 by 2,000,000.*jvp"):
        tape.jacobian(np.sin)(np.ones(2_000_000))
