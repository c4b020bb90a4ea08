"""LeRobot v2.0, v2.1 and v3.0, including GR00T's variant."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property
from math import isfinite
from typing import Any

from flora_assets.core.storage import File, is_remote, read_text
from flora_assets.core.text import count, ranges
from flora_assets.errors import EpisodeError, SourceError
from flora_assets.signals.columns import Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode
from flora_assets.sources.lerobot_rows import DataFiles, EpisodeRows, instruction_columns, read_list
from flora_assets.sources.lerobot_signals import read_lerobot_rows, read_lerobot_signals
from flora_assets.sources.lerobot_tasks import StatedTasks, TaskCheck, TaskTable
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.packed import Placement, VideoLength, Window, place_episodes
from flora_assets.sources.parquet import open_images
from flora_assets.sources.rows import StoredRows
from flora_assets.video.frame_plan import evenly_spaced
from flora_assets.video.recording import FrameReader, Recording, Track

Row = dict[str, Any]

_INTERNAL_KEY_PREFIXES = (
    "episode_index",
    "tasks",
    "length",
    "dataset_",
    "data/",
    "videos/",
    "meta/",
)
_READABLE_STORAGE = ("parquet", "lerobot", "default")
_SPOT_CHECKS, _MAX_NOTES = 4, 5


class LeRobot(SourceFormat):
    """A LeRobot dataset, with videos or with images in its parquet files."""

    name = "lerobot"
    reader = "parquet"
    is_conclusive = True

    def detect(self, listing: SourceListing) -> bool:
        return "meta/info.json" in listing.files

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        try:
            yield from _LeRobotDataset(listing).episodes()
        except EpisodeError as error:
            raise SourceError(str(error)) from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise SourceError(
                f"{listing.source.path}/meta is not valid LeRobot metadata: {cause}"
            ) from error

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return open_images(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        return read_lerobot_signals(track)

    def read_rows(self, track: Track, recording: Recording) -> StoredRows:
        return read_lerobot_rows(track)


class _LeRobotDataset:
    """A dataset's metadata, checked against its data and video files."""

    def __init__(self, listing: SourceListing) -> None:
        self.listing, self.info = listing, _read_json(listing, "meta/info.json")
        _require_readable(listing, self.info)
        self.is_packed = str(self.info["codebase_version"]).startswith("v3.")
        self.cameras = {
            key: feature["dtype"]
            for key, feature in self.info["features"].items()
            if feature.get("dtype") in ("video", "image") and not _is_depth(feature)
        }
        if not self.cameras:
            raise SourceError(f"{listing.source.path}/meta/info.json declares no color camera.")
        file = listing.files.get("meta/tasks.parquet") or listing.files.get("meta/tasks.jsonl")
        self.tasks = TaskTable(file)
        self.data = DataFiles(listing, _read_json(listing, "meta/modality.json"), self.is_packed)
        self.bad_entries: dict[int, str] = {}
        entries, self.list_errors = self._read_list()
        fitting = {index: self._fitting_entries(index, own) for index, own in entries.items()}
        self.listed = {index: own[-1] for index, own in fitting.items()}
        self.list_doubts = {
            index: f"meta/episodes has {len(own)} different entries with the episode_index {index}"
            for index, own in fitting.items()
            if len(own) > 1
        }

    def episodes(self) -> Iterator[SourceEpisode]:
        """Yield every episode. Those listed in an unreadable metadata file carry an error."""
        videos = (camera for camera, dtype in self.cameras.items() if dtype == "video")
        placements = {camera: self._place(camera) for camera in videos}
        notes = [note for placement in placements.values() for note in placement.notes]
        for note in notes[:_MAX_NOTES]:
            self.listing.note(note)
        if more := len(notes[_MAX_NOTES:]):
            self.listing.note(f"and {more:,} more notes like these")
        tasks = self._check_tasks()
        for note in tasks.notes:
            self.listing.note(note)
        for index in sorted({*self.listed, *self.bad_entries}):
            if index not in self.listed:
                yield SourceEpisode(str(index), error=self.bad_entries[index])
                continue
            doubt = self.list_doubts.get(index) or tasks.doubts.get(index)
            yield self._episode(index, placements, doubt)
        if self.list_errors:
            # Infer from the total count which episodes the unreadable files listed.
            total = int(self.info.get("total_episodes", 0))
            unlisted = sorted(set(range(total)) - {*self.listed, *self.bad_entries})
            if not (unlisted or self.listed):
                raise SourceError(self.list_errors[0])
            if not unlisted:
                self.listing.note(self.list_errors[0])
            yield from (SourceEpisode(str(i), error="; ".join(self.list_errors)) for i in unlisted)
        elif unlisted := sorted(self._episodes_in_files() - {*self.listed, *self.bad_entries}):
            self.listing.note(
                f"leaving out {count(len(unlisted), 'unlisted episode')}, in the files but not in "
                f"meta/episodes: {ranges(list(map(str, unlisted)))}"
            )

    def _read_list(self) -> tuple[dict[int, list[Row]], list[str]]:
        """Return each episode's entries in the list, and the errors of its unreadable files."""
        rows, errors = dict[int, list[Row]](), list[str]()
        for path, file in self.listing.files.items():
            is_v3_list = path.startswith("meta/episodes/") and path.endswith(".parquet")
            if is_v3_list if self.is_packed else path == "meta/episodes.jsonl":
                try:
                    for row in read_list(file, errors):
                        if not _is_count(index := row.get("episode_index")):
                            errors.append(f"{file.uri}: an entry has the episode_index {index}")
                        elif fault := _fault_of(row):
                            self.bad_entries[int(row["episode_index"])] = f"{file.uri}: {fault}"
                        else:
                            rows.setdefault(int(row["episode_index"]), []).append(row)
                except EpisodeError as error:
                    errors.append(str(error))
        return dict(sorted(rows.items())), errors

    def _fitting_entries(self, index: int, entries: list[Row]) -> list[Row]:
        """Return the entries that may be an episode's own. Its number of rows may tell which."""
        if len(entries) == 1:
            return entries
        distinct, fitting = list({_claims(entry): entry for entry in entries}.values()), []
        for entry in distinct:
            with suppress(EpisodeError):
                rows = self.data.rows(index, self._file(self._data_path(index, entry)))
                fitting += [entry] if rows and rows.count == entry.get("length") else []
        if len(fitting) == 1 < len(distinct):
            self.listing.note(
                "meta/episodes lists some episodes twice; using the entry that fits their rows"
            )
        return fitting or distinct

    def _episodes_in_files(self) -> set[int]:
        if self.is_packed:
            return set(self.data.everywhere)
        names = (re.search(r"^(data|videos)/.*episode_(\d+)\.\w+$", p) for p in self.listing.files)
        return {int(name[2]) for name in names if name}

    def _episode(
        self, index: int, placements: dict[str, Placement], doubt: str | None
    ) -> SourceEpisode:
        rows = error = None
        try:
            rows = self._rows(index)
        except EpisodeError as read_error:
            error = str(read_error)
        tracks = {
            camera: self._video_track(index, camera, placements[camera])
            if camera in placements
            else self._image_track(index, camera, rows)
            for camera in self.cameras
        }
        has_video, root = any(tracks.values()), self.listing.source.path
        misplaced = next((p.doubts[index] for p in placements.values() if index in p.doubts), None)
        doubt = (doubt if has_video else None) or misplaced
        data = rows.file if rows else self._file(self._data_path(index))
        if has_video and not data:
            self.listing.note("some episodes have no data file; taking their tasks from the list")
        data = data or File(f"{root}/{self._data_path(index)}", "", None)
        selector, fps = json.dumps([root, index]), self.info["fps"]
        if rows and index in self._by_frame and rows.last_frame - rows.first_frame >= rows.count:
            selector = json.dumps([root, index, "by frame"])
        return SourceEpisode(
            key=str(index),
            tracks=tuple(track for track in tracks.values() if track),
            task=self._task(index, rows) if has_video else None,
            embodiment=self.info.get("robot_type"),
            metadata={
                key: value
                for key, value in self.listed[index].items()
                if not key.startswith(_INTERNAL_KEY_PREFIXES)
                and not isinstance(value, list | dict | None)
            },
            absent_cameras=tuple(camera for camera, track in tracks.items() if not track),
            error=doubt or (error if has_video else None),
            is_in_doubt=bool(doubt),
            expected_uri=f"{root}/{self._camera_path(index, next(iter(self.cameras)))}",
            signals=Track(
                "signals", data.uri, data.fingerprint, reader="parquet", selector=selector, fps=fps
            ),
        )

    @cached_property
    def _by_frame(self) -> dict[int, dict[str, float]]:
        """For episodes that have lost rows: by camera, the seconds before the first row."""
        return {}

    def _rows(self, index: int) -> EpisodeRows | None:
        if self._trusts_the_list:
            return None
        return self.data.rows(index, self._file(self._data_path(index)))

    @cached_property
    def _trusts_the_list(self) -> bool:
        """Opening each episode's data file on a remote v2 dataset would run into rate limits."""
        if self.is_packed or not is_remote(self.listing.source.path) or not self.listed:
            return False
        for index in evenly_spaced(list(self.listed), _SPOT_CHECKS):
            with suppress(EpisodeError):
                rows = self.data.rows(index, self._file(self._data_path(index)))
                if self._task(index, rows) != self._task(index, None):
                    return False
        return True

    def _task(self, index: int, rows: EpisodeRows | None) -> str | None:
        return self.tasks.task(self._stated_tasks(index, rows))

    def _stated_tasks(self, index: int, rows: EpisodeRows | None) -> StatedTasks:
        return StatedTasks(self.listed[index].get("tasks"), rows.tasks if rows else [])

    def _check_tasks(self) -> TaskCheck:
        stated = {}
        for index in self.listed:
            with suppress(EpisodeError):
                stated[index] = self._stated_tasks(index, self._rows(index))
        *named, usual, _ = instruction_columns(self.data.modality)
        is_annotated = named[0] != "task_index" if named else usual in self.info["features"]
        return self.tasks.check(stated, is_annotated=is_annotated)

    def _place(self, camera: str) -> Placement:
        """Check a camera's windows. In v2 each file is one window, which may hold too much."""
        if self._trusts_the_list:
            return Placement()
        folder = f"/{camera}/"
        pattern = r"file-\d+\.\w+$" if self.is_packed else r"episode_\d+\.\w+$"
        stated = {self._camera_path(index, camera) for index in self.listed}
        lengths = {}
        for path, file in self.listing.files.items():
            if path in stated or (self.is_packed and folder in path and re.search(pattern, path)):
                header = self.listing.video_header(file)
                if header and header.seconds and header.fps:
                    lengths[path] = VideoLength(header.seconds, header.fps)
        # In a training set that Flora wrote, a repeated episode has the frames of the one before.
        own = (i for i, row in self.listed.items() if not (self.is_packed and _is_repeat(row)))
        windows = [self._window(index, camera, lengths) for index in own]
        placement = place_episodes(
            list(filter(None, windows)),
            lengths,
            self.info["fps"],
            lambda path: self.listing.keyframes(self.listing.files[path]),
        )
        if not self.is_packed:  # Reading the episode warns about a video that is too short.
            placement.notes = [note for note in placement.notes if "using the frames" not in note]
        return placement

    def _window(self, index: int, camera: str, lengths: dict[str, VideoLength]) -> Window | None:
        if not (path := self._camera_path(index, camera)):
            return None
        start_s, end_s = self._stated_times(index, camera)
        video = lengths.get(path, VideoLength(0, self.info["fps"]))
        start_s, end_s = start_s or 0, video.seconds if end_s is None else end_s
        counts = [int(length)] if (length := self.listed[index].get("length")) else []
        with suppress(EpisodeError):
            counts = [rows.count, *counts] if (rows := self._rows(index)) else counts
            if rows and rows.is_for_more_frames((end_s - start_s) * video.fps):
                self._by_frame.setdefault(index, {})[camera] = rows.first_frame / video.fps
                self.listing.note("some episodes have lost rows; using the frames that theirs name")
                counts = [rows.last_frame + 1]
        # Where the rows and the stated length differ, one that fits the window is right.
        fitting = [n for n in counts if abs((end_s - start_s) * video.fps - n) < 1.5]
        return Window(index, path, start_s, end_s, next(iter(fitting + counts), None))

    def _stated_times(self, index: int, camera: str) -> tuple[float | None, float | None]:
        row, fps = self.listed[index], self.info["fps"]
        stated = (row.get(f"videos/{camera}/{edge}_timestamp") for edge in ("from", "to"))
        start, end = (time if time is not None and isfinite(time) else None for time in stated)
        if self.is_packed and start is None and row.get("dataset_from_index"):
            start = row["dataset_from_index"] / fps
        shares_files = self.is_packed and self.info.get("total_episodes") != 1
        if shares_files and end is None and row.get("length"):
            end = (start or 0) + row["length"] / fps
        return start, end

    def _video_track(self, index: int, camera: str, placement: Placement) -> Track | None:
        path, (start, end) = self._camera_path(index, camera), self._stated_times(index, camera)
        declared = self._declared_s(index)
        if window := placement.corrected.get(index):
            path, start, end = window.path, window.start_s, window.end_s
            declared = end - start
        if (skipped_s := self._by_frame.get(index, {}).get(camera)) and (rows := self._rows(index)):
            start = (start or 0) + skipped_s
            declared = (rows.last_frame + 1 - rows.first_frame) / self.info["fps"]
        if not (file := self._file(path)):
            return None
        track = Track(camera, file.uri, file.fingerprint)
        if not self._trusts_the_list:
            track = self.listing.video_track(camera, file)
        return replace(track, start_s=start, end_s=end, declared_s=declared)

    def _image_track(self, index: int, camera: str, rows: EpisodeRows | None) -> Track | None:
        if not (file := rows.file if rows else self._file(self._camera_path(index, camera))):
            return None
        track = Track(camera, file.uri, file.fingerprint, reader="parquet", selector=str(index))
        return replace(track, declared_s=self._declared_s(index), fps=self.info["fps"])

    def _declared_s(self, index: int) -> float | None:
        length = self.listed[index].get("length")
        return length / self.info["fps"] if length else None

    def _camera_path(self, index: int, camera: str) -> str | None:
        if self.cameras[camera] == "video":
            return self._path("video_path", index, self.listed[index], f"videos/{camera}", camera)
        return self._data_path(index)

    def _data_path(self, index: int, entry: Row | None = None) -> str | None:
        return self._path("data_path", index, entry or self.listed[index], "data")

    def _path(
        self, template: str, index: int, entry: Row, prefix: str, key: str = ""
    ) -> str | None:
        chunk, number = index // int(self.info.get("chunks_size") or 1000), 0
        if self.is_packed:
            chunk = entry.get(f"{prefix}/chunk_index", 0)
            number = entry.get(f"{prefix}/file_index", 0)
        if chunk is None or number is None:
            return None
        path: str = self.info[template].format(
            video_key=key,
            episode_index=index,
            episode_chunk=int(chunk),
            chunk_index=int(chunk),
            episode_file=int(number),
            file_index=int(number),
        )
        return path

    def _file(self, path: str | None) -> File | None:
        return self.listing.files.get(path or "\0")


