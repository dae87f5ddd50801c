"""Gives a local file to read or to write in place of a path or a URL."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tape.core.errors import ArgumentError, CheckpointError, MissingExtraError, TapeError


class MissingFileError(CheckpointError, FileNotFoundError):
    """There is no such file."""


def name_of(path: str | os.PathLike[str]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(
            f"the first argument must be a path or a URL, not {type(path).__name__}"
        )
    return os.fspath(path)


@contextlib.contextmanager
def reading(file: str, options: Mapping[str, object]) -> Iterator[Path]:
    """The file itself, or a copy that lasts for the block."""
    with _explained(file, "read"):
        system, path = _located(file, options)
        if system is None:
            Path(path).open("rb").close()  # for the system's own word on what is wrong
            yield Path(path)
            return
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder, "copy")
            with system.open(path, "rb") as source, copy.open("wb") as destination:
                shutil.copyfileobj(source, destination)
            yield copy


@contextlib.contextmanager
def writing(file: str, options: Mapping[str, object]) -> Iterator[Path]:
    """A draft, which takes the file's place if the block ends well."""
    with _explained(file, "written"):
        system, path = _located(file, options)
        if system is None:
            with _replacing(Path(path).resolve()) as draft:
                yield draft
            return
        with tempfile.TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            _upload(draft, system, path)


def _upload(draft: Path, system: Any, path: str) -> None:
    if not hasattr(system, "pop_from_cache"):
        system.put_file(str(draft), path)
        return
    # A cache would go on serving its old copy. One kind is written through, and the rest forget.
    with draft.open("rb") as source, system.open(path, "wb") as destination:
        shutil.copyfileobj(source, destination)
    system.pop_from_cache(path)


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    if path.exists() and not path.is_file():
        raise OSError(errno.EINVAL, "it is not a regular file")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".tape-draft-", dir=path.parent) as folder:
        draft = Path(folder, "draft")
        draft.touch()
        mode = (path if path.exists() else draft).stat().st_mode  # safetensors would narrow it
        yield draft
        with draft.open("r+b") as written:
            os.fsync(written.fileno())  # or a power cut could leave the name without the bytes
        draft.chmod(mode)
        draft.replace(path)


def _located(file: str, options: Mapping[str, object]) -> tuple[Any, str]:
    """fsspec's file system, or None for the local one, and the path within it."""
    if "://" not in file:
        return None, os.path.expanduser(file)
    try:
        import fsspec
    except ImportError:
        advice = "Install it with: pip install 'numba-tape[remote]'"
        raise MissingExtraError(f"{file} is a URL, which takes fsspec", advice) from None
    system, path = fsspec.url_to_fs(file, **options)
    return None if type(system) is fsspec.get_filesystem_class("file") else system, path


@contextlib.contextmanager
def _explained(file: str, verb: str) -> Iterator[None]:
    """Each of fsspec's backends has errors of its own, so any exception is taken for one."""
    try:
        yield
    except (TapeError, MemoryError):
        raise
    except Exception as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else CheckpointError
        reason = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
        raise kind(f"{file} cannot be {verb}: {reason}") from error
