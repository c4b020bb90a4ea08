"""LeRobot v2.0, v2.1 and v3.0, GR00T's flavour included."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.errors import SourceError
from flora_assets.sources.episode import Episode, Listing, clean_task
from flora_assets.storage import File, open_file, read_text
from flora_assets.video.recording import Track

Row = dict[str, Any]

_TASK_COLUMNS = ("annotation.human.action.task_description", "task_index")
_BOOKKEEPING = ("episode_index", "tasks", "length", "dataset_", "data/", "videos/", "meta/")


class _UnreadableError(Exception):
    """A metadata file is damaged, or still being written."""


def recognises(listing: Listing) -> bool:
    return "meta/info.json" in listing.files


def read(listing: Listing) -> Iterator[Episode]:
    try:
        yield from _Dataset.open(listing).episodes()
    except _UnreadableError as error:
        raise SourceError(str(error)) from error
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SourceError(
            f"{listing.source.path}/meta is not valid LeRobot metadata: {error!r}"
        ) from error


@dataclass(frozen=True)
class _Dataset:
    listing: Listing
    info: Row
    cameras: dict[str, str]
    """Each colour camera's dtype."""
    tasks: dict[int, str | None]

    @classmethod
    def open(cls, listing: Listing) -> "_Dataset":
        info = json.loads(read_text(listing.files["meta/info.json"].uri))
        if not str(info["codebase_version"]).startswith(("v2.", "v3.")):
            raise SourceError(
                f"{listing.source.path} is LeRobot {info['codebase_version']}; "
                "Flora reads v2.0, v2.1 and v3.0."
            )
        cameras = {
            key: feature["dtype"]
            for key, feature in info["features"].items()
            if feature.get("dtype") == "video" and not _is_depth(feature)
        }
        if not cameras:
            raise SourceError(f"{listing.source.path}/meta/info.json declares no colour camera.")
        file = listing.files.get("meta/tasks.parquet") or listing.files.get("meta/tasks.jsonl")
        rows = _read_rows(file) if file else []
        tasks = {row["task_index"]: row.get("task", row.get("__index_level_0__")) for row in rows}
        return cls(listing, info, cameras, tasks)

    @property
    def is_packed(self) -> bool:
        return str(self.info["codebase_version"]).startswith("v3.")

    def episodes(self) -> Iterator[Episode]:
        rows: dict[int, Row] = {}
        errors = []
        for path, file in self.listing.files.items():
            is_v3_list = path.startswith("meta/episodes/") and path.endswith(".parquet")
            if is_v3_list if self.is_packed else path == "meta/episodes.jsonl":
                try:
                    rows |= {int(row["episode_index"]): row for row in _read_rows(file)}
                except _UnreadableError as error:
                    errors.append(str(error))
        for index in sorted(rows):
            yield self._episode(index, rows[index])
        if errors:
            # Only the total says which episodes the unreadable files listed.
            unlisted = [i for i in range(self.info.get("total_episodes", 0)) if i not in rows]
            if not unlisted:
                raise _UnreadableError(errors[0])
            yield from (Episode(str(index), error="; ".join(errors)) for index in unlisted)

    def _episode(self, index: int, row: Row) -> Episode:
        tracks = {camera: self._track(index, row, camera) for camera in self.cameras}
        task = error = None
        try:
            task = self._task(index, row) if any(tracks.values()) else None
        except _UnreadableError as unreadable:
            error = str(unreadable)
        return Episode(
            key=str(index),
            tracks=tuple(track for track in tracks.values() if track),
            task=task,
            embodiment=self.info.get("robot_type"),
            metadata={
                key: value
                for key, value in row.items()
                if not key.startswith(_BOOKKEEPING) and not isinstance(value, list | dict | None)
            },
            absent_cameras=tuple(camera for camera, track in tracks.items() if not track),
            error=error,
        )

    def _track(self, index: int, row: Row, camera: str) -> Track | None:
        prefix = f"videos/{camera}"
        file = self._file("video_path", index, row, prefix, camera)
        if file is None:
            return None
        start, end = row.get(f"{prefix}/from_timestamp"), row.get(f"{prefix}/to_timestamp")
        declared = row["length"] / self.info["fps"] if row.get("length") else None
        if self.is_packed and start is None and row.get("dataset_from_index"):
            start = row["dataset_from_index"] / self.info["fps"]
        if self.is_packed and end is None and self.info.get("total_episodes") != 1 and declared:
            end = (start or 0) + declared
        return Track(camera, file.uri, file.stamp, start_s=start, end_s=end, declared_s=declared)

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
        """The frames' task, which is what a trainer reads; failing that, the episode row's."""
        data = self._file("data_path", index, row, "data")
        indices = _task_indices(data).get(index, []) if data else []
        tasks = [self.tasks[i] for i in indices if i in self.tasks]
        if not tasks:
            listed = row.get("tasks") or []
            tasks = [listed] if isinstance(listed, str) else listed[:1]
        return "; ".join(filter(None, map(clean_task, tasks))) or None


def _is_depth(feature: Row) -> bool:
    info = (feature.get("info") or {}) | (feature.get("video_info") or {})
    return bool(info.get("is_depth_map") or info.get("video.is_depth_map"))


def _read_rows(file: File) -> list[Row]:
    if file.uri.endswith(".parquet"):
        rows: list[Row] = _read_parquet(file, skip="stats/").to_pylist()
        return rows
    try:
        return [json.loads(line) for line in read_text(file.uri).split("\n") if line.strip()]
    except ValueError as error:
        raise _UnreadableError(f"{file.uri}: not valid JSON Lines ({error})") from error


def _read_parquet(file: File, *, only: tuple[str, ...] = ("",), skip: str = "\0") -> pa.Table:
    try:
        with open_file(file.uri) as stream:
            parquet = pq.ParquetFile(stream)
            names = parquet.schema_arrow.names
            return parquet.read([n for n in names if n.startswith(only) and not n.startswith(skip)])
    except pa.ArrowInvalid as error:
        raise _UnreadableError(f"{file.uri}: not a whole parquet file ({error})") from error


@lru_cache(maxsize=65536)
def _task_indices(data: File) -> dict[int, list[int]]:
    """Each episode's distinct tasks in a data file, in order of appearance."""
    table = _read_parquet(data, only=("episode_index", *_TASK_COLUMNS))
    column = next((name for name in _TASK_COLUMNS if name in table.column_names), None)
    indices: dict[int, list[int]] = {}
    if column and "episode_index" in table.column_names:
        pairs = zip(_scalars(table["episode_index"]), _scalars(table[column]), strict=True)
        for episode, task in dict.fromkeys(pairs):
            indices.setdefault(episode, []).append(task)
    return indices


def _scalars(column: pa.ChunkedArray) -> list[int]:
    # A feature of shape [1] is stored either bare or as a list of one.
    return [value[0] if isinstance(value, list) else value for value in column.to_pylist()]
