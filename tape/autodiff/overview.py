"""Shows a tape: as a drawing, and as a table of the memory that it holds."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from tape.autodiff.checkpoints import held
from tape.core.dot import digraph
from tape.core.location import locate
from tape.core.recording import DROPPED, VARIABLES, Record, label
from tape.gradients.custom import passed_through
from tape.kernels.runtime.layout import Array, Kind


def to_dot(records: Sequence[Record]) -> str:
    """A box for each op, and an oval for each array that comes from elsewhere."""
    boxes: dict[int, str] = {}
    ovals: dict[int, str] = {}
    edges, nodes = [], {}
    for record in records:
        template, ids, _, site = record
        plan, box = template.plan, len(boxes) + len(ovals)
        results = ", ".join(map(repr, plan.outputs))
        boxes[box] = f"{label(record)}\n{results}\n{locate(site)}"
        boxes[box] += "" if True in template.continues else "\nno gradient"
        for id, x, tracked in [*zip(ids, plan.inputs, template.tracked)][
            passed_through(record[0].plan) :
        ]:
            if id not in nodes and x.kind is not Kind.WEAK:
                nodes[id] = len(boxes) + len(ovals)
                ovals[nodes[id]] = f"{_origin(id, tracked)}\n{x!r}"
            if id in nodes:
                edges.append((nodes[id], box))
        nodes.update(dict.fromkeys(ids[len(plan.inputs) :], box))
    return digraph(boxes, ovals, edges)


def _origin(id: int, tracked: bool) -> str:
    if id < 0:
        return getattr(VARIABLES.get(id), "name", None) or "variable"
    return "watched" if tracked else "constant"


def summary(records: Sequence[Record]) -> str:
    """A row for each op and line, the heaviest first. Memory that several records share counts
    for the first of them, and a view counts as the whole array that it keeps alive."""
    calls: Counter[tuple[str, str]] = Counter()
    kept: Counter[tuple[str, str]] = Counter()
    seen = {id(DROPPED)}
    for record in records:
        key = label(record), str(locate(record[3]))
        calls[key] += 1
        for array in [_owner(x) for x in held(record[2]) if isinstance(x, np.ndarray)]:
            kept[key] += 0 if id(array) in seen else array.nbytes
            seen.add(id(array))
    rows = [(*key, calls[key], kept[key]) for key in sorted(calls, key=lambda key: -kept[key])]
    rows.append(("total", "", calls.total(), kept.total()))
    table = [("op", "line", "calls", "bytes kept")]
    table += [(name, line, f"{count:,}", f"{size:,}") for name, line, count, size in rows]
    widths = [max(map(len, column)) for column in zip(*table)]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, "<<>>", widths))
        for row in table
    )


def _owner(array: Array) -> Array:
    return _owner(array.base) if isinstance(array.base, np.ndarray) else array
