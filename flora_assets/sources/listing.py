"""What a format's reader is given: a source's files, and a memory of what they held."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import PurePosixPath
from typing import Any

from flora_assets.config.schema import Source
from flora_assets.errors import EpisodeError, FloraError, SourceError
from flora_assets.sources.episode import SourceEpisode
from flora_assets.storage import File, is_remote, read_text
from flora_assets.video.recording import Track
from flora_assets.video.videofile import declared_seconds, unreadable

Inspections = dict[tuple[str, str, str], tuple[str | None, str | None]]
"""Contents as JSON, or an error, by URI, stamp and reader."""

_parse = lru_cache(maxsize=8)(json.loads)  # Every episode of a packed file asks in turn.


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Storage that fails is not the episode's fault, whatever its client raises."""
    try:
        yield
    except (EpisodeError, FloraError):
        raise
    except FileNotFoundError as error:
        raise EpisodeError("missing", f"{uri} is gone") from error
    except Exception as error:
        if is_remote(uri):
            raise SourceError(f"Cannot read {uri}: {error}") from error
        if isinstance(error, OSError):
            raise unreadable(uri, error.strerror or error) from error
        raise


@dataclass
class SourceListing:
    source: Source
    files: dict[str, File]
    inspections: Inspections = field(default_factory=dict)
    """From earlier runs too, so that a rerun opens no video."""
    notes: list[str] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def has_suffix(self, *suffixes: str) -> bool:
        return any(self._named(suffixes))

    def with_suffix(self, *suffixes: str) -> dict[PurePosixPath, File]:
        return {PurePosixPath(name): file for name, file in self._named(suffixes)}

    def _named(self, suffixes: tuple[str, ...]) -> Iterator[tuple[str, File]]:
        lone = PurePosixPath(self.source.path).name
        named = ((name or lone, file) for name, file in self.files.items())
        return ((name, file) for name, file in named if name.lower().endswith(suffixes))

    def inspect(self, file: File, reader: str, look: Callable[[str], Any]) -> Any:
        """What `look` finds at the file's URI, as JSON would give it back."""
        key = file.uri, file.fingerprint, reader
        if key not in self.inspections:
            with reading(file.uri):
                try:
                    self.inspections[key] = json.dumps(look(file.uri)), None
                except EpisodeError as damage:
                    self.inspections[key] = None, str(damage)
        contents, error = self.inspections[key]
        if contents is None:
            raise EpisodeError("unreadable", str(error))
        return _parse(contents)

    def video_track(self, camera: str, file: File) -> Track:
        try:
            seconds = self.inspect(file, "video", declared_seconds)
        except EpisodeError:
            seconds = None  # The episodes asset records why.
        return Track(camera, file.uri, file.fingerprint, declared_s=seconds)

    def frame_rate(self, stated: float | None, usual: float) -> float:
        if not (self.source.fps or stated):
            self.note(f"the files state no frame rate, so {usual:g} is assumed; set it with --fps")
        return float(self.source.fps or stated or usual)

    def with_task_from(self, episode: SourceEpisode, *names: PurePosixPath | str) -> SourceEpisode:
        """The episode, with the text of the first of these files that is there as its task."""
        found = (self._by_folded_name.get(str(name).lower()) for name in names)
        if (file := next(filter(None, found), None)) is None:
            return episode
        try:
            return replace(episode, task=self.inspect(file, "text", _read_task))
        except EpisodeError as error:
            return replace(episode, error=str(error))

    @cached_property
    def _by_folded_name(self) -> dict[str, File]:
        return {name.lower(): file for name, file in self.files.items()}


def _read_task(uri: str) -> str:
    try:
        return read_text(uri)
    except UnicodeDecodeError as error:
        raise unreadable(uri, "not UTF-8 text") from error
