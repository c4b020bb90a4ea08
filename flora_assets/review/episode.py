"""One episode as the page shows it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.curation.clips import clip_rows
from flora_assets.curation.corrections import Corrections, by_revision
from flora_assets.curation.reviewed import Reviewed, with_corrections
from flora_assets.ingest.batch import Batch, find_recordings
from flora_assets.labels.rubric import Rubrics
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.notices import model_notices
from flora_assets.pipeline.current_labels import CurrentLabels, current_labels
from flora_assets.review.media import stage
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording


class UnknownError(Exception):
    """The lake has no such thing."""


@dataclass(frozen=True)
class EpisodeReview:
    batch: Batch
    recording: Recording
    active: CurrentLabels
    """With this episode's labels alone."""
    corrections: Corrections

    @classmethod
    def load(cls, lake: Lake, episode_id: str) -> Self:
        for batch_id, recording in find_recordings(lake, [episode_id]):
            active = current_labels(batch := Batch.load(lake, batch_id))
            own = active.labels.episodes.filter(episode_id=episode_id)
            active = replace(active, labels=replace(active.labels, episodes=own))
            return cls(batch, recording, active, Corrections()).with_latest_reviews()
        raise UnknownError(f"The lake has no readable episode {episode_id}.")

    def with_latest_reviews(self) -> Self:
        revision = self.recording.revision
        reviews = by_revision(self.batch.lake.read(REVIEWS, revision=revision))
        return replace(self, corrections=reviews.get(revision, Corrections()))

    @property
    def duration_s(self) -> float:
        return self.recording.clock.duration / SECOND

    @property
    def state(self) -> str:
        """Changes with anything that the page shows, so that an edit of an older one is refused."""
        return f"{self.batch.batch_id}.{self.active.sequence}.{self.corrections.sequence}"

    @cached_property
    def reviewed(self) -> Reviewed:
        return with_corrections(self.active.labels, {self.recording.revision: self.corrections})

    def labels(self) -> Row:
        labels = self.active.labels
        failed = labels.stored_rows("segments").filter(pl.col("status") != "ok")
        steps = {
            rubric.name: [
                {"action": step.action, "grading": [each.model_dump() for each in step.grading]}
                for step in rubric.steps
            ]
            for rubric in Rubrics.in_batch(labels)
        }
        edits = {
            row["sequence"]: {
                name: str(row[name]) for name in ("change", "reviewer", "reviewed_at")
            }
            for row in self.corrections.standing()
        }
        return {
            "state": self.state,
            "actions": clip_rows(labels, self.reviewed, self.batch.dataset.taxonomy),
            "unsegmented": failed.select(
                "error", start_s="unknown_start_s", end_s="unknown_end_s"
            ).to_dicts(),
            "runs": self.reviewed.runs.to_dicts(),
            "outcome": next(iter(self.reviewed.outcomes.to_dicts()), None),
            "verdict": next(iter(labels.stored_rows("outcome").to_dicts()), None),
            "rubrics": [
                row | {"steps": steps.get(row["rubric"], [])}
                for row in labels.stored_rows("rubric").sort("rubric").to_dicts()
            ],
            "is_complete": self.corrections.is_complete,
            "edits": list(edits.values()),
        }

    def footage(self) -> Row:
        recording, canvas = self.recording, stage(self.recording)
        return {
            "episode_id": recording.episode_id,
            "revision": recording.revision,
            "duration_s": self.duration_s,
            "times": (recording.clock.times / SECOND).tolist(),
            "width": canvas.width,
            "height": canvas.height,
            "cameras": [{"name": p.camera.name, "x": p.x, "y": p.y} for p in canvas.panels],
        }

    def models(self) -> list[str]:
        done = (step for steps in self.active.completions.values() for step in steps)
        return sorted({step["model"] for step in done if step["model"]})

    def notices(self) -> list[str]:
        return model_notices(self.models())
