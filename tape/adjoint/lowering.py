"""From the small language to a kernel, by way of LLVM's own language.

The kernel's operands are the function's inputs and then its results. Its params are the addresses
of the pools of memory and of threads, the inputs' sizes, the numbers, and the addresses of its
foreign calls. In place of a task it may be given the address at which to report a failure: its
number, and then its details.
"""

import collections
import contextlib
import functools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from llvmlite import ir

from tape.adjoint.analysis import Memory, used_in
from tape.adjoint.ir import TASKS, TRUE, Block, Function, Independent, Node, Slot, Var, is_counted
from tape.kernels.codegen import bodies, exponential, memory, workspace
from tape.kernels.codegen.lanes import (
    Cell,
    Lanes,
    builder,
    call,
    constant,
    greatest,
    llvm_type,
    loop,
    select,
    when,
)
from tape.kernels.codegen.words import WORD, invoke, read, write
from tape.kernels.codegen.workspace import BYTES, HEADER, address_of
from tape.kernels.runtime import target, threads

POOL_WORDS = 8  # an arena, and stacks: a derivative of high order may have to do without some
_LOCAL_ELEMENTS = 64  # a buffer of a constant size up to this lives in registers, or on the C stack
_LARGEST = 1 << 56  # elements


def lower(function: Function, name: str, is_careful: bool) -> str:
    """Unless it `is_careful`, zero times infinity is NaN, which is faster. A kernel that ends with
    a NaN then hands its work to the careful one, whose address is its last param."""
    module = ir.Module()
    with _new_kernel(module, name) as (operands, params, report):
        calls = [node for node in function.body.walk() if node.op == "call"]
        sizes = [*[x.size for x in function.inputs], *function.numbers]
        pool, workers, *words, careful = memory.words(params, 3 + len(sizes) + len(calls))
        inputs = memory.words(operands, len(function.inputs) + len(function.results))
        outputs = inputs[len(function.inputs) :]
        lowering = _Lowering(function, function.body, is_careful, pool, report)
        lowering.workers, lowering.outputs = workers, outputs
        lowering.calls = {
            x: (word, Cell(constant(0))) for x, word in zip(calls, words[len(sizes) :])
        }
        lowering.values.update(zip(sizes, words))
        lowering.values.update(zip([x.pointer for x in function.inputs], map(_pointer, inputs)))
        lowering.block(function.body)
        lowering.deliver()
        status = lowering.close()
        with when(status.value < 0):
            status.value = invoke(careful, operands, params, report)
        builder().ret(status.value.value)
    return str(module)


@contextlib.contextmanager
def _new_kernel(module: ir.Module, name: str) -> Iterator[list[Lanes]]:
    kernel = ir.Function(module, ir.FunctionType(WORD, [WORD] * 3), name)
    set.add(kernel.attributes, '"prefer-vector-width"="512"')
    with workspace.defining(kernel):
        yield [Lanes(x, np.int64) for x in kernel.args]


def _pointer(address: Lanes) -> Lanes:
    return Lanes(builder().inttoptr(address.value, BYTES), np.uint64)


def _word(words: Lanes, place: int, like: Var) -> Lanes:
    if like.is_pointer:
        return _pointer(read(words, place))
    return memory.load(words + 8 * place, like.dtype)


def _width(x: Var | Slot) -> int:
    return 8 if x.is_pointer else x.dtype.itemsize


def _type_in_memory(x: Var | Slot) -> ir.Type:
    return BYTES if x.is_pointer else llvm_type(np.uint8 if x.dtype.kind == "b" else x.dtype)


class _Distinct(ir.MDValue):  # type: ignore[misc]
    """Metadata that has an identity, which llvmlite does not offer. A loop's begins with itself."""

    def __init__(self, *operands: ir.MDValue) -> None:
        module = builder().module
        super().__init__(module, operands, name=str(len(module.metadata)))

    def descr(self, parts: list[str]) -> None:
        names = [x.get_reference() for x in (self, *self.operands)] if self.operands else []
        parts.append(f"distinct !{{{', '.join(names)}}}\n")

    __eq__, __hash__ = object.__eq__, object.__hash__


