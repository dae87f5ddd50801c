"""Whose code is this? The observer follows only code that may read the user's state."""

import enum
import os
import sys
import sysconfig

from tape.core.location import INTERNAL

_TAPE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LAYERS = _TAPE + "nn" + os.sep
_WALKERS = _LAYERS + "module.py", _LAYERS + "wrappers.py"  # these call `Tracer.depend` instead
_SITE = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_STANDARD = sysconfig.get_path("stdlib"), "<frozen"
_LIBRARIES = {"llvmlite", "numba", "numpy", "optree", "pandas", "scipy"}


class Author(enum.Enum):
    USER = enum.auto()  # and the layers of `tape.nn`, whose attributes the user may set
    PACKAGE = enum.auto()  # installed, and followed once the user's code has named a part of it
    LIBRARY = enum.auto()  # Python's own or NumPy's, say: its objects are watched as a whole
    TAPE = enum.auto()


class _Authors(dict[str, Author]):
    def __missing__(self, filename: str) -> Author:
        parts = {*filename.split(os.sep)}
        if filename.startswith(_LAYERS) and filename not in _WALKERS:
            author = Author.USER
        elif filename.startswith(_TAPE):
            author = Author.TAPE
        elif filename.startswith(_SITE) or not parts.isdisjoint(("site-packages", "dist-packages")):
            author = Author.PACKAGE if parts.isdisjoint(_LIBRARIES) else Author.LIBRARY
        elif filename.startswith(_STANDARD):
            author = Author.LIBRARY
        else:
            author = Author.TAPE if INTERNAL[filename] else Author.USER
        return self.setdefault(filename, author)


AUTHORS = _Authors()  # by file name


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def author_of(module: str) -> Author:
    """The author of the module of this name."""
    if filename := getattr(sys.modules.get(module), "__file__", None):
        return AUTHORS[filename]
    return Author.LIBRARY if package_of(module) in sys.stdlib_module_names else Author.USER
