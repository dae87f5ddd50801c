"""What the transcendental functions are made of: polynomials, exact steps and exponents.

Each polynomial is a minimax fit, by Remez's exchange, for the relative error of the function that
it serves. Its coefficients start from the constant term.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from llvmlite import ir

from tape.kernels.codegen.lanes import Lanes, Operand, call, constant, fma, match, select
from tape.kernels.runtime import target

T = TypeVar("T")

_CURRENT_ROUNDING = ir.IntType(32)(4)
_AROUND_ONE_OR_NAN = ir.IntType(32)(0b1111)  # `getmant` into [3/4, 3/2), NaN if negative


def by_precision(x: Lanes, single: T, double: T) -> T:
    """The choice that suits the dtype of `x`."""
    return single if x.dtype == np.float32 else double


def polynomial(x: Lanes, coefficients: Sequence[Operand]) -> Lanes:
    """Estrin's scheme, whose chain of dependent steps is the logarithm of Horner's."""
    terms = list(coefficients)
    while True:
        pairs = zip(terms[::2], terms[1::2])
        terms = [*(fma(x, high, low) for low, high in pairs), *terms[len(terms) & ~1 :]]
        if len(terms) == 1:
            return match(terms[0], x)[0]
        x = x * x


def bits(x: Lanes) -> Lanes:
    """A float as an unsigned integer."""
    return x.view(f"u{x.dtype.itemsize}")


def exact_sum(large: Operand, small: Lanes) -> tuple[Lanes, Lanes]:
    """The sum, and what it rounded off. `large` is zero, or no smaller in size than `small`."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """The product, and what it rounded off."""
    product = a * b
    return product, residual(a, b, product)


def residual(a: Lanes, b: Lanes, nearly: Lanes) -> Lanes:
    """a * b - nearly, accurate though the two cancel. Without FMA, by Dekker's halves."""
    if target.HAS_FMA:
        return fma(a, b, -nearly)
    leading = -1 << by_precision(a, 12, 27)
    a_high, b_high = ((bits(x) & leading).view(x.dtype) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    return a_high * b_high - nearly + a_high * b_low + a_low * b_high + a_low * b_low


class Whole:
    """The whole number nearest to `x * factor`, as a float and in the low bits of an integer.

    Adding a number whose last place is worth one does the rounding, with no conversion.
    """

    def __init__(self, x: Lanes, factor: float) -> None:
        limits = np.finfo(x.dtype.name)
        self._fraction_bits, self._bias = limits.nmant, limits.maxexp - 1
        shifter = 1.5 * 2.0**limits.nmant
        shifted = fma(x, factor, shifter)
        self.value, self.low_bits = shifted - shifter, bits(shifted)

    def power_of_two(self, offset: int = 0) -> Lanes:
        """2 ** (n + offset), which must be a normal number."""
        if _has_avx512(self.value):
            return self.scale(constant(2.0**offset, self.value.dtype, self.value.width))
        return self._with_exponent(self.low_bits + (self._bias + offset))

    def scale(self, x: Lanes) -> Lanes:
        """x * 2**n, rounded once, for `x` near one and `n` up to nearly twice the normal range."""
        if _has_avx512(x):
            return _avx512("scalef", x, self.value.value)
        both = self.low_bits + 2 * self._bias
        half = both >> 1
        return x * self._with_exponent(half) * self._with_exponent(both - half)

    def _with_exponent(self, biased: Lanes) -> Lanes:
        return (biased << self._fraction_bits).view(self.value.dtype)


def split_exponent(x: Lanes, is_normal: bool = False) -> tuple[Lanes, Lanes]:
    """Floats `m` in [3/4, 3/2) and `k` with x = m * 2**k.

    For zero, infinity, NaN and negative numbers, k + log(m) is the logarithm of `x`. One that
    `is_normal` is promised to be none of those, and not subnormal.
    """
    if _has_avx512(x):
        m = _avx512("getmant", x, _AROUND_ONE_OR_NAN)
        return m, _avx512("getexp", x) - _avx512("getexp", m)
    limits = np.finfo(x.dtype.name)
    unit, shifter = 1 << limits.nmant, 2.0**limits.nmant
    one, offset = (bits(constant(number, x.dtype)) for number in (1, shifter))
    subnormal = constant(False, bool) if is_normal else x < float(limits.smallest_normal)
    # Half a unit carries into the exponent just when the significand is 3/2 or more.
    carried = bits(select(subnormal, x * shifter, x)) + unit // 2
    m = ((carried & (unit - 1)) + (one - unit // 2)).view(x.dtype)
    bias = shifter + limits.maxexp - 1
    k = (carried >> limits.nmant | offset).view(x.dtype)
    k -= select(subnormal, constant(bias + limits.nmant, x.dtype), bias)
    special = select(x == 0, -np.inf, select(x < 0, np.nan, x))
    return m, k if is_normal else select((x > 0) & (x < np.inf), k, special)


def _has_avx512(x: Lanes) -> bool:
    """Whether `x` fills a register that has instructions for exponents. They give the same bits."""
    return target.has("avx512f") and x.width * x.dtype.itemsize == 64


def _avx512(name: str, x: Lanes, *arguments: ir.Value) -> Lanes:
    full_name = f"llvm.x86.avx512.mask.{name}.{by_precision(x, 'ps', 'pd')}.512"
    unmasked = x.value, ir.IntType(x.width)(-1), _CURRENT_ROUNDING
    return Lanes(call(full_name, x.value.type, x.value, *arguments, *unmasked), x.dtype)
