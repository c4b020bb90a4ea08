"""Two figures about an evaluation as a whole: what its labels cost, and how much it covers."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence


def cost_per_video_hour(
    gpu_price: float, gpus: int, episodes: int, video_hours: float, episodes_per_second: float
) -> float:
    return gpu_price * gpus * episodes / (3600 * video_hours * episodes_per_second)


def busy_seconds(calls: Iterable[tuple[float, float]]) -> float:
    """The time in which at least one of these calls was at the model."""
    total, until = 0.0, -math.inf
    for start, end in sorted(calls):
        total += max(0, end - max(start, until))
        until = max(until, end)
    return total


def coverage(selection: Sequence[Sequence[Hashable]], pool: Sequence[Sequence[Hashable]]) -> float:
    """Each item has one tag a group. The whole pool scores the number of groups."""
    chosen = map(Counter, zip(*selection, strict=True))
    return sum(
        sum(math.sqrt(count / tags[tag]) for tag, count in picked.items()) / len(tags)
        for picked, tags in zip(chosen, map(Counter, zip(*pool, strict=True)), strict=False)
    )
