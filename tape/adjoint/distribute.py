"""Takes dear functions, such as `exp`, out of loops that must run in order, into loops of their own
that vectorise."""

from collections.abc import Iterable

from tape.adjoint import build
from tape.adjoint.analysis import accumulator, is_pure, prune, used_in
from tape.adjoint.ir import IMPURE_OPS, Function, Node, Var, constant, is_counted
from tape.adjoint.transform import Copier

_AHEAD = 32  # turns whose values are computed at once, of which an early exit wastes some
_VECTORISED = frozenset(("exp", "expm1", "log", "log1p", "tanh", "sigmoid", "erf"))


def distribute(function: Function) -> Function:
    with build.new_function(function.line) as body:
        copier = _Distributor(function)
        copier.copy_block(function.body)
    return prune(Function(copier.inputs, copier.numbers, body, copier.results(), function.line))


def _is_ordered(loop: Node) -> bool:
    (body,) = loop.blocks
    places = range(1, len(body.parameters))
    has_recurrence = not all(accumulator(loop, place) for place in places)
    return has_recurrence or not is_counted(loop) or any(x.blocks for x in body.nodes)


def _leading_to(nodes: list[Node], ends: Iterable[Var]) -> list[Node]:
    wanted, found = set(ends), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.outputs):
            found.append(node)
            wanted.update(node.inputs)
    return found[::-1]


def _early(loop: Node) -> list[Node]:
    """The dear nodes that depend on nothing but the turn's number, and whose loads cannot fail."""
    (body,), found = loop.blocks, []
    known = {body.parameters[0]}
    for node in body.nodes:
        if node.op == "check" or any(x.op == "check" for each in node.blocks for x in each.walk()):
            break
        if is_pure(node) and all(x in known or x.block is not body for x in node.inputs):
            known.update(node.outputs)
            found += [node] * (node.op in _VECTORISED)
    return found


def _late(loop: Node) -> tuple[int, list[Node]]:
    """The place of a sum, and the nodes that serve it alone, if one of them is dear."""
    (body,) = loop.blocks
    for place in range(1, len(body.parameters)) if is_counted(loop) else ():
        if versions := accumulator(loop, place):
            needed = [x for node in body.nodes if node.op in IMPURE_OPS for x in node.inputs]
            needed += used_in(each for node in body.nodes for each in node.blocks)
            others = _leading_to(
                body.nodes, [*needed, *body.results[:place], *body.results[place + 1 :]]
            )
            own = _leading_to(body.nodes, [body.results[place]])
            late = [node for node in own if node not in others and node.op not in IMPURE_OPS]
            is_whole = versions - {body.parameters[place]} <= {node.outputs[0] for node in late}
            if is_whole and any(node.op in _VECTORISED for node in late):
                return place, late
    return 0, []


class _Distributor(Copier):
    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._ahead: dict[Node, tuple[Node, Var]] = {}  # for an early node, its loop and its buffer

    def copy(self, node: Node) -> None:
        if node in self._ahead:
            return self._fetch(node, *self._ahead[node])
        if node.op != "loop" or not _is_ordered(node):
            return super().copy(node)
        if early := _early(node):
            self._ahead |= {
                x: (node, build.allocate(constant(_AHEAD), x.outputs[0].dtype)) for x in early
            }
        place, late = _late(node) if not early else (0, [])
        return self._copy_in_two(node, place, late) if late else super().copy(node)

    def _fetch(self, node: Node, loop: Node, buffer: Var) -> None:
        (body,), count = loop.blocks, self[loop.inputs[0]]
        index, nodes = self[body.parameters[0]], _leading_to(body.nodes, node.outputs)

        def compute(offset: Var) -> None:
            new = {body.parameters[0]: build.add(index, offset)}
            for each in nodes:
                new.update(
                    zip(
                        each.outputs,
                        build.repeat(each, [new.get(x) or self[x] for x in each.inputs]),
                    )
                )
            build.store(buffer, offset, new[node.outputs[0]])

        place, turns = (
            build.both(index, _AHEAD - 1),
            build.minimum(build.subtract(count, index), _AHEAD),
        )
        build.branch(build.equal(place, 0), lambda: build.loop(turns, compute))
        self.new[node.outputs[0]] = build.load(buffer, place)

    def _copy_in_two(self, loop: Node, place: int, late: list[Node]) -> None:
        (old,), count = loop.blocks, self[loop.inputs[0]]
        index, total = old.parameters[0], old.parameters[place]
        made = {index, total, *[node.outputs[0] for node in late]}
        passed = dict.fromkeys(
            x for node in late for x in node.inputs if x.block is old and x not in made
        )
        buffers = {x: build.allocate(count, x.dtype) for x in passed}

        def first(*parameters: Var) -> list[Var]:
            self.bind(old.parameters, parameters)
            self.copy_block(old)
            for x, buffer in buffers.items():
                build.store(buffer, parameters[0], self[x])
            return [*map(self.__getitem__, old.results[1:])]

        def second(i: Var, so_far: Var) -> list[Var]:
            self.new |= {index: i, total: so_far} | {
                x: build.load(buffer, i) for x, buffer in buffers.items()
            }
            for node in late:
                self.copy(node)
            return [self[old.results[place]]]

        self.bind(
            loop.outputs,
            [
                build.maximum(count, 0),
                *build.loop(count, first, *map(self.__getitem__, loop.inputs[1:])),
            ],
        )
        (self.new[loop.outputs[place]],) = build.loop(count, second, self[loop.inputs[place]])
