"""The way out of an error, where it depends on who made the call that failed."""

import functools
import sys
from collections.abc import Iterator
from types import FrameType

from tape.core.location import INTERNAL

_OWN_RULE = "give the call a rule with tape.custom_gradient"
_MIRROR = "tape.ops.interop.originals"  # through which tape.scipy calls SciPy's own functions
# Each differentiable solver, and those of SciPy's whose work it can do.
_SUBSTITUTES = {
    "optimize.brentq": ("bisect", "brenth", "ridder", "root_scalar", "toms748"),
    "optimize.least_squares": ("curve_fit", "leastsq", "lsq_linear", "nnls"),
    "optimize.minimize": ("fmin", "fmin_bfgs", "fmin_l_bfgs_b", "fminbound", "minimize_scalar"),
    "integrate.quad": ("dblquad", "nquad", "quad_vec", "tplquad"),
    "sparse.linalg.spsolve": ("inv", "spsolve_triangular"),
}


def scipy_advice(package: str) -> str:
    """What to do about a call into a package of SciPy. Leaving the tape is never offered: the
    result would then have part of its gradient, which is worse than none."""
    return f"Import it from tape.{package}. If that has no differentiable version, {_OWN_RULE}."


@functools.cache
def substitute_advice(name: str) -> str:
    """What to do about the function of this full name, which a mirror has left to the original."""
    for ours, theirs in _SUBSTITUTES.items():
        package = ours.rpartition(".")[0]
        if name in [f"scipy.{package}.{each}" for each in theirs]:
            return f"It has no differentiable version. Use tape.scipy.{ours}, or {_OWN_RULE}."
    return f"It has no differentiable version, so {_OWN_RULE}."


def blocked_call() -> tuple[str, str] | None:
    """The library function that the user's code has called, and its cure, if we know of one."""
    found = None
    for frame in _library_frames():
        module, name = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith("scipy.") and not module.startswith("scipy._") and name[0] != "<":
            package = ".".join(module.split(".")[:2])
            if not found or not name.startswith("_") or name == "__init__":
                found = f"{package}.{_public_name(frame)}", scipy_advice(package)
        elif found and module == _MIRROR:
            call = frame.f_locals.get("name", "")  # which says if an option is what ours lacks
            call = call if call.startswith(f"{found[0]} with ") else found[0]
            found = call, substitute_advice(call)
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
