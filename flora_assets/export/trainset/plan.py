"""Which frames of a manifest become which episodes of which dataset, before anything is written."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product, starmap

import polars as pl

from flora_assets.core.text import count
from flora_assets.export.job import ExportJob
from flora_assets.export.rewards import Rewards
from flora_assets.export.sources import CheckedSources, naming
from flora_assets.export.subtasks import Span, frames_of, spans_of
from flora_assets.export.trainset.frames import Horizon, overlap, usable_frames, wanted_frames
from flora_assets.export.trainset.repeats import Counted, repeats_for
from flora_assets.export.trainset.retries import find_retries
from flora_assets.export.trainset.rows import Signature, read_rows, signature_of
from flora_assets.export.trainset.units import KnownUnits, Units
from flora_assets.lake.table import Row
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
    """In the source's frames."""
    counted: Counted
    lead: int = 0
    """1 if the idle frame before it may be added. LeRobot's every other frame is a keyframe."""
    repeats: int = 1

    def starts(self, horizon: int) -> Counted:
        """Count the frames that a trainer draws: those with a whole horizon of actions ahead."""
        if horizon == 1:
            return self.counted
        share = max(0, len(self.rows) - horizon + 1) / sum(self.counted.frames.values())
        return replace(self.counted, frames={c: n * share for c, n in self.counted.frames.items()})


