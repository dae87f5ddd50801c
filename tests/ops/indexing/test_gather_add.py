"""A compiled sum of gathered rows adds them from where they lie."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tape
from tape import nn


def neighbours(x, sources, targets):
    return nn.segment_sum(x[sources], targets, 6)


@pytest.mark.parametrize("row", [(), (3,), (2, 35)])
def test_values_and_gradients_at_many_sizes(row):
    rng, compiled = np.random.default_rng(0), tape.function(neighbours)
    slope = tape.function(tape.grad(lambda *args: (neighbours(*args) ** 2).sum() / 2))
    for nodes, edges in (5, 40), (7, 30), (4, 5000), (9, 3), (3, 0):
        x = rng.normal(size=(*row, nodes)).T if len(row) < 2 else rng.normal(size=(nodes, *row))
        sources, targets = rng.integers(-nodes, nodes, edges), rng.integers(6, size=edges)
        sums, grad = np.zeros((6, *row)), np.zeros(x.shape)
        np.add.at(sums, targets, x[sources])
        np.add.at(grad, sources, sums[targets])
        assert_array_equal(compiled(x, sources, targets), sums)
        assert_allclose(slope(x, sources, targets), grad)


def test_the_rows_are_made_only_if_something_else_reads_them():
    x, index = np.arange(12.0).reshape(6, 2), np.arange(30) % 6
    alone = tape.function(neighbours)
    shared = tape.function(lambda x, i, j: (neighbours(x, i, j), x[i]))
    for function, gathers in (alone, False), (shared, True):
        function(x, index, index)
        with tape.profile() as profile:
            function(x, index, index)
        ops = {*str(profile).split()}
        assert ("GatherAdd" in ops, "Gather" in ops) == (True, gathers)
    assert_array_equal(shared(x, index, index)[1], x[index])


def test_a_bad_index_is_an_error_even_if_the_sum_is_unused():
    x, index = np.ones((6, 2)), np.arange(30) % 6
    for function in neighbours, lambda *args: (neighbours(*args), args[0] + 1)[1]:
        compiled = tape.function(function)
        compiled(x, index, index)
        with pytest.raises(tape.IndexingError, match="index 6 is out of range"):
            compiled(x, index + 1, index)
