"""Finds *runs*: consecutive records whose rules one program can serve.

On large arrays that saves storing the gradients between the rules, and on small ones the Python
between them.
"""

import functools
import itertools
import operator
from collections.abc import Container

from tape.core.definition import replacements
from tape.core.families import Elementwise
from tape.core.location import turn_lengths
from tape.core.recording import Record, RecordTemplate, gradient_of
from tape.ops.basic.casts import IDENTITY
from tape.ops.basic.reductions import MEAN, SUM
from tape.ops.basic.shapes import RESHAPE, TRANSPOSE
from tape.ops.basic.slicing import SET_SLICE, SLICE, only_adds_axes

LARGE = 1 << 14  # elements
_LONGEST = 32  # records of a large run, whose values all stay alive until it is over
_LONGEST_SMALL = 128
SHORTEST = 5  # with fewer records, looking up a small run's program costs what it saves
_WITHOUT_SUMS = {IDENTITY, MEAN, RESHAPE, SET_SLICE, SLICE, SUM, TRANSPOSE}  # in their rules

_site, _offset = operator.itemgetter(3), operator.itemgetter(1)


def is_compilable(template: RecordTemplate) -> bool:
    plan = template.plan
    fuses = gradient_of(plan.op).fuse
    if template.rule or not (fuses(plan) if callable(fuses) else fuses):
        return False
    return not any(x.device for x in plan.inputs + plan.outputs)


def is_small_part(template: RecordTemplate) -> bool:
    """Whether it reads or writes a few elements, by a key that may never be used again."""
    plan = template.plan
    if plan.op not in (SLICE, SET_SLICE) or template.key_recurs:
        return False
    has_key = "key" in plan.attrs  # or else its records are `Keyed`
    is_reshape = plan.op is SLICE and has_key and only_adds_axes(plan.attrs["key"])
    return plan.output.size < LARGE and not is_reshape


def classify(template: RecordTemplate) -> None:
    """Notes which runs its records can join, under the rules as they are now.

    An error must name one record's line, so an op that can fail goes alone.
    """
    plan = template.plan
    joins = template.continues == (True,) and not plan.op.can_fail and is_compilable(template)
    sizes = {x.size for x in itertools.compress(plan.inputs, template.tracked)}
    is_pointwise = isinstance(plan.op, Elementwise) and sizes == {plan.outputs[0].size}
    template.joins_large = joins and not template.key_recurs  # which the tape alone does not say
    template.joins_small = joins and plan.output.size < LARGE and not is_small_part(template)
    template.is_pointwise = is_pointwise or template.key_recurs
    template.has_sums = not is_pointwise and plan.op not in _WITHOUT_SUMS
    template.revision = len(replacements)


def take_small(record: Record, earlier: list[Record], sources: Container[int]) -> list[Record]:
    """The record, which `joins_small`, and those before it that do too."""
    count, revision = 0, len(replacements)
    for template, ids, values, _ in itertools.islice(reversed(earlier), _LONGEST_SMALL - 1):
        if template.revision != revision:
            classify(template)
        if not template.joins_small or type(values) is not tuple or ids[-1] in sources:
            break
        count += 1
    run = [record, *earlier[: -count - 1 : -1]]
    if len(run) == _LONGEST_SMALL:
        del run[_whole_turns(_offsets(run)) :]
    del earlier[len(earlier) + 1 - len(run) :]
    return run


def take_large(record: Record, earlier: list[Record], sources: Container[int]) -> list[Record]:
    """The record, and then those before it that join it. Where a run ends depends on the tape
    alone, so a gradient has the same bits every time, and each turn of a loop finds the same."""
    if not record[0].plan.output or record[0].plan.output.size < LARGE:
        return [record]
    run, revision = [record, *earlier[:-_LONGEST:-1]], len(replacements)
    del run[_first_turn(_offsets(run)) :]
    for count, (template, ids, values, _) in enumerate(run):
        if template.revision != revision:
            classify(template)
        is_there = type(values) is tuple  # or else a checkpoint has yet to recompute them
        if not (is_there and template.joins_large) or ids[-1] in sources:
            del run[max(count, 1) :]
            break
    del earlier[len(earlier) + 1 - len(run) :]
    return run


def _offsets(run: list[Record]) -> tuple[int, ...]:
    return (*map(_offset, map(_site, run)),)


@functools.lru_cache(maxsize=1024)
def _first_turn(offsets: tuple[int, ...]) -> int:
    return next(turn_lengths(offsets, _LONGEST))


@functools.lru_cache(maxsize=1024)
def _whole_turns(offsets: tuple[int, ...]) -> int:
    """How many records to take so that, in a loop, the next run is the same as this one."""
    count = len(offsets)
    periods = (n for n in range(1, count - SHORTEST) if offsets[n:] == offsets[:-n])
    return count - count % next(periods, count)
