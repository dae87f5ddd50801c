"""Compiles each kernel on first use, and keeps its machine code on disk.

An entry is one file, named by a hash of all that the code depends on and headed by a checksum.
It appears by an atomic rename, so processes may share the folder, and one that is damaged is
compiled again. Loading needs llvmlite alone, which spares a warm process Numba's start-up.
"""

import ast
import contextlib
import functools
import hashlib
import importlib
import importlib.metadata
import os
import re
import sysconfig
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from tape.kernels.runtime import target

FOLDER = Path(os.environ.get("TAPE_CACHE_DIR") or platformdirs.user_cache_dir("numba-tape"))
MAX_BYTES = 1 << 30  # beyond this, the entries that were used longest ago are deleted
counts: Counter[str] = Counter()  # kernels "compiled", and "loaded" from disk
origins: dict[int, tuple[str, tuple[Hashable, ...]]] = {}  # the arguments of `load`, by address

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}(\.[0-9a-f]{32})?")  # other files there are not ours
_CODE_OPTION = re.compile(r"NUMBA_(?!CACHE_DIR|NUM_THREADS|THREADING).*")

_jit = llvm.create_lljit_compiler()
_libraries: dict[str, tuple[int, Any]] = {}
_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation that is half done
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@functools.cache
def load(factory: str, *settings: Hashable) -> int:
    """The address of the kernel that `factory(*settings)` defines.

    `factory` is a name within `codegen/`, such as "gather.rows". The `repr` of the
    settings is part of the entry's key, so it must tell any two of them apart.
    """
    module, _, name = factory.partition(".")
    modules = f"codegen.{module}", "runtime.machine_code"
    compile = functools.partial(_compile, module, name, settings)
    origins[address := _load((factory, settings), modules, compile)] = factory, settings
    return address


def load_module(description: object, modules: Sequence[str], write: Callable[[str], str]) -> int:
    """The address of the function `name` in the LLVM module whose text is `write(name)`.

    That must depend only on the `repr` of the description, and on the source of these `modules`.
    """

    def compile(key: str) -> bytes:
        from tape.kernels.runtime.machine_code import compile_module

        return f"loop_{key}\n".encode() + compile_module(write(f"loop_{key}"))

    return _load(description, modules, compile)


def _load(description: object, modules: Sequence[str], compile: Callable[[str], bytes]) -> int:
    sources = [*map(_fingerprint, modules)]
    key = key_of((description, sources, _toolchain()))
    with _lock:
        if key not in _libraries:
            _libraries[key] = _link(key, stored(key, compile))
        return _libraries[key][0]


def stored(key: str, compile: Callable[[str], bytes]) -> bytes:
    """The entry of this name, which `compile(key)` makes if there is none."""
    entry = _read(FOLDER / key)
    counts["loaded" if entry else "compiled"] += 1
    if entry is None:
        _write(FOLDER / key, entry := compile(key))
    return entry


def key_of(description: object) -> str:
    """The name of an entry that depends only on the `repr` of this."""
    return hashlib.sha256(repr(description).encode()).hexdigest()[:40]


@functools.cache
def _toolchain() -> tuple[object, ...]:
    """All that machine code depends on, besides its source."""
    versions = llvmlite.__version__, importlib.metadata.version("numba")
    abi = sysconfig.get_config_var("EXT_SUFFIX")
    options = sorted(x for x in os.environ.items() if _CODE_OPTION.fullmatch(x[0]))
    return target.TRIPLE, target.CPU, target.FEATURES, versions, abi, options


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source and of the kernel modules that it imports."""
    path = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    if not path.is_file():
        return ""
    source = path.read_text(encoding="utf-8")
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and str(node.module).startswith("tape.kernels"):
            for name in node.module, *[f"{node.module}.{alias.name}" for alias in node.names]:
                source += _fingerprint(str(name).removeprefix("tape.kernels."))
    return hashlib.sha256(source.encode()).hexdigest()


def _compile(module: str, name: str, settings: tuple[Hashable, ...], key: str) -> bytes:
    from tape.kernels.runtime.machine_code import compile_kernel

    factory = getattr(importlib.import_module(f"tape.kernels.codegen.{module}"), name)
    symbol, code = compile_kernel(factory(*settings), f"{name}_{key}")
    return symbol.encode() + b"\n" + code


def _link(key: str, entry: bytes) -> tuple[int, Any]:
    """The entry point, and the library that keeps it alive."""
    symbol, _, code = entry.partition(b"\n")
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol(symbol.decode()).link(_jit, key)
    return library[symbol.decode()], library


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)
    checksum, entry = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    return entry if checksum == _checksum(path, entry) else None


def _write(path: Path, entry: bytes) -> None:
    """Stores an entry if the folder allows it: without a cache, kernels still run."""
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(path, entry) + entry)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        if counts["compiled"] % 64 == 1:  # a listing costs as much as a small kernel does
            _trim(path.parent)


def _trim(folder: Path) -> None:
    entries = [(x.stat(), x.path) for x in os.scandir(folder) if _ENTRY_NAME.fullmatch(x.name)]
    total = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total := total + status.st_size) > MAX_BYTES:
            os.unlink(path)


def _checksum(path: Path, entry: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + entry).digest()
