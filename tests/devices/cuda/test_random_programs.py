"""Random programs under their transforms, eager and compiled on the GPU, against the CPU."""

import functools
import os
import warnings

import numpy as np
import pytest

import tape
from tests.programs.checks import Trial
from tests.programs.writer import LARGE_SHARE, write

MODE = os.environ.get("TAPE_TEST_GPU")


@pytest.mark.parametrize("seed", range(100 if MODE else 6))
def test_a_program_gives_what_it_gives_on_the_cpu(gpu, seed):
    trial = Trial(write(seed, LARGE_SHARE if MODE == "1" else 0))
    depth = len(trial.program.transforms)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        with tape.device(gpu):
            eager, compiled = trial.function(depth), trial.function(depth, compiled=True)
            runs = [eager(trial.xs), compiled(trial.xs), compiled(trial.xs)]
        for kind, results in zip(["eager", "compiled", "replayed"], runs):
            trial.compare(kind, results, functools.partial(trial.run, depth, trial.xs))
