"""These tests run on the simulator, or with TAPE_TEST_GPU=1 on the first GPU.

That also takes the whole op table and more random programs, as TAPE_TEST_GPU=simulator does.
"""

import os

import pytest

import tape

IS_REAL = os.environ.get("TAPE_TEST_GPU") == "1"


@pytest.fixture
def simulator():
    """The stand-ins, for a test that looks inside the GPU."""
    if IS_REAL:
        pytest.skip("it needs the simulator")
    pytest.importorskip("numba_cuda")
    from tests.devices.cuda import simulator

    with simulator.installed():
        yield simulator


@pytest.fixture
def gpu(request):
    if not IS_REAL:
        request.getfixturevalue("simulator")
    return tape.devices.Cuda()
