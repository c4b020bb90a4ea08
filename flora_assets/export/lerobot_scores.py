"""Dense quality and progress in LeRobot's scores format, with one row per frame."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export.job import ExportJob
from flora_assets.export.rewards import DESCRIPTIONS, PROGRESS, QUALITY
from flora_assets.lake.table import Row
from flora_assets.video.clock import Integers

SCORES = "flora"
_LEROBOT_VERSION = "0.7.1"
_BOUNDS = {PROGRESS: [0, 1], QUALITY: [1, 3]}


def open_scores(job: ExportJob, repo_id: str, info: Row, out: Path) -> pq.ParquetWriter:
    """Create a dataset's scores file. `info` has its total numbers of episodes and frames."""
    dataset = {"lerobot_version": _LEROBOT_VERSION, "repo_id": repo_id, "revision": None}
    dataset |= {key: info[key] for key in ("total_episodes", "total_frames")}
    signals = {
        name: {"description": DESCRIPTIONS[name], "bounds": bounds}
        | {"greater_is_better": True, "allow_nan": True}
        for name, bounds in _BOUNDS.items()
    }
    models = job.models.filter(job.models["step"].is_in(["dense", "outcome"]))["model"]
    provenance = {"scorer": "flora", "models": sorted(set(models.drop_nulls()))}
    provenance |= {"manifest": job.manifest.title} if job.manifest else {}
    metadata = {
        "lerobot.scores.format": "lerobot.scores",
        "lerobot.scores.schema_version": "1",
        "lerobot.scores.dataset": json.dumps(dataset),
        "lerobot.scores.info": json.dumps({"provenance": provenance, "signals": signals}),
    }
    keys = [(name, pa.int64()) for name in ("index", "episode_index", "frame_index")]
    schema = pa.schema([*keys, *((name, pa.float32()) for name in sorted(_BOUNDS))], metadata)
    (out / "scores").mkdir(exist_ok=True)
    return pq.ParquetWriter(out / "scores" / f"{SCORES}.parquet", schema)


def write_scores(
    scores: pq.ParquetWriter, episode: int, indices: Integers, rewards: Mapping[str, np.ndarray]
) -> None:
    """Write one episode's scores. `indices` has the `index` of each of its rows."""
    frames = min(len(indices), len(rewards[PROGRESS]))
    keys = [indices[:frames], np.full(frames, episode), np.arange(frames)]
    signals = (rewards[name][:frames].astype(np.float32) for name in sorted(_BOUNDS))
    scores.write_table(pa.table([*keys, *signals], schema=scores.schema))
