"""How often to list each episode, so that frames drawn uniformly come in a manifest's shares."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

GOAL = 0.01
"""How far a cell's share may be from the manifest's before the search for repeats stops."""
_MAX_GROWTH, _SCALE_STEP = 50, 1.07


@dataclass(frozen=True)
class Counted:
    """One episode of a training set."""

    weight: float
    frames: Mapping[str, float]
    """By cell."""


def repeats_for(episodes: Sequence[Counted], hours: Mapping[str, float]) -> tuple[list[int], float]:
    """Return each episode's number of listings, and the worst error that leaves in a cell's share.

    `hours` has each cell's weighted hours. It takes the fewest repeats that meet `GOAL`.
    """
    drawn = [episode for episode in episodes if any(episode.frames.values())]
    repeats, error = _search(drawn, hours) if drawn else ([], 0.0)
    counts = iter(repeats)
    return [next(counts) if any(each.frames.values()) else 1 for each in episodes], error


def _search(episodes: Sequence[Counted], hours: Mapping[str, float]) -> tuple[list[int], float]:
    total_hours = sum(hours[cell] for cell in _frames(episodes, [1] * len(episodes)))
    weighted = _frames(episodes, [episode.weight for episode in episodes])
    targets = {cell: hours[cell] / total_hours for cell in weighted}
    # Pauses, trimming and the split change how many frames a cell has for its hours.
    wanted = [
        episode.weight
        * sum(n * targets[cell] / weighted[cell] for cell, n in episode.frames.items())
        / sum(episode.frames.values())
        for episode in episodes
    ]
    best, scale = (list[int](), float("inf")), 1 / max(wanted)
    limit = _MAX_GROWTH * sum(sum(episode.frames.values()) for episode in episodes)
    while best[1] > GOAL:
        repeats = _rounded(episodes, [scale * each for each in wanted])
        total = sum((frames := _frames(episodes, repeats)).values())
        if total > limit:
            break
        error = max(abs(frames[cell] / total - targets[cell]) for cell in targets)
        best, scale = min(best, (repeats, error), key=lambda each: each[1]), scale * _SCALE_STEP
    return best


def _frames(episodes: Sequence[Counted], repeats: Sequence[float]) -> dict[str, float]:
    frames: dict[str, float] = defaultdict(float)
    for episode, times in zip(episodes, repeats, strict=True):
        for cell, count in episode.frames.items():
            frames[cell] += times * count
    return frames


def _rounded(episodes: Sequence[Counted], wanted: Sequence[float]) -> list[int]:
    """Round to at least 1, and make up for each error with the next episode of the same cells."""
    owed: dict[frozenset[str], float] = defaultdict(float)
    repeats = []
    for episode, times in zip(episodes, wanted, strict=True):
        cells, length = frozenset(episode.frames), sum(episode.frames.values())
        owed[cells] += times * length
        repeats.append(max(1, min(round(owed[cells] / length), int(times) + 1)))
        owed[cells] -= repeats[-1] * length
    return repeats
