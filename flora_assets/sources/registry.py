"""The formats that Flora reads, and what opens their tracks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

from flora_assets.sources import episode_list, folder, hdf5, lerobot, parquet, rlds, ros
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import FrameReader, Track
from flora_assets.video.videofile import open_video


class Format(Protocol):
    def recognises(self, listing: SourceListing, /) -> bool: ...
    def read(self, listing: SourceListing, /) -> Iterator[SourceEpisode]: ...


# The first that recognises a source reads it.
FORMATS: dict[str, Format] = {
    "lerobot": lerobot,
    "rlds": rlds,
    "list": episode_list,
    "videos": folder,
    "mcap": ros,
    "hdf5": hdf5,
}

READERS: dict[str, Callable[[Track], AbstractContextManager[FrameReader]]] = {
    "video": open_video,
    "parquet": parquet.open_images,
    "hdf5": hdf5.open_frames,
    "mcap": ros.open_topic,
    "rlds": rlds.open_steps,
}
