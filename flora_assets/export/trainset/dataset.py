"""Writing one LeRobot dataset of a training set."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export import subtasks
from flora_assets.export.job import ExportJob
from flora_assets.export.lerobot_scores import open_scores, write_scores
from flora_assets.export.rewards import DESCRIPTIONS, Rewards
from flora_assets.export.sources import CheckedSources, naming
from flora_assets.export.trainset.layouts import CHUNK_SIZE, LAYOUTS
from flora_assets.export.trainset.modality import modality_of
from flora_assets.export.trainset.plan import Piece, PlannedDataset
from flora_assets.export.trainset.rows import (
    camera_names,
    dtype_name,
    read_rows,
)
from flora_assets.export.trainset.statistics import Statistics
from flora_assets.export.trainset.videos import Cut, keyframe_row
from flora_assets.lake.table import Row
from flora_assets.sources.frames import open_cameras
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import Recording

Columns = dict[str, np.ndarray]


class DatasetWriter:
    """Writes a planned dataset, one source episode at a time."""

    def __init__(
        self, job: ExportJob, planned: PlannedDataset, rewards: Rewards | None, root: Path
    ) -> None:
        self.job, self.planned, self.rewards, self.root = job, planned, rewards, root
        self.fps, self.repo_id = planned.signature.fps, f"local/{planned.name}"
        self.layout = LAYOUTS[job.layout](root, self.fps)
        self.has_subtasks = any(piece.subtasks for piece in planned.pieces)
        self.has_language = job.layout == "v3" and self.has_subtasks
        self.episodes = self.frames = self.copied = self.encoded = 0
        self.written: list[Piece] = []
        self.left_out: dict[str, set[str]] = defaultdict(set)
        """By source: what it has that the training set does not."""
        self._tasks: dict[str, int] = {}
        self._features: Row = {}
        self._statistics: dict[str, Statistics] = defaultdict(Statistics)
        self._modality: Row = {}

    def write(self, sources: CheckedSources) -> None:
        """Write all of the dataset's files."""
        grouped = groupby(self.planned.pieces, lambda p: p.episode_id)
        by_episode = {id_: list(pieces) for id_, pieces in grouped}
        with ExitStack() as stack:
            stack.callback(self.layout.close)
            for recording in sources.checked(list(by_episode)):
                with naming(recording.episode_id):
                    self._add_source_episode(recording, by_episode[recording.episode_id], sources)
                self.job.progress.episode_done()
            self.layout.finish(self._tasks)
        info = self._info()
        statistics = {name: each.summary(self.frames) for name, each in self._statistics.items()}
        files = {"info": info, "stats": statistics}
        files |= {"modality": self._modality} if self.job.layout == "v2" else {}
        for name, content in files.items():
            (self.root / f"meta/{name}.json").write_text(json.dumps(content, indent=4))
        if self.job.layout == "v3" and self.rewards:
            self._write_scores(info)

    def unknown_columns(self) -> Iterator[str]:
        """Name the columns, or their channels, that have no known value in any row."""
        for name, statistics in sorted(self._statistics.items()):
            if statistics.is_unknown.all():
                yield name
            elif statistics.is_unknown.any():
                yield f"{name}{np.flatnonzero(statistics.is_unknown).tolist()}"

    def _add_source_episode(
        self, recording: Recording, pieces: list[Piece], sources: CheckedSources
    ) -> None:
        stored, signature = read_rows(recording), self.planned.signature
        source = recording.episode_id.partition("/")[0]
        self.left_out[source] |= set(stored.left_out) - {c.name for c in recording.cameras}
        if not self._modality:
            self._modality = modality_of(signature, stored, sources.datasets[source].robot)
            if self.has_subtasks:
                self._modality["annotation"]["human.sub_task"] = {"original_key": subtasks.SUBTASK}
        kept = self.job.kept_frames(recording)
        length = min([kept.stop, *map(len, stored.columns.values())])
        kept_times = recording.clock.times[kept.start : max(length, kept.start + 1)]
        rewards = self.rewards.by_frame(recording.episode_id, kept_times) if self.rewards else {}
        columns = stored.columns | {
            name: np.pad(each.astype(np.float32), (kept.start, 0), "edge")
            for name, each in rewards.items()
        }
        self.left_out[source] |= {f"its own {name}" for name in rewards if name in stored.columns}
        with open_cameras(recording, recording.cameras) as readers:
            for piece in pieces:
                rows = piece.rows
                first = keyframe_row(
                    recording, readers, range(rows.start - piece.lead, rows.start + 1)
                )
                rows = rows if first is None else range(first, rows.stop)
                pixels = {}
                cameras = zip(camera_names(recording), recording.cameras, strict=True)
                for name, camera in sorted(cameras, key=lambda pair: pair[0]):
                    cut = Cut.of(recording, camera, readers[camera], rows)
                    self.layout.add_video(self.episodes, name, cut)
                    pixels[name] = cut.sampled_pixels()
                    self.copied += bool(cut.run)
                    self.encoded += not cut.run
                own = {name: values[rows.start : rows.stop] for name, values in columns.items()}
                tasks = [piece.task] * len(rows)
                if stored.frame_tasks and piece.task == recording.task:
                    frame_tasks = stored.frame_tasks[rows.start : rows.stop]
                    tasks = [task or piece.task for task in frame_tasks]
                self._add_piece(replace(piece, rows=rows), own, pixels, stored, tasks)

    def _add_piece(
        self, piece: Piece, columns: Columns, pixels: Columns, stored: StoredRows, tasks: list[str]
    ) -> None:
        length = len(piece.rows)
        columns["task_index"] = np.array([self._task_index(task) for task in tasks])
        for name, texts in stored.task_columns.items():
            own = texts[piece.rows.start : piece.rows.stop] if texts else tasks
            columns[name] = np.array([self._task_index(text) for text in own])
        columns["frame_index"] = np.arange(length)
        columns["timestamp"] = (columns["frame_index"] / self.fps).astype(np.float32)
        self.written.append(piece)
        start = piece.rows.start
        spans = [
            (0 if first - start <= piece.lead else first - start, after - start, text)
            for first, after, text in piece.subtasks
        ]
        if self.has_subtasks and not self.has_language:
            own = subtasks.by_frame(spans, piece.task, length)
            columns[subtasks.SUBTASK] = np.array([self._task_index(text) for text in own])
        statistics = self._count(columns | pixels, piece.repeats, length)
        language = self._language(spans, piece.task, columns["timestamp"])
        filled = subtasks.with_gaps_filled(spans, piece.task, length)
        for repeat in range(piece.repeats):
            indices = {
                "episode_index": np.full(length, self.episodes),
                "index": self.frames + columns["frame_index"],
            }
            entry = {
                "episode_index": self.episodes,
                "tasks": list(dict.fromkeys(tasks)),
                "length": length,
                "sub_tasks": [{"start": a, "end": b, "text": text} for a, b, text in filled],
                "source_episode_id": piece.episode_id,
                "source_frame_index": piece.rows.start,
                "repeat": repeat,
            }
            arrays = {name: _to_arrow(each) for name, each in sorted((columns | indices).items())}
            self.layout.add_episode(
                entry, pa.table(arrays | language), statistics | self._count(indices, 1, length)
            )
            self.episodes, self.frames = self.episodes + 1, self.frames + length
            self._features = self._features or _features(columns | indices, stored.names)

    def _task_index(self, task: str) -> int:
        return self._tasks.setdefault(task, len(self._tasks))

    def _count(self, columns: Columns, repeats: int, length: int) -> Row:
        """Add these values to the dataset's statistics, and return their own."""
        summaries = {}
        for name, values in columns.items():
            if values.dtype != object:
                self._statistics[name].add(values, repeats)
                (own := Statistics()).add(values)
                summaries[name] = own.summary(length)
        return summaries

    def _language(self, spans: list[subtasks.Span], task: str, timestamps: np.ndarray) -> Row:
        if not self.has_language:
            return {}
        lists = {subtasks.PERSISTENT: subtasks.language_rows(spans, task, timestamps)}
        return {
            name: pa.array([lists.get(name, [])], kind).take(np.zeros(len(timestamps), int))
            for name, kind in subtasks.LANGUAGE_TYPES.items()
        }

    def _info(self) -> Row:
        cameras = {}
        for name, height, width in self.planned.signature.cameras:
            codec, pixel_format = self.layout.encodings[name]
            video: Row = {"height": height, "width": width, "channels": 3, "fps": self.fps}
            video |= {"codec": codec, "pix_fmt": pixel_format, "is_depth_map": False}
            cameras[name] = {
                "dtype": "video",
                "shape": [height, width, 3],
                "names": ["height", "width", "channels"],
                "info": {f"video.{key}": value for key, value in video.items()}
                | {"has_audio": False},
            }
        totals = {
            "total_videos": self.episodes * len(cameras),
            "total_chunks": -(-self.episodes // CHUNK_SIZE),
        }
        return (
            self.layout.info
            | (totals if self.job.layout == "v2" else {})
            | {
                "robot_type": self.planned.signature.robot,
                "total_episodes": self.episodes,
                "total_frames": self.frames,
                "total_tasks": len(self._tasks),
                "chunks_size": CHUNK_SIZE,
                "fps": self.fps,
                # Trainers look for `train`, whichever split of the manifest this is.
                "splits": {"train": f"0:{self.episodes}"},
                "features": cameras
                | self._features
                | (subtasks.LANGUAGE_FEATURES if self.has_language else {}),
            }
        )

    def _write_scores(self, info: Row) -> None:
        """The scores file's schema states the totals, so it is written last."""
        names = ["episode_index", "index", *DESCRIPTIONS]
        with open_scores(self.job, self.repo_id, info, self.root) as scores:
            for path in sorted(self.root.glob("data/*/*.parquet")):
                with pq.ParquetFile(path) as file:
                    for group in range(file.num_row_groups):
                        rows = file.read_row_group(group, names)
                        columns = {name: rows[name].to_numpy() for name in names}
                        write_scores(
                            scores, columns["episode_index"][0], columns["index"], columns, self.fps
                        )


def _features(columns: Columns, names: Mapping[str, tuple[str, ...]]) -> Row:
    return {
        name: {
            "dtype": dtype_name(values),
            "shape": list(values.shape[1:] or [1]),
            "names": list(names.get(name, ())) or None,
        }
        for name, values in sorted(columns.items())
    }


def _to_arrow(values: np.ndarray) -> pa.Array:
    """LeRobot stores a feature of one value bare, and others as lists."""
    array = pa.array(values.ravel(), pa.string() if values.dtype == object else None)
    for size in reversed(values.shape[1:] if values.shape[1:] != (1,) else ()):
        array = pa.ListArray.from_arrays(np.arange(0, len(array) + 1, size, dtype=np.int32), array)
    return array
