"""One sealed batch: its episodes, and the steps it has finished."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.catalog.datasets import Dataset, load_datasets
from flora_assets.core.storage import is_reachable
from flora_assets.errors import FloraError, SourceError
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES, NOT_FAILURES, SOURCE_FAILURES
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.recording import Camera, Recording, Track


@dataclass(frozen=True)
class StepResult:
    """The rows that a step has made, before they are written."""

    table: Table
    step: str
    version: str
    rows: list[Row]
    spec: LabelSpec | None = None
    imported_episodes: Collection[str] = ()
    change_id: str | None = None


@dataclass(frozen=True)
class StepOutput:
    """The rows that a step left in its table."""

    step: str
    version: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Batch:
    """A fixed group of one dataset's episodes, which is labeled as one Dagster partition."""

    lake: Lake
    batch_id: str
    dataset: Dataset
    members: list[Row]
    """The `arrivals` rows of its episodes, except those since changed or removed."""

    @classmethod
    def load(cls, lake: Lake, batch_id: str) -> Self:
        """Load a batch from the lake."""
        lake.require_no_edit()
        sealed = lake.read(ARRIVALS, batch_id=batch_id)
        if sealed.is_empty():
            raise FloraError(f"The lake at {lake.uri} has no batch {batch_id}.")
        name = sealed["dataset"][0]
        in_batch = pl.col("episode_id").is_in(sealed["episode_id"].to_list())
        arrivals = latest(lake.scan(ARRIVALS).filter(in_batch, dataset=name), "episode_id")
        members = lake.collect(arrivals.filter(batch_id=batch_id, removed=False).sort("episode_id"))
        return cls(
            lake, batch_id, load_datasets(lake)[name].for_batch(batch_id), members.to_dicts()
        )

    @cached_property
    def recordings(self) -> list[Recording]:
        """The batch's readable episodes."""
        self.require("episodes")
        rows = self.lake.read(EPISODES, batch_id=self.batch_id, status="ok").to_dicts()
        episode_rows = {row["episode_id"]: row for row in rows}
        return [
            stored_recording(member, episode_rows[member["episode_id"]])
            for member in self.members
            if member["episode_id"] in episode_rows
        ]

    def require(self, step: str) -> str:
        """Return the current version of a step, or raise if the step has not run."""
        done = latest(self.lake.scan(COMPLETIONS).filter(batch_id=self.batch_id, step=step), "step")
        for version in self.lake.collect(done)["label_version"]:
            return str(version)
        raise FloraError(f"Batch {self.batch_id} has no {step} yet: materialize them first.")

    def require_source(self) -> None:
        """Raise if the whole source is unreachable, so that no episode is marked as missing."""
        if not is_reachable(self.dataset.source.path):
            raise SourceError(f"{self.dataset.source.path} cannot be reached.")

    def write(
        self,
        table: Table,
        step: str,
        version: str,
        rows: list[Row],
        spec: LabelSpec | None = None,
        imported_episodes: Collection[str] = (),
        change_id: str | None = None,
    ) -> StepOutput:
        """Replace this version's rows, then mark the step finished, which makes them current."""
        result = StepResult(table, step, version, rows, spec, imported_episodes, change_id)
        return self.write_all([result])[0]

    def write_all(self, results: Sequence[StepResult]) -> list[StepOutput]:
        """Like `write`, with one commit to `completions` for all these steps.

        A step that changes nothing writes nothing, since a completion outdates the batch's clips.
        """
        outputs, added = [], list[Row]()
        with lease(self.lake, f"{self.batch_id}.write"):
            earlier = (
                self.lake.read(COMPLETIONS, batch_id=self.batch_id).sort("sequence").to_dicts()
            )
            for result in results:
                frame, has_changed = self._replace_rows(result)
                completion = self._completion(result, earlier + added)
                if has_changed or not _is_repeated(completion, earlier + added, result.spec):
                    added.append(completion)
                outputs.append(StepOutput(result.step, result.version, frame))
            self.lake.append(COMPLETIONS, added)
        return outputs

    def _replace_rows(self, result: StepResult) -> tuple[pl.DataFrame, bool]:
        """Return the rows as a data frame, and whether they differ from those stored before."""
        table = result.table
        of_version = {"label_version": result.version} if "label_version" in table.columns else {}
        frame = table.frame(row | of_version | {"batch_id": self.batch_id} for row in result.rows)
        is_member = pl.col("episode_id").is_in([member["episode_id"] for member in self.members])
        stored = self.lake.read(table, batch_id=self.batch_id, **of_version)
        if sorted(map(repr, stored.filter(is_member).rows())) == sorted(map(repr, frame.rows())):
            return frame, False
        whole = pl.concat([frame, stored.filter(~is_member)])
        self.lake.replace(table, whole, self.batch_id, **of_version)
        return frame, True

    def _completion(self, result: StepResult, earlier: list[Row]) -> Row:
        rows = result.rows
        completion = {
            "batch_id": self.batch_id,
            "dataset": self.dataset.name,
            "step": result.step,
            "sequence": earlier[-1]["sequence"] + 1 if earlier else 1,
            "label_version": result.version,
            "failures": sum(row.get("status", "ok") not in NOT_FAILURES for row in rows),
            "written_at": datetime.now(UTC),
            "signals_changed_at": max(
                filter(None, (m["signals_changed_at"] for m in self.members)), default=None
            ),
            "source_failures": sum(row.get("status") in SOURCE_FAILURES for row in rows),
            "held_episodes": sorted({r["episode_id"] for r in rows if r.get("status") == "held"}),
            "imported_episodes": sorted(result.imported_episodes),
            "change_id": result.change_id,
        }
        if spec := result.spec:
            completion |= spec.provenance() | {"settings": json.dumps(spec.identity())}
        return completion


