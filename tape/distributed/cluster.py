"""What the parts of this package need of Dask, which is imported only once a client exists."""

import contextlib
from collections.abc import Iterator
from typing import Generic, TypeVar

from tape.core.errors import ArgumentError
from tape.kernels.runtime import threads

_T = TypeVar("_T")
PATIENCE = 0.5  # seconds between checks that a worker is still there


class Sealed(Generic[_T]):
    """An argument that Dask must pass on as it is, and not search for tasks and keys."""

    def __init__(self, content: _T) -> None:
        self.content = content


def require_client(client: object) -> None:
    if not all(hasattr(client, name) for name in ("submit", "nthreads", "set_metadata")):
        raise ArgumentError(f"expected a dask.distributed.Client, not {client!r}")


@contextlib.contextmanager
def workers_threads() -> Iterator[None]:
    """In a task: kernels use only the threads that the worker has, and not its neighbours'."""
    from distributed import get_worker

    threads.limit_this_thread(get_worker().state.nthreads)
    try:
        yield
    finally:
        threads.limit_this_thread(None)
