"""Runs a loop function on tensors: one op, and then its writes to the caller's arguments."""

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tape.adjoint import build
from tape.adjoint.arguments import Arguments
from tape.adjoint.frontend import values
from tape.adjoint.frontend.program import Compiled, Signature, translate
from tape.adjoint.ir import IMPURE_OPS, INT, Foreign, Var, constant
from tape.adjoint.kernel import LoopOp, spec_of
from tape.core.errors import ConversionError
from tape.core.execute import apply_all
from tape.core.scope import local
from tape.core.tensor import Tensor, from_array
from tape.kernels.runtime import threads
from tape.kernels.runtime.layout import Layout, contiguous


class Specialization:
    """A function, translated for one kind of call."""

    def __init__(self, dispatcher: Compiled, signature: Signature, checkpoints: bool) -> None:
        self._translate = functools.partial(translate, dispatcher, signature, checkpoints)
        self.translation = translation = self._translate()
        nodes = translation.function.body.walk()
        draws = any(isinstance(x.attr, Foreign) and x.attr.has_effects for x in nodes)
        self.op = LoopOp(dispatcher.py_func.__name__, translation.function, draws)
        self._captured = [*map(from_array, translation.captured)]
        self._known_specs = functools.lru_cache(256)(self._specs_from_numbers)

    def run(
        self, sources: Sequence[object], tensors: list[Tensor], numbers: tuple[int, ...]
    ) -> object:
        inputs = tensors + self._captured
        op, specs = self.op, self._known_specs(numbers) or self._specs_from_data(inputs, numbers)
        count, written = len(specs), self.translation.written
        if wanted := self._wanted(inputs, specs):
            op = op.derived("together", wanted, (0,))
            specs += tuple([spec_of(inputs[place]) for place in wanted])
        outputs = apply_all(op, inputs, {"numbers": numbers, "specs": specs})[:count]
        if written:
            _write_back([sources[place] for place in written], outputs[count - len(written) :])
        return _filled(self.translation.result, iter(outputs))

    def _wanted(self, inputs: Sequence[Tensor], specs: Sequence[Layout]) -> tuple[int, ...]:
        """The inputs by which a lone scalar is about to be differentiated. For any other result,
        this only makes sure that nothing stands in the way of that."""
        tapes = [*local.scope.all_tapes()]
        wanted = tuple([i for i, x in enumerate(inputs) if any(tape.tracks(x) for tape in tapes)])
        if len(specs) == 1 and not specs[0].shape and specs[0].dtype.kind == "f":
            return wanted
        if wanted:
            self.op.require_rules(wanted, tuple(range(len(specs))))
        return ()

    def _specs_from_numbers(self, numbers: tuple[int, ...]) -> tuple[Layout, ...] | None:
        function = self.translation.function
        known = dict(zip(function.numbers, map(constant, numbers)))

        def value(x: Var) -> Var:
            if x.constant is None and x not in known:
                if not x.node or x.node.op in IMPURE_OPS:
                    raise LookupError
                known[x] = build.repeat(x.node, [*map(value, x.node.inputs)])[0]
            return known.get(x, x)

        try:
            with build.new_function(function.line):
                shapes = [
                    [max(int(value(n).constant or 0), 0) for n in shape]
                    for shape, _ in self.translation.outputs
                ]
        except LookupError:
            return None
        return tuple(
            [contiguous((*shape,), x[1]) for shape, x in zip(shapes, self.translation.outputs)]
        )

    @functools.cached_property
    def _shapes_op(self) -> LoopOp:
        return LoopOp(
            self.op.name, self._translate(shapes_only=True).function, self.op.draws, peeks=True
        )

    def _specs_from_data(
        self, inputs: Sequence[Tensor], numbers: tuple[int, ...]
    ) -> tuple[Layout, ...]:
        if not (outputs := self.translation.outputs):
            return ()
        attrs = {
            "numbers": numbers,
            "specs": (contiguous((sum(len(x[0]) for x in outputs),), INT),),
        }
        sizes = iter(apply_all(self._shapes_op, inputs, attrs)[0]._read().tolist())
        return tuple(
            [contiguous((*[next(sizes) for _ in shape],), dtype) for shape, dtype in outputs]
        )


def _write_back(targets: Sequence[object], new: Sequence[Tensor]) -> None:
    """What can fail comes first."""
    try:
        given = [
            x if isinstance(target, Tensor) else np.asarray(x) for target, x in zip(targets, new)
        ]
    except ConversionError:
        problem = "the function writes to an ndarray or a list, which cannot hold a gradient"
        raise ConversionError(
            problem, "Pass a tensor there, such as one from tape.zeros."
        ) from None
    for target, x in zip(targets, given):
        target[:] = x.tolist() if isinstance(target, list) else x  # type: ignore[index]


def _filled(outline: object, outputs: Iterator[Tensor]) -> object:
    if isinstance(outline, tuple):
        return values.retupled(outline, [_filled(item, outputs) for item in outline])
    return None if outline is None else next(outputs)


class Specializations:
    def __init__(self, dispatcher: Compiled, checkpoints: bool) -> None:
        self._find = functools.lru_cache(256)(
            lambda x, threads: Specialization(dispatcher, x, checkpoints)
        )
        self._quick: dict[object, tuple[Specialization, tuple[int, ...]]] = {}

    def find(self, named: Mapping[str, object]) -> tuple[Specialization, Arguments]:
        found = self._find((arguments := Arguments(named)).signature, threads.count)
        if any([*map(arguments.overlap, found.translation.written)]):
            found = self._find(
                (arguments := Arguments(named, shares_roots=True)).signature, threads.count
            )
        return found, arguments

    def call(self, named: Mapping[str, object]) -> object:
        """A call of unrelated tensors alone is known by their layouts."""
        tensors = [x for x in named.values() if isinstance(x, Tensor) and not x._aliases]
        key = (
            (threads.count, *[x._layout for x in tensors])
            if len({*map(id, tensors)}) == len(named)
            else None
        )
        if known := self._quick.get(key):
            return known[0].run(tensors, tensors, known[1])
        found, arguments = self.find(named)
        if key and len(self._quick) < 256:
            self._quick[key] = found, (*arguments.numbers,)
        return found.run(arguments.sources, arguments.tensors, (*arguments.numbers,))
