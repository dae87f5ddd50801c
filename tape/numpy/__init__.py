"""NumPy for tensors: `from tape import numpy as np` in place of `import numpy as np`.

New arrays are tensors, and lists of tensors count as arrays. The differentiable functions are those
that NumPy itself hands tensors over to, in `tape.ops.interop.numpy`. This package adds what NumPy
cannot hand over. Any other name is NumPy's own, and raises if it would lose a gradient.
"""

from tape.numpy import _creation, _polynomials, _random, _shortcuts, _vectorize  # noqa: F401
from tape.ops.interop.originals import fall_through as _fall_through

__getattr__, __dir__ = _fall_through(__name__)
