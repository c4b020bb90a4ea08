"""Stopping on SIGTERM or Ctrl-C only once what was paid for is saved."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """A signal cancels the task that called the yielded function, and takes effect at the end.

    Left alone, it would end the process, or raise in a callback whose errors asyncio only logs.
    """
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(n) != signal.SIG_IGN]
    caught: list[int] = []
    tasks: list[asyncio.Task[object]] = []

    def cancel() -> None:
        for task in tasks:
            if caught and not task.done():
                task.get_loop().call_soon_threadsafe(task.cancel)

    def enlist() -> None:
        tasks.extend(filter(None, [asyncio.current_task()]))
        cancel()

    def defer(number: int, _: FrameType | None) -> None:
        signal.signal(number, earlier[number])  # A second one does not wait.
        caught.append(number)
        cancel()

    earlier = {int(number): signal.signal(number, defer) for number in numbers if is_main}
    try:
        yield enlist
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
