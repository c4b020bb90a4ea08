"""Dense quality and progress in LeRobot's scores format, with one row per frame."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flora_assets.export.job import ExportJob
from flora_assets.export.rewards import DESCRIPTIONS, PROGRESS, QUALITY, SUCCESS
from flora_assets.lake.table import Row
from flora_assets.video.clock import Integers

SCORES = "flora"
_LEROBOT_VERSION = "0.7.1"
_BOUNDS = {PROGRESS: [0, 1], QUALITY: [1, 3]}
WORK = "flora.work_s"
_WORK_RATES = -0.1, 0.6, 1.0
"""What a second of failure, of suboptimal work and of normal work adds to `WORK`."""
_CHUNK_SIZE, _KAPPA_SHARE = 50, 0.9


def weighting_flags(fps: float) -> str:
    """Return the flags with which RA-BC gives weight 1 only to chunks of normal quality.

    It compares a signal's gain over a chunk with `kappa`. Progress from 0 to 1 does not suit that,
    since its gain depends on the episode's length.
    """
    flags = {"type": "rabc", "score_name": SCORES, "signal_name": WORK}
    flags["kappa"] = f"{_KAPPA_SHARE * _CHUNK_SIZE / fps:.4g}"
    chunks = f"--policy.chunk_size={_CHUNK_SIZE} --policy.n_action_steps={_CHUNK_SIZE} "
    return chunks + " ".join(f"--sample_weighting.{name}={value}" for name, value in flags.items())


def open_scores(job: ExportJob, repo_id: str, info: Row, out: Path) -> pq.ParquetWriter:
    """Create a dataset's scores file. `info` has its total numbers of episodes and frames."""
    dataset = {"lerobot_version": _LEROBOT_VERSION, "repo_id": repo_id, "revision": None}
    dataset |= {key: info[key] for key in ("total_episodes", "total_frames")}
    signals = {
        name: {"description": DESCRIPTIONS[name], "bounds": bounds}
        | {"greater_is_better": True, "allow_nan": True}
        for name, bounds in _BOUNDS.items()
    }
    description = "The seconds of good work so far. Failures count against it."
    signals[WORK] = {"description": description, "greater_is_better": True, "allow_nan": True}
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
    schema = pa.schema([*keys, *((name, pa.float32()) for name in sorted(signals))], metadata)
    (out / "scores").mkdir(exist_ok=True)
    return pq.ParquetWriter(out / "scores" / f"{SCORES}.parquet", schema)


def write_scores(
    scores: pq.ParquetWriter,
    episode: int,
    indices: Integers,
    rewards: Mapping[str, np.ndarray],
    fps: float,
) -> None:
    """Write one episode's scores. `indices` has the `index` of each of its rows."""
    frames = min(len(indices), len(rewards[PROGRESS]))
    keys = [indices[:frames], np.full(frames, episode), np.arange(frames)]
    values = {name: rewards[name][:frames] for name in _BOUNDS}
    quality = np.where(rewards[SUCCESS][:frames] == 0, 1, np.nan_to_num(values[QUALITY], nan=3))
    rates = np.take(_WORK_RATES, quality.astype(int) - 1)
    values[WORK] = (np.cumsum(rates) - rates) / fps
    # A chunk that the episode's end cuts short gains little. With NaN there, it gets weight 1.
    values[WORK][-1] = np.nan if (quality[-_CHUNK_SIZE:] == 3).all() else values[WORK][-1]
    signals = (values[name].astype(np.float32) for name in sorted(values))
    scores.write_table(pa.table([*keys, *signals], schema=scores.schema))
