"""One episode as the page shows it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import polars as pl

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.batch import Batch
from flora_assets.core.notices import model_notices
from flora_assets.curation.clips import clip_rows
from flora_assets.curation.corrections import Corrections, by_revision, content
from flora_assets.curation.reviewed import Reviewed, model_actions, variants, with_corrections
from flora_assets.labels.answer_parsing import Variant
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.registry import LABELS
from flora_assets.labels.rubric import Rubrics
from flora_assets.lake.review_tables import REVIEWS, SECOND_OPINION
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.checks import last_results
from flora_assets.pipeline.current_labels import current_completions, current_labels
from flora_assets.review.media import stage
from flora_assets.video.clock import SECOND
from flora_assets.video.recording import Recording


class NotFoundError(Exception):
    """The requested episode, revision or model request is not in the lake."""


@dataclass(frozen=True)
class EpisodeReview:
    """An episode with its current labels and its reviewers' corrections."""

    batch: Batch
    """Narrowed to this episode."""
    recording: Recording
    current: BatchLabels
    corrections: Corrections

    @classmethod
    def load(cls, lake: Lake, episode_id: str) -> Self:
        """Load an episode from the lake, or raise `NotFoundError`."""
        for batch_id, recording in find_recordings(lake, [episode_id]):
            (batch,) = Batch.load(lake, batch_id).only([str(recording.recording_id)]).groups()
            current = current_labels([batch])
            return cls(batch, recording, current, Corrections()).with_latest_reviews()
        raise NotFoundError(f"The lake has no readable episode {episode_id}.")

    def with_latest_reviews(self) -> Self:
        """Return a copy with the corrections read again from the lake."""
        revision = self.recording.revision
        reviews = by_revision(self.batch.lake.read(REVIEWS, revision=revision))
        history = reviews.get(revision, Corrections()).history
        return replace(self, corrections=replace(self.corrections, history=history))

    def in_queue(self, queue: str | None, reviewer: str) -> Self:
        """Return it as this queue shows it. A second opinion starts from the model's labels."""
        blind = reviewer if queue == SECOND_OPINION else None
        return replace(self, corrections=replace(self.corrections, blind_reviewer=blind))

    @property
    def said(self) -> list[Row]:
        """The model's current actions."""
        return model_actions(self.current).drop("episode_id").to_dicts()

    @property
    def is_accepted(self) -> bool:
        """Whether a reviewer has accepted it, and it has got no other kind of label since."""
        reviewed = self.reviewed
        values = {"score": reviewed.outcomes, "quality": reviewed.runs}
        values |= {"step_scores": reviewed.others["rubric"], "value": reviewed.others["answers"]}
        unseen = (
            rows.drop_nulls(name).filter(~pl.col("is_reviewed")) for name, rows in values.items()
        )
        return self.corrections.is_complete and all(rows.is_empty() for rows in unseen)

    @property
    def duration_s(self) -> float:
        """The episode's length in seconds."""
        return self.recording.clock.duration / SECOND

    @property
    def state(self) -> str:
        """A token that changes with anything the page shows, so that a stale edit is refused."""
        return f"{self.batch.batch_id}.{self.batch.labels_sequence}.{self.corrections.sequence}"

    @cached_property
    def reviewed(self) -> Reviewed:
        """The labels with the corrections applied."""
        return with_corrections(self.current, {self.recording.revision: self.corrections})

    @property
    def questions(self) -> dict[str, Variant]:
        """The questions that were asked, by name."""
        return variants(self.current, "answers", "action_answers")

    def labels(self) -> Row:
        """Return the labels and the edit history, as the page's script reads them."""
        labels = self.current
        motion = labels.stored_rows("motion")
        failed = labels.stored_rows("segments").filter(pl.col("status") != "ok")
        steps = {
            rubric.name: [
                {"action": step.action, "grading": [each.model_dump() for each in step.grading]}
                for step in rubric.steps
            ]
            for rubric in Rubrics.in_batch(labels)
        }
        edits = [
            {"edit_id": id_, "is_complete": any(row["label"] == "episode" for row in rows)}
            | {name: str(rows[0][name]) for name in ("change", "reviewer", "reviewed_at")}
            for id_, rows in self.corrections.edits().items()
        ]
        others = self.reviewed.others
        return {
            "state": self.state,
            "actions": clip_rows(labels, self.reviewed, self.batch.dataset.taxonomy),
            "unsegmented": failed.select(
                "error", start_s="unknown_start_s", end_s="unknown_end_s"
            ).to_dicts(),
            "grips": labels.stored_rows("grips").select("hand", "start_s", "end_s").to_dicts(),
            "takeovers": [span for each in motion["takeovers"].drop_nulls() for span in each],
            "findings": [text for each in motion["findings"].drop_nulls() for text in each],
            "runs": self.reviewed.runs.to_dicts(),
            "outcome": next(iter(self.reviewed.outcomes.to_dicts()), None),
            "verdict": next(iter(labels.stored_rows("outcome").to_dicts()), None),
            "rubrics": [
                row | {"steps": steps.get(row["rubric"], [])}
                for row in others["rubric"].sort("rubric").to_dicts()
            ],
            "answers": [
                {"step": f"{label}:{row['question']}"} | row
                for label in ("answers", "action_answers")
                for row in others[label].sort("question").to_dicts()
            ],
            "questions": [
                {"step": spec.step, "per": LABELS[spec.label].per, **spec.variant}
                for spec in labels.specs
                if spec.variant and spec.variant_name in self.questions and spec.label != "rubric"
            ],
            "is_complete": self.is_accepted,
            "offered": self._offered(),
            "edits": edits,
        }

    def _offered(self) -> list[Row] | None:
        """Return the model's actions, if it has labeled the episode again since its review."""
        if not self.corrections.differs_from(self.said):
            return None
        uncorrected = replace(self, corrections=Corrections()).reviewed
        said = clip_rows(self.current, uncorrected, self.batch.dataset.taxonomy)
        seen = set(map(content, self.corrections.listed or ()))
        return [each | {"is_new": content(each) not in seen} for each in said]

    def in_trial(self, name: str) -> Row | None:
        """Return a trial's labels of this recording, uncorrected, or None if it has none."""
        with suppress(NotFoundError):
            other = self.load(self.batch.lake.open_trial(name), self.recording.episode_id)
            if other.recording.revision == self.recording.revision:
                return replace(other, corrections=Corrections()).labels() | {"trial": name}
        return None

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

    def failed_checks(self) -> list[str]:
        """Return the checks that it or its whole batch has failed."""
        failed = (row for row in last_results(self.batch) if row["status"] == "failed")
        return sorted({row["check_name"] for row in failed})

    def models(self) -> list[str]:
        """Return the names of the models behind the labels."""
        completed = (step for steps in current_completions(self.batch).values() for step in steps)
        taught = ["examples"] if any(spec.examples for spec in self.current.specs) else []
        return taught + sorted({step["model"] for step in completed if step["model"]})

    def notices(self) -> list[str]:
        """Return the notices to show about those models."""
        return model_notices(self.models())
