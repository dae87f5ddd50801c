"""`save` and `load`: what round-trips, what is refused, and what survives a crash."""

import collections
import json
import os
import pickle
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import tape
from tape import nn

SAMPLE = Path(__file__).parent / "samples" / "version1.safetensors"
LONG_SAMPLE = SAMPLE.with_name("version1_x86_long_double.safetensors")
EVERY_DTYPE = {
    np.dtype(code).name: np.array([[0, 1, 100], [3, 0, 127]]).astype(code)
    for code in "?bhiqBHIQefd"
} | {
    "complex64": np.complex64([1.5 - 2j, np.inf]),
    "complex128": np.array([0.1 + 0.2j, np.inf]),
    "string": np.array([["é", ""], ["日本", '"']], "T"),
}
Point = collections.namedtuple("Point", "x y")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def write_by_hand(path, name, dtype, shape, data, **metadata):
    entry = {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}
    header = json.dumps({name: entry, "__metadata__": metadata}).encode()
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)


def assert_same(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(value), strict=True)


@pytest.mark.parametrize("dtype", "?bhiqBHIQefdgFDG")
def test_every_dtype_and_layout_round_trips(path, dtype):
    x = np.arange(24).reshape(2, 3, 4).astype(dtype)
    x = x / 3 if x.dtype.kind in "fc" else x
    x = x * (1 - 2j) if x.dtype.kind == "c" else x
    views = [x, x.T, x[::-1, :, ::2], x[1, 2, 3, ...], x[:0], np.broadcast_to(x[0, 1], (5, 4))]
    tensors = [tape.asarray(view, copy=False) for view in views]
    tape.save(path, [*tensors, x.astype(x.dtype.newbyteorder())])
    assert_same(tape.load(path), {str(index): view for index, view in enumerate([*views, x])})


def test_like_gives_the_structure_the_types_and_the_dtypes(path):
    def tree(n, dtype):
        array = np.full(2, n, dtype)
        point = Point(tape.Variable(array, name="x"), tape.asarray(array))
        return {"at": point, 7: [array, None, (n, n / 2, n > 0, dtype(n))], "empty": {}}

    tape.save(path, tree(3, np.float16))
    assert [*tape.load(path)] == ["7.0", "7.2.0", "7.2.1", "7.2.2", "7.2.3", "at.x", "at.y"]
    like = tree(0, np.float32)
    loaded = tape.load(path, like)
    assert repr(loaded) == repr(tree(3, np.float32))
    assert (loaded["at"].x.name, like["at"].x.tolist()) == ("x", [0, 0])


def test_strings_round_trip(path):
    labels = np.array([["é", "", "a\0"], ["日本", '"', "b"]], "T")
    tape.save(path, {"labels": tape.asarray(labels).T, "none": labels[:0], "note": "text"})
    loaded = tape.load(path, {"labels": labels.T, "none": labels[:0], "note": ""})
    assert (loaded["labels"].tolist(), loaded["note"]) == (labels.T.tolist(), "text")
    tape.save(path, 1.0)
    with pytest.raises(tape.CheckpointError, match="is float64, not String"):
        tape.load(path, like="")


def test_a_lone_tensor_and_an_empty_tree(path):
    tape.save(path, 2**63 - 1)
    assert tape.load(path, like=0) == tape.load(path)["value"].item() == 2**63 - 1
    tape.save(path, {})
    assert tape.load(path) == {}


def test_the_sample_of_version_1_still_loads():
    model = nn.Linear(2, 1)
    opt = tape.optim.SGD(model.variables(), momentum=0.9)
    rng = tape.random.Generator(1)
    tensors = tape.load(SAMPLE)
    like = {"model": model, "optimizer": opt, "rng": rng, "step": 0, "phase": 0j, "note": ""}
    loaded = tape.load(SAMPLE, like | {"dtypes": EVERY_DTYPE})
    assert_same({name: tensors[f"dtypes.{name}"] for name in EVERY_DTYPE}, EVERY_DTYPE)
    rng.load_state_dict(loaded["rng"])
    assert (rng.integers(1000, size=3).tolist(), loaded["note"]) == ([954, 110, 826], "naïve")
    model.load_state_dict(loaded["model"])
    opt.load_state_dict(loaded["optimizer"])
    assert (loaded["step"], loaded["phase"], opt.lr) == (1, 0.1 + 0.2j, 0.5)
    assert (model.weight.tolist(), model.bias.tolist()) == ([[0.5, 1.0]], [2.5])
    assert loaded["optimizer"]["velocity.0"].tolist() == [[1.0, 2.0]]


