"""A watch remembers one thing that a trace read, and can tell whether that has changed."""

import collections
import itertools
import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from types import MethodType

import numpy as np

from tape.core.location import Site
from tape.core.tensor import Tensor
from tape.jit.containers import set_items
from tape.jit.keys import static_key
from tape.kernels.runtime.layout import Array

ABSENT = object()  # the value of a name that is not bound
_END = (object(),)  # follows a container's items, so that a change of length shows
_VALUES = int, float, complex, str, bytes, range, slice, np.generic


def same(a: object, b: object) -> bool:
    """Whether no function could tell two values apart."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) == len(b) and all(map(same, a, b))
    return isinstance(a, (*_VALUES, MethodType)) and static_key(a) == static_key(b)


class Watch:
    text: str  # what the user's code calls the thing
    site: Site  # where that code first met it
    is_read = True  # or else it matters only whether the function itself changes the thing

    def holds(self) -> bool:
        raise NotImplementedError

    def restore(self) -> None:
        """Undoes a change, so that the function can run again from its start."""

    def values(self) -> Iterable[object]:
        """What is there now."""
        return ()


class Binding(Watch):
    """The object that a variable, an attribute or a key is bound to."""

    def __init__(self, read: Callable[[], object], write: Callable[[object], None]) -> None:
        self.read, self._write, self.expected = read, write, read()

    def holds(self) -> bool:
        return same(self.read(), self.expected)

    def restore(self) -> None:
        self._write(self.expected)

    def values(self) -> Iterable[object]:
        return [self.read()]


class Items(Watch):
    """All that is in a list, a dict, a set or a deque."""

    def __init__(self, container: Collection[object]) -> None:
        self.container = container
        self.views = _views(container)
        self.expected = [[*view] for view in self.views]

    def holds(self) -> bool:
        return all(same((*now,), (*then,)) for now, then in zip(self.views, self.expected))

    def restore(self) -> None:
        set_items(self.container, self.expected[0], self.expected[-1])

    def values(self) -> Iterable[object]:
        return self.views[-1]


class Members(Items):
    """The items of a container that a search for a model's variables would not pass over."""

    def holds(self) -> bool:
        return same(self._members(self.views), self._members(self.expected))

    def _members(self, views: Sequence[Iterable[object]]) -> tuple[object, ...]:
        return tuple([pair for pair in zip(views[0], views[-1]) if is_member(pair[1])])


def is_member(x: object) -> bool:
    return x is not None and type(x) is not Tensor and not isinstance(x, (*_VALUES, np.ndarray))


class Contents(Watch):
    """The elements of an array."""

    is_read = False  # until NumPy, and not only an op, has been given the array

    def __init__(self, array: Array) -> None:
        self.array, self._shape = array, array.shape
        is_flat = array.flags.c_contiguous and array.dtype.kind in "biufc"
        self._bytes = array.reshape(-1).view(np.uint8).data if is_flat else None
        self._expected = bytearray(array.tobytes() if self._bytes is None else self._bytes)

    def holds(self) -> bool:
        now = self.array.tobytes() if self._bytes is None else self._bytes
        return self._expected.__eq__(now) and self.array.shape == self._shape

    def restore(self) -> None:
        if not self.array.dtype.hasobject:
            self.array[...] = np.frombuffer(self._expected, self.array.dtype).reshape(self._shape)


class Snapshot(Watch):
    """Whatever a function gives, such as the state of a random generator."""

    def __init__(
        self, read: Callable[[], object], write: Callable[..., object] = lambda old: None
    ) -> None:
        self._read, self._write, self._expected = read, write, read()

    def holds(self) -> bool:
        return same(self._read(), self._expected)

    def restore(self) -> None:
        self._write(self._expected)


class Watches:
    """Checks many watches at once: by identity in one pass of C, and only then by value."""

    def __init__(self, watches: Iterable[Watch]) -> None:
        self.all = [*watches]
        self._quick = [x for x in self.all if isinstance(x, Binding | Items)]
        self._slow = [x.holds for x in self.all if not isinstance(x, Binding | Items)]
        self._reads = [x.read for x in self.all if isinstance(x, Binding)]
        views = [view for x in self.all if isinstance(x, Items) for view in x.views]
        self._views = [part for view in views for part in (view, _END)]
        self._seen = [*itertools.chain(map(operator.call, self._reads), *self._views)]

    def hold(self) -> bool:
        now: Iterable[object] = map(operator.call, self._reads)
        if self._views:
            now = itertools.chain(now, *self._views)
        if not all(map(operator.is_, now, self._seen)):
            seen = [*itertools.chain(map(operator.call, self._reads), *self._views)]
            if not all(x.holds() for x in self._quick):
                return False
            self._seen = seen
        return not self._slow or all(map(operator.call, self._slow))

    def first_changed(self) -> Watch | None:
        return next((x for x in self.all if not x.holds()), None)


def _views(container: Collection[object]) -> list[Iterable[object]]:
    """Live views of a container, which run none of a subclass's code."""
    if isinstance(container, dict):
        base = collections.OrderedDict if isinstance(container, collections.OrderedDict) else dict
        return [base.keys(container), base.values(container)]
    return [container]
