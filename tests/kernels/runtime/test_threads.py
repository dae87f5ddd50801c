"""The pool keeps to the limits that the environment sets."""

import os
import subprocess
import sys

import pytest
import threadpoolctl

import tape
from tape.kernels.runtime import threads


@pytest.mark.parametrize("setting", [{"OMP_NUM_THREADS": "1,4"}, {"NUMBA_NUM_THREADS": "1"}])
def test_environment_variables_limit_the_pool(setting):
    command = [sys.executable, "-c", "import tape; print(tape.get_num_threads())"]
    assert int(subprocess.check_output(command, env=os.environ | setting)) == 1


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, threads.MAX_THREADS),
        ({"job/cpu.max": "150000 100000", "job/step/cpu.max": "400000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, threads.MAX_THREADS),
    ],
)
def test_a_cgroup_s_quota(files, cores, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cgroup_quota(tmp_path, "/job/step") == cores


def test_threadpoolctl_limits_the_pool_in_its_block():
    before = tape.get_num_threads()
    with threadpoolctl.threadpool_limits(1):
        assert tape.get_num_threads() == 1
    assert tape.get_num_threads() == before
