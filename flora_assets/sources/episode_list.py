"""Episode lists in CSV or JSON Lines: an id, a task, one path per camera, and other columns."""

import posixpath
from collections.abc import Iterator
from typing import Any

from flora_assets.config.rows import CSV_SUFFIXES, JSON_SUFFIXES
from flora_assets.core.limits import MAX_TASK_CHARACTERS
from flora_assets.core.storage import File, describe_files, filesystem, is_remote
from flora_assets.errors import SourceError, UsageError
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import TASK_KEYS, SourceEpisode
from flora_assets.sources.folder import VIDEO_SUFFIXES
from flora_assets.sources.list_tail import ListTail, read_tail
from flora_assets.sources.listing import RECORDING_SUFFIXES, SourceListing, reading

_ID_COLUMNS = ("id", "episode_id", "episode")
_KNOWN_COLUMNS = (*_ID_COLUMNS, *TASK_KEYS, "video", "path", "file_name")
_LIST_NAMES = ("episodes", "metadata")


class EpisodeTable(SourceFormat):
    """A CSV or JSON Lines file that lists episodes and their videos, or a folder of them."""

    name = "list"
    is_conclusive = True

    def detect(self, listing: SourceListing) -> bool:
        return bool(_find_lists(listing))

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        listing.list_tails = _read_lists(listing)
        rows = [(tail, *row) for tail in listing.list_tails for row in _with_cameras(tail)]
        files = describe_files({uri for *_, cameras in rows for uri in cameras.values()})
        videos = {each.uri for each in listing.with_suffix(*VIDEO_SUFFIXES).values()}
        if not listing.is_partial and (unlisted := len(videos - set(files))):
            uri = listing.list_tails[0].file.uri
            listing.note(f"leaving out {unlisted} of the videos: {uri} does not list them")
        path = listing.source.path
        root = posixpath.dirname(path) if "" in listing.files else path
        listing.files |= files
        if listing.is_partial and files:
            listing.recall(files.values())
        seen: dict[str, tuple[str, object]] = {}
        for tail, where, row, cameras in rows:
            stem = posixpath.splitext(next(iter(cameras.values())).removeprefix(f"{root}/"))[0]
            tail.keys.append(key := str(_first_present(row, _ID_COLUMNS, stem)))
            if key not in seen:
                seen[key] = where, (row, cameras)
                yield _episode(listing, key, where, row, cameras, files)
            elif seen[key][1] != (row, cameras):  # An uploader that retries may repeat a row.
                raise SourceError(f"{where}: the id {key!r} is also that of {seen[key][0]}.")


def _find_lists(listing: SourceListing) -> list[File]:
    """Return the source itself, the list at the top of a folder of videos, or a folder's lists."""
    lists = listing.with_suffix(*CSV_SUFFIXES, *JSON_SUFFIXES)
    has_recordings = listing.has_suffix(*VIDEO_SUFFIXES, *RECORDING_SUFFIXES)
    is_all_lists = "" in listing.files or listing.source.format == "list"
    if not has_recordings and (is_all_lists or _look_like_lists(list(lists.values()), listing)):
        return list(lists.values())
    named = (f for p, f in lists.items() if str(p.with_suffix("")).lower() in _LIST_NAMES)
    return list(named)[:1]


def _look_like_lists(tables: list[File], listing: SourceListing) -> bool:
    """Tell a folder of lists from one of other tables, such as annotations."""
    if 2 * len(tables) <= len(listing.files):
        return False
    with reading(tables[0].uri):
        starts = (filesystem(f.uri).cat_file(f.uri, 0, 2**16) for f in tables[:3] if f.size)
        return any(s.encode() in start.lower() for start in starts for s in VIDEO_SUFFIXES)


def _read_lists(listing: SourceListing) -> list[ListTail]:
    """Read each list. For a partial listing, read only what the lake has not taken in."""
    tails = []
    for file in _find_lists(listing):
        position = listing.position_in(file) if listing.is_partial else None
        if not position or position.fingerprint != file.fingerprint:
            try:
                with reading(file.uri):
                    tails.append(read_tail(file, _KNOWN_COLUMNS, position, listing.settle_s))
            except UsageError as error:
                raise SourceError(str(error)) from error
    listing.is_partial |= not all(tail.is_at_end for tail in tails)
    return tails


def _with_cameras(tail: ListTail) -> Iterator[tuple[str, dict[str, Any], dict[str, str]]]:
    """Yield each row's place, its other columns, and its videos by camera."""
    uri = tail.file.uri
    columns = {name for _, row in tail.rows for name, value in row.items() if _is_video(value)}
    columns -= {*_ID_COLUMNS, *TASK_KEYS}
    if tail.rows and not columns and not tail.offset:
        raise SourceError(
            f'{uri} has no column of video paths. To ignore it, set format = "videos".'
        )
    for where, row in tail.rows:
        if not (own := sorted(columns & set(row))):
            raise SourceError(f"{where}: the row names no video.")
        cameras = {name: _resolve_path(posixpath.dirname(uri), row[name]) for name in own}
        yield where, {name: row[name] for name in row if name not in columns}, cameras


def _episode(
    listing: SourceListing,
    key: str,
    where: str,
    row: dict[str, Any],
    cameras: dict[str, str],
    files: dict[str, File],
) -> SourceEpisode:
    is_too_long = len(str(_first_present(row, TASK_KEYS, ""))) > MAX_TASK_CHARACTERS
    limit = f"{where}: its task is over the limit of {MAX_TASK_CHARACTERS} characters"
    return SourceEpisode(
        key,
        tuple(listing.video_track(c, files[uri]) for c, uri in cameras.items() if uri in files),
        task=_first_present(row, TASK_KEYS, None),
        embodiment=str(row["embodiment"]) if "embodiment" in row else None,
        metadata={name: row[name] for name in row if name not in {*_ID_COLUMNS, *TASK_KEYS}},
        absent_cameras=tuple(c for c, uri in cameras.items() if uri not in files),
        error=limit if is_too_long else None,
        expected_uri=next(iter(cameras.values())),
    )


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
