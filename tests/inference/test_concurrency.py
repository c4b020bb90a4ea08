import asyncio
import selectors

import pytest

from flora_assets.inference.concurrency import ConcurrencyLimiter


class SimulatedTime(selectors.DefaultSelector):
    """Skips ahead where the event loop would wait."""

    now = 0.0

    def select(self, timeout=None):
        self.now += timeout
        return []


def simulate(slots, *, queue=10**6, decode_s=0.0, size=1, fixed=None, requests=6000):
    """A server takes a second an answer. Returns its busy share, the most held, and refusals."""
    time, seen = SimulatedTime(), {"at server": 0, "held": 0, "most held": 0, "refused": 0}

    async def call(limiter, free):
        async with limiter.turn():
            while seen["at server"] >= slots + queue:
                seen["refused"] += 1
                limiter.overloaded()
                await asyncio.sleep(0.25)
            seen["at server"] += 1
            async with free:
                await asyncio.sleep(1)
            seen["at server"] -= 1
        seen["held"] -= 1

    async def run():
        limiter, free = ConcurrencyLimiter(fixed, lambda: time.now), asyncio.Semaphore(slots)
        async with asyncio.TaskGroup() as calls:
            for _ in range(requests):
                await limiter.room_for_frames()
                await asyncio.sleep(decode_s)
                calls.create_task(call(limiter, free)).add_done_callback(limiter.hold(size))
                seen["held"] += 1
                seen["most held"] = max(seen["most held"], seen["held"])

    loop = asyncio.SelectorEventLoop(time)
    loop.time = lambda: time.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(run())
    return requests / slots / time.now, seen["most held"], seen["refused"]


@pytest.mark.parametrize("slots", [2, 20, 48, 200])
def test_a_server_of_any_size_is_kept_busy_with_a_short_queue(slots):
    busy, most_held, _ = simulate(slots, requests=100 * slots)
    assert busy >= 0.95
    assert most_held <= max(65, 4 * slots)


def test_a_server_that_turns_requests_away_gets_fewer():
    busy, _, refused = simulate(6, queue=2, requests=1000)
    assert busy > 0.7
    assert refused < simulate(6, queue=2, requests=1000, fixed=32)[2] / 20


def test_slow_decoding_does_not_raise_the_limit():
    assert simulate(1000, decode_s=0.1, requests=500)[1] <= 12


def test_large_requests_are_held_by_their_bytes():
    assert simulate(1000, size=2**40, requests=50)[1] == 1


def test_a_number_that_the_user_set_stays():
    assert simulate(200, fixed=10, requests=500)[1] == 11
