"""The compiler's backend for a GPU. An op is part of a program, a call of CuPy, or the CPU's."""

import functools
from collections.abc import Sequence

import numpy as np

from tape.compiler.backend import Backend
from tape.compiler.compile import Executable
from tape.compiler.graph import graph_of
from tape.compiler.widening import WIDEN
from tape.core.definition import Attrs, Layouts, OpDef, Run
from tape.core.device import Compute, report_copy
from tape.core.execute import apply_all
from tape.core.families import Elementwise, Reduction, View
from tape.core.scope import ROOT, entered
from tape.core.spec import TensorSpec
from tape.core.tensor import wrap
from tape.devices.cuda import library
from tape.jit.calls import GraphOp
from tape.kernels.cuda import convolution, gather, nests, philox, pooling  # noqa: F401 (planners)
from tape.kernels.cuda.arrays import GpuArray, stays_on_host
from tape.kernels.cuda.gpu import Gpu
from tape.kernels.cuda.program import GpuProgram
from tape.kernels.plan.bfloat16 import is_bfloat16
from tape.kernels.runtime.layout import Array, Kind, Layout, contiguous, layout, layout_of
from tape.kernels.runtime.program import KernelFailure
from tape.ops.basic.casts import ASTYPE
from tape.ops.basic.reductions import ARGMAX, ARGMIN
from tape.ops.basic.shapes import CONCAT
from tape.ops.basic.slicing import ASSEMBLE, SET_SLICE
from tape.ops.indexing.checks import REQUIRE
from tape.ops.indexing.gathering import GATHER, GATHER_ADD, SCATTER, SCATTER_ADD
from tape.ops.linalg.products import MATMUL
from tape.ops.math.scans import CUMPROD, CUMSUM
from tape.ops.math.softmax import CHECK_LABELS
from tape.ops.nn.convolution import CONV, CONV_KERNEL, CONV_TRANSPOSE
from tape.ops.nn.lookups import FIRST_OCCURRENCE, LOOKUP
from tape.ops.nn.pooling import MAX_POOL, MAX_POOL_SPREAD, MAX_POOL_TAKE
from tape.ops.nn.sampling import CHECK_PARAMETERS, PERMUTATION, PHILOX
from tape.ops.nn.segments import SEGMENT_MAX

# Besides the families, the ops whose `lower` calls only planners that `kernels/cuda` registers.
_LOWERED = {
    *(CONCAT, ASSEMBLE, SET_SLICE, GATHER, SCATTER, SCATTER_ADD, CHECK_LABELS, CHECK_PARAMETERS),
    *(ARGMAX, ARGMIN, CUMSUM, CUMPROD, PHILOX, PERMUTATION, MATMUL, WIDEN),
    *(LOOKUP, FIRST_OCCURRENCE, SEGMENT_MAX, GATHER_ADD, REQUIRE),
    *(CONV, CONV_KERNEL, CONV_TRANSPOSE, MAX_POOL, MAX_POOL_SPREAD, MAX_POOL_TAKE),
}
_MAX_STRIDINGS = 32  # of one plan's inputs


