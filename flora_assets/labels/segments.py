"""Segments: when each action starts and ends."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.config.files import read_small_text
from flora_assets.config.schema import Model, Source
from flora_assets.core.identity import digest
from flora_assets.core.text import count
from flora_assets.inference.capacity import USUAL_FRAMES, images_that_fit
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.registry import PROVIDERS
from flora_assets.labels import segment_sheets, segment_video
from flora_assets.labels.base import Agreement, Label, failed
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import (
    LENGTH_S,
    Check,
    DriftMeasure,
    Suite,
    between,
    category_at,
    row_key,
    unique,
)
from flora_assets.labels.matching import f1
from flora_assets.labels.model_label import PROMPTS, ModelLabel
from flora_assets.labels.robot_checks import ACTIONS_AGREE
from flora_assets.labels.segment_grips import GripSegments
from flora_assets.labels.segment_schema import SEGMENTS, Segmenter, SegmentOptions
from flora_assets.labels.stitching import View, Window, is_uncertain, plan_windows, stitch
from flora_assets.lake.table import Row
from flora_assets.signals.robot import Robot
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording

TYPICAL_ACTION_S = 4
_MIN_EPISODE_S = 10
_IDLE_MARGIN_S = 1
_LENGTHS = ("under 1 s", "1 to 2 s", "2 to 4 s", "4 to 8 s", "8 to 16 s", "over 16 s")


class Strategy(Protocol):
    """A way to show the model one window of an episode."""

    def core_and_guard(self, label: Segmenter, duration: int) -> tuple[int, int]:
        """Return the lengths of a window's core and of each guard, in microseconds."""

    def question(
        self, label: Segmenter, kind: str, recording: Recording, window: Window
    ) -> Question[View]:
        """Return the question about one window."""


_STRATEGIES: dict[str, Strategy] = {"windows": segment_video, "sheets": segment_sheets}


def _over_segmentation(labels: BatchLabels, limits: CheckSettings) -> Suite:
    by_episode = labels.values("segments").group_by("episode_id")
    frame = by_episode.agg(
        per_minute=60 * pl.len() / pl.first("duration_s").clip(_MIN_EPISODE_S),
        brief_share=(LENGTH_S + 1e-6).lt(limits.brief_action_s).mean(),
    )
    rate, brief = limits.max_actions_per_minute, limits.max_brief_share
    too_brief = f"over {brief:.0%} of actions under {limits.brief_action_s:g} s"
    too_many = f"over {rate:g} actions a minute"
    rules = [between("per_minute", 0, rate, too_many), between("brief_share", 0, brief, too_brief)]
    return Suite(frame, rules)


