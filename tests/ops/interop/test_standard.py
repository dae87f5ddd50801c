"""`tape` as a namespace of the Array API standard, of which array-api-strict is the reference."""

import inspect
import os
import subprocess
import sys
import types

import array_api_strict as strict
import numpy as np
import pytest

import tape

# What the reference exports for its own use.
EXTRAS = {"ArrayAPIStrictFlags", "Device"}
NAMES = [
    (name, ours, theirs)
    for ours, theirs in [(tape, strict), (tape.linalg, strict.linalg), (tape.fft, strict.fft)]
    for name in theirs.__all__
    if "strict" not in name and name not in EXTRAS
]


def test_no_name_is_missing():
    assert [f"{ours.__name__}.{name}" for name, ours, _ in NAMES if not hasattr(ours, name)] == []


def accepts(ours, theirs):
    """Whether the shortest call binds, and the longest, by position and by keyword."""
    parameters = inspect.signature(theirs).parameters.values()
    for last in inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD:
        for used in parameters, [p for p in parameters if p.default is p.empty]:
            args = [p for p in used if p.kind <= last or p.kind is p.VAR_POSITIONAL]
            try:
                inspect.signature(ours).bind(*args, **{p.name: p for p in used if p not in args})
            except TypeError:
                return False
    return True


def test_signatures_accept_the_standards_calls():
    pairs = {(o.__name__, name): (getattr(o, name), getattr(t, name)) for name, o, t in NAMES}
    assert [
        key for key, (f, g) in pairs.items() if inspect.isfunction(g) and not accepts(f, g)
    ] == []


def test_a_tensor_has_the_standards_members():
    members = {name for name in dir(strict.asarray(1.0)) if name[0] != "_" or name[:2] == "__"}
    assert members - set(dir(tape.asarray(1.0))) <= {
        "__buffer__",
        "__firstlineno__",
        "__static_attributes__",
    }


def test_only_our_own_names_are_exported():
    values = [getattr(tape, name) for name in tape.__all__]
    assert not any(isinstance(value, types.ModuleType) for value in values)
    named = [value for value in values if inspect.isfunction(value) or inspect.isclass(value)]
    assert [x for x in named if not x.__module__.startswith("tape") or not x.__doc__] == []


def test_inspection():
    x, info = tape.ones(2, dtype=tape.float32), tape.__array_namespace_info__()
    assert x.__array_namespace__(api_version=tape.__array_api_version__) is tape
    assert tape.__array_api_version__ == strict.__array_api_version__
    assert info.devices() == [info.default_device()] == [x.to_device(x.device).device]
    assert tape.broadcast_shapes((2, 1), (3,), ()) == (2, 3) and tape.broadcast_shapes() == ()
    assert type(tape.meshgrid(x, x)) is type(tape.broadcast_arrays(x, x)) is list
    assert type(np.meshgrid(x, x)) is type(np.broadcast_arrays(x, x)) is tuple
    assert info.capabilities().keys() == strict.__array_namespace_info__().capabilities().keys()
    assert info.dtypes(kind="real floating") == {"float32": x.dtype, "float64": tape.float64}
    assert info.default_dtypes()["real floating"] == tape.asarray(1.0).dtype
    assert tape.result_type(x, 1.0, tape.int8) == tape.float32
    assert tape.can_cast(x, tape.complex64) and not tape.can_cast(tape.float64, x.dtype)
    assert tape.isdtype(x.dtype, ("integral", "real floating"))
    assert (tape.finfo(x).bits, tape.iinfo(tape.uint8).max) == (32, 255)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.__array_namespace__(api_version="1999.12"),
        lambda x: x.to_device("abacus"),
        lambda x: tape.zeros(2, device="abacus"),
        lambda x: tape.asarray(x, dtype=tape.float32, copy=False),
        lambda x: tape.reshape(x.T, (4,), copy=False),
        lambda x: tape.iinfo(x),
        lambda x: tape.cumulative_sum(x),
        lambda x: tape.arange(0, 1, 0),
        lambda x: tape.eye(-1),
        lambda x: tape.broadcast_shapes((2,), (3,)),
    ],
)
def test_bad_calls(call):
    with pytest.raises(tape.TapeError):
        call(tape.eye(2))


def test_dlpack_shares_memory_unless_it_must_or_is_asked_to_copy():
    array = np.arange(6.0).reshape(2, 3)
    assert np.shares_memory(np.asarray(tape.from_dlpack(array), copy=False), array)
    assert np.shares_memory(np.from_dlpack(tape.asarray(array, copy=False)), array)
    assert not np.shares_memory(np.asarray(tape.from_dlpack(array, copy=True), copy=False), array)
    np.testing.assert_array_equal(np.from_dlpack(tape.asarray(array)[::-1]), array[::-1])
    with pytest.raises(BufferError):
        np.from_dlpack(tape.asarray(array)[::-1], copy=False)
    with pytest.raises(tape.ConversionError, match="DLPack"):
        tape.grad(lambda x: np.from_dlpack(x).sum())(array)


SCIPY = """
import numpy as np, tape
from scipy import integrate, special, stats

x = np.random.default_rng(0).uniform(0.5, 2, (2, 4))
for f in (
    special.softmax, special.log_softmax, special.logsumexp, stats.zscore, stats.skew, stats.gmean,
    stats.sem, stats.variation, integrate.trapezoid, integrate.cumulative_trapezoid,
):
    result = f(tape.asarray(x), axis=1)
    assert isinstance(result, tape.Tensor), f
    np.testing.assert_allclose(result, f(x, axis=1))
    loss = lambda x: np.sin(f(x, axis=1)).sum()
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [(loss(x + step) - loss(x - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(tape.grad(loss)(x).ravel(), slopes, atol=1e-7, err_msg=str(f))
"""


def test_scipy_runs_on_tensors_and_differentiates():
    environment = {**os.environ, "SCIPY_ARRAY_API": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-c", SCIPY], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
