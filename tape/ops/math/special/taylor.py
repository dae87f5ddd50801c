"""Truncated Taylor series in a few variables: a formula on these yields all its derivatives."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from tape.kernels.runtime.layout import Array

Orders: TypeAlias = tuple[int, ...]  # a power of each variable, or how often it is differentiated
Operand: TypeAlias = "Taylor | Array | float"


def splits(orders: Orders) -> Iterator[tuple[Orders, Orders]]:
    """All pairs of orders that add up to these. The first of a pair runs from zero upwards."""
    for first in itertools.product(*(range(order + 1) for order in orders)):
        yield first, tuple(order - part for order, part in zip(orders, first))


class Taylor:
    """The last axis of `terms` runs over points, and each other over one variable's powers."""

    __array_ufunc__ = None  # so that an array's operators defer to ours

    def __init__(self, terms: Array) -> None:
        self.terms = terms
        self.orders: Orders = tuple(size - 1 for size in terms.shape[:-1])

    @staticmethod
    def variables(values: Sequence[Array], orders: Orders) -> list["Taylor"]:
        """A series about each vector of values, to be carried up to these orders."""
        shape = *(order + 1 for order in orders), len(values[0])
        result = [Taylor(np.zeros(shape)) + value for value in values]
        for axis, x in enumerate(result):
            if orders[axis]:
                x.terms[tuple(int(other == axis) for other in range(len(orders)))] = 1
        return result

    @property
    def value(self) -> Array:
        return np.asarray(self.terms[(0,) * len(self.orders)])

    def highest_derivative(self) -> Array:
        return np.asarray(self.terms[self.orders] * math.prod(map(math.factorial, self.orders)))

    def through(self, derivatives: Sequence[Array | float]) -> "Taylor":
        """f(self), from f and its derivatives at the value, up to the sum of the orders."""
        step, result = self - self.value, self * 0
        for k, derivative in reversed(list(enumerate(derivatives))):
            result = result * step + derivative / math.factorial(k)
        return result

    def __add__(self, other: Operand) -> "Taylor":
        if isinstance(other, Taylor):
            return Taylor(self.terms + other.terms)
        result = Taylor(self.terms.copy())
        result.value[:] += other
        return result

    def __sub__(self, other: Operand) -> "Taylor":
        return self + other * -1

    def __mul__(self, other: Operand) -> "Taylor":
        if not isinstance(other, Taylor):
            return Taylor(self.terms * other)
        terms = np.empty_like(self.terms)
        for power, _ in splits(self.orders):
            terms[power] = sum(self.terms[i] * other.terms[j] for i, j in splits(power))
        return Taylor(terms)

    def __truediv__(self, other: "Taylor") -> "Taylor":
        terms = np.zeros_like(self.terms)
        for power, _ in splits(self.orders):  # each is found from the lower ones
            known = sum(terms[i] * other.terms[j] for i, j in splits(power) if any(j))
            terms[power] = (self.terms[power] - known) / other.value
        return Taylor(terms)

    def __abs__(self) -> "Taylor":
        return Taylor(abs(self.terms))
