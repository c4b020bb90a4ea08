"""Where LeRobot v3 and v2 keep an episode's rows, videos and metadata."""

import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export.trainset.videos import Cut, VideoWriter
from flora_assets.lake.table import Row

CHUNK_SIZE = 1000
_DATA_MB, _VIDEO_MB, _MAX_OPEN_VIDEOS = 100, 200, 16


class Layout(ABC):
    """Writes one dataset's files. An episode's videos come first, then the episode itself."""

    info: ClassVar[Row]
    """Its own entries of `meta/info.json`."""

    def __init__(self, root: Path, fps: float) -> None:
        self.root, self.fps = root, fps
        self.encodings: dict[str, tuple[str, str | None]] = {}
        """By camera: the codec and the pixel format of its first file."""
        (root / "meta").mkdir(parents=True)

    @abstractmethod
    def add_video(self, index: int, camera: str, cut: Cut) -> None:
        """Store one camera of the episode with this index."""

    @abstractmethod
    def add_episode(self, entry: Row, rows: pa.Table, statistics: Row) -> None:
        """Store an episode, which shows the videos that were added last."""

    @abstractmethod
    def finish(self, tasks: Iterable[str]) -> None:
        """Write what is left, and the tasks in the order of their indices."""

    @abstractmethod
    def close(self) -> None:
        """Close any file that an error has left open."""

    def _start_video(self, path: str, camera: str, cut: Cut) -> VideoWriter:
        video = VideoWriter(self.root / path, self.fps, cut)
        self.encodings.setdefault(camera, (video.codec, video.pixel_format))
        return video

    def _new_file(self, path: str) -> Path:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        return self.root / path


class V3(Layout):
    """Many episodes share a file, and a repeated episode points at the same frames."""

    _PLACE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    info: ClassVar[Row] = {
        "codebase_version": "v3.0",
        "data_files_size_in_mb": _DATA_MB,
        "video_files_size_in_mb": _VIDEO_MB,
        "data_path": f"data/{_PLACE}.parquet",
        "video_path": f"videos/{{video_key}}/{_PLACE}.mp4",
    }

    def __init__(self, root: Path, fps: float) -> None:
        super().__init__(root, fps)
        self._numbers: dict[str, count[int]] = {}
        self._videos: dict[tuple[str, object], tuple[VideoWriter, Row]] = {}
        self._data: tuple[pq.ParquetWriter, Row] | None = None
        self._data_bytes = 0
        self._shown: Row = {}
        self._entries: list[Row] = []

    def add_video(self, index: int, camera: str, cut: Cut) -> None:
        if (key := (camera, cut.encoding)) not in self._videos:
            if len(self._videos) >= _MAX_OPEN_VIDEOS:
                self._videos.pop(next(iter(self._videos)))[0].close()
            place = self._next_place(camera)
            path = self.info["video_path"].format(video_key=camera, **place)
            self._videos[key] = self._start_video(path, camera, cut), place
        video, place = self._videos[key]
        start = video.frames
        video.add(cut)
        times = {"from_timestamp": start / self.fps, "to_timestamp": video.frames / self.fps}
        self._shown |= _prefixed(f"videos/{camera}", place | times)
        if video.size > _VIDEO_MB * 2**20:
            self._videos.pop(key)[0].close()

    def add_episode(self, entry: Row, rows: pa.Table, statistics: Row) -> None:
        if self._data is None or self._data_bytes > _DATA_MB * 2**20:
            self._close_data()
            place = self._next_place("data")
            path = self._new_file(self.info["data_path"].format(**place))
            self._data, self._data_bytes = (pq.ParquetWriter(path, rows.schema), place), 0
        writer, place = self._data
        writer.write_table(rows, len(rows))  # A row group for each episode.
        self._data_bytes += rows.nbytes
        first = rows["index"][0].as_py()
        listed = entry | _prefixed("data", place) | self._shown
        listed |= {"dataset_from_index": first, "dataset_to_index": first + len(rows)}
        del listed["sub_tasks"]
        for feature, values in statistics.items():
            listed |= _prefixed(f"stats/{feature}", values)
        self._entries.append(listed)
        if len(self._entries) >= CHUNK_SIZE // 4:
            self._write_entries()

    def finish(self, tasks: Iterable[str]) -> None:
        self._write_entries()
        while self._videos:
            self._videos.popitem()[1][0].close()
        self._close_data()
        # LeRobot looks a task up by pandas' index.
        texts = list(tasks)
        table = pa.table({"task_index": range(len(texts)), "task": texts})
        table.to_pandas().set_index("task").to_parquet(self.root / "meta/tasks.parquet")

    def close(self) -> None:
        self._close_data()
        for video, _ in self._videos.values():
            video.abandon()

    def _close_data(self) -> None:
        if self._data:
            self._data[0].close()

    def _write_entries(self) -> None:
        if self._entries:
            place = self._next_place("meta")
            own = _prefixed("meta/episodes", place)
            path = self._new_file(f"meta/episodes/{self._PLACE.format(**place)}.parquet")
            pq.write_table(pa.Table.from_pylist([row | own for row in self._entries]), path)
            self._entries = []

    def _next_place(self, kind: str) -> Row:
        chunk, file = divmod(next(self._numbers.setdefault(kind, count())), CHUNK_SIZE)
        return {"chunk_index": chunk, "file_index": file}


class V2(Layout):
    """Each episode has its own files. A repeated episode's videos are hard links."""

    info: ClassVar[Row] = {
        "codebase_version": "v2.1",
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/chunk-{episode_chunk:03d}/{video_key}/"
        "episode_{episode_index:06d}.mp4",
    }

    def __init__(self, root: Path, fps: float) -> None:
        super().__init__(root, fps)
        self._shown: dict[str, str] = {}

    def add_video(self, index: int, camera: str, cut: Cut) -> None:
        self._shown[camera] = self._path("video_path", index, camera)
        self._video = self._start_video(self._shown[camera], camera, cut)
        self._video.add(cut)
        self._video.close()

    def add_episode(self, entry: Row, rows: pa.Table, statistics: Row) -> None:
        index = entry["episode_index"]
        pq.write_table(rows, self._new_file(self._path("data_path", index)))
        for camera, shown in self._shown.items() if entry["repeat"] else ():
            own = self._new_file(self._path("video_path", index, camera))
            try:
                os.link(self.root / shown, own)
            except OSError:  # Not every file system has hard links.
                shutil.copyfile(self.root / shown, own)
        self._append("episodes", [entry])
        self._append("episodes_stats", [{"episode_index": index, "stats": statistics}])

    def finish(self, tasks: Iterable[str]) -> None:
        self._append("tasks", ({"task_index": n, "task": task} for n, task in enumerate(tasks)))

    def close(self) -> None:
        if self._shown:
            self._video.abandon()

    def _path(self, template: str, index: int, camera: str = "") -> str:
        place = {"episode_chunk": index // CHUNK_SIZE, "episode_index": index}
        return str(self.info[template].format(video_key=camera, **place))

    def _append(self, name: str, rows: Iterable[Row]) -> None:
        with (self.root / f"meta/{name}.jsonl").open("a") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


LAYOUTS: dict[str, type[Layout]] = {"v3": V3, "v2": V2}


def _prefixed(prefix: str, values: dict[str, Any]) -> Row:
    return {f"{prefix}/{name}": value for name, value in values.items()}
