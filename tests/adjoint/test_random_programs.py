"""A quick slice of `python -m tests.programs --kind loops 2000`."""

import pytest

from tests.programs import loops


@pytest.mark.parametrize("seed", range(40))
def test_a_loop_program_agrees_with_eager_tensors(seed):
    loops.check(seed)
