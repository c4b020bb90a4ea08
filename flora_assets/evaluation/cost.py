"""Two figures about an evaluation as a whole: what its labels cost, and how much it covers."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence


def cost_per_video_hour(
    gpu_price: float, gpus: int, episodes: int, video_hours: float, episodes_per_second: float
) -> float:
    """Return the GPU cost of labeling one hour of video. `gpu_price` is per GPU-hour."""
    return gpu_price * gpus * episodes / (3600 * video_hours * episodes_per_second)


def busy_seconds(calls: Iterable[tuple[float, float]]) -> float:
    """Return the total time during which at least one of these calls was in flight."""
    total, until = 0.0, -math.inf
    for start, end in sorted(calls):
        total += max(0, end - max(start, until))
        until = max(until, end)
    return total


def coverage(selection: Sequence[Sequence[Hashable]], pool: Sequence[Sequence[Hashable]]) -> float:
    """Measure how well a selection covers the pool's tags.

    Each item has one tag per group. Selecting the whole pool scores the number of groups.
    """
    chosen = map(Counter, zip(*selection, strict=True))
    return sum(
        sum(math.sqrt(count / tags[tag]) for tag, count in picked.items()) / len(tags)
        for picked, tags in zip(chosen, map(Counter, zip(*pool, strict=True)), strict=False)
    )
