"""Choosing the episodes of a pilot."""

from collections.abc import Collection, Mapping, Sequence
from itertools import count

from flora_assets.sources.episode import SourceEpisode

_GOLDEN_RATIO = (5**0.5 - 1) / 2


def choose_episodes(
    episodes: Mapping[str, SourceEpisode], names: Collection[str], limit: int | None
) -> frozenset[str]:
    """Return the ids of the named episodes, or of all readable ones, cut down to a sample."""
    if names:
        ids = [id_ for id_, episode in episodes.items() if id_ in names or episode.key in names]
    else:
        ids = [id_ for id_, episode in episodes.items() if episode.tracks and not episode.error]
    return frozenset(spread_sample(ids, limit) if limit else ids)


def spread_sample(items: Sequence[str], size: int) -> list[str]:
    """Pick items from all over a list. A larger sample holds every smaller one."""
    if size >= len(items):
        return list(items)
    # Each multiple of the golden ratio falls into one of the largest gaps that are left.
    positions = (int((0.5 + step * _GOLDEN_RATIO) % 1 * len(items)) for step in count())
    chosen: set[int] = set()
    while len(chosen) < size:
        chosen.add(next(positions))
    return [items[index] for index in sorted(chosen)]
