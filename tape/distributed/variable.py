"""Named variables that every client of a cluster can open."""

import contextlib
import io
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from tape.core import tensor
from tape.core.errors import ArgumentError, RegistryError
from tape.core.tensor import Tensor, TensorLike
from tape.distributed.cluster import require_client
from tape.ops.basic.casts import asarray

if TYPE_CHECKING:
    from distributed import Client, Scheduler


class Variable:
    """A value that the scheduler keeps under a name, so it outlives any worker.

    `initial` creates it, unless it exists. Each read and each update is atomic.
    """

    def __init__(self, client: "Client", name: str, initial: TensorLike | None = None) -> None:
        require_client(client)
        if not isinstance(name, str):
            raise ArgumentError(f"a variable's name must be a string, not {name!r}")
        self.name, self._client, self._key = name, client, ["tape-variables", name]
        with self._lock():
            if initial is not None and client.get_metadata(self._key, None) is None:
                self._replace(None, asarray(initial))
            self.read()

    def read(self) -> Tensor:
        """The value now."""
        return _decoded(self._stored())

    def update(self, function: Callable[[Tensor], TensorLike]) -> Tensor:
        """Assigns `function(value)` while other updates wait, and gives the new value.

        If a stall costs it its turn, and another update gets in, the function is called again.
        """
        with self._lock():
            while True:
                here = tensor.Variable(_decoded(stored := self._stored()), name=self.name)
                if self._replace(stored, here.assign(function(asarray(here)))):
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

    def _stored(self) -> bytes:
        stored: bytes | None = self._client.get_metadata(self._key, None)
        if stored is None:
            advice = "Give an initial value to create it."
            raise RegistryError(f"the cluster has no variable named {self.name!r}", advice)
        return stored

    def _replace(self, old: bytes | None, value: Tensor) -> bool:
        """Compare and swap. The lock alone is not enough, because its lease can expire."""
        np.save(stream := io.BytesIO(), value.numpy(), allow_pickle=False)
        key, new = self._key, stream.getvalue()

        def swap(
            dask_scheduler: "Scheduler",
        ) -> bool:  # local, so that the scheduler need not have tape
            if is_unchanged := dask_scheduler.get_metadata(key, None) == old:
                dask_scheduler.set_metadata(key, new)
            return bool(is_unchanged)

        return bool(self._client.run_on_scheduler(swap))

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        from distributed import Lock

        client = self._client
        with client.as_current():
            lock = Lock("/".join(self._key), scheduler_rpc=client.scheduler, loop=client.loop)
        try:
            lock.acquire()
            try:
                yield
            finally:
                with contextlib.suppress(RuntimeError):  # its lease has expired
                    lock.release()
        finally:
            client.loop.add_callback(lock.refresh_callback.stop)  # which would keep it alive


def _decoded(stored: bytes) -> Tensor:
    return asarray(np.load(io.BytesIO(stored)))
