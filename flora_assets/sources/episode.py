"""What a format's reader is given, and what it yields."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from flora_assets.config.schema import Source
from flora_assets.errors import EpisodeError
from flora_assets.storage import File
from flora_assets.video.recording import Track
from flora_assets.video.videofile import declared_seconds


@dataclass(frozen=True)
class Episode:
    """An episode as its source lists it, before any video is read."""

    key: str
    tracks: tuple[Track, ...] = ()
    """The cameras whose files are there. An episode with none, and no error, is missing."""
    task: str | None = None
    embodiment: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    absent_cameras: tuple[str, ...] = ()
    error: str | None = None
    """Why the source's metadata about it cannot be read."""

    @property
    def recorded_at(self) -> datetime | None:
        try:
            recorded = datetime.fromisoformat(str(self.metadata.get("recorded_at")))
        except ValueError:
            return None
        return recorded.astimezone(UTC) if recorded.tzinfo else recorded.replace(tzinfo=UTC)


@dataclass
class Listing:
    """A source's files, and what its reader has to say about them."""

    source: Source
    files: dict[str, File]
    known_seconds: Mapping[tuple[str, str], float | None] = field(default_factory=dict)
    """Lengths by URI and stamp from earlier runs, so that a rerun opens no video."""
    notes: list[str] = field(default_factory=list)

    def video_track(self, camera: str, file: File) -> Track:
        if (file.uri, file.stamp) in self.known_seconds:
            seconds = self.known_seconds[file.uri, file.stamp]
        else:
            try:
                seconds = declared_seconds(file.uri)
            except (EpisodeError, OSError):
                seconds = None  # The episodes asset records why.
        return Track(camera, file.uri, file.stamp, declared_s=seconds)


def clean_task(text: object) -> str | None:
    """One line of printable text, or None for a placeholder such as ' | | '."""
    if text is None:
        return None
    line = re.sub(r"[\s\x00-\x1f\x7f\ud800-\udfff]+", " ", str(text)).strip()
    return line if any(character.isalnum() for character in line) else None
