"""Which frames of a manifest become which episodes of which dataset, before anything is written."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from flora_assets.export.job import ExportJob
from flora_assets.export.sources import CheckedSources, naming
from flora_assets.export.subtasks import Span, frames_of, spans_of
from flora_assets.export.trainset.repeats import Counted, repeats_for
from flora_assets.export.trainset.rows import Signature, read_rows, signature_of
from flora_assets.lake.table import Row
from flora_assets.sources.rows import StoredRows
from flora_assets.video.recording import Recording

# Lake format 1 stored no cell. Clips of one cell have the same weight.
_CELL = pl.coalesce("cell", pl.col("weight").cast(pl.String))
_HOURS = pl.col("weight") * (pl.col("end_s") - pl.col("start_s")) / 3600


@dataclass(frozen=True, slots=True)
class Piece:
    """The frames of a source's episode that become one episode of the training set."""

    episode_id: str
    rows: range
    task: str
    subtasks: list[Span]
    """In frames from its own start."""
    counted: Counted
    repeats: int = 1


@dataclass
class PlannedDataset:
    """One LeRobot dataset of a training set."""

    name: str
    split: str
    signature: Signature
    pieces: list[Piece] = field(default_factory=list)
    hours: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By cell: the weighted hours that it stands for."""
    error: float = 0
    """How far a cell's share of its frames is from the manifest's, at worst."""


def plan_datasets(job: ExportJob, sources: CheckedSources) -> list[PlannedDataset]:
    """Cut the manifest into pieces, group those, and repeat them as the manifest weights them."""
    assert job.manifest is not None
    is_whole = job.manifest.recipe.unit == "episodes"
    job = replace(job, clips=job.clips.with_columns(cell=_CELL, hours=_HOURS))
    datasets: dict[tuple[str, Signature], PlannedDataset] = {}
    signatures: dict[object, Signature] = {}
    for (_, clips), recording in zip(
        job.by_episode(), sources.checked(job.episode_ids), strict=True
    ):
        first, frames = clips[0], job.kept_frames(recording)
        if not (pieces := list(_pieces(recording, clips, frames, is_whole=is_whole))):
            continue
        # Reading rows is slow, so they are taken to be alike until the writer finds otherwise.
        likeness = first["dataset"], signature_of(recording, StoredRows(), first["embodiment"])
        if likeness not in signatures:
            with naming(recording.episode_id):
                signatures[likeness] = signature_of(
                    recording, read_rows(recording), first["embodiment"]
                )
        key = first["split"], signatures[likeness]
        dataset = datasets.setdefault(key, PlannedDataset("", *key))
        dataset.pieces += pieces
        kept_cells = {cell for piece in pieces for cell in piece.counted.frames}
        for clip in (clip for clip in clips if clip["cell"] in kept_cells):
            dataset.hours[clip["cell"]] += clip["hours"]
    planned = sorted(datasets.values(), key=lambda dataset: dataset.split)
    _name(planned)
    hours = dict(job.clips.group_by("cell").agg(pl.sum("hours")).rows())
    training = [dataset for dataset in planned if dataset.split == "train"]
    _repeat(training, hours)
    if absent := sorted(set(hours) - {cell for dataset in training for cell in dataset.hours}):
        job.notices.append(
            f"The train split has no frames of {', '.join(absent[:5])}, so the other cells' "
            "shares are larger than in the manifest."
        )
    return planned


def _pieces(
    recording: Recording, clips: list[Row], frames: range, *, is_whole: bool
) -> Iterator[Piece]:
    def within(first: int, after: int) -> range:
        return range(max(first, frames.start), min(after, frames.stop))

    episode_id, task, clock = recording.episode_id, clips[0]["task"] or "", recording.clock
    kept = [(clip, rows) for clip in clips if (rows := within(*frames_of(clip, clock)))]
    if not is_whole:
        for clip, rows in kept:
            counted = Counted(clip["weight"], {clip["cell"]: len(rows)})
            yield Piece(episode_id, rows, clip["caption"] or task, [], counted)
    elif kept:
        by_cell: dict[str, int] = defaultdict(int)
        for clip, rows in kept:
            by_cell[clip["cell"]] += len(rows)
        # If all of its clips are in one cell, so are the pauses between them.
        counts = dict.fromkeys(by_cell, len(frames)) if len(by_cell) == 1 else by_cell
        subtasks = [
            (rows.start - frames.start, rows.stop - frames.start, caption)
            for first, after, caption in spans_of(clips, clock)
            if (rows := within(first, after))
        ]
        yield Piece(episode_id, frames, task, subtasks, Counted(clips[0]["weight"], counts))


def _name(datasets: list[PlannedDataset]) -> None:
    """Name each after its robot and split, with a number if a robot has several kinds of data."""
    names: dict[Signature, str] = {}
    for dataset in datasets:
        if dataset.signature not in names:
            robot = re.sub(r"[^a-z0-9]+", "_", (dataset.signature.robot or "").lower())[:60]
            name = robot.strip("_") or "robot"
            taken = sum(each.partition("-")[0] == name for each in names.values())
            names[dataset.signature] = f"{name}-{taken + 1}" if taken else name
        dataset.name = f"{names[dataset.signature]}-{dataset.split}"


def _repeat(training: list[PlannedDataset], hours: dict[str, float]) -> None:
    """A cell's frames in the train split stand in for all of its `hours` in the manifest."""
    growth = {
        cell: hours[cell] / sum(d.hours.get(cell, 0) for d in training)
        for dataset in training
        for cell in dataset.hours
    }
    for dataset in training:
        dataset.hours = {cell: hours * growth[cell] for cell, hours in dataset.hours.items()}
        repeats, dataset.error = repeats_for([p.counted for p in dataset.pieces], dataset.hours)
        dataset.pieces = [
            replace(p, repeats=n) for p, n in zip(dataset.pieces, repeats, strict=True)
        ]
