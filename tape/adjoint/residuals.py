"""Chooses what the forward sweep stores: the fewest values from which the reverse sweep can
cheaply compute all that it reads. That is a minimum cut of the block's data flow."""

import collections
from collections.abc import Callable, Hashable, Iterable

from tape.adjoint.ir import Block, Var

_SOURCE, _SINK = "forward sweep", "reverse sweep"
_UNCUT = 1 << 30


def choose(
    block: Block, needed: Iterable[Var], can_recompute: Callable[[Var], bool]
) -> tuple[list[Var], list[Var]]:
    """The block's own variables to store, and those from outside that are then needed."""
    index = block.parameters[:1]  # which a reversed loop knows

    def ancestors(starts: Iterable[Var], stops: set[Var]) -> list[Var]:
        seen, pending = dict[Var, None](), [*starts]
        while pending:
            if (x := pending.pop()) not in seen and x.block and x not in index:
                seen[x] = None
                if x.block is block and x.node and x not in stops and can_recompute(x):
                    pending += x.node.inputs
        return [*seen]

    needed = [*needed]
    own = [x for x in ancestors(needed, set()) if x.block is block]
    room: dict[Hashable, dict[Hashable, int]] = collections.defaultdict(dict)
    for x in own:
        room[x, "in"][x] = x.dtype.itemsize if not x.is_pointer else 8
        for source in x.node.inputs if x.node and can_recompute(x) else [_SOURCE]:
            room[source][x, "in"] = _UNCUT
    for x in needed:
        room[x][_SINK] = _UNCUT
    late = _side_of_sink(room)
    stored = [x for x in own if x in late and (x, "in") not in late]
    return stored, [x for x in ancestors(needed, set(stored)) if x.block is not block]


def _side_of_sink(room: dict[Hashable, dict[Hashable, int]]) -> set[Hashable]:
    """By augmenting paths, from the sink. So of equal cuts it finds the one with least to redo."""
    back: dict[Hashable, dict[Hashable, int]] = collections.defaultdict(dict)
    for a, targets in room.items():
        for b, capacity in targets.items():
            back[b][a] = capacity
    while True:
        parents: dict[Hashable, Hashable] = {_SINK: None}
        queue = collections.deque[Hashable]([_SINK])
        while queue and _SOURCE not in parents:
            a = queue.popleft()
            new = [b for b, capacity in back[a].items() if capacity and b not in parents]
            parents.update(dict.fromkeys(new, a))
            queue += new
        if _SOURCE not in parents:
            return set(parents)
        path: list[tuple[Hashable, Hashable]] = [(parents[_SOURCE], _SOURCE)]
        while (b := path[-1][0]) != _SINK:
            path.append((parents[b], b))
        flow = min(back[a][b] for a, b in path)
        for a, b in path:
            back[a][b] -= flow
            back[b][a] = back[b].get(a, 0) + flow
