"""Spreading requests over a model's URLs, and backing off from those that fail."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

_FIRST_BACKOFF_S, _LONGEST_BACKOFF_S = 0.25, 15


@dataclass
class Endpoint:
    """One URL, and when it may be tried again."""

    url: str
    in_flight: int = 0
    failures: int = 0
    retry_at: float = 0

    def back_off(self, retry_after_s: float) -> None:
        """Leave it alone for as long as it asked, or for longer after each failure."""
        now = time.monotonic()
        if now >= self.retry_at:  # Requests that fail together count once.
            self.failures += 1
        backoff = min(_LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2 ** min(self.failures - 1, 16))
        wait = max(retry_after_s, backoff * random.uniform(0.5, 1))
        self.retry_at = max(self.retry_at, now + wait)


def seconds_until_available(endpoints: Sequence[Endpoint]) -> float:
    """Return how long it is until one of the endpoints may be tried."""
    return min(endpoint.retry_at for endpoint in endpoints) - time.monotonic()


async def least_busy(endpoints: Sequence[Endpoint]) -> Endpoint:
    """Return the available endpoint with the fewest requests, waiting for one if need be."""
    while True:
        now = time.monotonic()
        if available := [endpoint for endpoint in endpoints if endpoint.retry_at <= now]:
            # One request at a time finds out whether a failed URL is back.
            return min(available, key=lambda e: (e.failures > 0 and e.in_flight > 0, e.in_flight))
        await asyncio.sleep(
            seconds_until_available(endpoints) + random.uniform(0, _FIRST_BACKOFF_S)
        )
