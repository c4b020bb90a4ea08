"""The one event loop that all model requests run on.

It has a thread of its own, so Flora can be called from any thread, including one that already
runs a loop, as Jupyter's does.
"""

import asyncio
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any, TypeVar

from flora_assets.core.interrupts import wait_interruptibly

Result = TypeVar("Result")
_STARTING = threading.Lock()


def run_coroutine(work: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine to its end, and return its result. Blocks the calling thread."""
    with _STARTING:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        wait_interruptibly(future)
        return future.result()
    finally:
        future.cancel()  # It is still running only if this thread was interrupted.


@cache
def _loop_of(process_id: int) -> asyncio.AbstractEventLoop:
    """A forked process inherits no thread, so it needs a new loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="flora-requests", daemon=True).start()
    return loop
