"""An error names the line that caused it, even when the op was planned for another."""

import linecache

import numpy as np
import pytest

import tape


@pytest.mark.parametrize("wrap", [lambda f: f, tape.function], ids=["eager", "compiled"])
def test_a_fused_op_names_the_line_of_this_call(wrap):
    def losses(logits, good, bad):
        first = tape.nn.cross_entropy(logits, good)
        return first + tape.nn.cross_entropy(logits, bad)

    with pytest.raises(tape.IndexingError) as caught:
        wrap(losses)(np.ones((1, 2)), np.array([1]), np.array([7]))
    assert "logits, bad" in linecache.getline(*caught.value.location)
