"""Named variables that every client of a cluster can open."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from tape.core import tensor
from tape.core.errors import ArgumentError, RegistryError
from tape.core.tensor import Tensor, TensorLike
from tape.distributed.cluster import require_client
from tape.ops.basic.casts import asarray


class Variable:
    """A value that the scheduler keeps under a name, so it outlives any worker.

    `initial` creates it, unless it exists. Each read and each update is atomic.
    """

    def __init__(self, client: Any, name: str, initial: TensorLike | None = None) -> None:
        require_client(client)
        if not isinstance(name, str):
            raise ArgumentError(f"a variable's name must be a string, not {name!r}")
        self.name, self._client, self._key = name, client, ["tape-variables", name]
        with self._lock():
            if initial is not None and client.get_metadata(self._key, None) is None:
                self._write(asarray(initial))
            self.read()

    def read(self) -> Tensor:
        """The value now."""
        if (stored := self._client.get_metadata(self._key, None)) is None:
            advice = "Give an initial value to create it."
            raise RegistryError(f"the cluster has no variable named {self.name!r}", advice)
        return asarray(np.load(io.BytesIO(stored)))

    def update(self, function: Callable[[Tensor], TensorLike]) -> Tensor:
        """Assigns `function(value)` while other updates wait, and gives the new value."""
        with self._lock():
            here = tensor.Variable(self.read(), name=self.name)
            self._write(here.assign(function(asarray(here))))
        return asarray(here.numpy())

    def assign(self, value: TensorLike) -> Tensor:
        """Sets the value, whose shape and dtype stay as they are."""
        return self.update(lambda _: value)

    def assign_add(self, value: TensorLike) -> Tensor:
        """variable += value"""
        return self.update(lambda old: old + value)

    def assign_sub(self, value: TensorLike) -> Tensor:
        """variable -= value"""
        return self.update(lambda old: old - value)

    def delete(self) -> None:
        """Removes the variable, for every client."""
        with self._lock():
            self._client.set_metadata(self._key, None)

    def _write(self, value: Tensor) -> None:
        np.save(stream := io.BytesIO(), value.numpy(), allow_pickle=False)
        self._client.set_metadata(self._key, stream.getvalue())

    def _lock(self) -> Any:
        from distributed import Lock

        with self._client.as_current():
            return Lock(
                "/".join(self._key), scheduler_rpc=self._client.scheduler, loop=self._client.loop
            )
