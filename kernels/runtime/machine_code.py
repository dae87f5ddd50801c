"""Turns a Numba function into machine code. All use of Numba's private parts is in this file."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import llvmlite.binding as llvm
import numba
from numba import types
from numba.core import codegen, compiler

_State: TypeAlias = tuple[int, tuple[int, ...]]  # of a Mersenne Twister

_SIGNATURE = types.int64(types.int64, types.int64, types.int64)


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """Optimises once, and only the entry point: a third of the time of Numba's own three runs."""

    def _optimize_functions(self, module: Any) -> None:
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
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.state.library = _Library(self.state.targetctx.codegen(), "kernel")
        self.state.library.enable_object_caching()


def compile_kernel(function: Callable[[int, int, int], int], name: str) -> tuple[str, bytes]:
    """The symbol of the function's C entry point, and the object file that defines it."""
    function.__qualname__ = name
    options = {"error_model": "numpy", "pipeline_class": _Pipeline, "_nrt": False}
    compiled = numba.cfunc(_SIGNATURE, **options)(function)
    return compiled.native_name, compiled._library._get_compiled_object()


def generators() -> list[tuple[Callable[[], _State], Callable[[_State], None]]]:
    """How to read and how to set each generator that Numba's functions use in this thread."""

    from numba import _helperlib

    helpers: Any = _helperlib

    def read(address: int) -> _State:
        position, words = helpers.rnd_get_state(address)
        return position, tuple(words)

    def write(address: int, state: _State) -> None:
        helpers.rnd_set_state(address, (state[0], [*state[1]]))

    addresses = helpers.rnd_get_np_state_ptr(), helpers.rnd_get_py_state_ptr()
    return [(functools.partial(read, x), functools.partial(write, x)) for x in addresses]
