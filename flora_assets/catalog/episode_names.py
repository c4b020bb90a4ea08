"""The ways in which people's files name an episode."""

import re
from collections import defaultdict
from collections.abc import Iterable

from flora_assets.errors import UsageError

_NUMBER = re.compile(r"(?i)(?:episode[_ -]?)?0*(\d+)(?:\.0+)?")


class EpisodeNames:
    """Finds episodes by their id or their key. A number may be spelled `7.0` or `episode_007`."""

    def __init__(self, episode_ids: Iterable[str]) -> None:
        self._ids = set(episode_ids)
        self._by_key: dict[str, list[str]] = defaultdict(list)
        self._by_number: dict[str, list[str]] = defaultdict(list)
        for id_ in sorted(self._ids):
            key = id_.partition("/")[2]
            self._by_key[key].append(id_)
            for name in (id_, key):
                self._by_number[_plain(name)].append(id_)

    def matches(self, name: str) -> list[str]:
        """Return the ids that a name may mean."""
        if name in self._ids:
            return [name]
        return self._by_key.get(name) or self._by_number.get(_plain(name), [])


def require_one(name: str, ids: list[str], remedy: str) -> None:
    """Raise if a name may mean several episodes."""
    if ids[1:]:
        raise UsageError(f"{name} may be {ids[0]} or {ids[1]}: {remedy}.")


def _plain(name: str) -> str:
    folder, slash, last = name.rpartition("/")
    return folder + slash + (number[1] if (number := _NUMBER.fullmatch(last)) else last)
