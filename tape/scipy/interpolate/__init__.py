"""`scipy.interpolate`: interpolators that are differentiable in their knots, their values and the
points at which they are evaluated."""

from tape.ops.interop.originals import fall_through
from tape.scipy.interpolate._grids import RegularGridInterpolator, interp1d, interpn
from tape.scipy.interpolate._splines import CubicHermiteSpline, CubicSpline

__all__ = ["CubicHermiteSpline", "CubicSpline", "RegularGridInterpolator", "interp1d", "interpn"]

__getattr__, __dir__ = fall_through(__name__)
