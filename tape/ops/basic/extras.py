"""SciPy, which is imported only when a function needs it."""

import importlib
from types import ModuleType

from tape.core.errors import MissingExtraError


def scipy_module(name: str, user: str = "this function") -> ModuleType:
    try:
        return importlib.import_module(f"scipy.{name}")
    except ImportError as error:
        advice = 'Install the extra: pip install "numba-tape[scipy]".'
        raise MissingExtraError(f"{user} needs SciPy", advice) from error
