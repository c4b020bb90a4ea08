"""The input to a source format: a source's files, and a cache of what was read from them."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from flora_assets.config.schema import Source
from flora_assets.core.storage import File, describe_files, is_remote, read_text
from flora_assets.errors import EpisodeError, FloraError, SourceError, unreadable
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.list_tail import ListTail, Position
from flora_assets.video.recording import Track

Inspections = dict[tuple[str, str, str], tuple[str | None, str | None]]
"""Cached results of `inspect`: (URI, fingerprint, reader) maps to (JSON contents, error)."""

RECORDING_SUFFIXES = (
    *(".mcap", ".db3", ".bag", ".hdf5", ".h5", ".zarr.zip"),
    *(".mcap.zstd", ".db3.zstd", ".bag.active", ".svo", ".svo2", ".vrs", ".rrd", ".tfrecord"),
)
"""Files other than videos that hold recordings, whether Flora can read them or not."""

_parse_json = lru_cache(maxsize=8)(json.loads)  # Episodes that share a file parse the same JSON.


@contextmanager
def reading(uri: str) -> Iterator[None]:
    """Convert errors raised while reading `uri` into Flora's errors.

    A missing file or a local I/O error fails only the episode. Any other failure of remote storage
    is a `SourceError`, whatever its client raises, because the episode is not at fault.
    """
    try:
        yield
    except (EpisodeError, FloraError):
        raise
    except FileNotFoundError as error:
        raise EpisodeError("missing", f"{uri} is gone") from error
    except Exception as error:
        if isinstance(error, OSError) and str(error).startswith(uri):  # A Git LFS pointer.
            raise EpisodeError("unreadable", str(error)) from error
        if is_remote(uri):
            raise SourceError(f"Cannot read {uri}: {error}") from error
        if isinstance(error, OSError):
            raise unreadable(uri, error.strerror or error) from error
        raise


def fingerprint_now(track: Track) -> str | None:
    """Return the fingerprint that a track's file has now, or None if it is gone."""
    file = describe_files([track.uri]).get(track.uri)
    return file.fingerprint if file else None


def has_changed(track: Track) -> bool:
    """Return whether a track's file is no longer the one that was listed."""
    now = fingerprint_now(track)
    return bool(track.fingerprint) and not (now and track.fingerprint.startswith(now))


class VideoHeader(NamedTuple):
    """What a video file says about itself."""

    container_s: float
    """The length of its longest stream, which may be sound."""
    seconds: float
    fps: float
    is_hdr: bool
    stream: int
    """Which of its video streams is read."""