def _require_readable(listing: SourceListing, info: Row) -> None:
    root = listing.source.path
    if not str(info["codebase_version"]).startswith(("v2.", "v3.")):
        version = info["codebase_version"]
        raise SourceError(f"{root} is LeRobot {version}; Flora reads v2.0, v2.1 and v3.0.")
    storage = info.get("storage_format") or info.get("storage_backend") or "parquet"
    if not listing.has_suffix(".mp4", ".mkv") and any(".lance" in path for path in listing.files):
        storage = "lance"
    if str(storage).lower() not in _READABLE_STORAGE:
        raise SourceError(
            f"{root} has LeRobot's storage format {storage}, which Flora cannot read. "
            "Convert it to parquet and video files."
        )


def _is_count(value: object) -> bool:
    return str(value).removesuffix(".0").isdecimal()


def _fault_of(entry: Row) -> str | None:
    """Return what is wrong with an entry's length or pointers. One that is null is only absent."""
    for key, value in entry.items():
        is_count = key == "length" or re.fullmatch(r"(data|videos/.*)/(chunk|file)_index", key)
        is_time = re.fullmatch(r"videos/.*/(from|to)_timestamp", key)
        is_bad = (is_count and not _is_count(value)) or (is_time and isinstance(value, str))
        if is_bad and value is not None:
            return f"episode {int(entry['episode_index'])} has the {key} {value}"
    return None


def _claims(entry: Row) -> str:
    """Return what an entry of the list says about its episode's task and frames."""
    keys = (key for key in sorted(entry) if key.startswith(("tasks", "length", "data/", "videos/")))
    return repr([(key, entry[key]) for key in keys])


def _is_repeat(row: Row) -> bool:
    return bool(row.get("repeat") and row.get("source_episode_id"))


def _is_depth(feature: Row) -> bool:
    info = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _read_json(listing: SourceListing, path: str) -> Row:
    return dict(json.loads(read_text(listing.files[path].uri))) if path in listing.files else {}
