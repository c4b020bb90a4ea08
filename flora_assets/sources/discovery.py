"""Finding a source's datasets and their episodes, using only metadata."""

from collections import Counter
from dataclasses import replace
from datetime import date
from functools import cache
from pathlib import PurePosixPath

from flora_assets.config.examples import plain
from flora_assets.config.schema import CameraRole, Source
from flora_assets.core.limits import MAX_CAMERAS, MAX_TASK_CHARACTERS
from flora_assets.core.storage import describe_files, list_files
from flora_assets.core.text import ranges
from flora_assets.errors import EpisodeError, SourceError, UsageError
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.dates import read_times
from flora_assets.sources.episode import SourceEpisode, clean_task
from flora_assets.sources.listing import RECORDING_SUFFIXES, SourceListing
from flora_assets.sources.recent import list_recent_files
from flora_assets.sources.registry import FORMATS
from flora_assets.video.recording import Track
from flora_assets.video.roles import assign_roles, for_camera, is_named

_BY_CAMERA = ("cameras", "bgr", "flip", "rotate")
_DATASET_MARKERS = ("/meta/info.json",)


def list_datasets(source: Source, since: date | None = None) -> list[SourceListing]:
    """Return a listing of the source, or one per subfolder if it is a folder of datasets.

    With `since`, folders that are named after earlier days or shards are left out.
    """
    files = list_recent_files(source.path, since) if since else list_files(source.path)
    if since and not files:
        return []
    path = PurePosixPath(source.path)
    has_marker = any(marker.lstrip("/") in files for marker in _DATASET_MARKERS)
    if has_marker or not any(name.endswith(_DATASET_MARKERS) for name in files):
        name = source.name or (path.stem if "" in files else path.name.partition("@")[0])
        named = source.model_copy(update={"name": name})
        return [SourceListing(named, files, is_partial=bool(since) and not has_marker)]
    if source.name:
        raise UsageError(
            f"{source.path} holds several datasets, so it cannot take one name. Leave the name "
            "out, or move its LeRobot datasets out of it."
        )
    folders = sorted({name.partition("/")[0] for name in files if "/" in name})
    children = [source.model_copy(update={"path": f"{source.path}/{name}"}) for name in folders]
    found = [listing for child in children for listing in list_datasets(child, since)]
    unknown = [each for each in found if not _detect_formats(each)]
    found = [each for each in found if each not in unknown]
    for each in unknown:
        if found and (unread := _unread(each, set(), ())):
            found[0].note(f"Flora cannot read {unread}, in {each.source.path}")
    loose = SourceListing(source, {name: file for name, file in files.items() if "/" not in name})
    if found and _detect_formats(loose):
        found[0].note(
            f"the recordings that lie directly in {source.path} are not read, since that folder "
            "holds this dataset. Move them into a folder of their own"
        )
    return found


def is_dataset(path: str) -> bool:
    """Return whether a folder is a dataset of the kind that makes its parent a folder of them."""
    return bool(describe_files(path + marker for marker in _DATASET_MARKERS))


def list_episodes(listing: SourceListing) -> list[SourceEpisode]:
    """Detect the dataset's format and return its episodes, with camera roles assigned."""
    source = listing.source
    source_format = _choose_format(listing)
    source_format.require_extra()
    listing.format = source_format.name
    try:
        episodes = list(source_format.list_episodes(listing))
    except (OSError, EpisodeError) as error:
        raise SourceError(f"Cannot read {source.path}: {error}") from error
    if not listing.is_partial:
        if not episodes:
            raise SourceError(f"{source.path} lists no episodes.")
        _check_configured_cameras(source, episodes)
        _check_configured_tasks(source, episodes)
    used = {e.signals.uri if e.signals else e.damaged_uri for e in episodes}
    if unread := _unread(listing, used, source_format.suffixes):
        listing.note(f"not reading {unread}, since the source is read as {source_format.name}")
    roles_of = cache(lambda cameras: assign_roles(cameras, source.cameras))
    completed = [
        _apply_settings(episode, source, roles_of(tuple(track.camera for track in episode.tracks)))
        for episode in episodes
    ]
    times = read_times((episode.metadata.get("recorded_at") for episode in completed), listing.note)
    completed = [
        replace(e, recorded_at=t) if t else e for e, t in zip(completed, times, strict=True)
    ]
    absent = Counter(camera for e in episodes if e.tracks for camera in e.absent_cameras)
    if absent:
        listing.notes.append(f"no files for camera {', '.join(absent)}; using the other cameras")
    unused = {t.camera for e in episodes for t in e.tracks}
    unused -= {t.camera for e in completed for t in e.tracks}
    if unused:
        listing.notes.append(f"not using camera {', '.join(sorted(unused))}")
    return completed