@dataclass
class PlannedDataset:
    """One LeRobot dataset of a training set."""

    name: str
    split: str
    signature: Signature
    units: Units | None
    pieces: list[Piece] = field(default_factory=list)
    hours: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By cell: the weighted hours that it stands for."""
    error: float = 0
    """How far a cell's share of its frames is from the manifest's, at worst."""


def plan_datasets(
    job: ExportJob, sources: CheckedSources, rewards: Rewards | None
) -> list[PlannedDataset]:
    """Cut the manifest into pieces, group those, and repeat them as the manifest weights them."""
    job = replace(job, clips=job.clips.with_columns(cell=_CELL, hours=_HOURS))
    assert job.manifest is not None
    datasets: dict[tuple[str, Signature, Units], PlannedDataset] = {}
    units, cut, recipe = KnownUnits(job.notices), [], job.manifest.recipe
    retries = find_retries(job.clips, job.scans) if recipe.cut_retries else {}
    if retries:
        job.notices.append(
            f"Left out {count(sum(map(len, retries.values())), 'step')} that took far longer than "
            f"usual, such as in {min(retries)}. `cut_retries = false` in the recipe keeps them."
        )
    for (_, clips), recording in zip(
        job.by_episode(), sources.checked(job.episode_ids), strict=True
    ):
        with naming(recording.episode_id):
            stored = read_rows(recording)
        scan = job.scans.get(recording.episode_id, {})
        usable = usable_frames(recording, stored, scan)
        if sum(map(len, usable)) < len(recording.clock.times) - 4 or usable[1:]:
            cut.append(recording.episode_id)
        wanted = wanted_frames(recording, scan, recipe, retries.get(recording.episode_id, ()))
        kept, runs = job.kept_frames(recording), product(usable, wanted)
        mistakes = rewards.mistakes(recording.episode_id) if rewards else []
        horizon = Horizon.of(job.action_horizon, recording.clock, clips, mistakes)
        pieces = [
            piece
            for run in filter(None, starmap(overlap, runs))
            for piece in _pieces(recording, clips, run, kept, horizon, recipe.unit == "episodes")
        ]
        if not pieces:
            continue
        signature = signature_of(recording, stored, clips[0]["embodiment"])
        robot = sources.datasets[recording.episode_id.partition("/")[0]].robot
        grippers = robot.grippers if robot else ()
        own_units = units.of(recording.episode_id, signature, stored, grippers, scan)
        key = clips[0]["split"], signature, own_units
        dataset = datasets.setdefault(key, PlannedDataset("", *key))
        dataset.pieces += pieces
        kept_cells = {cell for piece in pieces for cell in piece.counted.frames}
        for clip in (clip for clip in clips if clip["cell"] in kept_cells):
            dataset.hours[clip["cell"]] += clip["hours"]
    if cut:
        job.notices.append(
            f"Cut {count(len(cut), 'episode')}, such as {cut[0]}, where frames or values are "
            "missing or faulty. `flora sql 'SELECT episode_id, gaps FROM motion'` says where."
        )
    planned = sorted(datasets.values(), key=lambda dataset: dataset.split)
    _name(planned)
    hours = dict(job.clips.group_by("cell").agg(pl.sum("hours")).rows())
    training = [dataset for dataset in planned if dataset.split == "train"]
    _repeat(training, hours, job.action_horizon)
    pieces = [piece for dataset in training for piece in dataset.pieces]
    if short := sum(len(piece.rows) < job.action_horizon for piece in pieces):
        job.notices.append(
            f"{short:,} of the {count(len(pieces), 'episode')} to train on are shorter than the "
            f"action horizon of {job.action_horizon}, so GR00T draws nothing from them. If yours "
            "is shorter, pass --action-horizon."
        )
    if absent := sorted(set(hours) - {cell for dataset in training for cell in dataset.hours}):
        job.notices.append(
            f"The train split has no frames of {', '.join(absent[:5])}, so the other cells' "
            "shares are larger than in the manifest."
        )
    return planned


def _pieces(
    recording: Recording,
    clips: list[Row],
    run: range,
    ends: range,
    horizon: Horizon,
    is_whole: bool,
) -> Iterator[Piece]:
    """Yield the pieces in one run of frames, of which those outside `ends` are idle."""
    frames = overlap(run, ends)

    def within(first: int, after: int) -> range:
        return overlap(range(first, after), frames)

    episode_id, task, clock = recording.episode_id, clips[0]["task"] or "", recording.clock
    kept = [(clip, rows) for clip in clips if (rows := within(*frames_of(clip, clock)))]
    if not is_whole:
        for clip, rows in kept:
            counted = Counted(clip["weight"], {clip["cell"]: len(rows)})
            longer = within(rows.start, horizon.end_after(rows))
            yield Piece(episode_id, longer, clip["caption"] or task, [], counted)
    elif kept:
        by_cell: dict[str, int] = defaultdict(int)
        for clip, rows in kept:
            by_cell[clip["cell"]] += len(rows)
        # If all of its clips are in one cell, so are the pauses between them.
        counts = dict.fromkeys(by_cell, len(frames)) if len(by_cell) == 1 else by_cell
        subtasks = [
            (rows.start, rows.stop, caption)
            for first, after, caption in spans_of(clips, clock)
            if (rows := within(first, after))
        ]
        lead = min(frames.start - run.start, 1)
        yield Piece(episode_id, frames, task, subtasks, Counted(clips[0]["weight"], counts), lead)


def _name(datasets: list[PlannedDataset]) -> None:
    """Name each after its robot and split, with a number if a robot has several kinds of data."""
    names: dict[object, str] = {}
    for dataset in datasets:
        if (kind := (dataset.signature, dataset.units)) not in names:
            robot = re.sub(r"[^a-z0-9]+", "_", (dataset.signature.robot or "").lower())[:60]
            name = robot.strip("_") or "robot"
            taken = sum(each.partition("-")[0] == name for each in names.values())
            names[kind] = f"{name}-{taken + 1}" if taken else name
        dataset.name = f"{names[kind]}-{dataset.split}"


def _repeat(training: list[PlannedDataset], hours: dict[str, float], horizon: int) -> None:
    """A cell's frames in the train split stand in for all of its `hours` in the manifest."""
    growth = {
        cell: hours[cell] / sum(d.hours.get(cell, 0) for d in training)
        for dataset in training
        for cell in dataset.hours
    }
    for dataset in training:
        dataset.hours = {cell: hours * growth[cell] for cell, hours in dataset.hours.items()}
        starts = [piece.starts(horizon) for piece in dataset.pieces]
        repeats, dataset.error = repeats_for(starts, dataset.hours)
        dataset.pieces = [
            replace(p, repeats=n) for p, n in zip(dataset.pieces, repeats, strict=True)
        ]
