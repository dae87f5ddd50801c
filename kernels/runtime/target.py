"""The processor that kernels are compiled for: the host, unless Numba's settings say otherwise."""

import os
import re

import llvmlite.binding as llvm

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE: str = llvm.get_process_triple()
CPU: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
FEATURES: str = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU == "generic" else llvm.get_host_cpu_features().flatten()
)
if os.environ.get("NUMBA_ENABLE_AVX") == "0" and "NUMBA_CPU_FEATURES" not in os.environ:
    FEATURES = re.sub(r"\+(?=avx|fma|f16c|vaes|vpclmul|xop)", "-", FEATURES)


def has(feature: str) -> bool:
    """Whether the target has an LLVM feature, such as "avx2"."""
    return f"+{feature}" in FEATURES.split(",")


IS_X86 = TRIPLE.startswith("x86_64")
HAS_FMA = has("fma") or not IS_X86
VECTOR_BYTES = 64 if has("avx512f") else 32 if has("avx") else 16
VECTOR_REGISTERS = 16 if IS_X86 and not has("avx512f") else 32
