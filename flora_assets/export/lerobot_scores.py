"""Dense quality and progress in LeRobot's scores format, with one row per frame."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.export.dataset_copy import SourceDataset
from flora_assets.export.job import ExportJob
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.table import Row
from flora_assets.lake.views import connect
from flora_assets.video.clock import SECOND, Integers, micros

FrameIndices = dict[int, Integers]
"""The `index` of each frame, by episode index."""

SCORES, PROGRESS, QUALITY = "flora", "flora.progress", "flora.quality"
_LEROBOT_VERSION = "0.7.1"
_SIGNALS = {
    PROGRESS: ("Cumulative progress: 1, 0.5 and 0 a second by quality, over the length.", [0, 1]),
    QUALITY: ("1 failure, 2 suboptimal, 3 normal.", [1, 3]),
}
_RUNS = "FROM dense_rewards WHERE episode_id IN (SELECT unnest($ids)) ORDER BY episode_id, start_s"


def write_scores(job: ExportJob, source: SourceDataset, frames: FrameIndices, out: Path) -> None:
    """Write the progress and quality of each frame, with reviewers' corrections applied."""
    ids = [episode.recording.episode_id for episode in source.episodes.values()]
    dense = connect(job.labels).sql(_RUNS, params={"ids": ids}).pl()
    runs = dense.partition_by("episode_id", as_dict=True)
    corrections = by_revision(job.labels.read(REVIEWS))
    columns = [(name, pa.int64()) for name in ("index", "episode_index", "frame_index")]
    schema = pa.schema(
        [*columns, *((name, pa.float32()) for name in sorted(_SIGNALS))],
        _metadata(job, source, sorted(set(dense["model"]))),
    )
    (out / "scores").mkdir(exist_ok=True)
    with pq.ParquetWriter(out / "scores" / f"{SCORES}.parquet", schema) as writer:
        for index, frame_indices in sorted(frames.items()):
            recording = source.episodes[index].recording
            model_runs = runs.get((recording.episode_id,), dense.clear()).to_dicts()
            reviews = corrections.get(recording.revision, Corrections())
            if corrected_runs := reviews.runs(model_runs, recording.clock.duration / SECOND):
                times = recording.clock.times[: len(frame_indices)]
                keys = [
                    frame_indices[: len(times)],
                    np.full(len(times), index),
                    np.arange(len(times)),
                ]
                writer.write_table(
                    pa.table([*keys, *_signals(corrected_runs, times)], schema=schema)
                )


def _signals(runs: list[Row], times: Integers) -> NDArray[np.float32]:
    """Return the progress and quality at each time, or NaN where the quality is unknown."""
    signals = np.full((2, len(times)), np.nan, np.float32)
    for run in runs:
        if run["quality"] is not None:
            span = [run["start_s"], run["end_s"]]
            inside = slice(*times.searchsorted([micros(edge) for edge in span]))
            progress = [run["progress_start"], run["progress_end"]]
            signals[0, inside] = np.interp(times[inside] / SECOND, span, progress)
            signals[1, inside] = run["quality"]
    return signals


def _metadata(job: ExportJob, source: SourceDataset, models: list[str]) -> dict[str, str]:
    dataset = {"lerobot_version": _LEROBOT_VERSION, "repo_id": job.repo_id, "revision": None}
    dataset |= {key: source.info[key] for key in ("total_episodes", "total_frames")}
    signals = {
        name: {"description": text, "greater_is_better": True, "bounds": bounds, "allow_nan": True}
        for name, (text, bounds) in _SIGNALS.items()
    }
    provenance = {"scorer": "flora", "models": models}
    provenance |= {"manifest": job.manifest.title} if job.manifest else {}
    return {
        "lerobot.scores.format": "lerobot.scores",
        "lerobot.scores.schema_version": "1",
        "lerobot.scores.dataset": json.dumps(dataset),
        "lerobot.scores.info": json.dumps({"provenance": provenance, "signals": signals}),
    }
