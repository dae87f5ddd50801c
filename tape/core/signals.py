"""Keeps Python's signal handlers, Ctrl-C's among them, from splitting what must stay whole."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 20 times the cost
import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType, MethodType
from typing import TYPE_CHECKING

_NUMBERS = sorted(_signal.valid_signals())


class _Exit:
    """Ctrl-C can fall as `__enter__` returns or as `__exit__` begins, where no `try` covers it.
    But the `with` statement then drops its bound `__exit__`, and a weak reference notices that."""

    def __get__(self, block: "Block | None", owner: type) -> Callable[..., None]:
        if block is None:
            return Block._exit
        bound = MethodType(Block._exit, block)
        if not block._is_open:
            block._guard = weakref.ref(bound, block._abandoned)
        return bound


class Block:
    """A context manager that is closed whenever a signal handler raises.

    Its `__enter__` sets `_is_open` before it changes anything, and `_close` may run twice.
    """

    _is_open = False
    _guard: object = None

    def _close(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _exit(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._close(error)
        self._is_open, self._guard = False, None

    def _abandoned(self, _: object) -> None:
        if self._is_open:
            self._exit(None, None, None)

    if TYPE_CHECKING:
        __exit__ = _exit
    else:
        __exit__ = _Exit()


@contextlib.contextmanager
def signals_deferred() -> Iterator[None]:
    """The handlers of signals that arrive in the block run when it ends."""
    if threading.current_thread() is not threading.main_thread():  # handlers run only there
        yield
        return
    installed = zip(_NUMBERS, map(_signal.getsignal, _NUMBERS))
    handlers = {number: handler for number, handler in installed if callable(handler)}
    arrived: dict[int, FrameType | None] = {}
    is_over = False

    def defer(number: int, frame: FrameType | None) -> None:
        if is_over:  # another handler raised before this one could be put back
            handlers[number](number, frame)
        else:
            arrived[number] = frame

    try:
        for number in handlers:
            _signal.signal(number, defer)
        yield
    finally:
        try:
            for number, handler in handlers.items():
                if _signal.getsignal(number) is defer:
                    _signal.signal(number, handler)
        finally:
            is_over = True
            if arrived:
                with contextlib.ExitStack() as pending:  # each runs, even if an earlier one raises
                    for number, frame in reversed(arrived.items()):
                        pending.callback(handlers[number], number, frame)
