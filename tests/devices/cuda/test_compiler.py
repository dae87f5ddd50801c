"""Each family of generated kernels compiles to PTX, and that to a cubin. It takes no GPU."""

import inspect
import re

import numpy as np
import pytest

pytest.importorskip("numba_cuda")

from numba import cuda
from numba.cuda.compiler import compile_cuda

import tape
from tape.core.definition import OPS
from tape.core.families import Elementwise
from tape.kernels.cuda import compiler, language, nests
from tape.kernels.cuda.source import SourceBuilder, spelling
from tape.kernels.plan.formula import FormulaBuilder
from tape.kernels.runtime import cache
from tape.kernels.runtime.layout import contiguous

AMPERE = 8, 0


def every_family(x, rows):
    def loss(x):
        image = x.reshape(1, 2, 3, 1)
        pooled = tape.nn.max_pool2d(tape.nn.conv2d(image, image[0, :1, :2, None]), 2)
        return (pooled.sum() + tape.nn.softmax(x)[rows].cumsum(0)).sum()

    with tape.device(x.device):
        tape.random.Generator(0).permutation(3)
    return tape.grad(loss)(x), tape.execute("FirstOccurrence", rows)


def test_each_family_compiles(simulator, monkeypatch):
    from tape.kernels.cuda import program

    written = {}
    monkeypatch.setattr(
        program,
        "write",
        lambda emit, *rest: written.setdefault((emit, *rest), language.write(emit, *rest)),
    )
    for op in OPS.values():
        op.plans.clear()
    every_family(tape.ones(6, "float32", device="cuda"), tape.asarray([1, 1], device="cuda"))
    longest = {
        emit: source for (emit, *_), source in sorted(written.items(), key=lambda x: len(x[1]))
    }
    kernels = {
        function
        for name, module in vars(tape.kernels.cuda).items()
        if inspect.ismodule(module)
        for function in vars(module).values()
        if inspect.isfunction(function)
        and [*inspect.signature(function).parameters][:2] == ["operands", "params"]
    }
    assert longest.keys() == kernels
    for source in longest.values():
        ptx = compiler.to_ptx(source, AMPERE)
        assert ".target sm_80" in ptx and "st.global" in ptx and ".local" not in ptx


def all_bodies(dtype):
    """The source of a kernel that computes each op that has a body for a dtype."""
    builder, outputs, like = FormulaBuilder(), [], contiguous((), np.dtype(dtype))
    x = [builder.input(like.dtype) for _ in range(3)]
    casts = [builder.cast(x[0], np.dtype(code)) for code in "?bHqQfd"]
    for op in OPS.values():
        if isinstance(op, Elementwise) and op.body not in (None, "cast"):
            inputs = (like,) * op.arity
            try:
                dtypes = op.typing(*inputs)
            except TypeError:
                continue
            if op.is_native(inputs, (contiguous((), dtypes[-1]),), {}) and dtypes[-2] == dtype:
                assert nests.has_body(op.body, tuple(dtypes)), op
                outputs.append(op.term(builder, x[: op.arity], dtypes))
    formula = builder.finish(*casts, *outputs)
    count = 3 + len(formula.outputs)
    return language.write(nests.pointwise, count, 2 + count, formula, 1), formula


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_every_body_compiles(dtype):
    ptx = compiler.to_ptx(all_bodies(dtype)[0], AMPERE)
    assert len(re.findall(r"st\.global", ptx)) >= 25


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_numba_gives_each_variable_the_type_that_the_simulator_does(dtype, monkeypatch):
    """The simulator follows NumPy's promotion, and a GPU follows Numba's."""
    declared, assign = {}, SourceBuilder.assign

    def noted(self, expression, kind):
        name = assign(self, expression, kind)
        declared[name.text] = spelling(kind).rstrip("_")
        return name

    formula = all_bodies(dtype)[1]
    count = 3 + len(formula.outputs)
    monkeypatch.setattr(SourceBuilder, "assign", noted)
    source = language.write.__wrapped__(nests.pointwise, count, 2 + count, formula, 1)
    function = compiler.define(source, compiler.DEVICE_NAMES)
    signature = (cuda.types.uint64,) * len(inspect.signature(function).parameters)
    inferred = compile_cuda(function, None, signature, cc=AMPERE).type_annotation.typemap
    assert {name: str(inferred[name]) for name in declared if name in inferred} == declared


def test_a_cubin_is_made_once(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDER", tmp_path)
    builder = FormulaBuilder()
    formula = builder.finish(builder.input(np.dtype("float32")))
    source = language.write(nests.pointwise, 2, 4, formula, 1)
    symbol, cubin = compiler.binary(source, AMPERE)
    assert cubin.startswith(b"\x7fELF") and symbol.encode() in cubin
    monkeypatch.setattr(compiler, "to_ptx", None)
    assert compiler.binary(source, AMPERE) == (symbol, cubin)