@dataclass
class SourceListing:
    """The files of one dataset, keyed by relative path, with helpers for reading them."""

    source: Source
    files: dict[str, File]
    inspections: Inspections = field(default_factory=dict)
    """Includes the results of earlier runs, so that a rerun does not open any video."""
    notes: list[str] = field(default_factory=list)
    is_partial: bool = False
    """If so, it lacks earlier days, shards or rows, and says nothing about their episodes."""
    settle_s: float = 0
    """A file that changed within this many seconds may still be being written."""
    position_in: Callable[[File], Position] = lambda file: Position()
    """How far the lake has taken in an episode list."""
    recall: Callable[[Iterable[File]], None] = lambda files: None
    """Adds what earlier runs read from these files to `inspections`, for a partial listing."""
    list_tails: list[ListTail] = field(default_factory=list)
    """What was read of each episode list."""
    format: str | None = None
    """The name of the format in which its episodes were listed, once they have been."""

    def note(self, text: str) -> None:
        """Add a note for the user, unless it has been added already."""
        if text not in self.notes:
            self.notes.append(text)

    def has_suffix(self, *suffixes: str) -> bool:
        """Return whether any file name ends in one of these lowercase suffixes."""
        return any(self._named(suffixes))

    def with_suffix(self, *suffixes: str) -> dict[PurePosixPath, File]:
        """Return the files whose names end in one of these lowercase suffixes, keyed by path."""
        return {PurePosixPath(name): file for name, file in self._named(suffixes)}

    def in_folder(self, folder: PurePosixPath, prefix: str) -> list[File]:
        """Return the files directly in a folder whose names start with `prefix`."""
        own = self._by_folder.get(folder, {})
        return [file for name, file in own.items() if name.startswith(prefix)]

    def _named(self, suffixes: tuple[str, ...]) -> Iterator[tuple[str, File]]:
        source_name = PurePosixPath(self.source.path).name
        named = ((name or source_name, file) for name, file in self.files.items())
        return ((name, file) for name, file in named if name.lower().endswith(suffixes))

    def inspect(self, file: File, reader: str, look: Callable[[str], Any]) -> Any:
        """Return `look(file.uri)` after a round trip through JSON.

        The result, or its `EpisodeError`, is cached under the name `reader` until the file changes.
        """
        key = file.uri, file.fingerprint, reader
        if key not in self.inspections:
            with reading(file.uri):
                try:
                    self.inspections[key] = json.dumps(look(file.uri)), None
                except EpisodeError as read_error:
                    self.inspections[key] = None, str(read_error)
        contents, error = self.inspections[key]
        if contents is None:
            raise EpisodeError("unreadable", str(error))
        return _parse_json(contents)

    def remembered(self, name: str, value: Any) -> Any:
        """Return the first value that the dataset had under this name, in any run."""
        source = File(self.source.path, "", None)
        if (source.uri, source.fingerprint, name) not in self.inspections:
            self.recall([source])
        return self.inspect(source, name, lambda uri: value)

    def video_header(self, file: File) -> VideoHeader | None:
        """Return what a video file's header says. None if it is unreadable: `episodes` says why."""
        from flora_assets.video.container import read_header  # `flora sql` does not need FFmpeg.

        try:
            return VideoHeader(*self.inspect(file, "video header", read_header))
        except EpisodeError:
            return None

    def keyframes(self, file: File) -> list[int]:
        """Return the numbers of a video file's keyframes, or none if it is unreadable."""
        from flora_assets.video.container import read_keyframes

        try:
            return list(self.inspect(file, "keyframes", read_keyframes))
        except EpisodeError:
            return []

    def video_track(self, camera: str, file: File) -> Track:
        """Return the track for a whole video file, with the duration from its header."""
        track = Track(camera, file.uri, file.fingerprint)
        if not (header := self.video_header(file)):
            return track
        return replace(
            track,
            declared_s=header.container_s,
            # The reader finds the stream by itself. This makes labels of another stream stale.
            selector=f"stream {header.stream}" if header.stream else None,
            corrections=("hdr",) if header.is_hdr else (),
        )

    def frame_rate(self, stated: float | None, usual: float) -> float:
        """Return the configured frame rate, else the one `stated` in the files, else `usual`."""
        if not (self.source.fps or stated):
            self.note(f"the files state no frame rate, so {usual:g} is assumed; set it with --fps")
        return float(self.source.fps or stated or usual)

    def with_task_from(
        self, episode: SourceEpisode, *names: PurePosixPath | str, is_whole_folder: bool = False
    ) -> SourceEpisode:
        """Return the episode with its task read from the first of these files that exists.

        If the episode is the source's whole folder, its task may also lie beside that folder.
        """
        found = (self._by_folded_name.get(str(name).lower()) for name in names)
        file = next(filter(None, found), None)
        if file is None and "" in self.files:
            file = self._task_file_beside(self.source.path.rpartition(".")[0])
        # A bucket's credentials may reach no further than the source's folder.
        elif file is None and is_whole_folder and not is_remote(self.source.path):
            file = self._task_file_beside(self.source.path)
        if file is None:
            return episode
        episode = replace(episode, task_uri=file.uri)
        try:
            return replace(episode, task=self.inspect(file, "text", _read_task))
        except EpisodeError as error:
            return replace(episode, error=str(error))

    def _task_file_beside(self, stem: str) -> File | None:
        """Return the `.txt` file beside the source, unless the source was given a task."""
        uri = f"{stem}.txt"
        if not self.source.task:
            return describe_files([uri]).get(uri)
        if not is_remote(uri) and Path(uri).is_file():
            self.note(
                f"the task is the one that you gave, not that in {Path(uri).name}; "
                "pass --task '' to read the file"
            )
        return None

    @cached_property
    def _by_folder(self) -> dict[PurePosixPath, dict[str, File]]:
        folders: dict[PurePosixPath, dict[str, File]] = {}
        for name, file in self.files.items():
            folders.setdefault((path := PurePosixPath(name)).parent, {})[path.name] = file
        return folders

    @cached_property
    def _by_folded_name(self) -> dict[str, File]:
        return {name.lower(): file for name, file in self.files.items()}


def _read_task(uri: str) -> str:
    try:
        return read_text(uri)
    except UnicodeDecodeError as error:
        raise unreadable(uri, "not UTF-8 text") from error
