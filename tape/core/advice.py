"""The way out of an error, where it depends on who made the call that failed."""

import sys
from collections.abc import Iterator
from types import FrameType

from tape.core.location import INTERNAL

_OWN_RULE = "give the call a rule with tape.custom_gradient"


def scipy_advice(package: str) -> str:
    """What to do about a call into a package of SciPy. Leaving the tape is never offered: the
    result would then have part of its gradient, which is worse than none."""
    return f"Import it from tape.{package}. If that has no differentiable version, {_OWN_RULE}."


def blocked_call() -> tuple[str, str] | None:
    """The library function that the user's code has called, and its cure, if we know of one."""
    found = None
    for frame in _library_frames():
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("scipy.") and not module.startswith("scipy._") and name[0] != "<":
            package = ".".join(module.split(".")[:2])
            if not found or not name.startswith("_") or name == "__init__":
                found = f"{package}.{_public_name(frame)}", scipy_advice(package)
        elif frame.f_code.co_qualname == "AxisConcatenator.__getitem__":
            found = "np.r_ or np.c_", "Use those of tape.numpy, or np.hstack or np.column_stack."
    return found


def _library_frames() -> Iterator[FrameType]:
    """From here outwards, as far as the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and INTERNAL[frame.f_code.co_filename]:
        yield frame
        frame = frame.f_back


def _public_name(frame: FrameType) -> str:
    name = frame.f_code.co_name
    if (holder := frame.f_locals.get("self")) is None:
        return name
    owner = type(holder).__name__.removesuffix("_gen")  # `scipy.stats.norm` is a `norm_gen`
    return owner if name.startswith("__") else f"{owner}.{name}"
