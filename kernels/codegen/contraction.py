"""The loops of a contraction. `kernels/plan/contraction.py` lays out the params.

This kernel walks the axes, and notes in tables where each row of a band and each run of terms
lies. Those of `panels.py` multiply from the tables, and know nothing of the axes.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tape.kernels.codegen.blocks import Matrix, call_kernel
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    constant,
    greatest,
    kernel,
    least,
    loop,
    select,
    when,
)
from tape.kernels.codegen.memory import on_stack, store, word, words
from tape.kernels.codegen.packing import pack
from tape.kernels.codegen.panels import RUN_BYTES, Panel
from tape.kernels.plan.contraction import BAND, DEPTH, PANEL_BYTES, RANK, Axis, Tiling

_AT_ONCE = 16  # how many rows are noted by one store: no fewer than a tile has
_PANEL_SLACK = 16 * 4 * 64  # a packer may finish a square of vectors past the last row


def blocked() -> Callable[..., int]:
    """A contraction by tiles. A panel of `b` waits in the cache while a band of rows crosses it."""

    @kernel
    def multiply(operands: Lanes, params: Lanes, task: Lanes) -> None:
        a, b, out = words(operands, 3)
        plan = Tiling(*words(params, len(Tiling._fields)))
        table = params + 8 * len(plan)
        axes: list[Any] = [Axis._make(words(table + 32 * i, 4)) for i in range(2 + 2 * RANK)]
        (groups, n), m, k = axes[:2], axes[2:-RANK], axes[-RANK:]
        first, last, top, bottom, left, right = words(table + 32 * len(axes) + 48 * task, 6)
        a_rows, out_rows = (on_stack(8 * (BAND + _AT_ONCE)) for _ in range(2))
        runs, space = on_stack(RUN_BYTES * DEPTH), on_stack(PANEL_BYTES + _PANEL_SLACK)
        packs, per_group = plan.packer != 0, (n.size - 1) // plan.panel_width + 1
        b_step = select(packs, plan.panel_width * plan.itemsize, k[-1].b)

        with loop(first, last) as part, loop(top, bottom, plan.band) as row:
            rows = least(bottom - row, plan.band)
            _note_rows(m, row, rows, a_rows, out_rows)
            start = part * plan.part_terms
            stop = least(start + plan.part_terms, k[0].size * k[1].size * k[2].size)
            with loop(start, greatest(stop, start + 1), plan.depth) as term:
                end = _note_runs(k, term, least(stop - term, plan.depth), runs, packs, b_step)
                with loop(left, right) as index:
                    group, column = index // per_group, index % per_group * plan.panel_width
                    source = b + group * groups.b + column * n.b
                    columns = least(n.size - column, plan.panel_width)
                    with when(packs), loop(runs, end, RUN_BYTES) as run:
                        count, _, packed, at = words(run, 4)
                        panels = Matrix(space + packed, b_step, b_step)
                        terms = Matrix(source + at, k[-1].b, n.b)
                        pack(plan.packer, terms, count, columns, panels, plan.panel_width)
                    starts = (
                        a + group * groups.a + column * n.a,
                        select(packs, space, source),
                        out + part * plan.part_stride + group * groups.out + column * plan.itemsize,
                    )
                    tables = a_rows, out_rows, rows, runs, end
                    panel = Panel(*starts, *tables, k[-1].a, b_step, n.b, columns, term > start)
                    call_kernel(plan.tiles, *panel)

    return multiply


@contextlib.contextmanager
def _lines(axes: Sequence[Any], start: Lanes, count: Lanes) -> Iterator[tuple[Lanes, Any]]:
    """Loops over `count` points of the axes, a stretch of the last axis at a time.

    Gives how many points came before, and an `Axis` of the stretch's length and first offsets.
    """
    outer, middle, inner = axes
    with when(count > 0):
        line, before = start // inner.size, start % inner.size
        i, j = Cell(line // middle.size), Cell(line % middle.size)
        with loop(-before, count, inner.size) as place:
            done = greatest(place, 0)
            index = i.value, j.value, done - place
            offsets = [
                index[0] * far + index[1] * mid + index[2] * near
                for far, mid, near in zip(outer[1:], middle[1:], inner[1:])
            ]
            yield done, Axis._make([least(place + inner.size, count) - done, *offsets])
            carries = j.value + 1 == middle.size
            i.value, j.value = (
                select(carries, i.value + 1, i.value),
                select(carries, 0, j.value + 1),
            )


def _note_rows(m: Sequence[Any], top: Lanes, rows: Lanes, a_rows: Lanes, out_rows: Lanes) -> None:
    with _lines(m, top, rows) as (done, line), loop(0, line.size, _AT_ONCE) as i:
        index = i + constant(range(_AT_ONCE))
        store(a_rows + 8 * (done + i), line.a + index * m[-1].a)
        store(out_rows + 8 * (done + i), line.out + index * m[-1].out)
    for table in a_rows, out_rows:
        store(table + 8 * rows, word(table, rows - 1).spread(_AT_ONCE))


def _note_runs(
    k: Sequence[object], start: Lanes, count: Lanes, runs: Lanes, packs: Lanes, b_step: Lanes
) -> Lanes:
    """Fills the table of runs, and gives its end."""
    end = Cell(runs)
    with _lines(k, start, count) as (done, line):
        for i, entry in enumerate(
            [line.size, line.a, select(packs, done * b_step, line.b), line.b]
        ):
            store(end.value + 8 * i, entry)
        end.value += RUN_BYTES
    return end.value
