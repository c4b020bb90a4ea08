"""One episode's probe: the same questions about the real clip and about altered ones.

A control changes only which frames are shown, so the prompt's text gives nothing away.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from flora_assets.core.text import named_hand
from flora_assets.evaluation.case import intervals
from flora_assets.inference.question import Question
from flora_assets.labels.captions import Captions
from flora_assets.labels.catalog import AnyModelLabel
from flora_assets.labels.matching import Interval, even_cuts, f1, word_overlap
from flora_assets.labels.outcome import Outcome
from flora_assets.labels.segments import Segments
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.pipeline.inference import Ask
from flora_assets.pipeline.label import label_episode
from flora_assets.signals.agreement import Matches, boundary_matches, hand_matches, needs_a_grip
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

Warp = Callable[[int], int]
ProbeResults = dict[str, tuple[float, float | None]]
"""For each test, a value from 0 to 1 and the value expected by chance."""

# Differences smaller than these are ties: in points of score, and in shares.
_SCORE_MARGIN, _SHARE_MARGIN = 0.25, 0.1
_ACTION_LENGTH = 4 * SECOND
_SUCCESS_SCORE = 4
AGREEMENT_TESTS = ("shifted", "grips", "hands", "success_has_grip")
"""In these, higher means more agreement. In the others, that a control was told from the clip."""


def _warps(start: int, end: int) -> dict[str, Warp]:
    return {
        "frozen": lambda time: start,
        "cut_off": lambda time: min(time, (start + end) // 2),
        "reversed": lambda time: start + end - time,
    }


def _win_rate(lead: float, margin: float) -> tuple[float, float]:
    """Return 1 for a win, 0 for a loss or 0.5 for a tie, and the chance value of 0.5."""
    return (0.5 if abs(lead) < margin else float(lead > 0)), 0.5


@dataclass(frozen=True)
class EpisodeProbe:
    """Runs the probe's tests on one episode."""

    ask: Ask
    recording: Recording
    spec: LabelSpec
    other_task: str | None
    grips: Sequence[Row] | None = None
    """From the scan. None if they are unknown."""

    async def _rows(
        self, test: str, label: AnyModelLabel, warp: Warp = int, **changes: Any
    ) -> list[Row] | None:
        """Label the episode with its frame times warped. Return None if an answer failed."""

        def altered(question: Question[Any]) -> Question[Any]:
            parts = tuple(
                replace(part, times=tuple(map(warp, part.times)))
                if isinstance(part, FramePlan)
                else part
                for part in question.request.parts
            )
            request = replace(question.request, parts=parts)
            return replace(question, kind=f"probe:{test}", request=request)

        async def ask(recording: Recording, questions: Sequence[Question[Any]]) -> list[Any]:
            return await self.ask(recording, [altered(question) for question in questions])

        (rows,) = await label_episode(ask, [label], replace(self.recording, **changes))
        return rows if all(row["status"] == "ok" for row in rows) else None

    async def _trials(
        self, label: AnyModelLabel, start: int, end: int, shifted: AnyModelLabel | None = None
    ) -> dict[str, list[Row]]:
        """Return the rows for the real clip, for each control, and for the `shifted` label."""
        warps: dict[str, Warp] = {"real": int, **_warps(start, end)}
        trials = {n: self._rows(n, label, w) for n, w in warps.items()}
        if self.other_task and self.spec.label != "segments":
            trials["other_task"] = self._rows("other_task", label, task=self.other_task)
        if shifted:
            trials["shifted"] = self._rows("shifted", shifted)
        answers = zip(trials, await asyncio.gather(*trials.values()), strict=True)
        return {test: rows for test, rows in answers if rows is not None}

    async def outcome(self) -> ProbeResults:
        """Test that the real clip scores higher than each control."""
        trials = await self._trials(Outcome(self.spec), 0, self.recording.clock.last)
        scores = {test: row["expected_score"] or row["score"] for test, (row,) in trials.items()}
        if (real := scores.pop("real", None)) is None:
            return {}
        results: ProbeResults = {t: _win_rate(real - s, _SCORE_MARGIN) for t, s in scores.items()}
        is_success = trials["real"][0]["score"] >= _SUCCESS_SCORE
        if self.grips is not None and is_success and needs_a_grip(self.recording.task):
            results["success_has_grip"] = float(bool(self.grips)), None
        return results

    async def segments(self) -> ProbeResults:
        """Test that a still picture has no actions, and that a reversed clip mirrors them."""
        clock, shifted = self.recording.clock, Segments(self.spec)
        shifted.is_shifted = True
        trials = await self._trials(Segments(self.spec), 0, clock.last, shifted)
        found = {test: intervals(rows) for test, rows in trials.items()}
        end = clock.duration / SECOND
        if (real := found.pop("real", None)) is None:
            return {}
        grips = [
            g | {"open_end": g["end_s"] >= end} for g in self.grips or () if g["start_s"] < end
        ]
        results = _agreement("grips", boundary_matches(trials["real"], grips, end))
        for test, actions in found.items():
            if test == "shifted":
                results[test] = f1(actions, real, 0.5), f1(even_cuts(end), real, 0.5)
            elif test == "reversed":
                mirrored = [(end - stop, end - start) for start, stop in actions]
                lead = f1(mirrored, real, 0.5) - f1(actions, real, 0.5)
                results[test] = _win_rate(lead, _SHARE_MARGIN)
            else:
                still = (0 if test == "frozen" else end / 2), end
                lead = _covered_share(real, still) - _covered_share(actions, still)
                results[test] = _win_rate(lead, _SHARE_MARGIN)
        return results

    async def captions(self) -> ProbeResults:
        """Test that a control changes the caption more than a small shift in time does."""
        duration = self.recording.clock.duration
        length = min(_ACTION_LENGTH, duration * 4 // 5)
        start = (duration - length) // 2
        real, shifted = (
            Captions.of_intervals(
                self.spec, self.recording.episode_id, [(at / SECOND, (at + length) / SECOND)]
            )
            for at in (start, start + length // 20)
        )
        trials = await self._trials(real, start, start + length, shifted)
        if not {"real", "shifted"} <= set(trials):
            return {}
        caption = trials.pop("real")[0]["caption"]
        overlaps = {test: word_overlap(caption, row["caption"]) for test, (row,) in trials.items()}
        return await self._hands() | {
            test: (overlap, None)
            if test in ("shifted", "other_task")
            else _win_rate(overlaps["shifted"] - overlap, _SHARE_MARGIN)
            for test, overlap in overlaps.items()
        }

    async def _hands(self) -> ProbeResults:
        """Test that the caption of a grasp names the hand that closed."""
        grips = [grip for grip in self.grips or () if grip["hand"] and not grip["open_start"]]
        grasps = [
            (max(0, g["start_s"] - 2), min(g["end_s"], g["start_s"] + 0.5)) for g in grips[:2]
        ]
        label = Captions.of_intervals(self.spec, self.recording.episode_id, grasps)
        rows = await self._rows("hands", label) or ()
        actions = [
            {"start_s": start, "end_s": end, "hand": named_hand(row["caption"])}
            for (start, end), row in zip(grasps, rows, strict=False)
        ]
        return _agreement("hands", hand_matches(actions, grips))


def _agreement(test: str, matches: Matches) -> ProbeResults:
    total = matches.total
    return {test: (matches.agreed / total, matches.by_chance / total)} if total else {}


def truncate(recording: Recording, length: int) -> Recording:
    """Return the recording cut to its first `length` microseconds."""
    clock = recording.clock
    if clock.duration <= length:
        return recording
    return replace(recording, clock=Clock(clock.times[clock.times < length], length))


def _covered_share(actions: list[Interval], span: Interval) -> float:
    """Return the share of the span that the actions cover."""
    moments = np.linspace(*span, 200, endpoint=False)
    return float(np.mean([any(start <= t < end for start, end in actions) for t in moments]))
