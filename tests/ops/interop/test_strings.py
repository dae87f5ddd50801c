"""Tensors of strings, against NumPy's StringDType."""

import pickle

import numpy as np
import pytest

import tape

NAMES = np.array([["cat", "a name too long to lie in the array itself"], ["", "h\u00e9ron"]], "T")

USES = [
    lambda x: x[::-1, 1],
    lambda x: x[np.array([1, 1, 0])],
    lambda x: x[x != "cat"],
    lambda x: x.T.reshape(4),
    lambda x: np.concatenate([x, x[:1]]),
    lambda x: np.broadcast_to(x[0, 1, ...], (2, 2)),
    lambda x: np.where(x < "d", x, "other"),
    lambda x: x == NAMES[::-1, ::-1],
    lambda x: (x == "cat").astype("T"),
]


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("compile", [lambda f: f, tape.function])
@pytest.mark.parametrize("device", ["cpu", tape.Device()])
def test_strings_pass_through(use, compile, device):
    result = compile(use)(tape.asarray(NAMES).to_device(device))
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(result)).numpy(), use(NAMES), strict=True
    )


def test_labels_select_values_and_have_no_gradient():
    labels = tape.asarray(["a", "b", "a"])
    assert tape.grad(lambda x: x[labels == "a"].sum())(np.ones(3)).tolist() == [1, 0, 1]
    for misuse in tape.sum, tape.exp, lambda x: x + x, tape.GradientTape().watch:
        with pytest.raises(tape.DTypeError):
            misuse(labels)
