"""Turns what users have into arrays that kernels can read, or refuses it by name."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ConversionError, DTypeError
from tape.core.spec import STRING, as_dtype
from tape.kernels.runtime.layout import Array

# NumPy would convert these, and lose what they mean.
_REFUSED = {
    "MaskedArray": ("a masked array", "Use .filled() or .compressed()."),
    "matrix": ("an np.matrix, whose * is a matrix product", "Use np.asarray."),
    "_spbase": ("a sparse array", "Use .toarray()."),
}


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
    if array.dtype.kind not in "biufc":
        problem = (
            f"a tensor holds numbers, bools or strings, not {type(x).__name__} of {array.dtype}"
        )
        is_objects = array.dtype.kind == "O" and array.ndim
        raise DTypeError(problem, "Use tape.asarray on its .tolist()." if is_objects else "")
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(as_dtype(array.dtype))
