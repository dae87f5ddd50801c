"""The exponential, the logarithm and their kin, without branches and within 4 ulp (`ndtr`: 8).

A clamp takes its bound first, as in `least(bound, x)`, so that NaN passes through it.
"""

import math
from collections.abc import Callable

import numpy as np

from tape.kernels.codegen.lanes import Cell, Lanes, builder, call_llvm, fma, greatest, least, select
from tape.kernels.codegen.polynomial import (
    Whole,
    by_precision,
    exact_product,
    exact_sum,
    polynomial,
    split_exponent,
)

# fmt: off
# log(2) in two parts, the first so short that its product with an exponent is exact.
LOG_2 = (0.693145751953125, 1.4286068e-06), (0.6931471805601177, -1.7239444525614835e-13)
# (exp(r) - 1 - r) / r**2, for |r| <= log(2) / 2.
_EXP = (
    (0.49999997, 0.16666543, 0.0416672, 0.008366538, 0.0013882527),
    (0.5000000000000006, 0.16666666666666588, 0.04166666666657657, 0.008333333333389599,
     0.0013888888931631238, 0.00019841269718990287, 2.4801505188763844e-05, 2.755740746633868e-06,
     2.7626073532478995e-07, 2.5053831387115252e-08),
)
# (r/2 * coth(r/2) - 1) / r**2 in powers of r**2, for |r| <= log(2) / 2.
_COTH = (
    (0.08333313, -0.0013833564),
    (0.08333333333333301, -0.0013888888888506827, 3.3068781604707947e-05, -8.266950838535325e-07,
     2.0690585398804082e-08),
)
# (log(1 + f) - f) / f**2, for -1/4 <= f <= 1/2, in single precision.
_LOG = (-0.5000006, 0.3333355, -0.24993442, 0.1997708, -0.16822821, 0.149839, -0.1206728,
        0.054131664)
# 2 * (atanh(s) - s) / s**3 in powers of s**2, for |s| <= 1/5, in double precision.
_ATANH = (0.6666666666667271, 0.39999999996160107, 0.28571429395572795, 0.22222138478311562,
          0.18186357027357347, 0.1525016930283147, 0.15368341685096154)
# -log(erfc(x)) / x - 1, from 0 until erf(x) rounds to one: 4 and 6.
_LOG_ERFC = (
    (0.12837921, 0.63661623, 0.10281725, -0.019332265, 0.00022307284, 0.0012381161,
     -0.00037607652, 4.0059404e-05),
    (0.1283791670955125, 0.6366197723676105, 0.10277260330009891, -0.019128446963699048,
     -0.0002091952244160957, 0.001696210495213983, -0.0005901466731471582, 2.595480378656798e-05,
     6.429086971262387e-05, -2.9324923004819378e-05, 2.7975828084407473e-06,
     3.5630185324694997e-06, -2.4285244336128145e-06, 8.529450636068088e-07,
     -1.7372422311378042e-07, 8.230969484778205e-09, 7.824273561449998e-09,
     -3.1627643467512648e-09, 6.827748843192464e-10, -9.569581573139406e-11,
     8.739701896474691e-12, -4.764852342239416e-13, 1.1824763643516238e-14),
)
# ndtr(-x) * exp(x**2 / 2) * (x + 4) in powers of (x - 4) / (x + 4), from 0 until ndtr(-x) is 0.
_NORMAL_TAIL = (
    (0.75528514, -0.6078966, 0.38713667, -0.186523, 0.06040647, -0.007527213, -0.003523574,
     0.0015693137, 0.00019480185, -0.00012298315),
    (0.7552851304157515, -0.6078966419718917, 0.38713740074221875, -0.18652185795969434,
     0.06039657489070645, -0.007540188965584718, -0.003479692362377773, 0.0016308184417281584,
     0.00013334425533584467, -0.0002310948166583373, -1.9078737869042445e-06, 3.514417126612951e-05,
     7.150293076563748e-07, -5.918856754797994e-06, -6.251776127220533e-07, 1.0197239060965834e-06,
     2.637285518450446e-07, -1.5415337090279745e-07, -7.639378494529246e-08, 1.4496295587963517e-08,
     1.3908604716549315e-08, 9.883266796936848e-11, -9.548406261831183e-10),
)
# fmt: on

