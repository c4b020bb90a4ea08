"""One sealed batch: its episodes, and the steps it has finished."""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.errors import FloraError, SourceError
from flora_assets.ingest.datasets import Dataset, load_datasets
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES
from flora_assets.storage import is_reachable
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.recording import Camera, Recording, Track


@dataclass(frozen=True)
class StepOutput:
    """The rows that a step left in its table."""

    step: str
    version: str
    rows: pl.DataFrame


@dataclass(frozen=True)
class Batch:
    lake: Lake
    batch_id: str
    dataset: Dataset
    members: list[Row]
    """The arrivals of its episodes, less those that have since changed or left."""

    @classmethod
    def load(cls, lake: Lake, batch_id: str) -> Self:
        sealed = lake.read(ARRIVALS, batch_id=batch_id)
        if sealed.is_empty():
            raise FloraError(f"The lake at {lake.uri} has no batch {batch_id}.")
        name = sealed["dataset"][0]
        in_batch = pl.col("episode_id").is_in(sealed["episode_id"].to_list())
        now = latest(lake.scan(ARRIVALS).filter(in_batch, dataset=name), "episode_id")
        members = lake.collect(now.filter(batch_id=batch_id, removed=False).sort("episode_id"))
        return cls(lake, batch_id, load_datasets(lake)[name], members.to_dicts())

    @cached_property
    def recordings(self) -> list[Recording]:
        """Its readable episodes."""
        self.require("episodes")
        rows = self.lake.read(EPISODES, batch_id=self.batch_id, status="ok").to_dicts()
        probed = {row["episode_id"]: row for row in rows}
        return [
            stored_recording(member, probed[member["episode_id"]])
            for member in self.members
            if member["episode_id"] in probed
        ]

    def require(self, step: str) -> str:
        """The active version of a step that must have run."""
        done = latest(self.lake.scan(COMPLETIONS).filter(batch_id=self.batch_id, step=step), "step")
        for version in self.lake.collect(done)["label_version"]:
            return str(version)
        raise FloraError(f"Batch {self.batch_id} has no {step} yet: materialize them first.")

    def require_source(self) -> None:
        """Before blaming episodes for their files: the whole source may be away."""
        if not is_reachable(self.dataset.source.path):
            raise SourceError(f"{self.dataset.source.path} cannot be reached.")

    def write(
        self, table: Table, step: str, version: str, rows: list[Row], spec: LabelSpec | None = None
    ) -> StepOutput:
        """Replace this version's rows, then mark the step finished, which makes them active."""
        own = {"label_version": version} if "label_version" in table.columns else {}
        frame = table.frame(row | own | {"batch_id": self.batch_id} for row in rows)
        has_left = ~pl.col("episode_id").is_in([member["episode_id"] for member in self.members])
        history = self.lake.read(table, has_left, batch_id=self.batch_id, **own)
        self.lake.replace(table, pl.concat([frame, history]), self.batch_id, **own)
        earlier = self.lake.read(COMPLETIONS, batch_id=self.batch_id)["sequence"]
        completion = {
            "batch_id": self.batch_id,
            "dataset": self.dataset.name,
            "step": step,
            "sequence": max(earlier, default=0) + 1,
            "label_version": version,
            "failures": sum(row.get("status", "ok") not in ("ok", "no_task") for row in rows),
            "written_at": datetime.now(UTC),
        }
        if spec:
            completion |= spec.provenance()
            completion["settings"] = json.dumps(spec.identity())
        self.lake.append(COMPLETIONS, [completion])
        return StepOutput(step, version, frame)


def find_recordings(lake: Lake, episode_ids: Collection[str]) -> list[tuple[str, Recording]]:
    """The batch and recording of each of these episodes that is there and readable."""
    is_wanted = pl.col("episode_id").is_in(list(episode_ids))
    present = latest(lake.scan(ARRIVALS).filter(is_wanted), "episode_id").filter(removed=False)
    arrivals = lake.collect(present.sort("episode_id"))
    in_batches = pl.col("batch_id").is_in(arrivals["batch_id"].unique().to_list())
    rows = lake.read(EPISODES, in_batches, is_wanted, status="ok").to_dicts()
    probed = {(row["batch_id"], row["episode_id"]): row for row in rows}
    return [
        (arrival["batch_id"], stored_recording(arrival, row))
        for arrival in arrivals.to_dicts()
        if (row := probed.get((arrival["batch_id"], arrival["episode_id"])))
    ]


def stored_tracks(arrival: Row) -> tuple[Track, ...]:
    return tuple(map(Track.from_row, arrival["tracks"]))


def stored_recording(arrival: Row, probed: Row) -> Recording:
    cameras = tuple(Camera(**camera) for camera in probed["cameras"])
    clock = Clock.unpack(probed["clock"])
    return Recording(arrival["episode_id"], arrival["task"], clock, cameras, stored_tracks(arrival))


def episode_row(recording: Recording) -> Row:
    return {
        "episode_id": recording.episode_id,
        "revision": recording.revision,
        "duration_s": recording.clock.duration / SECOND,
        "fps": round(recording.clock.fps, 4),
        "cameras": [asdict(camera) for camera in recording.cameras],
        "clock": recording.clock.pack(),
        "status": "ok",
    }
