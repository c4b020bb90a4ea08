"""Signals that lie in a file beside an episode's videos, as in raw DROID and AgiBot World."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from zipfile import BadZipFile

import numpy as np

from flora_assets.config.rows import CSV_SUFFIXES, read_rows
from flora_assets.core.storage import File, open_file, read_text
from flora_assets.errors import EpisodeError, UsageError, unreadable
from flora_assets.signals.columns import (
    TIMESTAMP,
    Column,
    Signals,
    is_action,
    is_scanned,
    is_signal,
)
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.listing import SourceListing
from flora_assets.video.recording import Track

_HDF5 = (".h5", ".hdf5")
_SUFFIXES = (*_HDF5, ".npz", ".parquet", *CSV_SUFFIXES)
_USUAL_STEM = re.compile(r"traj|signal|state|action|proprio|robot|joint|data|episode$", re.I)
_DROID_CAMERAS = {"wrist": "wrist", "ext1": "exterior_1", "ext2": "exterior_2"}
_DROID_FPS = 15
_AGIBOT = re.compile(r"(?P<root>.*/)?observations/(?P<task>\w+)/(?P<episode>\w+)/videos")
_TIMES = (TIMESTAMP, "time", "time_s", "t")


class SignalFiles:
    """Finds the file of signals that belongs to a video, or to a folder of cameras."""

    def __init__(self, listing: SourceListing) -> None:
        self._by_folder: dict[PurePosixPath, dict[str, File]] = defaultdict(dict)
        for path, file in listing.with_suffix(*_SUFFIXES).items():
            self._by_folder[path.parent].setdefault(path.stem.lower(), file)

    def video(self, path: PurePosixPath, *, is_alone: bool) -> Track | None:
        """Return the file of the video's own name, or the folder's if it has no other video."""
        if file := self._by_folder[path.parent].get(path.stem.lower()):
            return _track(file)
        return self.folder(path.parent) if is_alone else None

    def folder(self, folder: PurePosixPath) -> Track | None:
        """Return the folder's one file that is named like signals, or like the folder."""
        own, name = self._by_folder[folder], folder.name.lower()
        found = [file for stem, file in own.items() if stem == name or _USUAL_STEM.match(stem)]
        file = found[0] if len(found) == 1 else self._by_folder[folder.parent].get(name)
        return _track(file) if file else None


def droid_episode(
    listing: SourceListing, folder: PurePosixPath, videos: Mapping[PurePosixPath, Track]
) -> SourceEpisode | None:
    """Return the episode of a `recordings/MP4` folder, whose videos are named by serial number."""
    root = folder.parent.parent
    trajectory = listing.files.get(str(root / "trajectory.h5"))
    if folder.parts[-2:] != ("recordings", "MP4") or not trajectory:
        return None
    key = str(root) if root.name else PurePosixPath(listing.source.path).name
    facts: dict[str, Any] = {}
    for file in listing.in_folder(root, "metadata_"):
        try:
            facts = listing.inspect(file, "json", _read_json)
        except EpisodeError as error:
            return SourceEpisode(key, error=str(error), damaged_uri=file.uri)
    names = {str(facts.get(f"{each}_cam_serial")): name for each, name in _DROID_CAMERAS.items()}
    # The videos have a frame for each step, but state the camera's own rate.
    fps = listing.source.fps or _DROID_FPS
    tracks = tuple(
        replace(track, camera=names.get(path.stem, path.stem), fps=fps, declared_s=None)
        for path, track in videos.items()
        if not path.stem.endswith("-stereo")
    )
    metadata = {name: value for name, value in facts.items() if isinstance(value, str | int)}
    task = facts.get("current_task")
    return SourceEpisode(key, tracks, task, metadata=metadata, signals=_track(trajectory))


def with_agibot_files(
    listing: SourceListing, episode: SourceEpisode, folder: PurePosixPath
) -> SourceEpisode:
    """AgiBot World keeps videos, signals and tasks in three trees of folders."""
    if not (place := _AGIBOT.fullmatch(str(folder))):
        return episode
    root, task, number = place["root"] or "", place["task"], place["episode"]
    if file := listing.files.get(f"{root}proprio_stats/{task}/{number}/proprio_stats.h5"):
        episode = replace(episode, signals=_track(file))
    if file := listing.files.get(f"{root}task_info/task_{task}.json"):
        try:
            return replace(episode, task=listing.inspect(file, "tasks", _agibot_tasks).get(number))
        except EpisodeError as error:
            return replace(episode, error=str(error), damaged_uri=file.uri)
    return episode


def read_table(uri: str) -> Signals:
    """Read NumPy's arrays, or a table with a row for each frame."""
    try:
        if uri.lower().endswith(".npz"):
            with open_file(uri) as file, np.load(file) as arrays:
                named = {name: arrays[name] for name in arrays if is_scanned(name)}
            return {name: Column.of(rows) for name, rows in named.items() if rows.ndim}
        header = {*_TIMES, "frame", "frame_index", "gripper", "action", "action_0", "state_0"}
        rows = [row for _, row in read_rows(uri, header, parquet=True)]
    except (UsageError, BadZipFile) as error:
        raise EpisodeError("bad_signals", f"{uri} cannot be read: {error}") from error
    columns, channels = {}, defaultdict(list)
    for name in dict.fromkeys(name for row in rows for name in row):
        if name in _TIMES:
            columns[TIMESTAMP] = Column.of([_number(row, name) for row in rows])
        elif is_scanned(name) and isinstance(rows[0].get(name), list):
            columns[name] = Column.of([row[name] for row in rows])
        elif is_signal(name):
            channels["action" if is_action(name) else "observation.state"].append(name)
    for column, names in channels.items():
        values = [[_number(row, name) for name in names] for row in rows]
        columns[column] = Column.of(values, names)
    return columns


def _number(row: Mapping[str, Any], name: str) -> float:
    return float(str(row.get(name, "nan")).replace(",", "."))


def _track(file: File) -> Track:
    if file.uri.lower().endswith(_HDF5):
        return Track("signals", file.uri, file.fingerprint, reader="hdf5", selector="/")
    return Track("signals", file.uri, file.fingerprint)


def _read_json(uri: str) -> Any:
    try:
        return dict(json.loads(read_text(uri)))
    except (ValueError, TypeError) as error:
        raise unreadable(uri, "it is not a JSON object") from error


def _agibot_tasks(uri: str) -> dict[str, str]:
    try:
        return {str(each["episode_id"]): each["task_name"] for each in json.loads(read_text(uri))}
    except (ValueError, LookupError, TypeError) as error:
        raise unreadable(uri, "it is not a JSON list with episode_id and task_name") from error
