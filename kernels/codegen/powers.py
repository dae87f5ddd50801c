"""x ** y as exp(y * log(x)), without branches and within 4 ulp.

The exponential multiplies the logarithm's error by as much as 700. So the logarithm is carried as
a sum of two floats, the second holding what the first rounded off.
"""

import math

from tape.kernels.codegen.exponential import LOG_2, exp_of_sum
from tape.kernels.codegen.lanes import Lanes, call_llvm, fma, match, select
from tape.kernels.codegen.polynomial import (
    by_precision,
    exact_product,
    exact_sum,
    polynomial,
    residual,
    split_exponent,
)

# fmt: off
_TWO_THIRDS_LOW = -1.9868216e-08, 3.700743415417188e-17  # what rounding takes from 2/3
# 2 * (atanh(s) - s - s**3 / 3) / s**5 in powers of s**2, for |s| <= 1/5.
_ATANH = (
    (0.4000039, 0.28525645, 0.2387218),
    (0.39999999999999725, 0.285714285715773, 0.22222222191253035, 0.18181821525483452,
     0.1538440667586879, 0.13341143877209247, 0.11592364565646833, 0.12571412666346538),
)
# fmt: on


def power(x: Lanes, y: Lanes) -> Lanes:
    """The C library's `pow`, special cases included."""
    x, y = match(x, y)
    log, log_low = _long_log(abs(x))
    exponent, lost = exact_product(y, log)
    size = select((y == 0) | (abs(x) == 1), 1, exp_of_sum(exponent, fma(y, log_low, lost)))
    whole = _is_whole(y)
    signed = select(whole & ~_is_whole(y * 0.5), call_llvm("copysign", size, x), size)
    return select((x < 0) & (x > -math.inf) & ~whole, math.nan, signed)


def _is_whole(x: Lanes) -> Lanes:
    return call_llvm("trunc", x) == x


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(x) in two parts, as k * log(2) + 2 * atanh(s)."""
    m, k = split_exponent(x)
    f = m - 1
    s = f / (m + 1)
    division_error = residual(-s, f, 2 * s - f) / (1 + s)  # as it shows in the logarithm
    tail, tail_low = _atanh_tail(s)
    log_2, log_2_low = by_precision(x, *LOG_2)
    head, head_low = exact_sum(k * log_2, 2 * s)
    total, lost = exact_sum(head, tail)
    return total, fma(k, log_2_low, division_error + head_low) + (tail_low + lost)


def _atanh_tail(s: Lanes) -> tuple[Lanes, Lanes]:
    """2 * (atanh(s) - s) in two parts."""
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    factor, factor_low = exact_sum(2 / 3, square * polynomial(square, by_precision(s, *_ATANH)))
    tail, lost = exact_product(cube, factor)
    lost = fma(cube, factor_low + by_precision(s, *_TWO_THIRDS_LOW), lost)
    return tail, fma(fma(square_low, s, cube_low), factor, lost)
