"""The op by which a compiled function turns bfloat16 into float32."""

import numpy as np

from tape.core.definition import Attrs, Layouts, OpDef
from tape.core.spec import TensorSpec
from tape.kernels.plan.bfloat16 import widen


class _Widen(OpDef):
    takes_bfloat16 = True

    def __reduce__(self) -> str:
        return "WIDEN"

    def is_native(self, inputs: Layouts, outputs: Layouts, attrs: Attrs) -> bool:
        return True


WIDEN = _Widen(
    "Widen",
    lambda x: TensorSpec(x.shape, np.float32),
    lambda x: x.astype(np.float32),
    widen,
    register=False,
)
