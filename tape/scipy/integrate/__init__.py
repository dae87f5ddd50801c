"""`scipy.integrate`: ordinary differential equations, and quadrature."""

from tape.ops.interop.originals import fall_through
from tape.scipy.integrate._ivp import odeint, solve_ivp
from tape.scipy.integrate._quadrature import quad
from tape.scipy.integrate._samples import cumulative_trapezoid, simpson, trapezoid

__all__ = ["cumulative_trapezoid", "odeint", "quad", "simpson", "solve_ivp", "trapezoid"]

__getattr__, __dir__ = fall_through(__name__)
