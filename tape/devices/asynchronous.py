"""A device that computes in the background."""

import contextlib
import dataclasses
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from tape.core.device import Device, DeviceOp
from tape.kernels.runtime.layout import Array


@dataclasses.dataclass(frozen=True)
class _Promise:
    """One of the outputs of an op in the queue."""

    outputs: Future[list[Array]]
    index: int


class Async(Device):
    """Ops return at once, and run in order on a thread of its own. Reading a value waits.

    A failed op raises at the next read or `wait`, and again whenever its result is read.
    """

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name)
        self._queue = ThreadPoolExecutor(1, thread_name_prefix="tape-async")
        self._failures: list[BaseException] = []

    def get(self, buffer: Any) -> Array:
        self.wait()
        return _array(buffer)

    def execute(self, op: DeviceOp, inputs: Sequence[Any]) -> Sequence[Any]:
        outputs = self._queue.submit(self._run, op, inputs)
        if op.outputs is None:  # only running it tells the shapes
            self.wait()
            return outputs.result()
        return [_Promise(outputs, index) for index in range(len(op.outputs))]

    def wait(self) -> None:
        """Returns when every op so far has run, or raises the first error among them."""
        with contextlib.suppress(RuntimeError):  # it is closed, and so has nothing left to run
            self._queue.submit(int).result()
        failures, self._failures = self._failures, []
        if failures:
            raise failures[0]

    def close(self) -> None:
        super().close()
        self._queue.shutdown()
        self.wait()

    def _run(self, op: DeviceOp, inputs: Sequence[Any]) -> list[Array]:
        arrays = [*map(_array, inputs)]  # a failed input fails this op too, but is no new failure
        try:
            return op(*arrays)
        except BaseException as error:
            self._failures.append(error)
            raise


def _array(buffer: _Promise | Array) -> Array:
    return buffer.outputs.result()[buffer.index] if isinstance(buffer, _Promise) else buffer
