"""Accuracy in the tails is tested in tests/ops/math/special."""

import numpy as np
import pytest
import scipy.special

import tape
from tape.ops.interop.originals import OWN_NAMES
from tape.scipy import special
from tests.scipy.table import Table, row

X = np.array([0.2, 0.45, 0.8])
OF_ORDER = "jv", "jn", "jve", "yv", "yn", "yve", "iv", "ive", "kv", "kn", "kve"
OTHERS = {"polygamma": (1, X), "logsumexp": (X,), "softmax": (X,), "log_softmax": (X,)}
OTHERS |= {"lambertw": (-X / 3, -1)}


def of_order(name):
    orders = [0, 1, 3] if name.endswith("n") else [0.0, 1.0, 2.5]
    return row(name, X * 9, call=lambda m, x: getattr(m, name)(orders, x), batches=True)


def plain(name):
    args = OTHERS.get(name) or [X[::-1] + 1, X + 2, X][-getattr(scipy.special, name).nin :]
    return row(name, *args, order=1, compiles=name in OTHERS)  # the op table compiles the rest


class TestSpecial(Table):
    module = "scipy.special"
    rows = (
        *[of_order(x) if x in OF_ORDER else plain(x) for x in OWN_NAMES[special.__name__]],
        *[row(f"{name} below 0", -9 * X) for name in ("i0e", "i1e", "j1", "expi", "ellipe")],
        row("beta below 0", -X, X[::-1] + 0.3),
        row("betaincc", X + 1, 2.0, X),
    )


def test_the_order_of_a_bessel_function_has_no_derivative():
    with pytest.raises(
        tape.GradientError, match=r"kv has no derivative by its order.*test_special"
    ):
        tape.grad(lambda v: special.kv(v, 2.0))(0.5)


def test_a_complex_argument_is_scipys_unless_a_gradient_is_lost():
    assert special.jv(1, tape.asarray(1j)) == scipy.special.jv(1, 1j)
    with pytest.raises(tape.DTypeError, match="Bessel"):
        tape.grad(lambda x: abs(special.jv(1, x * 1j)))(1.0)
    with pytest.raises(tape.ConversionError, match=r"scipy\.special\.airy"):
        tape.grad(lambda x: special.airy(x)[0])(1.0)


def test_the_op_of_i0_and_i1_is_bessel_i():
    assert tape.execute("BesselI", 1.5, order=2) == pytest.approx(scipy.special.iv(2, 1.5))
    with tape.override_gradients({"BesselI": lambda op, grad: [7 * grad]}):
        assert tape.grad(tape.special.i0)(1.5) == tape.grad(tape.special.i1)(1.5) == 7