def test_the_sample_of_long_doubles_loads_where_they_are_x86s():
    if np.finfo(np.longdouble).nmant != 63 or np.dtype(np.longdouble).itemsize != 16:
        with pytest.raises(tape.CheckpointError, match="this machine lacks"):
            tape.load(LONG_SAMPLE)
        return
    third = np.longdouble([1]) / 3
    assert_same(tape.load(LONG_SAMPLE), {"real": third, "complex": third * (1 - 2j)})


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a.b": 1.0, "a": {"b": 2.0}}, "two values would have the name 'a.b'"),
        ({1: 1.0, "1": 2.0}, "two values would have the name '1'"),
        ({"note": object()}, "'note' in the tree for .*state.safetensors is no tensor"),
        ({"__metadata__": 1.0}, "reserves"),
    ],
)
def test_a_refused_tree_leaves_the_old_file(path, tree, message):
    tape.save(path, {"old": 1})
    with pytest.raises(tape.CheckpointError, match=message):
        tape.save(path, tree)
    assert ([*tape.load(path)], os.listdir(path.parent)) == (["old"], [path.name])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda whole: b"",
        lambda whole: whole[:5],
        lambda whole: whole[:30],
        lambda whole: whole[:-1],
        lambda whole: whole + b"\n",
        lambda whole: pickle.dumps({"w": [1.0]}),
        lambda whole: b"<html>Not found</html>",
    ],
)
def test_a_truncated_or_foreign_file(path, spoil):
    tape.save(path, {"w": np.ones(4)})
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(tape.CheckpointError, match=r"state\.safetensors is cut short, or is no"):
        tape.load(path)


@pytest.mark.parametrize(
    ("dtype", "metadata", "message"),
    [
        ("U8", {"tape.version": "3"}, "state.safetensors has format version 3.*Upgrade"),
        ("U8", {"tape.dtypes": "[1"}, "state.safetensors has a damaged"),
        ("U8", {"tape.dtypes": '{"w": "complex128"}'}, "'w' in .*state.safetensors is marked"),
        ("U8", {"tape.dtypes": '{"w": "float512"}'}, "'w' in .*state.safetensors is float512"),
        ("U8", {"tape.dtypes": '{"w": "string"}'}, "'w' in .*state.safetensors is marked"),
        ("F8_E4M3", {}, "'w' in .*state.safetensors is F8_E4M3"),
    ],
)
def test_a_file_beyond_this_release(path, dtype, metadata, message):
    write_by_hand(path, "w", dtype, [2], b"ab", **metadata)
    with pytest.raises(tape.CheckpointError, match=message):
        tape.load(path)


