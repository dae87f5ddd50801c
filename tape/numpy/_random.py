"""`default_rng`, whose generators can shuffle a tensor. What they draw is NumPy's own arrays,
because other libraries, which are handed generators, count on that."""

from typing import Any

import numpy as np

from tape.core.tensor import Tensor
from tape.ops.indexing.selecting import along, take
from tape.ops.interop.originals import call_original, stands_in


class Generator(np.random.Generator):
    def shuffle(self, x: Any, axis: int = 0) -> None:
        """NumPy's own would exchange a tensor's rows through views, and so lose some."""
        if isinstance(x, Tensor):
            x, axis = along("shuffle", x, axis)
            x[...] = take(x, self.permutation(x.shape[axis]), axis)
        else:
            super().shuffle(x, axis)


@stands_in(np.random.default_rng)
def default_rng(seed: Any = None) -> np.random.Generator:
    """NumPy's default generator, from a seed."""
    made: np.random.Generator = call_original(np.random.default_rng, "default_rng", [seed], {})
    return made if made is seed else Generator(made.bit_generator)
