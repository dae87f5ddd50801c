"""Data parallelism: each step sends the parameters to the shards, and sums what comes back."""

import collections
import dataclasses
import functools
import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tape.autodiff import reverse
from tape.autodiff.arguments import (
    as_sources,
    differentiable,
    to_numpy,
    wants_numpy,
)
from tape.core import trees
from tape.core.errors import ArgumentError
from tape.core.location import warn
from tape.core.tensor import Tensor, Variable, from_array
from tape.distributed.cluster import PATIENCE, Sealed, require_client, workers_threads
from tape.jit.function import function
from tape.kernels.runtime.layout import Array

if TYPE_CHECKING:
    from distributed import Client, Future

_FAN_IN = 8  # how many results one task adds


def value_and_grad(
    f: Callable[[Any, Any], Any], client: "Client", shards: Iterable[object]
) -> Callable[[Any], tuple[Any, Any]]:
    """A function of `params` that gives the sum of `f(params, shard)`, and its gradient.

    A shard is nested arrays, or a Dask future of them. It stays on a worker, and moves only when
    workers join or leave. The order of the sum does not depend on them.
    """
    f = differentiable("value_and_grad", f)
    require_client(client)
    placed = _Shards(client, [*shards])
    shipped = client.submit(_same, Sealed(_Objective(f)), pure=False)

    def summed(params: object) -> tuple[Any, Any]:
        advice = "Its sum over a cluster serves first order only. Use .numpy()"
        for leaf in trees.flatten(params)[0]:
            if isinstance(leaf, Tensor):
                leaf._convert("a parameter for Dask's workers", advice)
        sources, structure = as_sources("params", params)
        arrays = structure.unflatten([x._read() for x in sources])
        sent = client.submit(_same, Sealed(arrays), pure=False)
        parts = _submit_step(client, shipped, sent, placed)
        while not _finish_soon(parts):
            if placed.are_homeless():  # Dask would keep waiting for the workers that they had
                parts = _submit_step(client, shipped, sent, placed)
        value, *gradients = map(from_array, _total(client.gather(parts)))
        are_variables = all(isinstance(x, Variable) for x in trees.each_leaf(params))
        if gradients and are_variables and not any(x._read().any() for x in gradients):
            warn(
                "the gradient is zero. Variables that the function closes over are constants, so "
                "write model.with_variables(params)"
            )
        results = value, structure.unflatten(gradients)
        return to_numpy(results) if wants_numpy(params) else results

    return summed


def _submit_step(
    client: "Client", objective: "Future", params: "Future", shards: "_Shards"
) -> list["Future"]:
    """The futures of a few partial sums."""
    parts = [
        client.submit(_step, objective, params, shard, pure=False, **_near(worker))
        for shard, worker in shards.balanced()
    ]
    while len(parts) > _FAN_IN:
        groups = [parts[start : start + _FAN_IN] for start in range(0, len(parts), _FAN_IN)]
        parts = [client.submit(_total, group, pure=False) for group in groups]
    return parts


def _finish_soon(futures: list["Future"]) -> bool:
    try:
        for x in futures:
            x.exception(PATIENCE)  # which waits, and fetches no result
    except TimeoutError:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class _Objective:
    """A function that equals its own copies in other processes."""

    f: Callable[[Any, Any], Any] = dataclasses.field(compare=False)
    token: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)


class _Shards:
    """Each shard is the result of a task, so Dask makes it again if its worker is lost."""

    def __init__(self, client: "Client", shards: list[object]) -> None:
        import distributed

        if not shards:
            raise ArgumentError("value_and_grad needs at least one shard")
        self._client = client
        self._homes: list[str | None] = [None] * len(shards)
        self._sources = [
            x if isinstance(x, distributed.Future) else Sealed(to_numpy(x)) for x in shards
        ]
        self._futures: list[Future | None] = [None] * len(shards)
        self.balanced()

    def are_homeless(self) -> bool:
        """Whether the cluster has workers, but not one that some shard was meant for."""
        workers = self._client.nthreads().keys()
        return bool(workers and {*self._homes} - workers)

    def balanced(self) -> list[tuple["Future", str | None]]:
        """Each shard and its worker, after the fewest moves that even out the workers' loads."""
        capacity: dict[str, int] = self._client.nthreads()
        load = collections.Counter(home for home in self._homes if home in capacity)
        for index, home in enumerate(self._homes):
            best = min(sorted(capacity), key=lambda w: (load[w] + 1) / capacity[w], default=None)
            is_settled = (
                home in capacity
                and best
                and (load[home] / capacity[home] <= (load[best] + 1) / capacity[best])
            )
            if self._futures[index] is None or (best and not is_settled):
                load.update({home: -1} if home in capacity else {})
                load.update([best] if best else [])
                source = self._futures[index] if home in capacity else self._sources[index]
                self._futures[index] = self._client.submit(_same, source, pure=False, **_near(best))
                self._homes[index] = best
        return [*zip(self._futures, self._homes)]


def _near(worker: str | None) -> dict[str, object]:
    return {"workers": [worker], "allow_other_workers": True} if worker else {}


def _same(x: object) -> object:
    return x


@functools.lru_cache(maxsize=64)
def _compiled(objective: _Objective) -> Callable[..., Any]:
    """A worker's process keeps each step, however often Dask unpickles its function."""
    return function(reverse.value_and_grad(objective.f))


def _step(objective: Sealed[_Objective], params: Sealed[object], shard: object) -> list[Array]:
    step = _compiled(objective.content)
    with workers_threads():
        results = step(params.content, shard.content if isinstance(shard, Sealed) else shard)
    return [np.asarray(x) for x in trees.flatten(results)[0]]


def _total(parts: Sequence[list[Array]]) -> list[Array]:
    return [np.array(functools.reduce(np.add, terms)) for terms in zip(*parts)]
