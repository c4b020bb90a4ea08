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


class NotFoundError(Exception):
    """The requested episode, revision or model request is not in the lake."""


@dataclass(frozen=True)
class EpisodeReview:
    """An episode with its current labels and its reviewers' corrections."""

    batch: Batch
    recording: Recording
    current: CurrentLabels
    """The batch's current labels, narrowed to this episode."""
    corrections: Corrections

    @classmethod
    def load(cls, lake: Lake, episode_id: str) -> Self:
        """Load an episode from the lake, or raise `NotFoundError`."""
        for batch_id, recording in find_recordings(lake, [episode_id]):
            current = current_labels(batch := Batch.load(lake, batch_id))
            this_episode = current.labels.episodes.filter(episode_id=episode_id)
            current = replace(current, labels=replace(current.labels, episodes=this_episode))
            return cls(batch, recording, current, Corrections()).with_latest_reviews()
        raise NotFoundError(f"The lake has no readable episode {episode_id}.")

    def with_latest_reviews(self) -> Self:
        """Return a copy with the corrections read again from the lake."""
        revision = self.recording.revision
        reviews = by_revision(self.batch.lake.read(REVIEWS, revision=revision))
        return replace(self, corrections=reviews.get(revision, Corrections()))

    @property
    def duration_s(self) -> float:
        """The episode's length in seconds."""
        return self.recording.clock.duration / SECOND

    @property
    def state(self) -> str:
        """A token that changes with anything the page shows, so that a stale edit is refused."""
        return f"{self.batch.batch_id}.{self.current.sequence}.{self.corrections.sequence}"

    @cached_property
    def reviewed(self) -> Reviewed:
        """The labels with the corrections applied."""
        return with_corrections(self.current.labels, {self.recording.revision: self.corrections})

    def labels(self) -> Row:
        """Return the labels and the edit history, as the page's script reads them."""
        labels = self.current.labels
        motion = labels.stored_rows("motion")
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
            "grips": labels.stored_rows("grips").select("hand", "start_s", "end_s").to_dicts(),
            "findings": [text for each in motion["findings"].drop_nulls() for text in each],
            "runs": self.reviewed.runs.to_dicts(),
            "outcome": next(iter(self.reviewed.outcomes.to_dicts()), None),
            "verdict": next(iter(labels.stored_rows("outcome").to_dicts()), None),
            "rubrics": [
                row | {"steps": steps.get(row["rubric"], [])}
                for row in labels.stored_rows("rubric").sort("rubric").to_dicts()
            ],
            "answers": [
                {"step": f"{label}:{row['question']}"} | row
                for label in ("answers", "action_answers")
                for row in labels.stored_rows(label).sort("question").to_dicts()
            ],
            "is_complete": self.corrections.is_complete,
            "edits": list(edits.values()),
        }

    def footage(self) -> Row:
        """Return the frame times and the camera layout that the player needs."""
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
        """Return the names of the models behind the labels."""
        completed = (step for steps in self.current.completions.values() for step in steps)
        return sorted({step["model"] for step in completed if step["model"]})

    def notices(self) -> list[str]:
        """Return the notices to show about those models."""
        return model_notices(self.models())
