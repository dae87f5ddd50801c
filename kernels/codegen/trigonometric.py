"""The sine and the cosine, within 4 ulp. Only huge arguments take a branch, to the C library."""

import math

import numpy as np

from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    any_lane,
    builder,
    call_libm,
    fma,
    loop,
    select,
    when,
)
from tape.kernels.codegen.polynomial import Whole, bits, by_precision, polynomial
from tape.kernels.runtime import target

# fmt: off
# pi/2 as a sum, long enough for the floats that come closest to its multiples.
_HALF_PI = (
    (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
)
# The same in parts of 33 bits, whose multiples are exact in double precision without FMA.
_HALF_PI_SHORT = (
    (1.5707963267341256, 6.077100506506192e-11),
    (1.5707963267341256, 6.077100506303966e-11, 2.0222662487111665e-21, 8.4784276603689e-32),
)
# (sin(r) - r) / r**3 in powers of r**2, for |r| <= 0.79: a little over pi/4.
_SIN = (
    (-0.16666655, 0.008332183, -0.00019516822),
    (-0.1666666666666663, 0.008333333333321787, -0.00019841269829280994, 2.755731350159088e-06,
     -2.505072725875623e-08, 1.589495157616232e-10),
)
# (cos(r) - 1) / r**2, likewise.
_COS = (
    (-0.4999988, 0.041655526, -0.0013588427),
    (-0.4999999999999937, 0.041666666666477295, -0.0013888888869727218, 2.4801578343537545e-05,
     -2.7555193688766706e-07, 2.0627767317181934e-09),
)
# fmt: on

_HUGE = 2.0**17, 2.0**20  # past this, the sums above are too short


def sin(x: Lanes) -> Lanes:
    return _mend_huge("sin", x, _flip_sign(_shifted_sine(abs(x), 0), bits(x)))


def cos(x: Lanes) -> Lanes:
    return _mend_huge("cos", x, _shifted_sine(abs(x), 1))


def _shifted_sine(x: Lanes, quarter_turns: int) -> Lanes:
    """sin(x + quarter_turns * pi/2)."""
    n = Whole(x, 2 / math.pi)
    r = _remainder(x, n.value)
    square = r * r
    sine = fma(r * square, polynomial(square, by_precision(x, *_SIN)), r)
    cosine = fma(square, polynomial(square, by_precision(x, *_COS)), 1)
    quadrant = n.low_bits + quarter_turns
    size = select((quadrant & 1) == 0, sine, cosine)
    return _flip_sign(size, quadrant << (8 * x.dtype.itemsize - 2))


def _remainder(x: Lanes, n: Lanes) -> Lanes:
    """x - n * pi/2, accurate even when nearly all of `x` cancels."""
    parts, dtype = (_HALF_PI, x.dtype) if target.HAS_FMA else (_HALF_PI_SHORT, np.dtype(float))
    r, n = x.astype(dtype), n.astype(dtype)
    for part in by_precision(x, *parts):
        r = fma(n, -part, r)
    return r.astype(x.dtype)


def _flip_sign(x: Lanes, flags: Lanes) -> Lanes:
    """-x where the top bit of `flags` is set."""
    return (bits(x) ^ (flags & 1 << (8 * x.dtype.itemsize - 1))).view(x.dtype)


def _mend_huge(name: str, x: Lanes, y: Lanes) -> Lanes:
    """`y`, with the C library's answer in the lanes where `x` is huge."""
    huge = abs(x) > by_precision(x, *_HUGE)
    mended = Cell(y)
    with when(any_lane(huge), likely=False):
        mended.value = select(huge, _call_libm_in_loop(name, x), y)
    return mended.value


def _call_libm_in_loop(name: str, x: Lanes) -> Lanes:
    """`call_libm` with one call in the code, so that a rare branch costs little to compile."""
    if x.width == 1:
        return call_libm(name, x)
    result = Cell(x)
    with loop(0, x.width) as index:
        y = call_libm(name, Lanes(builder().extract_element(x.value, index.value), x.dtype))
        inserted = builder().insert_element(result.value.value, y.value, index.value)
        result.value = Lanes(inserted, x.dtype)
    return result.value
