"""LeRobot v2.0, v2.1 and v3.0, including GR00T's variant."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from flora_assets.errors import EpisodeError, SourceError, unreadable
from flora_assets.signals.columns import Signals
from flora_assets.sources.base import SourceFormat
from flora_assets.sources.episode import SourceEpisode, clean_task
from flora_assets.sources.lerobot_signals import read_lerobot_signals
from flora_assets.sources.listing import SourceListing
from flora_assets.sources.parquet import open_images, open_parquet, task_indices
from flora_assets.storage import File, read_text
from flora_assets.video.recording import FrameReader, Track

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


class LeRobot(SourceFormat):
    """A LeRobot dataset, with videos or with images in its parquet files."""

    name = "lerobot"
    reader = "parquet"
    is_conclusive = True

    def detect(self, listing: SourceListing) -> bool:
        return "meta/info.json" in listing.files

    def list_episodes(self, listing: SourceListing) -> Iterator[SourceEpisode]:
        try:
            yield from _LeRobotDataset.open(listing).episodes()
        except EpisodeError as error:
            raise SourceError(str(error)) from error
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise SourceError(
                f"{listing.source.path}/meta is not valid LeRobot metadata: {error!r}"
            ) from error

    def open_camera(self, track: Track) -> AbstractContextManager[FrameReader]:
        return open_images(track)

    def read_signals(self, track: Track, main_camera: Track) -> Signals:
        return read_lerobot_signals(track)


@dataclass(frozen=True)
class _LeRobotDataset:
    """The parsed metadata of a LeRobot dataset."""

    listing: SourceListing
    info: Row
    cameras: dict[str, str]
    """The dtype of each color camera: `video` or `image`."""
    tasks: dict[int, str | None]

    @classmethod
    def open(cls, listing: SourceListing) -> "_LeRobotDataset":
        """Read the dataset's `info.json` and its tasks."""
        info = json.loads(read_text(listing.files["meta/info.json"].uri))
        if not str(info["codebase_version"]).startswith(("v2.", "v3.")):
            raise SourceError(
                f"{listing.source.path} is LeRobot {info['codebase_version']}; "
                "Flora reads v2.0, v2.1 and v3.0."
            )
        cameras = {
            key: feature["dtype"]
            for key, feature in info["features"].items()
            if feature.get("dtype") in ("video", "image") and not _is_depth(feature)
        }
        if not cameras:
            raise SourceError(f"{listing.source.path}/meta/info.json declares no colour camera.")
        file = listing.files.get("meta/tasks.parquet") or listing.files.get("meta/tasks.jsonl")
        rows = _read_rows(file) if file else []
        tasks = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}
        return cls(listing, info, cameras, tasks)

    @property
    def is_packed(self) -> bool:
        """Whether one file can hold several episodes, as in v3."""
        return str(self.info["codebase_version"]).startswith("v3.")

    def episodes(self) -> Iterator[SourceEpisode]:
        """Yield every episode. Those listed in an unreadable metadata file carry an error."""
        rows: dict[int, Row] = {}
        errors = []
        for path, file in self.listing.files.items():
            is_v3_list = path.startswith("meta/episodes/") and path.endswith(".parquet")
            if is_v3_list if self.is_packed else path == "meta/episodes.jsonl":
                try:
                    rows |= {int(row["episode_index"]): row for row in _read_rows(file)}
                except EpisodeError as error:
                    errors.append(str(error))
        for index in sorted(rows):
            yield self._episode(index, rows[index])
        if errors:
            # Infer from the total count which episodes the unreadable files listed.
            unlisted = [i for i in range(self.info.get("total_episodes", 0)) if i not in rows]
            if not unlisted:
                raise SourceError(errors[0])
            yield from (SourceEpisode(str(index), error="; ".join(errors)) for index in unlisted)

    def _episode(self, index: int, row: Row) -> SourceEpisode:
        tracks = {camera: self._track(index, row, camera) for camera in self.cameras}
        task = error = None
        try:
            task = self._task(index, row) if any(tracks.values()) else None
        except EpisodeError as read_error:
            error = str(read_error)
        return SourceEpisode(
            key=str(index),
            tracks=tuple(track for track in tracks.values() if track),
            task=task,
            embodiment=self.info.get("robot_type"),
            metadata={
                key: value
                for key, value in row.items()
                if not key.startswith(_INTERNAL_KEY_PREFIXES)
                and not isinstance(value, list | dict | None)
            },
            absent_cameras=tuple(camera for camera, track in tracks.items() if not track),
            error=error,
            signals=self._signals(index, row),
        )

    def _signals(self, index: int, row: Row) -> Track:
        root, file = self.listing.source.path, self._file("data_path", index, row, "data")
        file = file or File(f"{root}/data/(the file of episode {index})", "", None)
        selector, fps = json.dumps([root, index]), self.info["fps"]
        return Track(
            "signals", file.uri, file.fingerprint, reader="parquet", selector=selector, fps=fps
        )

    def _track(self, index: int, row: Row, camera: str) -> Track | None:
        is_video = self.cameras[camera] == "video"
        prefix = f"videos/{camera}" if is_video else "data"
        file = self._file("video_path" if is_video else "data_path", index, row, prefix, camera)
        if file is None:
            return None
        declared = row["length"] / self.info["fps"] if row.get("length") else None
        track = Track(camera, file.uri, file.fingerprint, declared_s=declared)
        if not is_video:
            return replace(track, reader="parquet", selector=str(index), fps=self.info["fps"])
        start, end = row.get(f"{prefix}/from_timestamp"), row.get(f"{prefix}/to_timestamp")
        if self.is_packed and start is None and row.get("dataset_from_index"):
            start = row["dataset_from_index"] / self.info["fps"]
        if self.is_packed and end is None and self.info.get("total_episodes") != 1 and declared:
            end = (start or 0) + declared
        return replace(track, start_s=start, end_s=end)

    def _file(self, template: str, index: int, row: Row, prefix: str, key: str = "") -> File | None:
        chunk = index // (self.info.get("chunks_size") or 1000)
        number = 0
        if self.is_packed:
            chunk = row.get(f"{prefix}/chunk_index", 0)
            number = row.get(f"{prefix}/file_index", 0)
        if chunk is None or number is None:
            return None
        path = self.info[template].format(
            video_key=key,
            episode_index=index,
            episode_chunk=int(chunk),
            chunk_index=int(chunk),
            episode_file=int(number),
            file_index=int(number),
        )
        return self.listing.files.get(path)

    def _task(self, index: int, row: Row) -> str | None:
        """Return the task stored with the frames, which trainers read, else the episode row's."""
        data = self._file("data_path", index, row, "data")
        indices = self.listing.inspect(data, "tasks", task_indices) if data else {}
        tasks = [self.tasks[i] for i in indices.get(str(index), []) if i in self.tasks]
        if not tasks:
            listed = row.get("tasks") or []
            tasks = [listed] if isinstance(listed, str) else listed[:1]
        return "; ".join(filter(None, map(clean_task, tasks))) or None


def _is_depth(feature: Row) -> bool:
    info = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _read_rows(file: File) -> list[Row]:
    if file.uri.endswith(".parquet"):
        with open_parquet(file.uri) as parquet:
            names = [name for name in parquet.schema_arrow.names if not name.startswith("stats/")]
            rows: list[Row] = parquet.read(names).to_pylist()
        return rows
    try:
        return [json.loads(line) for line in read_text(file.uri).split("\n") if line.strip()]
    except ValueError as error:
        raise unreadable(file.uri, f"not valid JSON Lines ({error})") from error
