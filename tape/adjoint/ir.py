"""The small language: scalars in single assignment, flat memory, loops and branches.

| op | inputs | meaning |
| --- | --- | --- |
| an elementwise body, such as `add` | scalars | As in `kernels/codegen/bodies.py`. |
| `sum` | a, b | An addition that may be reordered. |
| `stop` | x | x, but with no derivative. |
| `depend` | y, slope, x | y, whose derivative by x is `slope` more. |
| `load` | pointer, index | |
| `store`, `accumulate` | pointer, index, x | `=` and `+=`. |
| `allocate` | count, *pointers | A buffer that is none of these. It is zero when first used. |
| `size` | pointer | How many elements were allocated. |
| `push`, `pop` | x, or none | The attr is the `Slot`. |
| `check` | condition, *details | Unless it holds, raises the `Failure` that is the attr. |
| `call` | scalars, pointers | Runs the `Foreign` that is the attr. |
| `clock` | | The processor's count of cycles. |
| `if` | condition | Gives the results of one of its two blocks. |
| `loop` | count, *initial | Its block maps (index, *carried) to (whether to go on, *carried). It |
| | | gives the number of turns, and what was carried. |

The derivative of a function is in the same language, so it can be differentiated in turn.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from tape.core.location import Location
from tape.kernels.runtime.layout import DType

BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(float)
MEMORY_OPS = frozenset(("load", "store", "accumulate"))
IMPURE_OPS = MEMORY_OPS | {
    "allocate",
    "size",
    "push",
    "pop",
    "check",
    "call",
    "clock",
    "if",
    "loop",
}

# An integer as a sum of variables times coefficients. The constant term is under None.
Affine: TypeAlias = dict["Var | None", int]

_numbers = itertools.count()


class Var:
    """A scalar, or else a pointer to the start of a buffer of them."""

    def __init__(self, dtype: DType, block: Block | None, is_pointer: bool = False) -> None:
        self.dtype, self.block, self.is_pointer = dtype, block, is_pointer
        self.number = next(_numbers)
        self.node: Node | None = None
        self.constant: float | None = None
        self.is_input = False  # for a pointer: whether it is an argument, which nothing writes to
        self.form: Affine = {self: 1}
        self.least: Affine | None = None  # the bounds of an integer, if they are known
        self.greatest: Affine | None = None

    @property
    def is_float(self) -> bool:
        return self.dtype.kind == "f"

    def like(self, block: Block) -> Var:
        return Var(self.dtype, block, self.is_pointer)


def constant(value: float, dtype: DType = INT) -> Var:
    """Equal constants are one variable."""
    with np.errstate(all="ignore"):
        return _constant(dtype, np.array(value).astype(dtype).tobytes())


@functools.cache
def _constant(dtype: DType, content: bytes) -> Var:
    x = Var(dtype, None)
    x.constant = number = np.frombuffer(content, dtype).item()
    if dtype == INT:
        x.form = {None: number} if number else {}
    return x


TRUE, FALSE, ZERO, ONE = constant(True, BOOL), constant(False, BOOL), constant(0), constant(1)


@dataclasses.dataclass(eq=False, slots=True)
class Node:
    op: str
    inputs: list[Var]
    outputs: list[Var]
    attr: Hashable
    line: Location
    blocks: tuple[Block, ...] = ()


class Block:
    def __init__(self, parent: Block | None, is_loop: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.runs_through = False  # whether it is a loop's, of which every turn runs to its end
        self.depth: int = parent.depth + 1 if parent else 0
        self.parameters: list[Var] = []
        self.nodes: list[Node] = []
        self.results: list[Var] = []

    def walk(self) -> Iterator[Node]:
        """Its nodes and all those inside them, in the order of the text."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()

    def outwards(self) -> Iterator[Block]:
        yield self
        if self.parent:
            yield from self.parent.outwards()


class Buffer(NamedTuple):
    pointer: Var
    size: Var


@dataclasses.dataclass(eq=False)
class Function:
    """It reads its inputs' buffers and some integers, and leaves its results in other buffers."""

    inputs: list[Buffer]
    numbers: list[Var]
    body: Block
    results: list[Buffer]
    line: Location


@dataclasses.dataclass(eq=False, frozen=True)
class Slot:
    """Pairs a `push` with its `pop`."""

    stack: object
    dtype: DType
    is_pointer: bool = False


@dataclasses.dataclass(frozen=True)
class Failure:
    kind: type[Exception]
    message: str  # with a pair of braces for each detail


@dataclasses.dataclass(eq=False, frozen=True)
class Foreign:
    """Code that Numba has compiled, and that has no derivative."""

    text: str
    reason: str  # why it is not in the small language
    address: int
    owner: object  # which keeps that address valid
    has_effects: bool  # whether it must run even if nothing uses its results
    writes: bool  # whether it may write to the arrays that it is given
    touches_objects: bool  # such as dicts, in which it could keep a value
    gives_objects: bool


class Independent(NamedTuple):
    """The attr of a loop whose turns may run in any order."""

    is_flipped: bool  # whether the last should run first, so that it walks up through memory


@dataclasses.dataclass(eq=False, frozen=True)
class Buffers:
    """The attr of an allocation. Those that share it choose among the same buffers."""

    is_zeroed: bool


PRANGE = "prange"  # the attr of a loop whose turns the user has declared independent
TASKS = "tasks"  # the attr of a loop whose turns the pool's threads run
CHECKPOINT = "checkpoint"  # the attr of a loop whose turns the reverse sweep is to run again


def is_counted(loop: Node) -> bool:
    """Whether a loop never stops early."""
    return loop.blocks[0].results[0] is TRUE


def flows(node: Node) -> Iterator[tuple[Var, Var]]:
    """Each variable that a loop or a branch hands on as it is, with the one that receives it."""
    if node.op == "if":
        for block in node.blocks:
            yield from zip(block.results, node.outputs)
    elif node.op == "loop":
        (body,) = node.blocks
        for sources in node.inputs, body.results:
            yield from zip(sources[1:], body.parameters[1:])
            yield from zip(sources[1:], node.outputs[1:])
