"""The formats that Flora reads, and what opens their tracks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from flora_assets.sources import episode_list, folder, hdf5, lerobot, parquet, rlds, ros
from flora_assets.sources.episode import Episode
from flora_assets.sources.listing import Listing
from flora_assets.video.recording import Footage, Track
from flora_assets.video.videofile import open_video


class Format(Protocol):
    def recognises(self, listing: Listing, /) -> bool: ...
    def read(self, listing: Listing, /) -> Iterator[Episode]: ...


# The first that recognises a source reads it.
FORMATS: dict[str, Format] = {
    "lerobot": lerobot,
    "rlds": rlds,
    "list": episode_list,
    "videos": folder,
    "mcap": ros,
    "hdf5": hdf5,
}

READERS: dict[str, Callable[[Track], AbstractContextManager[Footage]]] = {
    "video": open_video,
    "parquet": parquet.open_images,
    "hdf5": hdf5.open_frames,
    "mcap": ros.open_topic,
    "rlds": rlds.open_steps,
}
