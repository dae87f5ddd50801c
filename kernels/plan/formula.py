"""What a generated loop computes. One formula may be a single op or a hundred fused ones."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tape.kernels.runtime.layout import DType

REDUCTIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


class Term(NamedTuple):
    """An "input", a "constant", a "cast", one of `REDUCTIONS`, or a body in `codegen/bodies.py`."""

    body: str
    dtype: DType
    args: tuple[int, ...] = ()  # the places of earlier terms
    value: float = 0  # a constant's value, or an input's place among the inputs


class Formula(NamedTuple):
    """Terms, and the places of those that are written out.

    A reduction that other terms use runs along the last axis. Any other runs along the axes
    in which its output has size 1.
    """

    terms: tuple[Term, ...]
    outputs: tuple[int, ...]


class FormulaBuilder:
    """Collects terms, each of them once."""

    def __init__(self) -> None:
        self._places: dict[Term, int] = {}
        self._terms: list[Term] = []
        self._inputs = 0

    def input(self, dtype: DType) -> int:
        self._inputs += 1
        return self.add(Term("input", dtype, value=self._inputs - 1))

    def cast(self, place: int, dtype: DType) -> int:
        return (
            place if self._terms[place].dtype == dtype else self.add(Term("cast", dtype, (place,)))
        )

    def add(self, term: Term) -> int:
        if term.body in REDUCTIONS or term not in self._places:  # reductions may differ in axes
            self._places[term] = len(self._terms)
            self._terms.append(term)
        return self._places[term]

    def finish(self, *outputs: int) -> Formula:
        return Formula(tuple(self._terms), outputs)


class Walk(enum.Enum):
    """How the innermost loop moves through an operand: by so many elements, or by any stride."""

    FIXED = 0
    DENSE = 1
    EVERY_SECOND = 2
    EVERY_THIRD = 3
    EVERY_FOURTH = 4
    STRIDED = -1

    @classmethod
    def _missing_(cls, value: object) -> "Walk":
        return cls.STRIDED


class Nest(NamedTuple):
    """All that distinguishes one generated kernel from another. Sizes are left to run time."""

    formula: Formula
    rank: int
    walks: tuple[Walk, ...]  # of the inputs and then of the outputs
    accumulates: tuple[bool, ...]  # for each output, whether it gathers results from many rows


class Passes(NamedTuple):
    """How a row is computed: in one pass, and one more after each reduction that is used."""

    stages: tuple[int, ...]  # for each term, how many passes must be over before it is known
    varying: frozenset[int]  # the terms that change along the row
    stashed: tuple[int, ...]  # those of them that are kept for a later pass


def passes(formula: Formula, walks: Sequence[Walk]) -> Passes:
    stages: list[int] = []
    varying: set[int] = set()
    stashed: set[int] = set()
    for place, term in enumerate(formula.terms):
        stage = max((stages[arg] for arg in term.args), default=0)
        stashed.update(
            arg
            for arg in term.args
            if arg in varying and stages[arg] < stage and formula.terms[arg].body != "input"
        )
        stages.append(stage + (term.body in REDUCTIONS))
        if term.body == "input":
            varies = walks[int(term.value)] is not Walk.FIXED
        else:
            varies = term.body not in REDUCTIONS and not varying.isdisjoint(term.args)
        if varies:
            varying.add(place)
    return Passes(tuple(stages), frozenset(varying), tuple(sorted(stashed)))


def accumulator(reduction: Term) -> Term:
    """The constant that a reduction starts from. Sums and products run in float64, for its
    digits and its range."""
    dtype = reduction.dtype
    if reduction.body in ("sum", "prod"):
        wide = np.dtype(float) if dtype.kind == "f" else dtype
        return Term("constant", wide, value=reduction.body == "prod")
    if dtype.kind in "iu":
        limits: tuple[float, float] = np.iinfo(dtype).min, np.iinfo(dtype).max
    else:
        limits = (-math.inf, math.inf) if dtype.kind == "f" else (False, True)
    return Term("constant", dtype, value=limits[reduction.body == "min"])