# Beyond this, exp is zero or infinite.
_OUT_OF_RANGE = 104.0, 746.0
# Beyond this, one is lost in a sum with exp(x).
_SATURATED = 20.0, 40.0
_NEAR_OVERFLOW = 88.0, 709.0


def exp(x: Lanes) -> Lanes:
    """An underflow stalls the processor, and masked scores all would, so zeros are put in place."""
    bound = by_precision(x, *_OUT_OF_RANGE)
    n, r = _reduce(least(bound, select(x < -bound, 0, x)))
    return select(x < -bound, 0, n.scale(_exp_tail(r, 1 + r)))


def exp_of_sum(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low) for a small `low`, so close that a result which is a float is exact."""
    bound = 1.25 * by_precision(high, *_OUT_OF_RANGE)  # with room for `low`
    n, r = _reduce_coarsely(least(bound, greatest(-bound, high)))
    low = fma(n.value, -by_precision(high, *LOG_2)[1], select(abs(high) < bound, low, 0))
    start, lost = exact_sum(1, r)
    return n.scale(start + _exp_tail(r + low, lost + low))


def expm1(x: Lanes) -> Lanes:
    overflowed = by_precision(x, 89.0, 710.0)
    n, r = _reduce(least(overflowed, greatest(-by_precision(x, *_SATURATED), x)))
    half = n.power_of_two(-1)  # 2**n overflows a little sooner than the result does
    halved = fma(half, _exp_tail(r, r), half - 0.5)
    return select(abs(x) < 2.0**-54, x, halved + halved)


def sigmoid(x: Lanes) -> Lanes:
    lowest, highest = -by_precision(x, *_OUT_OF_RANGE), by_precision(x, *_SATURATED)
    n, r = _reduce(least(highest, select(x < lowest, 0, x)))
    above, below = _exp_ratio(r)
    above = select(x < lowest, 0, n.scale(above))
    return above / (above + below)


def sigmoid_slope(x: Lanes, y: Lanes) -> Lanes:
    """y * (1 - y) for y = sigmoid(x). The smaller factor is the larger times exp(-|x|)."""
    larger = greatest(y, 1 - y)
    return larger * larger * exp(-abs(x))


def _tanh_terms(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """tanh(|x|) is `rise / total`, and falls short of 1 by `2 * below / total`."""
    n, r = _reduce(least(by_precision(x, *_NEAR_OVERFLOW), 2 * abs(x)))
    power, (_, below) = n.power_of_two(), _exp_ratio(r)
    rise = fma(power - 1, below, power * r)
    return rise, below, fma(below, 2, rise)


def tanh(x: Lanes) -> Lanes:
    """expm1(2x) / (expm1(2x) + 2), with the ratio's denominator multiplied out."""
    rise, _, total = _tanh_terms(x)
    return call_llvm("copysign", rise / total, x)


def tanh_slope(x: Lanes, y: Lanes) -> Lanes:
    """(1 + |y|) * (1 - |y|) for y = tanh(x). In a loop that computes y, it shares y's terms."""
    _, below, total = _tanh_terms(x)
    is_flat = 2 * abs(x) > by_precision(x, *_NEAR_OVERFLOW)
    return select(is_flat, 0, fma(abs(y), 2, 2) * below / total)


def erf(x: Lanes) -> Lanes:
    """-expm1(log(erfc(x))): one formula for all x, as the logarithm is nearly a parabola."""
    size = least(by_precision(x, 4.0, 6.0), abs(x))
    n, r = _reduce(-fma(size, polynomial(size, by_precision(x, *_LOG_ERFC)), size))
    power = n.power_of_two()
    return call_llvm("copysign", fma(power, _exp_tail(r, r), power - 1), x)


