"""Compiles kernels of every family for another machine, and prints the functions that they call.

python -m tests.kernels.cross_compile TRIPLE CPU
"""

import importlib
import json
import os
import sys

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

TRIPLE, CPU = sys.argv[1:]
llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()
llvm.get_process_triple = lambda: TRIPLE  # so that the kernels are planned for that machine too
os.environ["NUMBA_CPU_NAME"] = CPU
os.environ["NUMBA_CPU_FEATURES"] = "+avx,+avx2,+fma" if TRIPLE.startswith("x86") else "+neon"

import tape  # noqa: E402
from tape import nn  # noqa: E402
from tape.core.definition import OPS  # noqa: E402
from tape.core.families import Elementwise  # noqa: E402
from tape.kernels.codegen.lanes import Lanes, building, constant  # noqa: E402
from tape.kernels.runtime import cache, target  # noqa: E402
from tape.scipy import sparse  # noqa: E402

MACHINE = llvm.Target.from_triple(TRIPLE).create_target_machine(CPU, target.FEATURES, opt=1)
factories, called, addresses = set(), set(), {}


def compile_only(factory, *settings):
    """In place of `cache.load`. Nothing may run what it gives."""
    if (factory, settings) in addresses:
        return addresses[factory, settings]
    family, name = factory.split(".")
    make = getattr(importlib.import_module(f"tape.kernels.codegen.{family}"), name)
    module, word = ir.Module(), ir.IntType(64)
    module.triple, module.data_layout = TRIPLE, str(MACHINE.target_data)
    function = ir.Function(module, ir.FunctionType(word, [word] * 3), "kernel")
    with building(builder := ir.IRBuilder(function.append_basic_block())):
        result = make(*settings).emit(*[Lanes(x, np.int64) for x in function.args])
        builder.ret((constant(0) if result is None else result.astype(np.int64)).value)
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    assert MACHINE.emit_object(parsed)
    factories.add(factory)
    called.update(x.name for x in parsed.functions if x.is_declaration and "llvm." not in x.name)
    address = addresses[factory, settings] = len(addresses) + 1
    cache.origins[address] = factory, settings
    return address


def every_body(x):
    ops = [
        op for op in OPS.values() if isinstance(op, Elementwise) and op.body not in (None, "cast")
    ]
    results = []
    for op in ops:
        try:
            results.append(tape.execute(op.name, *[x] * op.arity))
        except (tape.DTypeError, tape.ArgumentError):
            continue
    return results


def program(kernel, images, labels, rng):
    images = images + rng.standard_normal(images.shape, images.dtype)
    y = nn.max_pool2d(nn.conv2d(images, kernel), 2) + nn.avg_pool2d(nn.conv2d(images, kernel), 2)
    y = y.reshape(len(y), -1)
    y = tape.cumulative_sum(y @ y.T, axis=1) + (y @ y[0]) + y[labels].argmax()
    y = tape.linalg.solve(y[:3, :3] @ y[:3, :3], y[:3]) + tape.linalg.cholesky(y[:3, :3]).sum()
    y = sparse.csr_array((y[0, :2], ([0, 2], [1, 2])), shape=(3, 3)) @ y
    y = tape.scan(lambda c, row: (tape.tanh(c + row), None), y[0], y)[0]
    y = tape.fori_loop(0, 3, lambda i, y: tape.cond(y[i] > 0, tape.sin, tape.cos, y), y)
    return nn.cross_entropy(y + y[:, None], labels)


tape.set_num_threads(1)
generator = tape.random.Generator(0)
cache.load = compile_only
for name in "pool.worker", "pool.distributor", "guard.same_bytes", "repeats.first_occurrences":
    compile_only(name)
for dtype in np.float32, np.float64, np.int32:
    tape.function(every_body).graph(np.zeros(512, dtype))
arrays = (
    np.zeros((3, 3, 2, 8), np.float32),
    np.zeros((40, 10, 10, 2), np.float32),
    np.zeros(40, int),
)
tape.function(tape.value_and_grad(program)).graph(*arrays, generator)
print(json.dumps({"factories": sorted(factories), "called": sorted(called)}))
