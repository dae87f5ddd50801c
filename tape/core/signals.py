"""Keeps Python's signal handlers, Ctrl-C's among them, out of a block that must not be split."""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, at 20 times the cost
import contextlib
import threading
from collections.abc import Iterator
from types import FrameType

_NUMBERS = sorted(_signal.valid_signals())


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
