"""Turns a Numba function into machine code. All use of Numba's private parts is in this file."""

import ctypes
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import _helperlib, types
from numba.core import codegen, compiler

from tape.kernels.runtime import target
from tape.kernels.runtime.layout import Array

_GENERATOR_BYTES = 2512  # a position, 624 words, a flag and a float
_helpers: Any = _helperlib
_SIGNATURE = types.int64(types.int64, types.int64, types.int64)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimises once, and only the entry point: a third of the time of Numba's own three runs."""

    def _optimize_functions(self, module: object) -> None:
        pass

    def _optimize_final_module(self) -> None:
        module = self._final_module
        for function in module.functions:
            if not function.is_declaration and not function.name.startswith("cfunc."):
                function.linkage = "internal"
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        # A kernel that gains by vectors or by unrolling is written that way.
        tuning.loop_unrolling = tuning.loop_vectorization = tuning.slp_vectorization = False
        passes = llvm.create_pass_builder(self._codegen._tm, tuning)
        passes.getModulePassManager().run(module, passes)


class _Pipeline(compiler.Compiler):  # type: ignore[misc]
    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self.state.library = _Library(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


def compile_kernel(function: Callable[[int, int, int], int], name: str) -> tuple[str, bytes]:
    """The symbol of the function's C entry point, and the object file that defines it."""
    function.__qualname__ = name
    options = {"error_model": "numpy", "pipeline_class": _Pipeline, "_nrt": False}
    compiled = numba.cfunc(_SIGNATURE, **options)(function)
    return compiled.native_name, compiled._library._get_compiled_object()


def compile_module(text: str) -> bytes:
    """The object file of an LLVM module. Its loops are left to LLVM to vectorise."""
    module = llvm.parse_assembly(text)
    machine = llvm.Target.from_triple(target.TRIPLE).create_target_machine(
        target.CPU, target.FEATURES, opt=2, reloc="pic", codemodel="small", jit=True
    )
    module.triple, module.data_layout = target.TRIPLE, str(machine.target_data)
    module.verify()
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization, tuning.loop_unrolling, tuning.slp_vectorization = True, False, False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def generator_states() -> Array:
    """A row of bytes for each generator that Numba's functions use in this thread."""
    return np.stack(_generators())


def set_generator_states(states: Array) -> None:
    for memory, state in zip(_generators(), states):
        memory[:] = state


def _generators() -> list[Array]:
    """Their memory itself, since Numba's `rnd_get_state` leaves out the spare normal draw."""
    addresses = _helpers.rnd_get_np_state_ptr(), _helpers.rnd_get_py_state_ptr()
    memory = ctypes.c_uint8 * _GENERATOR_BYTES
    return [np.ctypeslib.as_array(memory.from_address(x)) for x in addresses]
