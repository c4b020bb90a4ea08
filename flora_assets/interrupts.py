"""Delaying SIGTERM and Ctrl-C until the answers that were paid for are saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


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
