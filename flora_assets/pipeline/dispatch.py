"""Where ops run their requests: each on its own, or several batches' side by side."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Hashable, Iterable, Iterator, Set
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from flora_assets.config.schema import Model, Spending
from flora_assets.errors import FloraError
from flora_assets.inference.concurrency import ConcurrencyLimiter
from flora_assets.pipeline.interrupts import deferred_signals

Result = TypeVar("Result")

BATCHES_AT_ONCE = 3
"""One for each model, which may each have a server."""


class Dispatcher:
    """For an op that has the process to itself."""

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        return asyncio.run(work())

    def limiter(self, role: str, model: Model) -> ConcurrencyLimiter:
        return ConcurrencyLimiter.of(model)

    @contextmanager
    def claim(self, keys: Set[Hashable]) -> Iterator[None]:
        """Wait until no other op holds any of these."""
        yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Around an op's own work, during which other batches may use Dagster."""
        yield

    def raise_if_cancelled(self) -> None: ...


_CURRENT: ContextVar[Dispatcher] = ContextVar("dispatcher")


def current_dispatcher() -> Dispatcher:
    return _CURRENT.get(Dispatcher())


def can_overlap(models: Iterable[Model], caps: Spending) -> bool:
    """A model that an op loads has the GPUs to itself, and a cap counts one op's calls."""
    return caps == Spending() and not any(m.is_local or m.backend == "vllm" for m in models)


class SharedDispatcher(Dispatcher):
    """Keeps a server busy with one batch while another commits, or waits for its last answers.

    Each batch has a thread, and their requests share one event loop, and so one pace.
    """

    def __init__(self) -> None:
        self._paces: dict[Hashable, ConcurrencyLimiter] = {}
        self._claimed: set[Hashable] = set()
        self._released = threading.Condition()
        # A Dagster run resets logging as it starts, which deadlocks with another run's event.
        self._in_dagster = threading.Lock()
        self._asking: set[asyncio.Task[Any] | None] = set()
        self._errors: list[BaseException] = []
        self._is_interrupted = False

    def overlap(self, batches: Iterable[Callable[[], None]]) -> None:
        """After an error no further batch starts. A signal also stops those that have."""
        with deferred_signals() as cancel_on_signal, ThreadPoolExecutor(BATCHES_AT_ONCE) as lanes:

            async def every() -> None:
                cancel_on_signal()
                self._loop = asyncio.get_running_loop()
                runs = [self._loop.run_in_executor(lanes, self._take_up, each) for each in batches]
                try:
                    await asyncio.wait(runs)
                except asyncio.CancelledError:
                    self._is_interrupted = True
                    for task in filter(None, self._asking):
                        task.cancel()
                    await asyncio.wait(runs)  # Their ops need the loop to end, and then save.
                    raise

            asyncio.run(every())
        if self._errors:
            raise self._errors[0]

    def _take_up(self, batch: Callable[[], None]) -> None:
        _CURRENT.set(self)
        with self._in_dagster:
            try:
                if not (self._errors or self._is_interrupted):
                    batch()
            except BaseException as error:
                self._errors.append(error)

    @contextmanager
    def aside(self) -> Iterator[None]:
        self._in_dagster.release()
        try:
            yield
        finally:
            self._in_dagster.acquire()

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        async def stoppable() -> Result:
            self.raise_if_cancelled()
            self._asking.add(task := asyncio.current_task())
            try:
                return await work()
            finally:
                self._asking.remove(task)

        self.raise_if_cancelled()
        try:
            return asyncio.run_coroutine_threadsafe(stoppable(), self._loop).result()
        except CancelledError:
            self.raise_if_cancelled()
            raise

    def limiter(self, role: str, model: Model) -> ConcurrencyLimiter:
        """A fixed number holds for the server. A found one suits one role's size of request."""
        key = tuple(model.url), model.in_flight or role
        return self._paces.setdefault(key, ConcurrencyLimiter.of(model))

    @contextmanager
    def claim(self, keys: Set[Hashable]) -> Iterator[None]:
        with self._released:
            self._released.wait_for(lambda: self._claimed.isdisjoint(keys))
            self._claimed.update(keys)
        try:
            yield
        finally:
            with self._released:
                self._claimed.difference_update(keys)
                self._released.notify_all()

    def raise_if_cancelled(self) -> None:
        if self._is_interrupted:
            raise FloraError("The command was interrupted.")
