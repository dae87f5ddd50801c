"""Writes a graph in Graphviz's DOT language."""

from collections.abc import Iterable, Mapping

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "", "\0": "", "&": "&amp;"})


def digraph(
    boxes: Mapping[int, str], ovals: Mapping[int, str], edges: Iterable[tuple[int, int]]
) -> str:
    """Nodes are numbered and labelled. A label stays text, whatever it holds."""
    lines = [
        f'  n{number} [shape={shape}, label="{label.translate(_ESCAPES)}"];'
        for shape, nodes in (("oval", ovals), ("box", boxes))
        for number, label in nodes.items()
    ]
    lines += [f"  n{tail} -> n{head};" for tail, head in edges]
    return "\n".join(["digraph {", '  node [fontname="Helvetica"];', *lines, "}\n"])
