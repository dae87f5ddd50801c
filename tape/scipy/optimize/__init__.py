"""`scipy.optimize`: SciPy solves, and the solution is differentiated by the equations it meets."""

from tape.ops.interop.originals import fall_through
from tape.scipy.optimize import _fits as _fits
from tape.scipy.optimize._minima import least_squares, minimize
from tape.scipy.optimize._roots import brentq, fixed_point, fsolve, newton, root

__all__ = ["brentq", "fixed_point", "fsolve", "least_squares", "minimize", "newton", "root"]

__getattr__, __dir__ = fall_through(__name__)
