"""`TAPE_FUNCTION=check`: compares each replay with an eager call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tape.core import trees
from tape.core.errors import TraceError
from tape.core.tensor import Tensor
from tape.jit.path import Path


def check_against_eager(
    name: str, path: Path, inputs: Sequence[Tensor], eagerly: Callable[[], Any]
) -> Any:
    """Only the eager call changes variables, and its result is the one returned."""
    outputs = path.replay.outputs(path.replay.compute(*[x._data for x in inputs]))
    compiled, structure = trees.flatten(path.result(inputs, outputs))
    result = eagerly()
    leaves, expected = trees.flatten(result)
    advice = "It probably reads something that a trace cannot see, such as an object's attribute."
    if structure != expected:
        raise TraceError(f"{name} returns {structure} compiled, but {expected} eagerly", advice)
    pairs = {
        trees.leaf_name("result", structure, i): p for i, p in enumerate(zip(compiled, leaves))
    }
    for source, new in zip(path.assigned, outputs[path.result_count :]):
        label = getattr(inputs[source], "name", None) or f"number {source}"
        pairs[f"the new value of variable {label}"] = new, inputs[source]
    for what, (a, b) in pairs.items():
        if not _agree(a, b):
            raise TraceError(f"in {name}, {what} is {a!r} compiled, but {b!r} eagerly", advice)
    return result


def _agree(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor | np.ndarray | float):
        return not isinstance(a, int | str) or bool(a == b)
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype) != (b.shape, b.dtype) or a.dtype.kind not in "fc":
        return a.dtype == b.dtype and np.array_equal(a, b)
    tolerance = float(np.finfo(a.dtype).eps) ** 0.5  # half the digits, of the largest element
    scale = np.abs(b[np.isfinite(b)]).max(initial=np.finfo(a.dtype).eps)
    return np.allclose(a, b, tolerance, tolerance * scale, equal_nan=True)
