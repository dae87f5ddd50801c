"""Reads the subscripts of `einsum`."""

import functools
import string
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

from tape.core.errors import ArgumentError, ShapeError
from tape.core.spec import as_shape

Label: TypeAlias = str | int  # a letter, or an axis of the ellipsis, counted from its end
Labels: TypeAlias = tuple[Label, ...]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order of an implicit output


def from_sublists(arguments: Sequence[object]) -> tuple[str, Sequence[Any]]:
    """Turns `a, [0, 1], b, [1, 2], [0, 2]` into subscripts and operands."""
    if len(arguments) < 2:
        raise ArgumentError("einsum needs subscripts and at least one operand")
    subscripts = ",".join(map(_spelt, arguments[1::2]))
    if len(arguments) % 2:
        return f"{subscripts}->{_spelt(arguments[-1])}", arguments[:-1:2]
    return subscripts, arguments[::2]


def _spelt(sublist: object) -> str:
    if not hasattr(sublist, "__iter__"):
        raise ArgumentError(f"einsum needs a list of labels after each operand, not {sublist!r}")
    return "".join("..." if label is ... else _letter(*as_shape([label])) for label in sublist)


def _letter(number: int) -> str:
    if not 0 <= number < len(_LETTERS):
        raise ArgumentError(f"einsum needs labels from 0 to {len(_LETTERS) - 1}, not {number}")
    return _LETTERS[number]


@functools.lru_cache(maxsize=1024)
def parse(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """A label for each axis of each operand, and of the output."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    for term in *terms, right:
        if stray := [c for c in term.replace("...", "", 1) if c not in _LETTERS]:
            advice = "Each term is letters and at most one '...'."
            raise ArgumentError(f"einsum cannot read the {stray[0]!r} in {subscripts!r}", advice)
    if len(terms) != len(ndims):
        problem = f"has {len(terms)} terms in {subscripts!r} for {len(ndims)} operands"
        raise ArgumentError(f"einsum {problem}")

    spans = [ndim - len(term.replace("...", "")) for term, ndim in zip(terms, ndims)]
    for place, (term, span) in enumerate(zip(terms, spans)):
        if span < 0 or (span and "..." not in term):
            problem = f"cannot label operand {place}, of {ndims[place]} dimensions, with {term!r}"
            raise ShapeError(f"einsum {problem}")

    counts = Counter(filter(str.isalpha, left))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
    for letter in filter(str.isalpha, right):
        if letter not in counts or right.count(letter) > 1:
            fault = "twice" if letter in counts else "and in no operand"
            raise ArgumentError(f"einsum has {letter!r} in the output of {subscripts!r} {fault}")
    if max(spans) and "..." not in right:
        raise ArgumentError(f"einsum needs '...' in the output of {subscripts!r}")
    return tuple(map(_labels, terms, spans)), _labels(right, max(spans))


def _labels(term: str, span: int) -> Labels:
    before, _, after = term.partition("...")
    return (*before, *range(-span, 0), *after)
