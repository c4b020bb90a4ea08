"""LeRobot v3: subtasks in its language columns, and progress in a scores file."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export.dataset_copy import ExportedEpisode, SourceDataset
from flora_assets.export.job import ExportJob
from flora_assets.export.lerobot_scores import PROGRESS, SCORES, FrameIndices, write_scores
from flora_assets.lake.table import Row
from flora_assets.sources.parquet import open_parquet, scalars

_TEXT_FIELDS = [(name, pa.string()) for name in ("role", "content", "style")]
_OTHER_FIELDS = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
_PERSISTENT, _EVENTS = "language_persistent", "language_events"
_TYPES = {
    _PERSISTENT: pa.list_(pa.struct([*_TEXT_FIELDS, ("timestamp", pa.float32()), *_OTHER_FIELDS])),
    _EVENTS: pa.list_(pa.struct([*_TEXT_FIELDS, *_OTHER_FIELDS])),
}


def write(job: ExportJob, out: Path) -> list[str]:
    """Write a copy of the dataset with subtasks and scores added, and return notes for the user."""
    source = SourceDataset.of(job, "v3")

    def is_data(path: str) -> bool:
        return path.startswith("data/") and path.endswith(".parquet")

    source.copy_to(out, link=job.link, skip=is_data)
    frames: FrameIndices = {}
    for path in filter(is_data, source.files):
        frames |= _rewrite_data_file(source, source.files[path].uri, out / path)
    declared = {name: {"dtype": "language", "shape": [1], "names": None} for name in _TYPES}
    info = source.info | {"features": source.info["features"] | declared}
    (out / "meta/info.json").write_text(json.dumps(info, indent=4))
    write_scores(job, source, frames, out)
    return [
        f"Load it as {job.repo_id}, with this folder as its root. For weighting, the score "
        f"is {SCORES} and the signal {PROGRESS}."
    ]


def flatten(episode: ExportedEpisode, frames: int) -> Iterator[tuple[int, str]]:
    """Yield (frame, text) wherever the subtask changes.

    LeRobot allows one subtask at a time, and has no end times. So the action that started last is
    shown, an earlier action resumes after it, and a gap shows the episode's task.
    """
    spans, current_text = episode.spans(), None
    for frame in sorted({0, *(edge for span in spans for edge in span[:2] if edge < frames)}):
        active = [(first, -after, text) for first, after, text in spans if first <= frame < after]
        text = max(active)[2] if active else episode.recording.task or ""
        if text != current_text:
            yield frame, (current_text := text)


def _rewrite_data_file(source: SourceDataset, uri: str, path: Path) -> FrameIndices:
    """Copy a data file with language columns added. Return its labeled episodes' frame indices."""
    with open_parquet(uri) as parquet:
        names = parquet.schema_arrow.names
        indices, episode_of_row = np.unique(scalars(parquet, "episode_index"), return_inverse=True)
        rows = np.split(
            episode_of_row.argsort(kind="stable"), np.bincount(episode_of_row).cumsum()[:-1]
        )
        timestamps = np.array(scalars(parquet, "timestamp"), np.float32)
        existing = parquet.read([_PERSISTENT])[0] if _PERSISTENT in names else None
        lists = [
            _language_rows(
                source.episodes.get(index),
                timestamps[episode_rows],
                existing and existing[episode_rows[0]].as_py(),
            )
            for index, episode_rows in zip(indices.tolist(), rows, strict=True)
        ]
        language, offset = pa.array(lists, _TYPES[_PERSISTENT]), 0
        kept = [name for name in names if name != _PERSISTENT]
        schema = pa.schema(parquet.schema_arrow.field(name) for name in kept)
        added = [pa.field(name, kind) for name, kind in _TYPES.items() if name not in kept]
        with pq.ParquetWriter(path, pa.schema([*schema, *added])) as writer:
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, kept)
                new = [language.take(episode_of_row[offset : (offset := offset + len(table))])]
                new.append(pa.array([[]] * len(table), _TYPES[_EVENTS]))
                writer.write_table(
                    pa.table([*table.columns, *new[: len(added)]], schema=writer.schema)
                )
        frame_indices = np.array(scalars(parquet, "index"))
    rows_by_episode = zip(indices.tolist(), rows, strict=True)
    return {
        index: frame_indices[episode_rows]
        for index, episode_rows in rows_by_episode
        if index in source.episodes
    }


def _language_rows(
    episode: ExportedEpisode | None, timestamps: np.ndarray, existing: list[Row] | None
) -> list[Row]:
    """Return an episode's language rows with its subtasks replaced. Other styles are kept."""
    if episode is None:
        return existing or []
    changes = {float(timestamps[frame]): text for frame, text in flatten(episode, len(timestamps))}
    return [row for row in existing or () if row["style"] != "subtask"] + [
        {"role": "assistant", "style": "subtask", "content": text, "timestamp": timestamp}
        for timestamp, text in changes.items()
    ]
