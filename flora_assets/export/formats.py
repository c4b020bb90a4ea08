"""The export formats, and writing an export atomically."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from flora_assets.catalog.datasets import load_datasets
from flora_assets.core.identity import digest
from flora_assets.core.storage import is_remote
from flora_assets.core.text import count
from flora_assets.errors import EpisodeError, FloraError, SourceError, UsageError
from flora_assets.export import groot, lerobot, plain
from flora_assets.export.delta import export_delta
from flora_assets.export.job import ExportJob
from flora_assets.export.trainset import writer as trainset
from flora_assets.lake.store import Lake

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

    path: Path | str
    clips: int
    episodes: int
    notes: list[str]
    """How to use the files."""
    notices: list[str]
    """What was left out, and the notices for the models that were used."""


def export_current_rows(lake: Lake, out: str) -> ExportResult:
    """Write or update plain Delta tables."""
    tables = {row["table"]: row for row in export_delta(lake, out)}
    notes = [
        f"{name}: {count(row['rows'], 'row')}; wrote {count(row['changed'], 'batch')}"
        for name, row in tables.items()
    ]
    path = out if is_remote(out) else Path(out)
    return ExportResult(path, tables["clips"]["rows"], tables["episodes"]["rows"], notes, [])


def export(format_name: str, job: ExportJob, out: Path) -> ExportResult:
    """Write the job's clips in a format. `out` is created only if the whole export succeeds."""
    require_sources(job, target := out.resolve())
    with working_folder(target) as scratch:
        is_empty_folder = target.is_dir() and not any(target.iterdir())
        if target.exists() and not (is_empty_folder and format_name not in ("parquet", "jsonl")):
            raise UsageError(f"{out} is already there: remove it, or pass another --out.")
        try:
            notes = WRITERS[format_name](job, scratch / "export")
        except EpisodeError as error:
            raise FloraError(f"Cannot export: {error}") from error
        (scratch / "export").rename(target)
    episodes = job.clips["episode_id"].n_unique()
    outdated = [f"{job.outdated} For today's ids and paths, mix again."] if job.outdated else []
    return ExportResult(out, job.clips.height, episodes, notes, job.notices + outdated)


def require_sources(job: ExportJob, out: Path) -> None:
    """Raise if the export would be written into a source, or if one of its sources is gone."""
    for dataset in load_datasets(job.lake).values():
        require_outside(out, dataset.source.path)
        if dataset.name in job.clips["dataset"] and _has_vanished(dataset.source.path):
            raise SourceError(
                f"{dataset.source.path} is gone, so the export would point at nothing. If it has "
                "moved, run `flora scan` on its new place. If the lake has its videos under "
                f"another name, run `flora lake forget {dataset.name}`, and mix again."
            )


def require_outside(out: Path, source: str) -> None:
    """Raise if a path is inside a source."""
    if out.resolve().is_relative_to(Path(source).resolve()):
        raise UsageError(f"{out} is inside the source {source}: pass another --out.")


@contextmanager
def working_folder(target: Path) -> Iterator[Path]:
    """Yield an empty folder beside the target, which only one export to that path can have."""
    hidden = target.parent / f".flora-{digest(target.name, length=8)}"
    try:
        lock = FileLock(hidden / "lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            f"Another export is writing {target}: wait for it, or pass another --out."
        ) from None
    with lock:
        shutil.rmtree(scratch := hidden / "files", ignore_errors=True)  # A killed export's.
        scratch.mkdir()
        try:
            yield scratch
        finally:
            shutil.rmtree(scratch)
            (hidden / "lock").unlink()
            with suppress(OSError):  # The next export has started.
                hidden.rmdir()


def _has_vanished(source: str) -> bool:
    """A lake is often read on a machine that has never had its sources' disk."""
    return not is_remote(source) and Path(source).parent.is_dir() and not Path(source).exists()
