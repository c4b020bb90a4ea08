"""The episode type that source formats yield."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from flora_assets.video.recording import Track

TASK_KEYS = ("task", "instruction", "language_instruction", "natural_language_instruction")
"""The keys under which formats without a schema store the task instruction."""


@dataclass(frozen=True)
class SourceEpisode:
    """An episode as its source lists it, before any video is read."""

    key: str
    tracks: tuple[Track, ...] = ()
    """The cameras whose files exist. An episode with no tracks and no error counts as missing."""
    task: str | None = None
    embodiment: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    absent_cameras: tuple[str, ...] = ()
    error: str | None = None
    """Why the source's metadata about it cannot be read."""
    damaged_uri: str | None = None
    """The file that caused the error. It may be incomplete because it is still being copied."""
    signals: Track | None = None
    """Where its state and action are, for the format's `read_signals`."""
    is_in_doubt: bool = False
    """Whether `error` means that its frames cannot be told, so that earlier labels may be wrong."""
    expected_uri: str | None = None
    """Where its video was looked for, to tell the user if it is missing."""
    recorded_at: datetime | None = None
    """Flora reads it from the metadata's `recorded_at`."""
    task_uri: str | None = None
    """The file that holds only its task, if there is one."""

    @property
    def declared_s(self) -> float:
        """The duration of the longest track according to the metadata, or 0 if unknown."""
        return max((track.declared_s or 0 for track in self.tracks), default=0)


def clean_task(text: object) -> str | None:
    """Return the task as one line of printable text, or None for a placeholder such as ' | | '."""
    if text is None:
        return None
    line = re.sub(r"[\s\x00-\x1f\x7f\ud800-\udfff]+", " ", str(text)).strip()
    line = unicodedata.normalize("NFC", line)
    return line if any(character.isalnum() for character in line) else None