def test_paths_that_cannot_serve(path):
    with pytest.raises(FileNotFoundError, match=r"state\.safetensors cannot be read") as caught:
        tape.load(path)
    assert isinstance(caught.value, tape.TapeError)
    with pytest.raises(tape.CheckpointError, match="cannot be read"):
        tape.load(path.parent)
    with pytest.raises(tape.CheckpointError, match="cannot be written"):
        tape.save(path.parent, 1.0)
    with pytest.raises(tape.ArgumentError, match="first argument must be a path"):
        tape.save({"w": 1.0}, path)
    with pytest.raises(tape.ArgumentError, match=r"Give it tape\.load"):
        nn.Linear(1, 1).load_state_dict(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": None}, "state.safetensors lacks 'bias'"),
        ({"gain": np.ones(2)}, "state.safetensors has the unexpected 'gain'"),
        ({"bias": np.ones(3)}, r"'bias' in .*state.safetensors has the shape \(3,\), where \(2,\)"),
        ({"bias": np.full(2, 1e300)}, "'bias' in .*state.safetensors has values that float32"),
        ({"bias": 1.0}, r"'bias' in .*state.safetensors has the shape \(\)"),
        ({"bias": np.ones(2, complex)}, "'bias' in .*state.safetensors is complex128"),
    ],
)
def test_a_misfit_names_the_file_and_the_tensor_and_changes_nothing(path, change, message):
    model = nn.Linear(3, 2, rng=0)
    before = model.state_dict()
    tape.save(path, {"weight": np.ones((2, 3)), "bias": np.ones(2)} | change)
    with pytest.raises(tape.CheckpointError, match=message):
        model.load_state_dict(tape.load(path))
    with pytest.raises(tape.CheckpointError, match=message):
        tape.load(path, like=model)
    assert_same(model.state_dict(), before)


def test_integers_must_fit(path):
    tape.save(path, {"count": 300})
    with pytest.raises(tape.CheckpointError, match="values that int8 cannot hold"):
        tape.load(path, {"count": np.int8(0)})


def test_bfloat16_becomes_float32(path):
    write_by_hand(path, "w", "BF16", [3], struct.pack("<3H", 0x3F80, 0xC049, 0x7F80))
    assert_same(tape.load(path), {"w": np.array([1, -3.140625, np.inf], np.float32)})


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_and_we_read_each_other(path, dtype):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file, save_file

    torch.manual_seed(0)
    theirs = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.GELU(), torch.nn.LayerNorm(3))
    ours, x = nn.Sequential(nn.Linear(3, 3), nn.gelu, nn.LayerNorm(3)), torch.randn(4, 3)
    save_file(theirs.to(getattr(torch, dtype)).state_dict(), path)
    ours.load_state_dict(tape.load(path))
    np.testing.assert_allclose(ours(x.numpy()), theirs.float()(x).detach(), atol=1e-5)
    tape.save(path, ours)
    assert_same(load_file(path), theirs.state_dict())


def test_saving_keeps_links_and_permissions_and_makes_folders(tmp_path):
    target, link, plain = tmp_path / "runs" / "1", tmp_path / "latest", tmp_path / "plain"
    plain.touch()
    tape.save(target, 1)
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    link.symlink_to(target)
    tape.save(link, 2)
    assert (link.is_symlink(), tape.load(target, 0), target.stat().st_mode & 0o777) == (
        True,
        2,
        0o640,
    )


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(path, monkeypatch):
    def fill_the_disk(arrays, draft, metadata):
        draft.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    tape.save(path, 1)
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(tape.CheckpointError, match="cannot be written: No space left"):
        tape.save(path, 2)
    assert (tape.load(path, 0), os.listdir(path.parent)) == (1, [path.name])


SAVE_FOR_EVER = """
import itertools, sys, numpy, tape
for n in itertools.count():
    tape.save(sys.argv[1], {"n": n, "w": numpy.full(4_000_000, n)})
"""


def is_writing(folder):
    try:
        return any(draft.stat().st_size for draft in folder.glob(".tape-draft-*/*"))
    except FileNotFoundError:
        return False


@pytest.mark.skipif(os.name != "posix", reason="it stops a process by a signal")
def test_a_kill_in_mid_save_leaves_the_last_checkpoint_whole(path):
    command, home = [sys.executable, "-c", SAVE_FOR_EVER, path], Path(tape.__file__).parents[1]
    with subprocess.Popen(command, cwd=home) as saver:
        try:
            while True:
                time.sleep(0.003)
                saver.send_signal(signal.SIGSTOP)
                assert os.WIFSTOPPED(os.waitpid(saver.pid, os.WUNTRACED)[1])
                if path.exists() and is_writing(path.parent):
                    break
                saver.send_signal(signal.SIGCONT)
        finally:
            saver.kill()
    loaded = tape.load(path)
    assert is_writing(path.parent)
    np.testing.assert_array_equal(loaded["w"], np.full(4_000_000, loaded["n"].item()), strict=True)


