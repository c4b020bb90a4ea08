"""What the steps of one run share."""

import asyncio
import threading
from collections.abc import Coroutine, Hashable, Iterator, Mapping, Set
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

from flora_assets.config.schema import ROLES, Model, Settings
from flora_assets.core.event_loop import Result, run_coroutine
from flora_assets.core.progress import Progress
from flora_assets.errors import FloraError
from flora_assets.inference.budget import Budget
from flora_assets.inference.concurrency import ConcurrencyLimiter
from flora_assets.inference.profile import ServerProfile
from flora_assets.video.frame_cache import FrameCache


class Coordinator:
    """A run's request limits, locks and cancellation. Any thread may use it."""

    def __init__(self) -> None:
        self._limiters: dict[Hashable, ConcurrencyLimiter] = {}
        self.profiles: dict[tuple[tuple[str, ...], str], ServerProfile] = {}
        """By a model's URLs and name. What one step learns of a server, the others know too."""
        self._locked: set[Hashable] = set()
        self._unlocked = threading.Condition()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._is_cancelled = False

    def limiter(self, role: str, model: Model) -> ConcurrencyLimiter:
        """Return the limit on requests in flight.

        A limit from `in_flight` covers the whole server. A measured one covers one role,
        because roles send requests of different sizes.
        """
        key = tuple(model.url), model.in_flight or role
        return self._limiters.setdefault(key, ConcurrencyLimiter.of(model))

    @contextmanager
    def lock(self, keys: Set[Hashable]) -> Iterator[None]:
        """Wait until no other step holds any of these keys, then hold them all."""
        with self._unlocked:
            self._unlocked.wait_for(lambda: self._locked.isdisjoint(keys))
            self._locked.update(keys)
        try:
            yield
        finally:
            with self._unlocked:
                self._locked.difference_update(keys)
                self._unlocked.notify_all()

    def run(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Run a coroutine that `cancel` can stop."""

        async def cancellable() -> Result:
            task = asyncio.current_task()
            assert task is not None
            self._tasks.add(task)
            try:
                if self._is_cancelled:
                    work.close()
                    raise asyncio.CancelledError
                return await work
            finally:
                self._tasks.remove(task)

        try:
            return run_coroutine(cancellable())
        except CancelledError:
            self.raise_if_cancelled()
            raise

    def cancel(self) -> None:
        """Stop the requests in flight, and all later work. Safe in a signal handler."""
        self._is_cancelled = True
        for task in self._tasks.copy():
            task.get_loop().call_soon_threadsafe(task.cancel)

    def raise_if_cancelled(self) -> None:
        """Stop here if the run has been cancelled."""
        if self._is_cancelled:
            raise FloraError("The command was interrupted.")


@dataclass(frozen=True)
class RunContext:
    """Everything that a step needs besides its batch."""

    progress: Progress = field(default_factory=Progress)
    budget: Budget = field(default_factory=Budget)
    retry_failed: bool = False
    coordinator: Coordinator = field(default_factory=Coordinator)
    headers: Mapping[tuple[str, ...], dict[str, str]] = field(default_factory=dict)
    """By a model's URLs. They may hold keys, so they come from the settings and not the lake."""
    frame_cache: FrameCache | None = None
    """Where the scan keeps frames for the batch's later steps, if they run in this process."""

    @classmethod
    def of(cls, settings: Settings, progress: Progress, *, retry_failed: bool = False) -> Self:
        """Return the context of a new run under these settings."""
        budget = Budget(settings.spending)
        return cls(progress, budget, retry_failed, headers=headers_by_url(settings))

    def with_headers(self, model: Model) -> Model:
        """Return a model with the headers that the settings give for its URLs."""
        headers = model.headers or self.headers.get(model.url, {})
        return model.model_copy(update={"headers": headers})


def headers_by_url(settings: Settings) -> dict[tuple[str, ...], dict[str, str]]:
    """Return each role's HTTP headers, by its model's URLs."""
    return {model.url: model.headers for model in map(settings.model, ROLES) if model.headers}