class _Lowering:
    """Writes one LLVM function: the kernel, or the task that runs one turn of a parallel loop."""

    workers: Lanes  # the state of the thread pool

    def __init__(
        self, function: Function, top: Block, is_careful: bool, pool: Lanes, report: Lanes
    ) -> None:
        self.function, self.is_careful, self.pool, self.report = function, is_careful, pool, report
        self.region, nodes = Memory(function).region, [*top.walk()]
        self.numbers = {node: number for number, node in enumerate(function.body.walk())}
        self.values: dict[Var, Lanes] = {}
        self.outputs: list[Lanes] = []
        self.calls: dict[Node, tuple[Lanes, Cell]] = {}  # each one's address, and its boxes
        self.arena = workspace.Arena(pool)
        stacks = dict.fromkeys(x.attr.stack for x in nodes if isinstance(x.attr, Slot))
        cells = [pool + 8 * min(i, POOL_WORDS - 1) for i in range(1, len(stacks) + 1)]
        self.stacks = dict(zip(stacks, map(workspace.Stack, cells)))
        self.rings: dict[object, Lanes] = {}
        self.needs_headers = any(node.op == "size" for node in nodes)
        self.placed: dict[Var, Lanes] = {}  # the buffers that are made where the results go
        self.is_reserved = False  # whether the loop has made room for all its pushes
        self.group: _Distinct | None = None  # of the accesses of the independent loop that is open
        self.status, self.exit = Cell(constant(0)), builder().append_basic_block()
        self.tags: dict[object, ir.MDValue] = {}

    def deliver(self) -> None:
        """Writes the results, and makes the status negative if they need the careful kernel."""
        for (pointer, size), address in zip(self.function.results, self.outputs):
            if self.placed.get(pointer) is not address:
                nbytes = self[size] * pointer.dtype.itemsize
                self._bulk("memcpy", _pointer(address), self[pointer].value, nbytes)
        has_nan = Cell(constant(0))
        for (pointer, size), address in zip(self.function.results, self.outputs):
            if pointer.is_float and not self.is_careful:
                start = _pointer(address)
                with loop(0, self[size]) as i:
                    x = self._read(
                        self._element(start, i, like := Slot(None, pointer.dtype)), like, None
                    )
                    has_nan.value |= (x != x).astype(np.int64)
        self.status.value = -has_nan.value

    def close(self) -> Cell:
        builder().branch(self.exit)
        builder().position_at_end(self.exit)
        for _, boxes in self.calls.values():
            workspace.release(boxes.value)
        for stack in self.stacks.values():
            stack.close()
        self.arena.close()
        return self.status

    def __getitem__(self, x: Var) -> Lanes:
        return self.values[x] if x.constant is None else constant(x.constant, x.dtype)

    def block(self, block: Block) -> None:
        was_push = False
        for place, node in enumerate(block.nodes):
            if node.op == "push" and not was_push and not self.is_reserved:
                following = block.nodes[place:]
                end = next((i for i, x in enumerate(following) if x.op != "push"), len(following))
                self._reserve(following[:end], constant(1), node)
            was_push = node.op == "push"
            method = getattr(self, f"on_{node.op}", self.on_elementwise)
            self.values.update(
                zip(node.outputs, method(node, *map(self.__getitem__, node.inputs)) or ())
            )

    def fail_if(self, node: Node, condition: Lanes, details: Sequence[Lanes] = ()) -> None:
        with when(condition, likely=False):
            with when(self.report != 0):
                for word, value in enumerate([constant(self.numbers[node]), *details]):
                    write(self.report, word, value)
            self.status.value = constant(1)
            builder().branch(self.exit)

    def on_elementwise(self, node: Node, *xs: Lanes) -> list[Lanes]:
        if (
            node.op == "cast"
            and xs[0].is_float
            and node.outputs[0].dtype == np.int64
            and target.IS_X86
        ):
            suffix = {4: "sse.cvttss2si64", 8: "sse2.cvttsd2si64"}[xs[0].dtype.itemsize]
            packed = xs[0].spread(
                16 // xs[0].dtype.itemsize
            )  # as `bodies.cast`, in one instruction
            return [Lanes(call(f"llvm.x86.{suffix}", WORD, packed.value), np.int64)]
        if node.op == "cast":
            return [bodies.cast(xs[0], node.outputs[0].dtype)]
        if node.op == "chain" and not self.is_careful:
            return [xs[0] * xs[1]]
        if node.op in ("exp", "log") and not self.group:
            return [getattr(exponential, f"scalar_{node.op}")(*xs)]
        if node.op in ("stop", "depend"):
            return [xs[0]]
        if node.op == "sum" and xs[0].is_float:
            return [
                Lanes(
                    builder().fadd(xs[0].value, xs[1].value, flags=["reassoc", "nsz"]), xs[0].dtype
                )
            ]
        return [getattr(bodies, "add" if node.op == "sum" else node.op)(*xs)]

    def on_check(self, node: Node, condition: Lanes, *details: Lanes) -> None:
        self.fail_if(node, ~condition, details)

    def on_if(self, node: Node, condition: Lanes) -> list[Lanes]:
        ends = []
        with builder().if_else(condition.value) as arms:
            for arm, side in zip(arms, node.blocks):
                with arm:
                    self.block(side)
                    ends.append(([self[x] for x in side.results], builder().block))
        return self._joined(ends)

    def on_loop(self, node: Node, count: Lanes, *initial: Lanes) -> list[Lanes]:
        if node.attr == TASKS:
            return self._launch(node, count)
        (body,), was_reserved = node.blocks, self.is_reserved
        inner = [*body.walk()]
        self.is_reserved = is_counted(node) and not any(x.op == "loop" for x in inner)
        if self.is_reserved:
            self._reserve([x for x in inner if x.op == "push"], greatest(count, 0), node)
        is_flipped, popped = isinstance(node.attr, Independent) and node.attr.is_flipped, {}
        for stack, size in self._sizes(x for x in inner if x.op == "pop" and is_flipped).items():
            stack.move(greatest(count, 0) * -size)
            popped[stack] = stack.top.value, size
        start, turn, done = builder().block, *[builder().append_basic_block() for _ in range(2)]
        first = [constant(0), *initial]
        builder().cbranch((count > 0).value, turn, done)
        builder().position_at_end(turn)
        parameters = self._joined([(first, start)])
        self.values.update(zip(body.parameters, parameters))
        if is_flipped:
            self.values[body.parameters[0]] = count - 1 - parameters[0]
        for stack, (bottom, size) in popped.items():
            stack.top.value = bottom
            stack.move((parameters[0] + 1) * size)
        self.group = _Distinct() if isinstance(node.attr, Independent) else None
        self.block(body)
        index = Lanes(builder().add(parameters[0].value, WORD(1), flags=["nuw", "nsw"]), np.int64)
        last = [index, *[self[x] for x in body.results[1:]]]
        for parameter, x in zip(parameters, last):
            parameter.value.add_incoming(x.value, end := builder().block)
        goes_on = (
            index < count if body.results[0] is TRUE else (index < count) & self[body.results[0]]
        )
        latch = builder().cbranch(goes_on.value, turn, done)
        if self.group:
            promise = builder().module.add_metadata(["llvm.loop.parallel_accesses", self.group])
            latch.set_metadata("llvm.loop", _Distinct(promise))
        builder().position_at_end(done)
        self.is_reserved, self.group = was_reserved, None
        outputs = self._joined([(first, start), (last, end)])
        for stack, (bottom, _) in popped.items():
            stack.top.value = bottom
        return outputs

    def _launch(self, node: Node, count: Lanes) -> list[Lanes]:
        """Runs the turns on the pool, or here if that is busy or a failure is to be reported."""
        (body,), module = node.blocks, builder().module
        used, job = used_in([body]), memory.on_stack(8 * 3)
        words = memory.on_stack(8 * (1 + len(used)))
        write(words, 0, self.report)
        for word, x in enumerate(used, 1):
            memory.store(words + 8 * word, address_of(self[x].value) if x.is_pointer else self[x])
        with _new_kernel(module, module.get_unique_name("task")) as (given, pool, number):
            (task := builder().function).linkage = "internal"
            inner = _Lowering(self.function, body, self.is_careful, pool, read(given, 0))
            inner.tags, inner.values = self.tags, {body.parameters[0]: number}
            inner.values |= {x: _word(given, word, x) for word, x in enumerate(used, 1)}
            inner.block(body)
            builder().ret(inner.close().value.value)
        for word, value in enumerate([address_of(task), words, self.pool]):
            write(job, word, value)
        failed, distribute = Cell(constant(-1)), read(self.workers, threads.DISTRIBUTE)
        with when((distribute != 0) & (self.report == 0)):
            failed.value = invoke(distribute, self.workers, job, count)
        with when(failed.value < 0):
            failed.value = constant(0)
            with loop(0, count) as number, when(failed.value == 0):
                failed.value = invoke(address_of(task), words, self.pool, number)
        with when(failed.value != 0, likely=False):
            self.status.value = constant(1)
            builder().branch(self.exit)
        return [count]

    def _joined(self, ends: list[tuple[list[Lanes], ir.Block]]) -> list[Lanes]:
        joined = [Lanes(builder().phi(x.value.type), x.dtype) for x in ends[0][0]]
        for values, block in ends:
            for phi, x in zip(joined, values):
                phi.value.add_incoming(x.value, block)
        return joined

    def on_load(self, node: Node, pointer: Lanes, index: Lanes) -> list[Lanes]:
        like = Slot(None, node.inputs[0].dtype)
        return [self._read(self._element(pointer, index, like), like, self.region(node.inputs[0]))]

    def on_store(self, node: Node, pointer: Lanes, index: Lanes, x: Lanes) -> None:
        self._write(self._element(pointer, index, node.inputs[2]), x, self.region(node.inputs[0]))

    def on_accumulate(self, node: Node, pointer: Lanes, index: Lanes, x: Lanes) -> None:
        self.on_store(node, pointer, index, bodies.add(self.on_load(node, pointer, index)[0], x))

    def on_push(self, node: Node, x: Lanes) -> None:
        slot = node.attr
        assert isinstance(slot, Slot)
        place = self.stacks[slot.stack].move(_width(slot))
        self._write(builder().bitcast(place, _type_in_memory(slot).as_pointer()), x, slot.stack, 1)

    def on_pop(self, node: Node) -> list[Lanes]:
        slot = node.attr
        assert isinstance(slot, Slot)
        place = self.stacks[slot.stack].move(-_width(slot))
        place = builder().bitcast(place, _type_in_memory(slot).as_pointer())
        return [self._read(place, slot, slot.stack, 1)]

    def _sizes(self, nodes: Iterable[Node]) -> dict[workspace.Stack, int]:
        """How many bytes some pushes or pops move, on each stack."""
        sizes = collections.Counter[workspace.Stack]()
        for slot in (x.attr for x in nodes if isinstance(x.attr, Slot)):
            sizes[self.stacks[slot.stack]] += _width(slot)
        return sizes

    def _reserve(self, pushes: list[Node], times: Lanes, node: Node) -> None:
        for stack, size in self._sizes(pushes).items():
            self.fail_if(node, times > _LARGEST // size)
            stack.reserve(times * size, functools.partial(self.fail_if, node))

    def _element(self, pointer: Lanes, index: Lanes, like: Var | Slot) -> ir.Value:
        typed = builder().bitcast(pointer.value, _type_in_memory(like).as_pointer())
        return builder().gep(typed, [index.value], inbounds=True)

    def _read(self, place: ir.Value, like: Slot, region: object, align: int | None = None) -> Lanes:
        value = builder().load(place, align=align)
        self._describe(value, region)
        if like.is_pointer:
            return Lanes(value, np.uint64)
        return Lanes(value, np.uint8) != 0 if like.dtype.kind == "b" else Lanes(value, like.dtype)

    def _write(self, place: ir.Value, x: Lanes, region: object, align: int | None = None) -> None:
        x = x.astype(np.uint8) if x.dtype.kind == "b" else x
        self._describe(builder().store(x.value, place, align=align), region)

    def _describe(self, access: ir.Instruction, region: object) -> None:
        if region is not None:
            access.set_metadata("tbaa", self._tag(region))
        if self.group:
            access.set_metadata("llvm.access.group", self.group)

    def _tag(self, region: object) -> ir.MDValue:
        """Tells LLVM that regions never overlap, in the way that C's types do not."""
        if region not in self.tags:
            add = builder().module.add_metadata
            kind = add([f"region {len(self.tags)}", add(["regions"]), WORD(0)])
            self.tags[region] = add([kind, kind, WORD(0)])
        return self.tags[region]

    def on_allocate(self, node: Node, count: Lanes, *others: Lanes) -> list[Lanes]:
        (x,), size = node.outputs, node.inputs[0]
        self.fail_if(node, count > _LARGEST)
        nbytes = greatest(count, 0) * x.dtype.itemsize
        pairs = zip(self.function.results, self.outputs)
        output = next((address for result, address in pairs if result == (x, size)), None)
        is_small = size.constant is not None and 0 <= size.constant <= _LOCAL_ELEMENTS
        is_local = is_small and not others and not getattr(node.attr, "is_zeroed", False)
        if self.needs_headers or (x.block is not self.function.body and not is_local):
            address = self._from_ring(node, nbytes, [address_of(x.value) for x in others])
            write(address - HEADER, workspace.SIZE, count)
            return [_pointer(address)]
        if is_small:
            with builder().goto_entry_block():
                kind = ir.ArrayType(_type_in_memory(Slot(None, x.dtype)), int(size.constant or 1))
                pointer = Lanes(builder().bitcast(builder().alloca(kind), BYTES), np.uint64)
        elif output is not None:
            pointer, self.placed[x] = _pointer(output), output
        else:
            self.fail_if(node, (address := self.arena.take(nbytes)) == 0)
            pointer = _pointer(address)
        if getattr(node.attr, "is_zeroed", False):
            self._bulk("memset", pointer, ir.IntType(8)(0), nbytes)
        return [pointer]

    def _from_ring(self, node: Node, nbytes: Lanes, others: list[Lanes]) -> Lanes:
        """One of the allocation's own buffers. It has one more than there are others to avoid."""
        if node.attr not in self.rings:
            with builder().goto_entry_block():
                kind = ir.ArrayType(WORD, len(others) + 1)
                builder().store(kind(None), ring := builder().alloca(kind))
                self.rings[node.attr] = address_of(ring)
        cell = first = self.rings[node.attr]
        for word in range(1, len(others) + 1):
            is_taken = functools.reduce(bodies.add, [read(cell, 0) == x for x in others])
            cell = select(is_taken, first + 8 * word, cell)
        capacity = Cell(constant(-1))
        with when(read(cell, 0) != 0, likely=True):
            capacity.value = read(read(cell, 0) - HEADER, workspace.CAPACITY)
        with when(capacity.value < nbytes, likely=False):
            size = greatest(nbytes, 2 * capacity.value)
            self.fail_if(node, (address := self.arena.take(size)) == 0)
            write(cell, 0, address)
            if getattr(node.attr, "is_zeroed", False):
                self._bulk("memset", _pointer(address), ir.IntType(8)(0), size)
        return read(cell, 0)

    def on_clock(self, node: Node) -> list[Lanes]:
        return [Lanes(call("llvm.readcyclecounter", WORD), np.int64)]

    def on_size(self, node: Node, pointer: Lanes) -> list[Lanes]:
        return [read(address_of(pointer.value) - HEADER, workspace.SIZE)]

    def _bulk(self, name: str, destination: Lanes, source: ir.Value, nbytes: Lanes) -> None:
        kinds = [BYTES, WORD] if name == "memset" else [BYTES, BYTES, WORD]
        function = builder().module.declare_intrinsic(f"llvm.{name}", kinds)
        builder().call(function, [destination.value, source, nbytes.value, ir.IntType(1)(0)])

    def on_call(self, node: Node, *xs: Lanes) -> list[Lanes]:
        """The words are a list of boxes, to which the call may add, its inputs and its outputs."""
        address, boxes = self.calls[node]
        words = memory.on_stack(8 * (1 + len(xs) + len(node.outputs)))
        if not getattr(node.attr, "gives_objects", True):
            boxes.value = workspace.release(boxes.value)  # arrays, which have since been copied
        write(words, 0, boxes.value)
        for word, (x, like) in enumerate(zip(xs, node.inputs), 1):
            memory.store(words + 8 * word, address_of(x.value) if like.is_pointer else x)
        status = invoke(address, words)
        boxes.value = read(words, 0)
        self.fail_if(node, status != 0)
        return [_word(words, i, y) for i, y in enumerate(node.outputs, 1 + len(xs))]