def test_a_compiled_function_saves_on_every_call(path):
    checkpoint = tape.function(lambda x: tape.save(path, x))
    with pytest.warns(tape.TraceWarning, match="saves a file"):
        checkpoint(tape.asarray(1.0))
    checkpoint(tape.asarray(2.0))
    assert tape.load(path, 0.0) == 2.0


@pytest.mark.parametrize(
    "prefix", ["memory:/", "file://", "simplecache::memory:/", "filecache::memory:/"]
)
def test_urls(path, prefix):
    pytest.importorskip("fsspec")
    for value in 1, 2:
        tape.save(f"{prefix}{path}", {"w": np.arange(3) * value})
        assert tape.load(f"{prefix}{path}")["w"].tolist() == [0, value, 2 * value]
    with pytest.raises(FileNotFoundError, match="absent cannot be read"):
        tape.load(f"{prefix}{path}.absent")


def test_a_cached_url_is_fetched_once(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    url, options = f"memory:/{tmp_path}/w", {"simplecache": {"cache_storage": str(tmp_path)}}
    tape.save(url, 5)
    assert tape.load(f"simplecache::{url}", 0, storage_options=options) == 5
    fsspec.filesystem("memory").rm(url)
    assert tape.load(f"simplecache::{url}", 0, storage_options=options) == 5


def test_a_url_without_fsspec(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(tape.MissingExtraError, match=r"numba-tape\[remote\]"):
        tape.load("memory://w")


def test_the_sample_of_version_2_still_loads():
    pytest.importorskip("ml_dtypes")
    like = {"rng": np.random.default_rng(), "losses": [], "huge": 0, "frozen": np.zeros(2)}
    loaded = tape.load(SAMPLE.with_name("version2.safetensors"), like)
    assert loaded["rng"].bit_generator.random_raw() == np.random.PCG64(7).random_raw()
    assert (loaded["losses"], loaded["huge"]) == ([0.5, 0.25], -(2**70))
    frozen = tape.load(SAMPLE.with_name("version2.safetensors"))["frozen"]
    assert (frozen.dtype.name, frozen.tolist()) == ("bfloat16", [1.0, -3.140625])


@pytest.mark.parametrize(
    ("value", "version"), [(2**64 - 1, "1"), (2**64, "2"), (-(2**63) - 1, "2")]
)
def test_a_file_has_the_oldest_version_that_can_hold_it(path, value, version):
    tape.save(path, value)
    assert tape.load(path, like=0) == value
    assert f'"tape.version":"{version}"'.encode() in path.read_bytes()


@pytest.mark.parametrize("kind", ["PCG64", "MT19937", "Philox", "SFC64"])
def test_a_numpy_generator_goes_on_where_it_was(path, kind):
    rng, like = (np.random.Generator(getattr(np.random, kind)(seed)) for seed in (0, 1))
    rng.random(3, np.float32)
    tape.save(path, {"rng": rng})
    whole = tape.load(path, {"rng": like})["rng"]
    like.bit_generator.state = tape.load(path, {"rng": like.bit_generator.state})["rng"]
    assert len({tuple(x.random(5, np.float32)) for x in (rng, whole, like)}) == 1


def test_lists_grow_but_do_not_shrink_and_a_model_s_stay(path):
    tree = {"log": [{"loss": 0.5, "seen": [n, "a"]} for n in range(12)], "at": [Point(1, 2.0)] * 2}
    tape.save(path, tree)
    assert repr(tape.load(path, {"log": [], "at": [Point(0, 0.0)]})) == repr(tree)
    with pytest.raises(tape.CheckpointError, match=r"lacks 'at\.2\.x'"):
        tape.load(path, {"log": [], "at": [Point(0, 0.0)] * 3})
    tape.save(path, [nn.Linear(1, 1)] * 2)
    with pytest.raises(tape.CheckpointError, match=r"unexpected '1\.bias'"):
        tape.load(path, [nn.Linear(1, 1)])
