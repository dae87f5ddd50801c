"""Variables change together or not at all, whatever threads, signal handlers and `fork` do.

Most updates compute new arrays aside and then `commit` them at once. One that `overwrite`s large
arrays cannot be instant, so whoever wants those arrays waits for it, and so do signal handlers.
Updates of different variables run side by side.
"""

import collections
import contextlib
import functools
import itertools
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

from tape.core.signals import signals_deferred
from tape.core.tensor import Tensor
from tape.kernels.runtime import buffers
from tape.kernels.runtime.layout import Array

Change: TypeAlias = tuple[Tensor, str, object]  # the arguments of `setattr`
Lock: TypeAlias = "threading.RLock"

_starting = threading.RLock()  # while it is held, no other thread commits or starts to overwrite
overwriting: set[Lock] = set()  # a lock for each overwrite in progress, held until it has committed

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()
_data, _slot = operator.attrgetter("_data"), vars(Tensor)["_data"]
_HOLDERS = 3  # of an array that may be overwritten: its tensor, a list of inputs and `getrefcount`


def fork_safe_lock() -> Lock:
    """A re-entrant lock. In a forked child it is free, if a thread that is gone there held it."""
    _locks.add(lock := threading.RLock())
    return lock


@contextlib.contextmanager
def atomic() -> Iterator[None]:
    """A block in which no compiled update or signal handler runs, nor any other such block."""
    with _starting:
        _await_overwrites()
        with signals_deferred():
            yield


def read_together(tensors: Sequence[Tensor]) -> list[Array]:
    """The tensors' arrays as they are at one moment."""
    with _starting:
        if overwriting:
            collections.deque(map(_data, tensors), maxlen=0)  # waits for any that is overwritten
        return [*map(_data, tensors)]


def commit(changes: Iterable[Change]) -> None:
    """Makes the changes at once. The caller must hold the old arrays, whose end runs Python."""
    with _starting:
        _set_all(changes)


def overwrite(
    tensors: Sequence[Tensor],
    places: Sequence[int],
    update: Callable[[list[Array], set[int]], list[Change]],
) -> None:
    """Commits `update(arrays, writable)`, which must not wait for another thread.

    It is given the tensors' arrays, and those of the `places` whose arrays it may write to,
    because nothing else sees them.
    """
    with signals_deferred(), (finished := threading.RLock()):
        with _starting:
            arrays = read_together(tensors)
            kinds = {place: type(tensors[place]) for place in places}
            writable = {i for i, kind in kinds.items() if _claim(tensors[i], kind, arrays, i)}
            overwriting.add(finished)
        changes: list[Change] = [(tensors[i], "__class__", kinds[i]) for i in writable]
        try:
            changes += update(arrays, writable)
        finally:
            _set_all(changes)
            overwriting.remove(finished)


def _claim(tensor: Tensor, kind: type[Tensor], arrays: list[Array], place: int) -> bool:
    """Makes other threads wait for a tensor's array, unless something holds that already."""
    # First, so that nothing takes the array once it is counted.
    tensor.__class__ = _waiting(kind)  # type: ignore[arg-type]
    if sys.getrefcount(_slot.__get__(tensor)) == _HOLDERS:
        array = _slot.__get__(tensor)
        is_dense = tensor._layout.contiguous and buffers.owns_memory(array)
        if array is arrays[place] and is_dense and array.flags.writeable:
            return True
    tensor.__class__ = kind
    return False


@functools.cache
def _waiting(kind: type[Tensor]) -> type[Tensor]:
    """The class of a tensor while it is overwritten. So no other access pays for a check."""

    def when_settled(access: Callable[..., object], *args: object) -> object:
        with _starting:
            _await_overwrites()
            return access(*args)

    get, put = (functools.partial(when_settled, x) for x in (_slot.__get__, _slot.__set__))
    return type(kind.__name__, (kind,), {"__slots__": (), "_data": property(get, put)})  # type: ignore[arg-type]


def _set_all(changes: Iterable[Change]) -> None:
    """One call into C, in which Python neither switches threads nor runs a signal handler."""
    collections.deque(itertools.starmap(setattr, changes), maxlen=0)


def _await_overwrites() -> None:
    for finished in [*overwriting]:
        with finished:
            pass


def _free_locks() -> None:
    for lock in _locks:
        if not lock._is_owned():  # type: ignore[attr-defined]
            lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):  # the hooks that run before a fork go from last to first
    os.register_at_fork(before=_await_overwrites, after_in_child=_free_locks)
    os.register_at_fork(
        before=_starting.acquire,
        after_in_parent=_starting.release,
        after_in_child=_starting.release,
    )
