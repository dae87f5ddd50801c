"""The small language as text, in Python's syntax: for people to read, and as the cache's key."""

import collections
from collections.abc import Sequence

from tape.adjoint.ir import TRUE, Block, Buffers, Failure, Foreign, Function, Node, Slot, Var

_SYMBOLS = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//",
    "remainder": "%", "less": "<", "less_equal": "<=", "equal": "==", "not_equal": "!=",
    "bitwise_and": "&", "bitwise_or": "|",
}  # fmt: skip


def source(function: Function, name: str, with_lines: bool = True) -> str:
    printer = _Printer(with_lines)
    parameters = [f"{printer.name(p)}: {p.dtype}[{printer.name(n)}]" for p, n in function.inputs]
    parameters += map(printer.name, function.numbers)
    printer.block(function.body, 1)
    results = ", ".join(f"{printer.name(p)}[:{printer.name(n)}]" for p, n in function.results)
    lines = [f"def {name}({', '.join(parameters)}):", *printer.lines, f"    return {results}"]
    return "\n".join(lines)


class _Printer:
    def __init__(self, with_lines: bool) -> None:
        self.lines: list[str] = []
        self._with_lines, self._last_line = with_lines, ""
        self._names: dict[object, str] = {}
        self._counts = collections.Counter[str]()

    def name(self, x: Var) -> str:
        if x.constant is not None:
            return repr(x.constant) if x.dtype.char in "?ld" else f"{x.dtype}({x.constant!r})"
        return self._label(x, "a" if x.is_pointer else {"f": "x", "b": "c"}.get(x.dtype.kind, "i"))

    def block(self, block: Block, depth: int) -> None:
        for node in block.nodes:
            if self._with_lines and str(node.line) != self._last_line:
                self._last_line = str(node.line)
                self._write(depth, f"# {self._last_line!r}".replace("'", ""))
            if node.op == "if":
                for header, side in zip([f"if {self.name(node.inputs[0])}:", "else:"], node.blocks):
                    self._write(depth, header)
                    self.block(side, depth + 1)
                    self._assign(depth + 1, node.outputs, side.results)
                    if self.lines[-1].endswith(header):
                        self._write(depth + 1, "pass")
            elif node.op == "loop":
                self._loop(node, depth)
            else:
                targets = f"{self._list(node.outputs)} = " if node.outputs else ""
                self._write(depth, targets + self._expression(node))

    def _loop(self, node: Node, depth: int) -> None:
        (body,) = node.blocks
        (index, *carried), (goes_on, *following) = body.parameters, body.results
        self._names.update(zip(node.outputs[1:], map(self.name, carried)))
        self._names[node.outputs[0]] = f"turns({self.name(index)})"
        self._assign(depth, carried, node.inputs[1:])
        self._write(depth, f"for {self.name(index)} in range({self.name(node.inputs[0])}):")
        if node.attr:
            self._write(depth + 1, f"# {node.attr}")
        self.block(body, depth + 1)
        self._assign(depth + 1, carried, following)
        if goes_on is not TRUE:
            self._write(depth + 1, f"if not {self.name(goes_on)}: break")

    def _expression(self, node: Node) -> str:
        op, attr, xs = node.op, node.attr, [*map(self.name, node.inputs)]
        if op in _SYMBOLS:
            return f"{xs[0]} {_SYMBOLS[op]} {xs[1]}"
        if op == "load":
            return f"{xs[0]}[{xs[1]}]"
        if op in ("store", "accumulate"):
            return f"{xs[0]}[{xs[1]}] {'=' if op == 'store' else '+='} {xs[2]}"
        if op == "cast":
            return f"{node.outputs[0].dtype}({xs[0]})"
        if isinstance(attr, Buffers):
            xs[1:] = [f"besides=[{', '.join(xs[1:])}]"] if xs[1:] else []
            kind = "zeros" if attr.is_zeroed else "empty"
            return (
                f"{self._label(attr, 'buffers')}.{kind}({node.outputs[0].dtype}, {', '.join(xs)})"
            )
        if isinstance(attr, Slot):
            return f"{self._label(attr.stack, 'stack')}.{op}({xs[0] if xs else attr.dtype})"
        if isinstance(attr, Failure):
            return (
                f"assert {xs[0]}, {attr.kind.__name__}({', '.join([repr(attr.message), *xs[1:]])})"
            )
        if isinstance(attr, Foreign):
            xs += [str(x.dtype) for x in node.outputs]
            op = self._label(attr, "numba_with_objects" if attr.gives_objects else "numba")
        return f"{op}({', '.join(xs)})"

    def _label(self, thing: object, prefix: str) -> str:
        if thing not in self._names:
            self._names[thing] = f"{prefix}{self._counts[prefix]}"
            self._counts[prefix] += 1
        return self._names[thing]

    def _list(self, xs: Sequence[Var]) -> str:
        return ", ".join(map(self.name, xs))

    def _assign(self, depth: int, targets: Sequence[Var], values: Sequence[Var]) -> None:
        if targets:
            self._write(depth, f"{self._list(targets)} = {self._list(values)}")

    def _write(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)
