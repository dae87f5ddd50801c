"""bfloat16, which is the upper half of a float32. Kernels move it as uint16."""

import numpy as np

from tape.kernels.plan import loops
from tape.kernels.plan.formula import FormulaBuilder, Term
from tape.kernels.runtime.layout import DType, layout
from tape.kernels.runtime.program import Program, Ref

_HALF, _WORD = np.dtype(np.uint16), np.dtype(np.uint32)


def is_bfloat16(dtype: DType) -> bool:
    """NumPy gives the kind "V" to a dtype from another package, and tensors hold no other."""
    return dtype.kind == "V"


def as_bits(x: Ref) -> Ref:
    """The same memory, as unsigned integers."""
    dtype = np.dtype(f"u{x.layout.dtype.itemsize}")
    return x._replace(layout=layout(x.layout.shape, dtype, x.layout.strides))


def widen(program: Program, x: Ref, out: Ref) -> None:
    """Writes bfloat16 values to a float32 array."""
    builder = FormulaBuilder()
    bits = builder.cast(builder.input(_HALF), _WORD)
    shift = builder.add(Term("constant", _WORD, value=16))
    formula = builder.finish(builder.add(Term("left_shift", _WORD, (bits, shift))))
    loops.run_formula(program, formula, out.layout.shape, [as_bits(x)], [as_bits(out)])
