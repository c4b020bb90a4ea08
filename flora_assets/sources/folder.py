"""Folders of videos, where an episode is either one video or a folder with one per camera."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import PurePosixPath

from flora_assets.core.limits import MAX_CAMERAS
from flora_assets.signals.columns import Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.signal_files import (
    SignalFiles,
    droid_episode,
    read_table,
    with_agibot_files,
)
from flora_assets.video.recording import FrameReader, Track
from flora_assets.video.roles import is_camera_name, is_named
from flora_assets.video.videofile import open_video

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mts", ".mpg", ".mpeg")

Videos = dict[PurePosixPath, Track]


class VideoFolder(SourceFormat):
    """Plain video files."""

    name = "videos"
    reader = "video"

    def detect(self, listing: SourceListing) -> bool:
        return listing.has_suffix(*VIDEO_SUFFIXES)

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        source = PurePosixPath(listing.source.path)
        folders: dict[PurePosixPath, Videos] = defaultdict(dict)
        for path, file in listing.with_suffix(*VIDEO_SUFFIXES).items():
            folders[path.parent][path] = listing.video_track(path.stem, file)
        for folder in list(folders):
            if episode := droid_episode(listing, folder, folders[folder]):
                del folders[folder]
                yield episode
        beside = SignalFiles(listing)
        grouped = _camera_folders(listing, folders)
        standalone_videos = 0
        for folder, videos in folders.items():
            if folder in grouped:
                name = str(folder) if folder.name else source.name
                episode = SourceEpisode(name, tuple(videos.values()), signals=beside.folder(folder))
                episode = with_agibot_files(listing, episode, folder)
                own = f"{folder}.txt", folder / "task.txt"
                cameras = (path.with_suffix(".txt") for path in videos)
                yield listing.with_task_from(
                    episode, *own, *cameras, is_whole_folder=not folder.name
                )
                continue
            if listing.is_partial and _may_be_cameras(listing, videos):
                continue  # Only a full listing can tell whether these videos are one episode.
            stems = Counter(path.stem for path in videos)
            for path, track in videos.items():
                key = path.with_suffix("") if stems[path.stem] == 1 else path
                camera = replace(track, camera="video")
                signals = beside.video(path, is_alone=len(videos) == 1)
                episode = SourceEpisode(str(key), (camera,), signals=signals)
                yield listing.with_task_from(episode, path.with_suffix(".txt"))
                standalone_videos += 1
        if grouped:
            listing.notes.append("read each folder of cameras as one episode")
        if standalone_videos:
            listing.notes.append(f"read each {'other ' if grouped else ''}video as one episode")

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return open_video(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        return read_table(track.uri)


def _camera_folders(
    listing: SourceListing, folders: dict[PurePosixPath, Videos]
) -> set[PurePosixPath]:
    """Return the folders whose videos are the cameras of a single episode."""
    source = listing.source
    if source.episode_is != "auto":
        return set(folders) if source.episode_is == "folder" else set()
    named = {
        folder: videos for folder, videos in folders.items() if _have_camera_names(listing, videos)
    }
    multi_camera = {folder for folder, videos in named.items() if len(videos) > 1}
    grouped = {folder for folder in multi_camera if _have_same_duration(named[folder])}
    # Beside such episodes, a folder with the same cameras is one in which a camera stopped early.
    rigs = {frozenset(_stems(named[folder])) for folder in grouped}
    grouped |= {folder for folder in multi_camera if _stems(named[folder]) in rigs}
    if ambiguous := sorted(multi_camera - grouped):
        listing.notes.append(
            f"the videos in '{ambiguous[0]}' are named as cameras but differ in length; "
            'set episode_is = "folder" if they are one episode'
        )
    # If other folders hold several cameras, a folder with just one of those is an episode too.
    cameras = {path.stem for folder in grouped for path in named[folder]}
    single_camera = {
        f for f, videos in named.items() if f not in multi_camera and _stems(videos) <= cameras
    }
    numbered = set() if listing.is_partial else _numbered_cameras(listing, folders)
    return grouped | single_camera | numbered


def _numbered_cameras(
    listing: SourceListing, folders: dict[PurePosixPath, Videos]
) -> set[PurePosixPath]:
    """Folders that each hold `0.mp4` and `1.mp4` are episodes only if their lengths show it."""
    numbered = {folder: videos for folder, videos in folders.items() if _are_numbered(videos)}
    names = {frozenset(_stems(videos)) for videos in numbered.values()}
    if len(numbered) < 2 or len(names) > 1 or not all(map(_have_same_duration, numbered.values())):
        return set()
    every_video = {path: track for videos in numbered.values() for path, track in videos.items()}
    if not _have_same_duration(every_video):
        return set(numbered)
    listing.note(
        "each folder holds numbered videos of one length, which may be cameras; "
        'set episode_is = "folder" if a folder is one episode'
    )
    return set()


def _may_be_cameras(listing: SourceListing, videos: Videos) -> bool:
    return listing.source.episode_is == "auto" and (
        _have_camera_names(listing, videos)
        or (_are_numbered(videos) and _have_same_duration(videos))
    )


def _have_camera_names(listing: SourceListing, videos: Videos) -> bool:
    return all(
        is_camera_name(stem) or any(is_named(stem, name) for name in listing.source.cameras)
        for stem in _stems(videos)
    )


def _are_numbered(videos: Videos) -> bool:
    return 1 < len(videos) <= MAX_CAMERAS and all(stem.isdecimal() for stem in _stems(videos))


def _stems(videos: Videos) -> set[str]:
    return {path.stem for path in videos}


def _have_same_duration(videos: Videos) -> bool:
    lengths = [track.declared_s for track in videos.values() if track.declared_s] or [0]
    return max(lengths) - min(lengths) <= max(0.5, 0.02 * max(lengths))
