"""The formats that Flora reads, and what opens their tracks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from flora_assets.sources import folder, lerobot
from flora_assets.sources.episode import Episode, Listing
from flora_assets.video.recording import Footage, Track
from flora_assets.video.videofile import open_video


class Format(Protocol):
    def recognises(self, listing: Listing, /) -> bool: ...
    def read(self, listing: Listing, /) -> Iterator[Episode]: ...


# The first that recognises a source reads it.
FORMATS: dict[str, Format] = {
    "a LeRobot dataset": lerobot,
    "videos": folder,
}

READERS: dict[str, Callable[[Track], AbstractContextManager[Footage]]] = {
    "video": open_video,
}
