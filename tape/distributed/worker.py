"""A Dask worker as a device."""

import concurrent.futures
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tape.core.device import Device, DeviceOp
from tape.core.errors import DeviceError
from tape.core.spec import TensorSpec
from tape.distributed.cluster import PATIENCE, Sealed, require_client, workers_threads
from tape.kernels.runtime.layout import Array

if TYPE_CHECKING:
    from distributed import Client, Future


@dataclasses.dataclass(frozen=True)
class _Remote:
    """One of the arrays in a task's result."""

    task: "Future"
    index: int
    spec: TensorSpec | None = None


class Worker(Device):
    """Ops and compiled functions run on one worker, given by its address or its name.

    They return at once, and their results stay there until they are read.
    """

    def __init__(self, client: "Client", worker: str | int, name: str | None = None) -> None:
        require_client(client)
        found = client.nthreads([worker])
        if len(found) != 1:
            advice = f"The cluster has {[*client.nthreads()]}."
            raise DeviceError(f"there is no worker {worker!r}", advice)
        self._client, (self.address,) = client, found
        super().__init__(name or self.address)

    def put(self, array: Array) -> _Remote:
        return _Remote(self._submit(_hold, Sealed(array)), 0)

    def get(self, buffer: _Remote) -> Array:
        array: Array = self._result(self._submit(_pick, buffer.task, buffer.index))
        return array

    def execute(self, op: DeviceOp, inputs: Sequence[_Remote]) -> Sequence[_Remote]:
        indices = [x.index for x in inputs]
        task = self._submit(_run, Sealed((op, indices)), *[x.task for x in inputs])
        specs = op.outputs or self._result(self._submit(_specs, task))
        return [_Remote(task, index, spec) for index, spec in enumerate(specs)]

    def _spec(self, buffer: _Remote) -> TensorSpec:
        assert buffer.spec
        return buffer.spec

    def _submit(self, function: Callable[..., object], *args: object) -> "Future":
        return self._client.submit(function, *args, workers=[self.address], pure=False)

    def _result(self, task: "Future") -> Any:
        """Dask would wait for ever for a worker that is gone."""
        from distributed import KilledWorker

        while True:
            try:
                return task.result(timeout=PATIENCE)
            except TimeoutError:
                if task.status == "error":
                    raise
                if self.address in self._client.nthreads():
                    continue
            except (KilledWorker, concurrent.futures.CancelledError):
                pass
            name = self.address if self.name == self.address else f"{self.name} at {self.address}"
            raise DeviceError(f"the worker {name} is lost, with the values that it held")


def _hold(array: Sealed[Array]) -> list[Array]:
    return [array.content]


def _pick(arrays: list[Array], index: int) -> Array:
    return arrays[index]


def _specs(arrays: list[Array]) -> list[TensorSpec]:
    return [TensorSpec(x.shape, x.dtype) for x in arrays]


def _run(request: Sealed[tuple[DeviceOp, list[int]]], *results: list[Array]) -> list[Array]:
    op, indices = request.content
    with workers_threads():
        return op(*map(_pick, results, indices))
