"""Takes back a program's writes to parts of its inputs, if it fails after making some."""

from collections.abc import Sequence

from tape.compiler.compile import Executable
from tape.compiler.graph import Builder, Graph, Nested, Node, Value, needed_for
from tape.compiler.resizing import resized
from tape.core.definition import Layouts
from tape.core.sizes import Sizes, estimate
from tape.core.user_ops import UserOp
from tape.kernels.runtime.layout import Array
from tape.ops.basic.casts import COPY
from tape.ops.basic.slicing import SET_SLICE, SLICE, index_of
from tape.ops.indexing.gathering import GATHER, SCATTER, SCATTER_ADD, checked_key

_BYTES_PER_NODE = 256  # that could be copied in the time of a launch


def can_undo(graph: Graph, chain: list[Node]) -> bool:
    """Whether it is safe, and cheaper than a copy, to find first which parts some nodes write."""
    if any(node.op not in (SET_SLICE, SCATTER, SCATTER_ADD) for node in chain):
        return False
    nodes = needed_for([x for node in chain for x in node.inputs[2:]], graph.nodes)
    is_pure = all(x.op.cacheable and not isinstance(x.op, UserOp | Nested) for x in nodes)
    work = sum(_BYTES_PER_NODE + sum(x.layout.nbytes for x in node.outputs) for node in nodes)
    is_cheap = estimate(work) <= estimate(chain[0].outputs[0].layout.nbytes)
    return is_pure and is_cheap and {*chain}.isdisjoint(nodes)


class Undo:
    """For an executable's patches. The parts are all read from the inputs as they first are, so
    to put them back is right however far the program got."""

    def __init__(self, executable: Executable, layouts: Layouts, sizes: Sizes) -> None:
        graph, builder = executable.graph, Builder()
        self._patches = [
            (executable.updates[output], node)
            for output, chain in executable.patched.items()
            for node in chain
        ]
        saved: list[Value] = []
        for source, node in self._patches:
            whole, indices = graph.inputs[source], node.inputs[2:]
            if node.op is SET_SLICE:
                saved += builder.emit(
                    COPY, builder.emit(SLICE, [whole], {"key": node.attrs["key"]}), {}
                )
            else:
                saved += (
                    *builder.emit(GATHER, [whole, *indices], {"axis": node.attrs["axis"]}),
                    *indices,
                )
        nodes = needed_for(saved, graph.nodes + builder.nodes)
        self.save = Executable(resized(Graph(graph.inputs, nodes, saved), sizes), layouts).run
        self._sizes = sizes

    def restore(self, arrays: Sequence[Array], saved: Array | tuple[Array, ...]) -> None:
        rest = iter(saved if isinstance(saved, tuple) else [saved])
        for source, node in self._patches:
            part, indices = next(rest), [next(rest) for _ in node.inputs[2:]]
            if node.op is SET_SLICE:
                arrays[source][index_of(self._sizes(node.attrs["key"]))] = part
            else:
                whole = arrays[source]
                whole[checked_key(whole.shape, indices, node.attrs["axis"])] = part
