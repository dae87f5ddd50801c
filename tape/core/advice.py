"""The way out of an error, where it depends on who made the call that failed."""

import sys
from collections.abc import Iterator
from types import FrameType

from tape.core.location import INTERNAL

_IMPLICIT = (
    "Solve with tape.stop_gradient of the parameters, then take one Newton step on tensors, "
    "whose gradient is that of the solution"
)
# What to write in place of a SciPy function, by its name or else by its package's.
_INSTEAD_OF_SCIPY = {
    "scipy.fft": "Use np.fft or tape.fft",
    "scipy.integrate": "Write the steps or the weighted sum with tensors, as np.trapezoid does",
    "scipy.interpolate": "Use np.interp or np.polyval",
    "scipy.linalg": "Use np.linalg or tape.linalg",
    "scipy.ndimage": "Use tape.nn.conv",
    "scipy.optimize": _IMPLICIT,
    "scipy.signal": "Use np.convolve or tape.nn.conv",
    "scipy.sparse": "Use a dense array, or index the tensor with the matrix's coordinates",
    "scipy.special": "Build it from the functions of tape.special",
    "scipy.stats": "Write the density with NumPy's functions and tape.special",
}
_OWN_RULE = "give the call a rule with tape.custom_gradient"


def scipy_advice(package: str) -> str:
    """What to do about a call into a package of SciPy. Leaving the tape is never offered: the
    result would then have part of its gradient, which is worse than none."""
    instead = _INSTEAD_OF_SCIPY.get(package)
    return f"{instead}, or {_OWN_RULE}." if instead else f"{_OWN_RULE.capitalize()}."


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
            found = "np.r_ or np.c_", "Use np.hstack or np.column_stack, which take tensors."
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
