"""NumPy's products."""

import numpy as np

from tape.ops.indexing.diagonals import diagonal, trace
from tape.ops.interop.numpy.signatures import overrides
from tape.ops.interop.protocols import implements
from tape.ops.linalg.contractions import (
    cross,
    dot,
    inner,
    kron,
    matvec,
    outer,
    tensordot,
    vdot,
    vecdot,
    vecmat,
)
from tape.ops.linalg.einsum import einsum

for _function in cross, diagonal, dot, einsum, inner, kron, outer, tensordot, trace, vdot:
    overrides(getattr(np, _function.__name__))(_function)

for _ufunc in matvec, vecdot, vecmat:
    implements(getattr(np, _ufunc.__name__))(_ufunc)
