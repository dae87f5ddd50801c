"""`vectorize`, as a loop in Python whose results may be tensors."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tape.core.errors import ArgumentError, ShapeError
from tape.core.tensor import Tensor
from tape.ops.basic.casts import asarray
from tape.ops.interop.originals import as_tensors, is_followed, stands_in
from tape.ops.interop.protocols import holds_tensor


@stands_in(np.vectorize)
class vectorize:
    """Calls a function on each element of its broadcast arguments, or on each part that a
    `signature` names. Without `otypes`, all the results decide the dtype, not just the first."""

    def __init__(
        self,
        pyfunc: Callable[..., object] | None = None,
        otypes: str | Sequence[DTypeLike] | None = None,
        doc: str | None = None,
        excluded: Collection[int | str] | None = None,
        cache: bool = False,
        signature: str | None = None,
    ) -> None:
        np.vectorize(pyfunc or print, otypes, signature=signature)  # which checks them
        self.pyfunc, self.otypes, self.signature = pyfunc, otypes, signature
        self.excluded = {*(excluded or ())}
        if pyfunc:
            functools.update_wrapper(self, pyfunc, updated=())
        self.__doc__ = doc or self.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self.pyfunc is None:  # as a decorator with options
            return vectorize(args[0], self.otypes, None, self.excluded, signature=self.signature)
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        arrays = {key: _array(x) for key, x in given.items() if key not in self.excluded}
        cores = [x.shape[x.ndim - n :] for x, n in zip(arrays.values(), self._ranks(arrays))]
        shape = np.broadcast_shapes(
            *[x.shape[: x.ndim - len(core)] for x, core in zip(arrays.values(), cores)]
        )

        def call(function: Callable[..., object], parts: Sequence[object]) -> Any:
            named = given | dict(zip(arrays, parts))
            positional = [named.pop(place) for place in range(len(args))]
            return function(*positional, **named)

        if not arrays or 0 in shape:
            options = self.otypes, None, self.excluded, False, self.signature
            blanks = [np.empty(x.shape, x.dtype) for x in arrays.values()]
            return as_tensors(call(np.vectorize(self.pyfunc, *options), blanks))

        turns = zip(*[_parts(x, shape, core) for x, core in zip(arrays.values(), cores)])
        results = [call(self.pyfunc, parts) for parts in turns]
        columns = [*zip(*results)] if isinstance(results[0], tuple) else [results]
        unset: list[DTypeLike | None] = [None] * len(columns)
        dtypes = unset if self.otypes is None else self.otypes
        if len(dtypes) != len(columns):
            raise ArgumentError(f"vectorize has {len(dtypes)} otypes for {len(columns)} results")
        outputs = tuple([_joined(x, dtype, shape) for x, dtype in zip(columns, dtypes)])
        return outputs if len(outputs) > 1 else outputs[0]

    def _ranks(self, arrays: dict[Any, Any]) -> list[int]:
        """How many of each argument's axes the function takes whole."""
        if self.signature is None:
            return [0] * len(arrays)
        inputs = re.findall(r"\((.*?)\)", self.signature.partition("->")[0])
        ranks = [len(re.findall(r"\w+", axes)) for axes in inputs]
        if len(ranks) != len(arrays) or any(x.ndim < n for x, n in zip(arrays.values(), ranks)):
            shapes = [x.shape for x in arrays.values()]
            raise ShapeError(f"the signature {self.signature!r} does not fit the shapes {shapes}")
        return ranks


def _array(x: object) -> Any:
    """A tensor if anything may be following it, since plain numbers are far cheaper."""
    if not isinstance(x, Tensor) and not holds_tensor(x):
        return np.asarray(x)
    tensor = asarray(x)
    return tensor if is_followed(tensor) else np.asarray(tensor)


def _parts(x: Any, shape: tuple[int, ...], core: tuple[int, ...]) -> Sequence[object]:
    rows = np.broadcast_to(x, shape + core).reshape(int(np.prod(shape)), *core)
    return [*as_tensors(rows)] if core or isinstance(x, Tensor) else rows.tolist()


def _joined(items: Sequence[object], dtype: DTypeLike | None, shape: tuple[int, ...]) -> Any:
    rows = asarray(items, dtype) if holds_tensor(items) else as_tensors(np.array(items, dtype))
    return rows.reshape(shape + rows.shape[1:], copy=True)