def _is_repeated(completion: Row, earlier: list[Row], spec: LabelSpec | None) -> bool:
    """Return whether the step's last completion says the same, and no input has changed since."""
    label = label_of(completion["step"])
    reads = LABELS[label].reads if label in LABELS else ()
    reads += ("motion",) if spec and spec.skips_idle else ()
    for row in reversed(earlier):
        if row["step"] == completion["step"]:
            keys = set(completion) - {"sequence", "written_at", "change_id"}
            return all((row[key] or None) == (completion[key] or None) for key in keys)
        if label_of(row["step"]) in reads:
            break
    return False


def find_recordings(lake: Lake, episode_ids: Collection[str]) -> list[tuple[str, Recording]]:
    """Return the batch id and recording of each of these episodes that is present and readable."""
    is_wanted = pl.col("episode_id").is_in(list(episode_ids))
    present = latest(lake.scan(ARRIVALS).filter(is_wanted), "episode_id").filter(removed=False)
    arrivals = lake.collect(present.sort("episode_id"))
    in_batches = pl.col("batch_id").is_in(arrivals["batch_id"].unique().to_list())
    rows = lake.read(EPISODES, in_batches, is_wanted, status="ok").to_dicts()
    episode_rows = {(row["batch_id"], row["episode_id"]): row for row in rows}
    return [
        (arrival["batch_id"], stored_recording(arrival, row))
        for arrival in arrivals.to_dicts()
        if (row := episode_rows.get((arrival["batch_id"], arrival["episode_id"])))
    ]


def stored_tracks(arrival: Row) -> tuple[Track, ...]:
    """Return the tracks in an `arrivals` row."""
    return tuple(map(Track.from_row, arrival["tracks"]))


def stored_recording(arrival: Row, episode: Row) -> Recording:
    """Rebuild a recording from its `arrivals` row and its `episodes` row."""
    cameras = tuple(Camera(**camera) for camera in episode["cameras"])
    clock = Clock.unpack(episode["clock"])
    signals = arrival["signals"] and Track.from_row(arrival["signals"])
    tracks, ends = stored_tracks(arrival), tuple(episode["last_frames_us"] or ())
    return Recording(arrival["episode_id"], arrival["task"], clock, cameras, tracks, signals, ends)


def episode_row(recording: Recording) -> Row:
    """Return a recording's row for the `episodes` table."""
    return {
        "episode_id": recording.episode_id,
        "revision": recording.revision,
        "duration_s": recording.clock.duration / SECOND,
        "fps": round(recording.clock.fps, 4),
        "cameras": [asdict(camera) for camera in recording.cameras],
        "clock": recording.clock.pack(),
        "last_frames_us": list(recording.last_frames_us),
        "status": "ok",
    }
