"""What a format's reader yields."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from flora_assets.video.recording import Track

TASK_KEYS = ("task", "instruction", "language_instruction", "natural_language_instruction")
"""What formats without a schema call the instruction."""


@dataclass(frozen=True)
class SourceEpisode:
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
    damaged_uri: str | None = None
    """The file to blame, which may still be on its way."""

    @property
    def declared_s(self) -> float:
        return max((track.declared_s or 0 for track in self.tracks), default=0)

    @property
    def recorded_at(self) -> datetime | None:
        try:
            recorded = datetime.fromisoformat(str(self.metadata.get("recorded_at")))
        except ValueError:
            return None
        return recorded.astimezone(UTC) if recorded.tzinfo else recorded.replace(tzinfo=UTC)


def clean_task(text: object) -> str | None:
    """One line of printable text, or None for a placeholder such as ' | | '."""
    if text is None:
        return None
    line = re.sub(r"[\s\x00-\x1f\x7f\ud800-\udfff]+", " ", str(text)).strip()
    line = unicodedata.normalize("NFC", line)
    return line if any(character.isalnum() for character in line) else None
