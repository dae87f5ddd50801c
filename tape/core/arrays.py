"""What a tensor holds: an array that kernels can read, or a placeholder for one."""

from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tape.core import bfloat16
from tape.core.errors import ConversionError, DTypeError
from tape.core.spec import STRING, as_dtype
from tape.kernels.runtime.layout import Array

# A `Tensor`, in the modules that `tensor.py` itself builds on, and which so cannot name the class.
Handle: TypeAlias = Any

# NumPy would convert these, and lose what they mean.
_REFUSED = {
    "MaskedArray": ("a masked array", "Use .filled() or .compressed()."),
    "matrix": ("an np.matrix, whose * is a matrix product", "Use np.asarray."),
    "_spbase": ("a sparse array", "Use .toarray()."),
}


class Placeholder:
    """Stands in a tensor for its array, which is traced, batched, on a device, or was not kept."""

    __slots__ = ()
    beneath: Handle | None = None  # the tensor that it stands for, outside a `vmap`

    def read(self) -> Array:
        """The array, for Python code that depends on it."""
        self.refuse()

    def refuse(self) -> NoReturn:
        """Raises, because an op met this value where it has no meaning."""
        raise NotImplementedError

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:  # see `Tensor._mask`
        raise DTypeError("a traced or batched tensor cannot be part of a masked array")


def as_array(x: Any, dtype: DTypeLike | None = None) -> Array:
    """Anything array-like as an aligned array. It may share the argument's memory."""
    if type(x) is not np.ndarray:
        for what, advice in filter(None, [_REFUSED.get(k.__name__) for k in type(x).__mro__]):
            raise DTypeError(f"a tensor cannot hold {what}", advice)
    try:
        array = np.asarray(x, dtype)
    except ConversionError:
        raise
    except (ValueError, TypeError, OverflowError) as error:
        raise DTypeError(f"this {type(x).__name__} is no array of numbers: {error}") from None
    if array.dtype.kind in "TU":
        return array.astype(STRING, copy=False)
    if array.dtype.kind not in "biufc" and array.dtype.name != bfloat16.NAME:
        problem = (
            f"a tensor holds numbers, bools or strings, not {type(x).__name__} of {array.dtype}"
        )
        is_objects = array.dtype.kind == "O" and array.ndim
        raise DTypeError(problem, "Use tape.asarray on its .tolist()." if is_objects else "")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(as_dtype(array.dtype))