def detected_format(listing: SourceListing) -> str | None:
    """Return the name of the format that `list_episodes` would read, or None if there is none."""
    allowed = _allowed_formats(listing.source, _detect_formats(listing))
    return allowed[0].name if allowed else None


def _detect_formats(listing: SourceListing) -> list[SourceFormat]:
    formats = (format_type() for format_type in FORMATS.plugins_first())
    return [each for each in formats if each.detect(listing)]


def _allowed_formats(source: Source, detected: list[SourceFormat]) -> list[SourceFormat]:
    return [each for each in detected if source.format in ("auto", each.name)]


def _choose_format(listing: SourceListing) -> SourceFormat:
    source = listing.source
    if not (detected := _detect_formats(listing)):
        unread = _unread(listing, set(), ())
        raise SourceError(
            f"{source.path} holds nothing that Flora reads: {', '.join(FORMATS)}."
            + (f" It cannot read {unread}." if unread else "")
        )
    if not (allowed := _allowed_formats(source, detected)):
        raise SourceError(f"{source.path} is not in the format {source.format}.")
    first, *others = allowed
    if others and not first.is_conclusive:
        names = " or ".join(each.name for each in others)
        listing.note(f"read as {first.name}; set format to read it as {names}")
    return first


def _unread(listing: SourceListing, used: set[str | None], suffixes: tuple[str, ...]) -> str:
    """Name the recordings that are not among `used`, and do not end in one of these."""
    others = listing.with_suffix(*(each for each in RECORDING_SUFFIXES if each not in suffixes))
    return ranges([str(path) for path, file in others.items() if file.uri not in used])


def _check_configured_cameras(source: Source, episodes: list[SourceEpisode]) -> None:
    cameras = {c for e in episodes for c in (*e.absent_cameras, *(t.camera for t in e.tracks))}
    tables = {key: table for key in _BY_CAMERA if isinstance(table := getattr(source, key), dict)}
    for key, name in ((key, name) for key, table in tables.items() for name in table):
        if cameras and not any(is_named(camera, name) for camera in cameras):
            raise UsageError(
                f"sources.{key}.{name}: {source.name} has no such camera, "
                f"only {', '.join(sorted(cameras))}."
            )


def _check_configured_tasks(source: Source, episodes: list[SourceEpisode]) -> None:
    if isinstance(source.steps, dict):
        tasks = {plain(task): task for e in episodes if (task := clean_task(e.task or source.task))}
        for name in (name for name in source.steps if plain(name) not in tasks):
            some = "; ".join(list(tasks.values())[:3]) or "none"
            raise UsageError(f"sources.steps: {source.name} has no task {name!r}. It has: {some}")


def _apply_settings(
    episode: SourceEpisode, source: Source, roles: dict[str, CameraRole]
) -> SourceEpisode:
    """Apply the source's settings to an episode, and set its error if it is over a limit."""
    tracks = {track.camera: track for track in episode.tracks}
    task = clean_task(episode.task) or clean_task(source.task)
    error = episode.error
    if len(tracks) > MAX_CAMERAS:
        error = f"{len(tracks)} cameras is over the limit of {MAX_CAMERAS}"
    if task and len(task) > MAX_TASK_CHARACTERS:
        task = None
        error = error or f"its task is over the limit of {MAX_TASK_CHARACTERS} characters"
    return replace(
        episode,
        tracks=tuple(
            _corrected(replace(tracks[camera], role=role), source) for camera, role in roles.items()
        ),
        task=task,
        embodiment=episode.embodiment or source.embodiment,
        error=error,
    )


def _corrected(track: Track, source: Source) -> Track:
    """Apply the settings for a camera's picture. Each replaces the format's own choice."""
    by_kind = {correction.partition("=")[0]: correction for correction in track.corrections}
    bgr, flip = for_camera(source.bgr, track.camera), for_camera(source.flip, track.camera)
    rotate = for_camera(source.rotate, track.camera)
    if bgr is not None and track.reader != "hdf5":  # That reader swaps them itself.
        by_kind["bgr"] = "bgr" if bgr else ""
    if flip is not None:
        by_kind["flip"] = "" if flip == "none" else f"flip={flip}"
    if rotate is not None:
        by_kind["rotate"] = f"rotate={rotate % 360}" if rotate else ""
    ordered = (by_kind.get(kind) for kind in ("hdr", "bgr", "flip", "rotate"))
    return replace(track, corrections=tuple(filter(None, ordered)))
