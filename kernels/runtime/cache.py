"""Compiles each kernel on first use, and keeps its machine code on disk.

An entry is one file, named by a hash of all that the code depends on and headed by a checksum.
It appears by an atomic rename, so processes may share the folder, and one that is damaged is
compiled again. Loading needs llvmlite alone, which spares a warm process Numba's start-up.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import re
import threading
import uuid
from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import platformdirs

from tape.kernels.runtime import target

FOLDER = Path(os.environ.get("TAPE_CACHE_DIR") or platformdirs.user_cache_dir("numba-tape"))
counts: Counter[str] = Counter()  # kernels "compiled", and "loaded" from disk

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_KERNEL_IMPORT = re.compile(r"^from tape\.kernels(?:\.([\w.]+))? import ([\w, ]*)", re.MULTILINE)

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
    depends_on = (target.TRIPLE, target.CPU, target.FEATURES, llvmlite.__version__)
    sources = _fingerprint(f"codegen.{module}"), _fingerprint("runtime.machine_code")
    key = hashlib.sha256(repr((factory, settings, sources, depends_on)).encode()).hexdigest()[:40]
    with _lock:
        if key not in _libraries:
            entry = _read(FOLDER / key)
            counts["loaded" if entry else "compiled"] += 1
            if entry is None:
                entry = _compile(module, name, settings, key)
                _write(FOLDER / key, entry)
            _libraries[key] = _link(key, entry)
        return _libraries[key][0]


@functools.cache
def _fingerprint(module: str) -> str:
    """A hash of a module's source and of the kernel modules that it imports."""
    path = Path(__file__).parents[1].joinpath(*module.split(".")).with_suffix(".py")
    if not path.is_file():
        return ""
    source = path.read_text(encoding="utf-8")
    for package, names in _KERNEL_IMPORT.findall(source):
        imported = [package, *(f"{package}.{n.strip()}".lstrip(".") for n in names.split(","))]
        source += "".join(_fingerprint(name) for name in imported if name)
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


def _checksum(path: Path, entry: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + entry).digest()
