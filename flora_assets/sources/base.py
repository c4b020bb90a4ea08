"""The base class for dataset formats."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import ClassVar

from flora_assets.errors import SourceError, require_extra
from flora_assets.signals.columns import TIMESTAMP, Signals, on_clock
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.registry import FORMATS
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import FrameReader, Recording, Track


class SourceFormat(ABC):
    """A dataset format: how episodes are laid out in files."""

    name: ClassVar[str]
    """The value of `format` under `[[sources]]` that selects this format."""
    extra: ClassVar[tuple[str, ...]] = ()
    """The name of the pip extra that it needs, followed by the modules that the extra installs."""
    reader: ClassVar[str | None] = None
    """The `Track.reader` that `open_camera` opens. Video files need none."""
    suffixes: ClassVar[tuple[str, ...]] = ()
    """The endings of the recordings that it reads. The user is told of any others."""
    is_conclusive: ClassVar[bool] = False
    """Whether detection is certain, so the user is not told about other formats that also match."""

    @abstractmethod
    def detect(self, listing: SourceListing) -> bool:
        """Return whether the source is in this format, judging by its files' names."""

    @abstractmethod
    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        """Yield the source's episodes, without decoding any video."""

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        """Open a track whose frames are not in a video file."""
        raise NotImplementedError(f"the format {self.name} sets `reader`, so it needs open_camera")

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        """Read the state and action that an episode's `signals` track points at."""
        return {}

    def read_rows(self, track: Track, recording: Recording) -> StoredRows:
        """Read all that is stored for each frame, for a training set. By default, the signals."""
        signals = dict(self.read_signals(track, recording.tracks[0]))
        stamps = signals.pop(TIMESTAMP, None)
        is_timed = any(column.times_s is not None for column in signals.values())
        rows = StoredRows.of(on_clock(signals, recording.clock) if is_timed else signals)
        return replace(rows, times_s=stamps.values[:, 0] if stamps else None)

    def require_extra(self) -> None:
        """Raise an error with the install command if the format's pip extra is missing."""
        if self.extra:
            require_extra(*self.extra)


def format_of(track: Track) -> SourceFormat:
    """Return the format that opens a track."""
    for source_format in FORMATS.values():
        if source_format.reader == track.reader:
            return source_format()
    raise SourceError(f"{track.uri} needs the reader {track.reader}, which is not installed.")
