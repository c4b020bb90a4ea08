"""How far a dataset's episode lists have been taken in.

Losing this costs only time, so it is a plain file. It holds hashes, and no names to forget.
"""

from collections.abc import Container, Iterable
from functools import cached_property

from pydantic import TypeAdapter

from flora_assets.core.identity import digest
from flora_assets.core.storage import File
from flora_assets.lake.store import Lake
from flora_assets.sources.list_tail import ListTail, Position

_POSITIONS = TypeAdapter(dict[str, Position])


class ListPositions:
    """The position in each of one dataset's lists."""

    def __init__(self, lake: Lake, dataset_id: str) -> None:
        self._lake, self._name = lake, f"list_positions/{digest(dataset_id)}.json"

    def of(self, file: File) -> Position:
        """Return the position in a list, which for a new one is its start."""
        return self._stored.get(_key(file), Position())

    @property
    def total_bytes(self) -> int:
        """How much of the lists has been taken in."""
        return sum(position.offset for position in self._stored.values())

    def advance(
        self, tails: Iterable[ListTail], waiting: Container[str], incomplete: Container[str]
    ) -> None:
        """Move past the rows that were read, as far as `ListTail.position` says."""
        moved = self._stored | {_key(t.file): t.position(waiting, incomplete) for t in tails}
        if moved != self._stored:
            self._lake.write_file(self._name, _POSITIONS.dump_json(moved))

    @cached_property
    def _stored(self) -> dict[str, Position]:
        return _POSITIONS.validate_json(self._lake.read_file(self._name) or b"{}")


def _key(file: File) -> str:
    return digest(file.uri, length=16)