class Segments(ModelLabel[SegmentOptions, View]):
    """Finds when each action starts and ends. Two hands' actions may overlap."""

    name = "segments"
    table = SEGMENTS
    options_type = SegmentOptions
    template = PROMPTS / "segments.jinja"
    role = "segmenter"
    group = "actions"
    per = "interval"
    empty_status = "no_actions"
    needs_rows = True
    typical_answer_tokens = 110
    failed_share = (pl.col("unknown_end_s") - pl.col("unknown_start_s")).sum() / pl.first(
        "duration_s"
    )
    shown_columns = ("start_s", "end_s")
    agreement_measure = "F1 of the actions, at an IoU of 0.5"
    checks = (
        Check(
            "over_segmentation", "Actions are neither too many nor too brief.", _over_segmentation
        ),
        ACTIONS_AGREE,
    )
    drift = DriftMeasure(
        "Actions last about as long as in the baseline.",
        "actions",
        category_at((LENGTH_S.clip(0.5, 16).log(2) + 1 + 1e-6).floor(), _LENGTHS),
        _LENGTHS,
    )
    unhashed_options = {
        "max_tokens": 1024,
        "strategy": "windows",
        "sheet_hz": 2.0,
        "thumbnail_width": 224,
        "sheet_thumbnails": 20,
        "max_sheets": 12,
        "profile": "standard",
        "core_s": None,
        "guard_s": None,
        "tick_s": 0.05,
        "hz": 4.0,
        "pixels": 40000,
        "mosaic_pixels": 160000,
        "refine": True,
        "seam_tolerance_s": 0.5,
        "skip_idle": False,
        "grippers": [],
    }

    is_shifted = False
    """Start half a core early. The probe uses it to see whether window placement matters."""

    @classmethod
    def source_options(
        cls, options: SegmentOptions, source: Source, robot: Robot
    ) -> dict[str, Any]:
        return {"grippers": robot.grippers if options.strategy == "grips" else ()}

    @classmethod
    def made_by(cls, options: Mapping[str, Any]) -> type[Label[Any]]:
        return GripSegments if options.get("strategy") == "grips" else cls

    @classmethod
    def read_prompt(cls, options: SegmentOptions) -> str:
        if options.strategy == "sheets" and not options.prompt:
            return read_small_text(PROMPTS / "sheets.jinja")
        return super().read_prompt(options)

    @classmethod
    def suited_options(
        cls, options: SegmentOptions, model: Model, server: ServerProfile
    ) -> dict[str, Any]:
        """Use contact sheets, unless the server takes a whole window and enforces its grammar."""
        if options.strategy == "grips":
            return {}
        takes_window = (model.max_frames or 0) >= USUAL_FRAMES
        if takes_window and PROVIDERS[model.api].takes_grammar and options.strategy == "windows":
            return {}
        sheets = {
            size: images_that_fit(server, size * (options.thumbnail_width + 24) ** 2)
            for size in (options.sheet_thumbnails, 9, 4)
        }
        size = next((size for size, fitting in sheets.items() if fitting >= 1), 4)
        most = int(max(1, min(options.max_sheets, sheets[size])))
        # A prompt of the user's own is written for the strategy that they have now.
        strategy = options.strategy if options.prompt else "sheets"
        return {"strategy": strategy, "sheet_thumbnails": size, "max_sheets": most}

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        old, new = ([(row["start_s"], row["end_s"]) for row in rows] for rows in (current, trial))
        return Agreement(f1(old, new, 0.5), count(len(old), "action"), count(len(new), "action"))

    def windows(self, recording: Recording) -> list[Window]:
        """Return the overlapping windows that cover an episode."""
        start, end = self._shown_span(recording)
        core, guard = self._strategy.core_and_guard(self, end - start)
        return plan_windows(end, core, guard, core // 2 if self.is_shifted else 0, start)

    def plan(self, recording: Recording) -> list[Question[View]]:
        return [self._question(self.name, recording, window) for window in self.windows(recording)]

    def follow_up(
        self, recording: Recording, results: Sequence[View | Failure]
    ) -> list[Question[View]]:
        views = self._views(recording, results)
        return [
            self._question("seam", recording, views[seam].window.over_next_seam())
            for seam in self._seams_to_refine(views)
        ]

    def assemble(self, recording: Recording, results: Sequence[View | Failure]) -> list[Row]:
        views = self._views(recording, results)
        refinements = zip(self._seams_to_refine(views), results[len(views) :], strict=True)
        bridges = {seam: view for seam, view in refinements if isinstance(view, View)}
        rows, repeats = [], Counter[tuple[int, int]]()
        for action in stitch(views, bridges, micros(self.options.seam_tolerance_s)):
            # Two hands may act over the very same interval.
            interval = action.start, action.end
            repeats[interval] += 1
            segment_id = digest(recording.revision, interval, repeats[interval], length=20)
            rows.append(
                {
                    "segment_id": segment_id,
                    "start_s": action.start / SECOND,
                    "end_s": action.end / SECOND,
                    "open_start": action.open_start,
                    "open_end": action.open_end,
                    "unresolved_seam": action.unresolved_seam,
                }
            )
        for view, result in zip(views, results, strict=False):
            if isinstance(result, Failure):
                start, end = view.window.kept
                rows.append(
                    failed(result, unknown_start_s=start / SECOND, unknown_end_s=end / SECOND)
                )
        return rows

    def failure_rows(self, recording: Recording, failure: Failure) -> list[Row]:
        duration_s = recording.clock.duration / SECOND
        return [failed(failure, unknown_start_s=0.0, unknown_end_s=duration_s)]

    def planned_windows(self, recording: Recording) -> list[tuple[int, int, int, int, int]]:
        return [
            (window.origin, *window.visible, *window.kept) for window in self.windows(recording)
        ]

    @classmethod
    def example_rows(cls, recording: Recording) -> list[Row]:
        """Cut the episode into actions of about `TYPICAL_ACTION_S`."""
        duration = recording.clock.duration / SECOND
        edges = np.linspace(0, duration, max(1, round(duration / TYPICAL_ACTION_S)) + 1).tolist()
        flags = dict.fromkeys(("open_start", "open_end", "unresolved_seam"), False)
        return [
            {"segment_id": str(number), "start_s": start, "end_s": end, **flags}
            for number, (start, end) in enumerate(pairwise(edges))
        ]

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        suite = super().invariants(labels)
        frame = suite.frame.with_columns(key=row_key("segment_id"))
        return Suite(frame, [unique("key"), *suite.expectations])

    @property
    def _strategy(self) -> Strategy:
        return _STRATEGIES[self.options.strategy]

    def _shown_span(self, recording: Recording) -> tuple[int, int]:
        """Return the whole episode, or with `skip_idle` the part in which the scan saw movement."""
        duration = recording.clock.duration
        for motion in self.inputs.rows.get(("motion", recording.episode_id), ()):
            if self.options.skip_idle and motion.get("active_end_s"):
                start = micros(motion["active_start_s"] - _IDLE_MARGIN_S)
                return max(0, start), min(duration, micros(motion["active_end_s"] + _IDLE_MARGIN_S))
        return 0, duration

    def _views(self, recording: Recording, results: Sequence[View | Failure]) -> list[View]:
        answered = zip(self.windows(recording), results, strict=False)
        return [view if isinstance(view, View) else View(window, ()) for window, view in answered]

    def _seams_to_refine(self, views: list[View]) -> list[int]:
        tolerance = micros(self.options.seam_tolerance_s)
        seams = range(len(views) - 1) if self.options.refine else ()
        return [seam for seam in seams if is_uncertain(views[seam], views[seam + 1], tolerance)]

    def _question(self, kind: str, recording: Recording, window: Window) -> Question[View]:
        return self._strategy.question(self, kind, recording, window)