class CudaBackend(Backend):
    """If it `replays`, its programs capture CUDA graphs."""

    fused_from = 1  # a launch costs microseconds, however small

    def __init__(self, gpu: Gpu, name: str, replays: bool = False) -> None:
        self.gpu, self._name, self._replays = gpu, name, replays

    def supports(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        if not (op in _LOWERED or isinstance(op, Elementwise | Reduction | View)):
            return False
        if op.widens(inputs) or not op.is_native(inputs, outputs, attrs):
            return False
        if isinstance(op, Elementwise):
            return nests.has_body(op.body, (*op.typing(*inputs, **attrs),))
        return True

    def program(self) -> GpuProgram:
        return GpuProgram(self.gpu, self._replays)

    def fallback(self, op: OpDef, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> Run:
        if op is ASTYPE and is_bfloat16(inputs[0].dtype) and outputs[0].dtype == np.float32:
            return self._compile(WIDEN, {}, inputs, outputs)
        on_cpu = self._on_cpu(op, inputs, attrs)
        if call := library.find(self.gpu, op, inputs, outputs, attrs):
            return lambda *arrays: call(*arrays) or on_cpu(*arrays)
        # As with operands, scalars are not worth a word.
        moved = [x for x in inputs + outputs if x.size > 1 and not stays_on_host(x.dtype)]

        def run(*arrays: GpuArray) -> object:
            if moved:
                problem = f"{op.label(attrs)} has no kernel for {[*inputs]} on {self._name}"
                advice = "Move its operands to the CPU first, as this context asks."
                report_copy(f"{problem}, so it copies to the CPU and back", advice)
            return on_cpu(*arrays)

        return run

    def constant(self, array: Array) -> GpuArray:
        return self.gpu.upload(array, keep_strides=True)

    def viewer(self, op: View, attrs: Attrs) -> Run:
        def view(x: GpuArray) -> GpuArray | None:
            """None if it takes a copy, which a compiled function has ruled out."""
            if not (place := op.restride(x.layout, attrs)):
                return None
            if stays_on_host(x.layout.dtype):
                return self.constant(op.viewer(**attrs)(x.memory))
            return x.view(*place)

        return view

    def prepare(
        self, op: OpDef, attrs: Attrs, inputs: Layouts, outputs: Sequence[TensorSpec] | None
    ) -> Compute:
        """One op, which is compiled when it meets its buffers, since only they have strides."""
        fresh = tuple([contiguous(x.shape, x.dtype) for x in outputs or ()])
        view = self.viewer(op, attrs) if isinstance(op, View) else None

        @functools.lru_cache(_MAX_STRIDINGS)
        def compiled(*actual: Layout) -> Run:
            pairs = zip(actual, inputs)
            layouts = [layout(x.shape, x.dtype, x.strides, _kind(y)) for x, y in pairs]
            return self._compile(op, attrs, tuple(layouts), fresh)

        def compute(buffers: Sequence[GpuArray]) -> Sequence[GpuArray]:
            if view and (result := view(*buffers)):
                return (result,)
            try:
                results = compiled(*[x.layout for x in buffers])(*buffers)
            except KernelFailure:  # the CPU says what is wrong
                results = self._on_cpu(op, inputs, attrs)(*buffers)
            return results if type(results) is tuple else (results,)

        return compute

    def _compile(self, op: OpDef, attrs: Attrs, inputs: Layouts, outputs: Layouts) -> Run:
        if op.expand or (outputs and op.widens(inputs)):  # the compiler makes several ops of it
            graph = graph_of(lambda *tensors: apply_all(op, tensors, attrs), inputs)
            backend = CudaBackend(self.gpu, self._name, replays=isinstance(op, GraphOp))
            return Executable(graph, inputs, backend=backend).run
        if not self.supports(op, inputs, outputs, attrs):
            return self.fallback(op, inputs, outputs, attrs)
        program = self.program()
        ins = [*map(program.input, inputs)]
        outs = [program.output(x.shape, x.dtype) for x in outputs]
        self.lower_op(program, op, ins, outs, attrs)
        return program.finish()

    def _on_cpu(self, op: OpDef, inputs: Layouts, attrs: Attrs) -> Run:
        def run(*buffers: GpuArray) -> object:
            arrays = [*map(self.gpu.download, buffers)]
            with entered(ROOT):
                layouts = [layout_of(array, _kind(x)) for array, x in zip(arrays, inputs)]
                results = apply_all(op, [*map(wrap, arrays, layouts)], attrs)
            made = tuple([self.gpu.upload(np.asarray(x._data, order="C")) for x in results])
            return made[0] if len(made) == 1 else made

        return run


def _kind(x: Layout) -> Kind:
    return Kind.WEAK if x.kind is Kind.WEAK else Kind.OWNED
