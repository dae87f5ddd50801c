"""The kernel cache, as separate processes meet it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import tape

SCRIPT = """
import json, sys, tape
from tape.kernels.runtime import cache
assert (-(tape.asarray([1.0, 2.0]) + 1.0)).sum().item() == -5
print(json.dumps({"compiled": 0, "loaded": 0, **cache.counts, "numba": "numba" in sys.modules}))
"""


def start(folder, prelude=""):
    root = str(Path(tape.__file__).parents[1])
    environment = {**os.environ, "TAPE_CACHE_DIR": str(folder), "PYTHONPATH": root}
    command = [sys.executable, "-c", prelude + SCRIPT]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)


def report(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return json.loads(output)


@pytest.fixture(scope="module")
def entries(tmp_path_factory):
    """What eight processes leave behind, which fill one folder at the same time."""
    folder = tmp_path_factory.mktemp("cache") / "not" / "yet" / "made"
    reports = [*map(report, [start(folder) for _ in range(8)])]
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    assert {each["compiled"] + each["loaded"] for each in reports} == {len(files)}
    return files


@pytest.fixture
def warm(entries, tmp_path):
    for name, content in entries.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def test_a_warm_process_compiles_nothing_and_does_without_numba(entries, warm):
    assert report(start(warm)) == {"compiled": 0, "loaded": len(entries), "numba": False}


def test_damaged_entries_are_compiled_again_and_mended(entries, warm):
    short, flipped, swapped, *_ = sorted(entries, key=lambda name: len(entries[name]))
    (warm / short).write_bytes(entries[short][:100])
    (warm / flipped).write_bytes(entries[flipped][:-1] + bytes([entries[flipped][-1] ^ 1]))
    (warm / swapped).write_bytes(entries[short])
    assert report(start(warm))["compiled"] == 3
    assert report(start(warm))["compiled"] == 0


def test_a_read_only_folder_serves_what_it_has(entries, warm):
    (warm / min(entries, key=lambda name: len(entries[name]))).unlink()
    warm.chmod(0o500)
    try:
        assert report(start(warm))["loaded"] == len(entries) - 1
    finally:
        warm.chmod(0o700)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a cap on the size of files")
def test_a_full_disk_is_left_without_half_an_entry(entries, warm):
    (warm / min(entries, key=lambda name: len(entries[name]))).unlink()
    cap = "import resource, sys; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert report(start(warm, f"{cap}; sys.dont_write_bytecode = True"))["compiled"] == 1
    assert len([*warm.iterdir()]) == len(entries) - 1


def test_kernels_run_where_no_folder_can_be_made(entries, tmp_path):
    (tmp_path / "file").touch()
    assert report(start(tmp_path / "file" / "cache"))["compiled"] == len(entries)


@pytest.mark.parametrize(
    "prelude",
    [
        "import os; os.environ['NUMBA_OPT'] = '1'",
        "import os; os.environ['NUMBA_ENABLE_AVX'] = '0'",
        "import sysconfig; sysconfig.get_config_vars()['EXT_SUFFIX'] = '.cpython-314t.so'",
    ],
)
def test_other_settings_or_another_abi_share_no_entry(entries, warm, prelude):
    assert report(start(warm, prelude))["loaded"] == 0


def test_the_entries_unused_for_longest_make_room(entries, tmp_path):
    stale, foreign = tmp_path / ("0" * 40), tmp_path / "notes.txt"
    for path in stale, foreign:
        path.write_bytes(bytes(1 << 20))
        os.utime(path, (0, 0))
    report(start(tmp_path, "from tape.kernels.runtime import cache; cache.MAX_BYTES = 1 << 20"))
    assert {x.name for x in tmp_path.iterdir()} == {*entries, foreign.name}
