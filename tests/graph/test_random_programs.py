"""Compiled equals eager, eager equals NumPy, and gradients equal finite differences.

Set TAPE_TEST_PROGRAMS to run more of them.
"""

import os

import numpy as np
import pytest

import tape
from tests.graph.programs import RandomProgram

SEEDS = range(int(os.environ.get("TAPE_TEST_PROGRAMS", "28")))


def assert_close(results, expected, tolerance):
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = np.asarray(result), np.asarray(wanted)
        scale = max(np.abs(wanted).max(), 1)
        np.testing.assert_allclose(result, wanted, tolerance, tolerance * scale, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_training_step_compiled_equals_eager(seed):
    program, rng = RandomProgram(seed), np.random.default_rng(seed)
    dtype, tolerance = (np.float32, 2e-4) if seed % 4 == 0 else (np.float64, 1e-10)

    def step(inputs, scale, state):
        with tape.GradientTape() as t:
            t.watch(inputs)
            value, loss = program(inputs, scale, state)
        return value, loss, *t.gradient(loss, inputs, unconnected="zero")

    compiled = tape.function(step)
    states = [tape.Variable(np.ones(program.shape, dtype)) for _ in range(2)]
    for scale in 0.5, -1.5, 0.75:
        inputs = [tape.asarray(x) for x in program.inputs(rng, dtype)]
        results = compiled(inputs, scale, states[0])
        assert_close([*results, states[0]], [*step(inputs, scale, states[1]), states[1]], tolerance)


@pytest.mark.parametrize("seed", SEEDS)
def test_eager_equals_numpy_and_finite_differences(seed):
    program, rng = RandomProgram(seed), np.random.default_rng(seed)
    inputs, direction = program.inputs(rng), program.inputs(rng)
    assert_close(program([tape.asarray(x) for x in inputs], 0.5), program(inputs, 0.5), 1e-10)

    def along(step):
        return program([x + step * d for x, d in zip(inputs, direction)], 0.5)[1]

    gradients = tape.grad(lambda inputs: program(inputs, 0.5)[1])(inputs)
    slope = sum(np.vdot(g, d) for g, d in zip(gradients, direction))
    np.testing.assert_allclose(slope, (along(1e-8) - along(-1e-8)) / 2e-8, rtol=1e-4, atol=1e-5)
