"""Decoding an episode once for the scan and for the model labels that follow it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import earlier_models
from flora_assets.errors import EpisodeError
from flora_assets.inference.answers import stored_answers
from flora_assets.inference.context import RunContext
from flora_assets.labels.catalog import AnyModelLabel
from flora_assets.labels.motion import Motion
from flora_assets.lake.table import Row
from flora_assets.sources.frames import pictures
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording
from flora_assets.video.render import moments, uncached


class Lookahead:
    """Measures motion, and leaves the frames of later labels' requests in a cache."""

    def __init__(
        self, batch: Batch, motion: Motion, later: Sequence[AnyModelLabel], run: RunContext
    ) -> None:
        assert run.frame_cache
        self._motion, self._later = motion, later
        self._cache, self._coordinator = run.frame_cache, run.coordinator
        revisions = {recording.revision for recording in batch.recordings}
        self._stored = {
            model: stored_answers(batch.lake, revisions, model, earlier_models(batch.lake))
            for model in {label.spec.model for label in later}
        }

    def rows(self, recording: Recording) -> list[Row]:
        """Return an episode's rows of `motion`, which are the same as without a cache."""
        if not self._cache.is_full and (plans := self._unanswered(recording)):
            self._fill_cache(recording, self._motion.frame_plans(recording) + plans)
        return self._motion.rows(replace(recording, frame_cache=self._cache))

    def _fill_cache(self, recording: Recording, plans: list[FramePlan]) -> None:
        # A fault in the video is left for the step that needs the frame, which reports it.
        with suppress(EpisodeError):
            for moment, picture in pictures(recording, uncached(moments(plans), self._cache)):
                self._coordinator.raise_if_cancelled()
                self._cache.add(moment, picture)
                if self._cache.is_full:
                    break

    def _unanswered(self, recording: Recording) -> list[FramePlan]:
        return [
            plan
            for label in self._later
            if recording.episode_id not in label.inputs.imported
            for question in label.questions(recording)
            if not self._stored[label.spec.model].has(question.request)
            for plan in question.request.frame_plans
        ]
