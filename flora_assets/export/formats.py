"""The export formats, and writing an export atomically."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from flora_assets.errors import EpisodeError, FloraError, UsageError
from flora_assets.export import groot, lerobot, plain
from flora_assets.export.job import ExportJob
from flora_assets.export.trainset import writer as trainset
from flora_assets.identity import digest
from flora_assets.ingest.datasets import load_datasets

WRITERS: dict[str, Callable[[ExportJob, Path], list[str]]] = {
    "trainset": trainset.write,
    "lerobot": lerobot.write,
    "groot": groot.write,
    "episodes": plain.episode_lists,
    "parquet": plain.parquet,
    "jsonl": plain.jsonl,
    "webvtt": plain.webvtt,
}


@dataclass(frozen=True)
class ExportResult:
    """What an export wrote."""

    path: Path
    clips: int
    episodes: int
    notes: list[str]
    """How to use the files."""
    notices: list[str]
    """What was left out, and the notices for the models that were used."""


def export(format_name: str, job: ExportJob, out: Path) -> ExportResult:
    """Write the job's clips in a format. `out` is created only if the whole export succeeds."""
    target = out.resolve()
    for dataset in load_datasets(job.lake).values():
        if target.is_relative_to(Path(dataset.source.path).resolve()):
            raise UsageError(
                f"{out} is inside the source {dataset.source.path}: pass another --out."
            )
    is_empty_folder = target.is_dir() and not any(target.iterdir())
    if target.exists() and not (is_empty_folder and format_name not in ("parquet", "jsonl")):
        raise UsageError(f"{out} is already there: remove it, or pass another --out.")
    target.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".flora-{digest(target.name, length=8)}-"
    for left_by_a_kill in target.parent.glob(f"{prefix}*"):
        shutil.rmtree(left_by_a_kill)
    with TemporaryDirectory(dir=target.parent, prefix=prefix) as scratch:
        try:
            notes = WRITERS[format_name](job, Path(scratch, "export"))
        except EpisodeError as error:
            raise FloraError(f"Cannot export: {error}") from error
        Path(scratch, "export").rename(target)
    episodes = job.clips["episode_id"].n_unique()
    return ExportResult(out, job.clips.height, episodes, notes, job.notices)
