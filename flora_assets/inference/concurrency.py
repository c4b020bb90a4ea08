"""An adaptive limit on the requests in flight, tuned by how fast the server answers."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from statistics import fmean
from typing import Self

from flora_assets.config.schema import Model
from flora_assets.sources.frames import DECODERS

_INITIAL_LIMIT, _MAX_LIMIT = 32, 4096
_MIN_GAIN = 1.15
_MAX_HELD_BYTES = DECODERS * 2**26


class ConcurrencyLimiter:
    """Doubles the requests in flight while throughput improves, which keeps the queue short.

    It also throttles decoding, so that frames are held in memory only shortly before they are sent.
    """

    def __init__(self, fixed: int | None, now: Callable[[], float] = time.monotonic) -> None:
        self.limit = fixed or _INITIAL_LIMIT
        self._is_fixed, self._now = bool(fixed), now
        self._in_flight = self._held = self._held_bytes = 0
        self._growth, self._rate = 2.0, 0.0
        self._latencies: list[float] = []
        self._round_began = now()
        self._changed = asyncio.Event()
        self.decoders = asyncio.Semaphore(DECODERS)

    @classmethod
    def of(cls, model: Model) -> Self:
        """Return a model's limiter. A local model takes one request at a time."""
        return cls(1 if model.is_local else model.in_flight)

    async def room_for_frames(self) -> None:
        """Wait until another request's frames may be decoded."""
        await self._wait_until(
            lambda: (
                self._held <= self.limit and (self._is_fixed or self._held_bytes < _MAX_HELD_BYTES)
            )
        )

    def hold(self, size: int) -> Callable[[object], None]:
        """Count a decoded request of `size` bytes. Return the callback that releases it."""
        self._held, self._held_bytes = self._held + 1, self._held_bytes + size

        def release(_: object) -> None:
            self._held, self._held_bytes = self._held - 1, self._held_bytes - size
            self._wake()

        return release

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait for a free slot, hold it during a request, and measure the latency."""
        await self._wait_until(lambda: self._in_flight < self.limit)
        self._in_flight += 1
        sent = self._now()
        try:
            yield
            # Below the limit, decoding sets the rate, so the latency says nothing about the server.
            if not self._is_fixed and sent >= self._round_began and self._held >= self.limit:
                self._measure(self._now() - sent)
        finally:
            self._in_flight -= 1
            self._wake()

    def overloaded(self) -> None:
        """Halve the limit, because the server rejected a request or let it time out."""
        # Above the limit, the previous reduction has not taken effect yet.
        if not self._is_fixed and self._in_flight <= self.limit:
            self._growth, self._rate = 1.25, 0
            self._begin_round(self._in_flight // 2)

    def _measure(self, latency: float) -> None:
        self._latencies.append(latency)
        if len(self._latencies) < self.limit:
            return
        rate = self.limit / max(fmean(self._latencies), 1e-6)  # by Little's law
        has_gained = rate > _MIN_GAIN * self._rate
        self._rate = max(rate, self._rate)
        self._begin_round(int(self.limit * self._growth + 0.9) if has_gained else self.limit)

    def _begin_round(self, limit: int) -> None:
        self.limit = max(1, min(_MAX_LIMIT, limit))
        self._latencies, self._round_began = [], self._now()

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()
