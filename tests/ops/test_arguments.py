"""Arguments as users have them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import tape

VALUES = np.array([[1.0, 2.0, 3.0], [5.0, 7.0, 8.0]])


def read_only(x, _):
    x = x.copy()
    x.flags.writeable = False
    return x


def memory_mapped(x, folder):
    np.save(folder / "x.npy", x)
    return np.load(folder / "x.npy", mmap_mode="r")


def unaligned(x, _):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


ARRAYS = {
    "Fortran-ordered": lambda x, _: np.asfortranarray(x),
    "reversed": lambda x, _: x[::-1, ::-1].copy()[::-1, ::-1],
    "broadcast": lambda x, _: np.broadcast_to(x[0], x.shape),
    "read-only": read_only,
    "byte-swapped": lambda x, _: x.astype(x.dtype.newbyteorder()),
    "unaligned": unaligned,
    "memory-mapped": memory_mapped,
    "float16": lambda x, _: x.astype(np.float16),
    "NumPy scalar": lambda x, _: np.float32(x[0, 1]),
    "Python scalar": lambda x, _: 2.0,
    "pandas column": lambda x, _: pd.DataFrame(x.T, index=[9, 4, 6])[1],
    "nullable pandas column": lambda x, _: pd.Series(x[0], dtype="Float64"),
    "pandas frame": lambda x, _: pd.DataFrame(x),
}
OPERANDS = {**ARRAYS, "list": lambda x, _: x.tolist(), "range": lambda x, _: range(1, 4)}
REFUSED = {
    "masked": lambda: np.ma.masked_less(VALUES, 2),
    "object": lambda: VALUES.astype(object),
    "np.matrix": lambda: VALUES.view(np.matrix),
    "sparse": lambda: scipy.sparse.csr_array(VALUES),
}

both_modes = pytest.mark.parametrize(
    "mode", [lambda f: f, tape.function], ids=["eager", "compiled"]
)


@both_modes
@pytest.mark.parametrize("kind", ARRAYS)
def test_as_the_argument_of_a_gradient(kind, mode, tmp_path):
    x = ARRAYS[kind](VALUES, tmp_path)
    gradient = mode(tape.grad(lambda x: np.sum(x**2)))(x)
    expected = 2 * np.asarray(x)
    np.testing.assert_array_equal(gradient, expected, strict=True)


@both_modes
@pytest.mark.parametrize("kind", OPERANDS)
def test_on_either_side_of_an_operator(kind, mode, tmp_path):
    other = OPERANDS[kind](VALUES, tmp_path)

    def f(x):
        return (x * other + other * x + np.multiply(other, x) + (other < x)).sum()

    expected = 3 * np.broadcast_to(np.asarray(other, float), VALUES.shape)
    np.testing.assert_array_equal(mode(tape.grad(f))(VALUES), expected)


def test_a_data_frame_does_not_leave_a_matrix_product_to_the_tensor():
    with pytest.raises(tape.ConversionError, match="data frame"):
        tape.grad(lambda w: (pd.DataFrame(VALUES) @ w).sum())(np.ones(3))


@pytest.mark.parametrize("kind", REFUSED)
@pytest.mark.parametrize(
    "use",
    [
        tape.asarray,
        tape.grad(tape.sum),
        tape.function(tape.sum),
        lambda other: tape.grad(lambda x: (x * other).sum())(VALUES),
        lambda other: tape.grad(lambda x: (other * x).sum())(VALUES),
        lambda other: tape.grad(lambda x: (other + x).sum())(VALUES),
        lambda other: tape.grad(lambda x: (other @ x.T).sum())(VALUES),
        lambda other: tape.grad(lambda x: np.concatenate([x, other]).sum())(VALUES),
    ],
)
def test_what_would_change_its_meaning_is_refused_by_name(kind, use):
    with pytest.raises(tape.TapeError, match=kind):
        use(REFUSED[kind]())


def test_a_mask_is_not_lost_inside_a_list():
    with pytest.raises(tape.DTypeError, match="masked"):
        tape.asarray([[REFUSED["masked"]()]])


def test_a_masked_array_is_refused_on_the_left_of_a_traced_tensor():
    with pytest.raises(tape.DTypeError, match="masked"):
        tape.function(lambda x: REFUSED["masked"]() * x)(VALUES)
