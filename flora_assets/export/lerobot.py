"""LeRobot v3: subtasks in its language columns, and progress in a scores file."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export.dataset_copy import ExportedEpisode, Original
from flora_assets.export.job import ExportJob
from flora_assets.export.lerobot_scores import PROGRESS, SCORES, Frames, write_scores
from flora_assets.lake.table import Row
from flora_assets.sources.parquet import open_parquet, scalars

_TEXTS = [(name, pa.string()) for name in ("role", "content", "style")]
_REST = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
_PERSISTENT, _EVENTS = "language_persistent", "language_events"
_TYPES = {
    _PERSISTENT: pa.list_(pa.struct([*_TEXTS, ("timestamp", pa.float32()), *_REST])),
    _EVENTS: pa.list_(pa.struct([*_TEXTS, *_REST])),
}


def write(job: ExportJob, out: Path) -> list[str]:
    original = Original.of(job, "v3")

    def is_data(path: str) -> bool:
        return path.startswith("data/") and path.endswith(".parquet")

    original.copy_to(out, link=job.link, unless=is_data)
    frames: Frames = {}
    for path in filter(is_data, original.files):
        frames |= _rewrite(original, original.files[path].uri, out / path)
    declared = {name: {"dtype": "language", "shape": [1], "names": None} for name in _TYPES}
    info = original.info | {"features": original.info["features"] | declared}
    (out / "meta/info.json").write_text(json.dumps(info, indent=4))
    write_scores(job, original, frames, out)
    return [
        f"Load it as {job.repo_id}, with this folder as its root. For weighting, the score "
        f"is {SCORES} and the signal {PROGRESS}."
    ]


def flatten(episode: ExportedEpisode, frames: int) -> Iterator[tuple[int, str]]:
    """Each frame at which the subtask changes. LeRobot has one at a time, and no end times.

    The action that began last holds, an earlier one resumes after it, and a gap shows the task.
    """
    spans, showing = episode.spans(), None
    for frame in sorted({0, *(edge for span in spans for edge in span[:2] if edge < frames)}):
        under_way = [
            (first, -after, text) for first, after, text in spans if first <= frame < after
        ]
        text = max(under_way)[2] if under_way else episode.recording.task or ""
        if text != showing:
            yield frame, (showing := text)


def _rewrite(original: Original, uri: str, path: Path) -> Frames:
    """Returns the `index` of each frame of the file's labeled episodes."""
    with open_parquet(uri) as parquet:
        names = parquet.schema_arrow.names
        indices, of_row = np.unique(scalars(parquet, "episode_index"), return_inverse=True)
        rows = np.split(of_row.argsort(kind="stable"), np.bincount(of_row).cumsum()[:-1])
        stamps = np.array(scalars(parquet, "timestamp"), np.float32)
        earlier = parquet.read([_PERSISTENT])[0] if _PERSISTENT in names else None
        lists = [
            _language(
                original.episodes.get(index), stamps[own], earlier and earlier[own[0]].as_py()
            )
            for index, own in zip(indices.tolist(), rows, strict=True)
        ]
        language, done = pa.array(lists, _TYPES[_PERSISTENT]), 0
        kept = [name for name in names if name != _PERSISTENT]
        schema = pa.schema(parquet.schema_arrow.field(name) for name in kept)
        added = [pa.field(name, kind) for name, kind in _TYPES.items() if name not in kept]
        with pq.ParquetWriter(path, pa.schema([*schema, *added])) as writer:
            for group in range(parquet.num_row_groups):
                table = parquet.read_row_group(group, kept)
                new = [language.take(of_row[done : (done := done + len(table))])]
                new.append(pa.array([[]] * len(table), _TYPES[_EVENTS]))
                writer.write_table(
                    pa.table([*table.columns, *new[: len(added)]], schema=writer.schema)
                )
        numbers = np.array(scalars(parquet, "index"))
    own_rows = zip(indices.tolist(), rows, strict=True)
    return {index: numbers[own] for index, own in own_rows if index in original.episodes}


def _language(
    episode: ExportedEpisode | None, stamps: np.ndarray, earlier: list[Row] | None
) -> list[Row]:
    """Rows of other styles stay as they are."""
    if episode is None:
        return earlier or []
    changes = {float(stamps[frame]): text for frame, text in flatten(episode, len(stamps))}
    return [row for row in earlier or () if row["style"] != "subtask"] + [
        {"role": "assistant", "style": "subtask", "content": text, "timestamp": stamp}
        for stamp, text in changes.items()
    ]
