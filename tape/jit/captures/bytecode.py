"""Reads a code object's instructions as accesses, such as `self.layers["first"].weight`."""

import dis
import functools
import itertools
from collections.abc import Sequence
from types import CodeType
from typing import Literal, NamedTuple, TypeAlias

Span: TypeAlias = tuple[int | None, ...]  # in the source: first line, last line, and two columns

_ATTRIBUTE_READS = "LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM"
_ATTRIBUTE_WRITES = "STORE_ATTR", "DELETE_ATTR"
_SUBSCRIPTS = "BINARY_SUBSCR", "BINARY_SLICE"
# These take a value without looking inside it.
_INDIFFERENT = "STORE_FAST", "STORE_DEREF", "IS_OP", "POP_TOP"


class Step(NamedTuple):
    """An attribute, or an item with a constant key."""

    kind: Literal["attribute", "method", "store", "item"]
    name: str
    offset: int


class Access(NamedTuple):
    """A variable and the steps from it, or a lone step from whatever is on the stack."""

    scope: Literal["global", "free", "local", "module", "stack"]
    names: tuple[str, ...]  # one instruction may load two locals
    steps: tuple[Step, ...] = ()
    consumer: Span | None = None  # the operation that is given the value, or a view of it
    is_ignored: bool = False  # whether the value is only stored, dropped, or asked for its length
    arguments: "tuple[Access | str | None, ...]" = ()  # the first two, if the value is called


class Listing(NamedTuple):
    accesses: dict[int, Access]  # by offset
    spans: list[Span]  # by half the offset
    catches: bool  # whether the code may catch an exception


@functools.lru_cache(maxsize=4096)
def listing(code: CodeType, filename: str) -> Listing:
    """The file's name is part of the key, because equal code may be in several files."""
    every = [*dis.get_instructions(code)]
    steps = [x for x in every if x.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    found = {x.offset: access for i, x in enumerate(steps) if (access := _access(code, steps, i))}
    for prefix, step in reversed([*itertools.pairwise(every)]):
        if prefix.opname == "EXTENDED_ARG" and step.offset in found:  # which takes the event
            found[prefix.offset] = found.pop(step.offset)
    catches = "suppress" in code.co_names or any(
        a.opname in ("CHECK_EXC_MATCH", "CHECK_EG_MATCH")
        or (a.opname, b.opname) == ("PUSH_EXC_INFO", "POP_TOP")
        for a, b in itertools.pairwise(steps)
    )
    return Listing(found, [*code.co_positions()], catches)


def _access(code: CodeType, steps: Sequence[dis.Instruction], index: int) -> Access | None:
    first = steps[index]
    action, _, place = first.opname.partition("_")
    names = first.argval if isinstance(first.argval, tuple) else (first.argval,)
    scope: Literal["global", "free", "local"]
    if step := _attribute(first):
        return Access("stack", (), (step,))
    if first.opname == "IMPORT_NAME":
        return Access("module", names)
    if first.opname == "MATCH_CLASS":  # which reads attributes that no instruction names
        return Access("stack", ())
    if place in ("GLOBAL", "NAME"):
        scope = "global"
    elif place == "DEREF" and first.argval in code.co_freevars:
        scope = "free"
    elif "LOAD_FAST" in first.opname or first.opname == "LOAD_DEREF":
        scope, action = "local", "LOAD"
    else:
        return None
    if action != "LOAD":
        return Access(scope, names, is_ignored=True)
    chain, end = _chain(steps, index)
    after, before = steps[end].opname, steps[index - 1]
    is_measured = before.argval == "len" and after in ("PRECALL", "CALL")
    is_ignored = len(names) == 1 and (is_measured or after in _INDIFFERENT or "NONE" in after)
    arguments = _arguments(code, steps, end) if scope == "global" else ()
    return Access(scope, names, chain, _consumer(steps, end - 1), is_ignored, arguments)


def _attribute(x: dis.Instruction) -> Step | None:
    if x.opname in _ATTRIBUTE_WRITES:
        return Step("store", x.argval, x.offset)
    if x.opname not in _ATTRIBUTE_READS:
        return None
    is_method = x.opname == "LOAD_METHOD" or "NULL|self" in x.argrepr
    return Step("method" if is_method else "attribute", x.argval, x.offset)


def _is_subscript(x: dis.Instruction) -> bool:
    return x.opname in _SUBSCRIPTS or (x.opname, x.argrepr) == ("BINARY_OP", "[]")


def _chain(steps: Sequence[dis.Instruction], index: int) -> tuple[tuple[Step, ...], int]:
    """The steps that follow a load, and the index of the instruction after them."""
    chain: list[Step] = []
    while not chain or chain[-1].kind in ("attribute", "item"):
        x = steps[index + 1]
        if x.opname != "LOAD_SUPER_ATTR" and (step := _attribute(x)):
            chain.append(step)
            index += 1
        elif x.opname in ("LOAD_CONST", "LOAD_SMALL_INT") and _is_subscript(steps[index + 2]):
            chain.append(Step("item", x.argval, x.offset))
            index += 2
        else:
            break
    return tuple(chain), index + 1


def _consumer(steps: Sequence[dis.Instruction], index: int) -> Span | None:
    """The next operation that surrounds this one in the source, other than slicing it."""
    inner = steps[index].positions
    if not inner or None in inner:
        return None
    start, end = inner[::2], inner[1::2]
    for x in itertools.islice(steps, index + 1, index + 500):
        outer = x.positions
        if not outer or None in outer or outer == inner:
            continue
        slices_it = (_is_subscript(x) and outer[::2] == start) or x.opname == "BUILD_SLICE"
        if outer[::2] <= start and end <= outer[1::2] and not slices_it:
            return tuple(outer)
    return None


def _arguments(
    code: CodeType, steps: Sequence[dis.Instruction], index: int
) -> tuple[Access | str | None, ...]:
    """The next two values to be loaded, where they are a plain variable and a string."""
    if index + 1 >= len(steps):
        return None, None
    first, second = steps[index : index + 2]
    is_variable = first.opname in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_DEREF")
    is_whole = second.opname.startswith(("LOAD_FAST", "LOAD_DEREF", "PRECALL", "CALL"))
    end = _chain(steps, index)[1] if first.opname.startswith("LOAD_") else index
    text = steps[end] if end + 1 < len(steps) else first
    is_text = text.opname == "LOAD_CONST" and isinstance(text.argval, str) and end > index
    after = [x.opname for x in steps[end + 1 : end + 3]]  # a constant default may come next
    is_text = is_text and after[after[0] == "LOAD_CONST"].startswith(("PRECALL", "CALL"))
    is_plain = is_variable and (is_whole or (is_text and text is second))
    return Access("local", (first.argval,)) if is_plain else None, text.argval if is_text else None
