"""Finds the user's line. A record keeps a code object and an offset, which cost little."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
import warnings
from collections.abc import Hashable, Iterable, Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeAlias

from tape import kernels

# A code object, an offset in it, and in a trace also a `Visit`.
Site: TypeAlias = tuple[CodeType, int, Any]


class Visit(NamedTuple):
    calls: int  # a hash of the calls that led to a site, which only a loop repeats
    backward: bool


class Location(NamedTuple):
    """A line of the user's code. It prints as `train.py:41`."""

    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.filename)}:{self.lineno}"


def _folders(package: str) -> list[str]:
    """Where a package lies, if it is installed. This does not import it."""
    spec = importlib.util.find_spec(package)
    return [*(spec.submodule_search_locations or [])] if spec else []


class _Internal(dict[str, bool]):
    """Whether a source file is ours, or of the plumbing that calls us on the user's behalf."""

    _FOLDERS = (
        os.path.dirname(os.path.dirname(__file__)),
        # An editable install may find these two outside the package.
        kernels.__path__[0],
        os.path.join(os.path.dirname(kernels.__path__[0]), "gradients"),
        *(
            folder
            for name in ("numba", "numpy", "optree", "pandas", "scipy")
            for folder in _folders(name)
        ),
    )
    _FILES = (contextlib.__file__, functools.__file__)

    def __missing__(self, filename: str) -> bool:
        folders = tuple(folder + os.sep for folder in self._FOLDERS)
        self[filename] = filename.startswith(folders) or filename in self._FILES
        return self[filename]


INTERNAL = _Internal()
_warned: dict[Any, Any] = {}  # the registry in which `warnings` notes what it has shown


class _Attribution(threading.local):
    site: Site | None = None  # the forward line that ops stand for, while a rule or a graph runs


attribution = _Attribution()


class attributed_to:
    """In this block, ops and errors belong to an earlier line of the user's, or else to None.

    It is a class because a generator would cost as much as a small op does.
    """

    def __init__(self, site: Site | None) -> None:
        self._site = site

    def __enter__(self) -> None:
        self._previous, attribution.site = attribution.site, self._site

    def __exit__(self, *exception: object) -> None:
        attribution.site = self._previous


def user_site(frame: FrameType) -> Site:
    """The innermost place outside this library, from a frame outwards."""
    while INTERNAL[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti, 0


def current_site() -> Site:
    """The line that is responsible for what runs now."""
    return attribution.site or user_site(sys._getframe(1))


def locate(site: Site) -> Location:
    code, offset, _ = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end and line)
    return Location(code.co_filename, next(lines, code.co_firstlineno))


@functools.lru_cache(maxsize=1024)
def site_at(line: Location) -> Site:
    """A site for a line at which no Python runs."""
    code = compile("pass", line.filename, "exec").replace(co_firstlineno=line.lineno)
    return code, -1, 0


def turn_lengths(places: Iterable[Hashable], longest: int) -> Iterator[int]:
    """Finds loops: cuts a series of places in the code wherever it returns to one that it had left.

    Gives the length of each piece, which is at most `longest`. None continues the place before it.
    """
    length, visited, current = 0, set[Hashable](), None
    for place in places:
        place = current if place is None else place
        if (place != current and place in visited) or length == longest:
            yield length
            length, visited = 0, set()
        visited.add(current := place)
        length += 1
    yield length


def warn(text: str, kind: type[Warning] = UserWarning) -> None:
    """Warns at the user's line, once for each line."""
    warnings.warn_explicit(text, kind, *locate(current_site()), registry=_warned)
