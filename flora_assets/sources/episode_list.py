"""Episode lists in CSV or JSON Lines: an id, a task, one path per camera, and other columns."""

import posixpath
from collections.abc import Iterator
from typing import Any

from flora_assets.config.rows import CSV_SUFFIXES, JSON_SUFFIXES, read_rows
from flora_assets.core.limits import MAX_TASK_CHARACTERS
from flora_assets.core.storage import File, describe_files, is_remote
from flora_assets.errors import SourceError, UsageError
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode
from flora_assets.sources.folder import VIDEO_SUFFIXES
from flora_assets.sources.listing import SourceListing

_ID_COLUMNS = ("id", "episode_id", "episode")
_KNOWN_COLUMNS = (*_ID_COLUMNS, *TASK_KEYS, "video", "path", "file_name")


class EpisodeTable(SourceFormat):
    """A CSV or JSON Lines file that lists episodes and their videos."""

    name = "list"
    is_conclusive = True

    def detect(self, listing: SourceListing) -> bool:
        return _find_list(listing) is not None

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        file = _find_list(listing)
        assert file is not None
        try:
            lines = read_rows(file.uri, _KNOWN_COLUMNS)
        except UsageError as error:
            raise SourceError(str(error)) from error
        columns = {name for _, row in lines for name, value in row.items() if _is_video(value)}
        columns -= {*_ID_COLUMNS, *TASK_KEYS}
        if lines and not columns:
            raise SourceError(
                f'{file.uri} has no column of video paths. To ignore it, set format = "videos".'
            )
        folder = posixpath.dirname(file.uri)
        paths = [
            {c: _resolve_path(folder, row[c]) for c in sorted(columns & set(row))}
            for _, row in lines
        ]
        files = describe_files({uri for cameras in paths for uri in cameras.values()})
        videos = {each.uri for each in listing.with_suffix(*VIDEO_SUFFIXES).values()}
        if unlisted := len(videos - set(files)):
            listing.note(f"leaving out {unlisted} of the videos: {file.uri} does not list them")
        listing.files |= files
        seen: dict[str, str] = {}
        for (where, row), cameras in zip(lines, paths, strict=True):
            if not cameras:
                raise SourceError(f"{where}: the row names no video.")
            stem = posixpath.splitext(next(iter(cameras.values())).removeprefix(f"{folder}/"))[0]
            key = str(_first_present(row, _ID_COLUMNS, stem))
            if seen.setdefault(key, where) != where:
                raise SourceError(f"{where}: the id {key!r} is also that of {seen[key]}.")
            is_too_long = len(str(_first_present(row, TASK_KEYS, ""))) > MAX_TASK_CHARACTERS
            limit = f"{where}: its task is over the limit of {MAX_TASK_CHARACTERS} characters"
            tracks = tuple(
                listing.video_track(c, files[uri]) for c, uri in cameras.items() if uri in files
            )
            yield SourceEpisode(
                key,
                tracks,
                task=_first_present(row, TASK_KEYS, None),
                embodiment=str(row["embodiment"]) if "embodiment" in row else None,
                metadata={k: row[k] for k in row if k not in {*columns, *_ID_COLUMNS, *TASK_KEYS}},
                absent_cameras=tuple(c for c, uri in cameras.items() if uri not in files),
                error=limit if is_too_long else None,
                expected_uri=next(iter(cameras.values())),
            )


def _find_list(listing: SourceListing) -> File | None:
    """Return the list file: the source itself, or a list at the top of a folder of videos."""
    for path, file in listing.with_suffix(*CSV_SUFFIXES, *JSON_SUFFIXES).items():
        if "" in listing.files or str(path.with_suffix("")).lower() in ("episodes", "metadata"):
            return file
    return None


def _is_video(value: object) -> bool:
    return isinstance(value, str) and value.lower().endswith(VIDEO_SUFFIXES)


def _resolve_path(folder: str, value: object) -> str:
    path = str(value).replace("\\", "/").removeprefix("file://")
    if is_remote(path):
        return path
    scheme, separator, inside = folder.rpartition("://")
    return scheme + separator + posixpath.normpath(posixpath.join(inside, path))


def _first_present(row: dict[str, Any], columns: tuple[str, ...], default: Any) -> Any:
    return next((row[column] for column in columns if column in row), default)
