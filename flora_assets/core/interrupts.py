"""Delaying SIGTERM and Ctrl-C until the answers that were paid for are saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import FrameType
from typing import Any

_WAKE_EVERY_S = 0.2


@contextmanager
def deferred_signals(on_signal: Callable[[], None]) -> Iterator[None]:
    """Call `on_signal` when a signal arrives, and deliver the signal when the block ends.

    A second signal is delivered at once. Off the main thread, which gets no signals, this does
    nothing.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    caught: list[int] = []

    def defer(number: int, _: FrameType | None) -> None:
        signal.signal(number, handlers[number])
        caught.append(number)
        on_signal()

    handlers = {int(number): signal.signal(number, defer) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def wait_interruptibly(future: Future[Any]) -> None:
    """Wait until a future is done, and handle signals meanwhile.

    The system may hand a signal to any thread, and Python runs its handler only when the main
    thread next wakes. A wait without a timeout would miss such a signal.
    """
    while not future.done():
        wait([future], _WAKE_EVERY_S)