def ndtr(x: Lanes) -> Lanes:
    """The normal distribution function, from its nearer tail: exp(-x**2 / 2) times a polynomial."""
    size = least(by_precision(x, 14.5, 38.7), abs(x))
    inverse = 1 / (size + 4)
    factor = polynomial((size - 4) * inverse, by_precision(x, *_NORMAL_TAIL)) * inverse
    exponent, lost = exact_product(size, -0.5 * size)
    tail = select(x == 0, 0.5, exp(exponent) * fma(factor, lost, factor))
    return select(x < 0, tail, 1 - tail)


def log(x: Lanes, is_normal: bool = False) -> Lanes:
    m, k = split_exponent(x, is_normal)
    return fma(k, math.log(2), _log_near_one(m - 1))


def _usually(is_usual: Lanes, quick: Callable[[], Lanes], full: Callable[[], Lanes]) -> Lanes:
    """For one lane that a loop waits on, a predicted branch is sooner than the `select`s are."""
    with builder().if_else(is_usual.value, likely=True) as (usual, rare):
        with usual:
            result = Cell(quick())
        with rare:
            result.value = full()
    return result.value


def scalar_exp(x: Lanes) -> Lanes:
    """The same bits as `exp`."""

    def quick() -> Lanes:
        n, r = _reduce(x)
        return _exp_tail(r, 1 + r) * n.power_of_two()

    return _usually(abs(x) < by_precision(x, 86.0, 707.0), quick, lambda: exp(x))


def scalar_log(x: Lanes) -> Lanes:
    """The same bits as `log`."""
    is_normal = (x >= float(np.finfo(x.dtype.name).smallest_normal)) & (x < math.inf)
    return _usually(is_normal, lambda: log(x, is_normal=True), lambda: log(x))


def log1p(x: Lanes) -> Lanes:
    m, k = split_exponent(1 + x)
    # Away from one, what the sum rounded off is worth little more than an ulp of the result.
    f = select(k == 0, x, m - 1)
    return call_llvm("copysign", fma(k, math.log(2), _log_near_one(f)), x)


def _reduce(x: Lanes) -> tuple[Whole, Lanes]:
    """`n` and `r` with x = n * log(2) + r and |r| <= log(2) / 2."""
    n, r = _reduce_coarsely(x)
    return n, fma(n.value, -by_precision(x, *LOG_2)[1], r)


def _reduce_coarsely(x: Lanes) -> tuple[Whole, Lanes]:
    """`_reduce` by the first part of log(2) alone, which rounds nothing."""
    n = Whole(x, 1 / math.log(2))
    return n, fma(n.value, -by_precision(x, *LOG_2)[0], x)


def _exp_tail(r: Lanes, start: Lanes) -> Lanes:
    """start + (exp(r) - 1 - r), for a reduced `r`."""
    return fma(r * r, polynomial(r, by_precision(r, *_EXP)), start)


def _exp_ratio(r: Lanes) -> tuple[Lanes, Lanes]:
    """Two numbers, `r` apart, whose ratio is exp(r): half the terms, if one divides anyway."""
    square = r * r
    middle = fma(square, polynomial(square, by_precision(r, *_COTH)), 1)
    return fma(r, 0.5, middle), fma(r, -0.5, middle)


def _log_near_one(f: Lanes) -> Lanes:
    """log(1 + f), for -1/4 <= f <= 1/2."""
    if f.dtype.itemsize == 4:
        return fma(f * f, polynomial(f, _LOG), f)
    # This is 2 * atanh(s). Writing 2s as f - s * f keeps the division's error out of the lead term.
    s = f / (2 + f)
    square = s * s
    return fma(s, fma(square, polynomial(square, _ATANH), -f), f)
