"""Keeps Ctrl-C, and any other signal whose handler raises, from cutting a change in two."""

import _signal  # without the enumerations of `signal`, which take as long as a small step
import contextlib
import threading
from collections.abc import Iterator
from itertools import compress
from types import FrameType

SIGNALS = sorted(_signal.valid_signals())


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Python's handlers run when the block has ended."""
    thread = threading.current_thread()
    if thread is not threading.main_thread():  # the only one that runs handlers
        yield
        return
    numbers = compress(SIGNALS, map(callable, map(_signal.getsignal, SIGNALS)))
    handlers = {number: _signal.getsignal(number) for number in numbers}
    held: dict[int, FrameType | None] = {}
    is_holding = True

    def hold(number: int, frame: FrameType | None) -> None:
        # It outlives the block if another handler raises during the swap, or another thread forks.
        if is_holding and thread is threading.main_thread():
            held[number] = frame
        else:
            handlers[number](number, frame)

    try:
        try:
            for number in handlers:
                _signal.signal(number, hold)
            yield
        finally:
            for number, handler in handlers.items():
                _signal.signal(number, handler)
    finally:
        is_holding = False
        if held:
            with contextlib.ExitStack() as calls:  # which makes all of them, even if one raises
                for number in reversed(held):
                    calls.callback(handlers[number], number, held[number])
