"""An error names the line that caused it, even when the op was planned for another."""

import linecache

import numpy as np
import pytest
import scipy.special

import tape


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_a_fused_op_names_the_line_of_this_call(wrap):
    def losses(logits, good, bad):
        first = tape.nn.cross_entropy(logits, good)
        return first + tape.nn.cross_entropy(logits, bad)

    with pytest.raises(tape.IndexingError) as caught:
        wrap(losses)(np.ones((1, 2)), np.array([1]), np.array([7]))
    assert "logits, bad" in linecache.getline(*caught.value.location)


def test_an_error_inside_scipy_names_the_line_that_called_it():
    def f(x):
        return scipy.special.comb(x, 2)

    with pytest.raises(tape.ConversionError) as caught:
        tape.grad(f)(3.0)
    assert "special.comb" in linecache.getline(*caught.value.location)


@pytest.mark.parametrize("name", ["kernels.py", "gradients/rules.py", "my_functools.py"])
def test_a_users_file_may_have_any_name(name, tmp_path):
    with pytest.raises(tape.ShapeError) as caught:
        exec(compile("tape.ones(2) + tape.ones(3)", tmp_path / name, "exec"))
    assert caught.value.location == (str(tmp_path / name), 1)
