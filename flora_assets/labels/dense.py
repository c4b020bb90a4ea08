"""Dense quality: whether each half second is a failure (1), suboptimal (2) or normal (3)."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import groupby

import numpy as np

from flora_assets.config.options import DenseOptions
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import NO_TASK, ModelLabel, failed, final_text
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND, Clock, Integers
from flora_assets.video.recording import Recording

FrameLabel = tuple[int, str | None] | Failure
"""A frame's quality and rationale, or the failure that left it without."""

NORMAL = 3
PROGRESS_A_SECOND = {1: 0, 2: 0.5, 3: 1}
RATIONALE_CHARACTERS, _RATIONALE_TOKENS = 140, 40


@dataclass(frozen=True)
class DenseWindow:
    origin: int
    """Its first frame."""
    period: int
    groups: int
    kept: range
    """The groups whose labels count, from 0."""

    @property
    def times(self) -> list[int]:
        return [self.origin + index * self.period for index in range(2 * self.groups)]

    def start_of(self, group: int) -> int:
        return self.origin + 2 * group * self.period


@dataclass(frozen=True)
class Grades:
    quality: tuple[int, ...]
    rationales: Mapping[int, str]
    """By group, from 0."""


def plan_windows(clock: Clock, options: DenseOptions) -> list[DenseWindow]:
    period = round(SECOND / options.hz)
    lead = 2 * options.lead_groups * period
    stride = 2 * options.kept_groups * period - lead
    last_anchor = max(0, clock.last - (stride - period))
    windows = []
    for anchor in [*range(0, last_anchor, stride), last_anchor]:
        origin = anchor - lead
        groups = range(options.groups if anchor == last_anchor else options.kept_groups)
        valid = [
            group
            for group in groups
            if any(0 <= origin + (2 * group + i) * period < clock.duration for i in (0, 1))
        ]
        windows.append(DenseWindow(origin, period, options.groups, range(valid[0], valid[-1] + 1)))
    return windows


class Dense(ModelLabel[DenseOptions, Grades]):
    options_type = DenseOptions

    def windows(self, recording: Recording) -> list[DenseWindow]:
        return plan_windows(recording.clock, self.options) if recording.task else []

    def plan(self, recording: Recording) -> list[Question[Grades]]:
        return [self._question(recording, window) for window in self.windows(recording)]

    def assemble(self, recording: Recording, results: Sequence[Grades | Failure]) -> list[Row]:
        if recording.task is None:
            return [failed(NO_TASK, start_s=0.0, end_s=recording.clock.duration / SECOND)]
        return list(runs(recording.clock, self.windows(recording), results))

    def _question(self, recording: Recording, window: DenseWindow) -> Question[Grades]:
        options, clock = self.options, recording.clock
        times = [min(max(time, 0), clock.last) for time in window.times]
        canvas = self.row(recording, options.view_pixels)
        parts = self.prompt(
            recording,
            video=self.frame_plan(canvas, times, times),
            panels=canvas.legend,
            groups=window.groups,
            step_s=2 * window.period / SECOND,
            start_s=round(window.origin / SECOND, 2),
            duration_s=round(clock.duration / SECOND, 2),
        )
        most_rationales = (options.max_tokens - window.groups - 16) // _RATIONALE_TOKENS
        request = Request(parts, None, options.max_tokens, _regex(window.groups, most_rationales))
        end = min(clock.duration, window.start_of(window.groups))
        return Question("dense", times[0], end, request, partial(parse, window.groups))


@lru_cache
def _regex(groups: int, most_rationales: int) -> str:
    """Spelled out by where the worst digit first comes, so that Worst is the minimum."""
    rationales = rf"(\n[0-9]{{1,2}}(-[0-9]{{1,2}})? [^\n]{{1,{RATIONALE_CHARACTERS}}})"
    rationales += f"{{0,{max(0, most_rationales)}}}"
    answers = [rf"3\nQuality:\n3{{{groups}}}\nRationales:"]
    for worst in (1, 2):
        firsts = (
            f"[{worst + 1}-3]{{{before}}}{worst}[{worst}-3]{{{groups - 1 - before}}}"
            for before in range(groups)
        )
        answers.append(rf"{worst}\nQuality:\n({'|'.join(firsts)})\nRationales:{rationales}")
    return rf"Worst: ({'|'.join(answers)})\n?"


def parse(groups: int, answer: Answer) -> Grades:
    text = final_text(answer.samples[0])
    match = re.fullmatch(
        r"Worst: *([1-3])\s+Quality:\s*([1-3]+)(\s+Rationales:.*)?", text, re.DOTALL
    )
    if match is None or len(match[2]) != groups:
        raise BadAnswerError(f"expected Worst, then Quality with {groups} digits from 1 to 3")
    if match[1] != min(match[2]):
        raise BadAnswerError(f"Worst is {match[1]}, but the lowest digit is {min(match[2])}")
    lines = re.findall(r"^ *(\d{1,3})(?: *- *(\d{1,3}))?:? +(\S.*)$", match[3] or "", re.MULTILINE)
    rationales = {
        group: reason.strip()
        for first, last, reason in lines
        for group in range(int(first) - 1, int(last or first))
    }
    return Grades(tuple(map(int, match[2])), rationales)


def runs(
    clock: Clock, windows: Sequence[DenseWindow], results: Sequence[Grades | Failure]
) -> Iterator[Row]:
    """Runs of equal quality that tile the episode. Unknown time adds nothing to progress."""
    labels = _label_frames(clock.times, windows, results)
    edges = [*clock.times.tolist(), clock.duration]
    frame, progress = 0, 0.0
    for kind, group in groupby(labels, _quality_or_failure):
        run = list(group)
        start, end = edges[frame], edges[frame + len(run)]
        frame += len(run)
        interval = {"start_s": start / SECOND, "end_s": end / SECOND}
        if isinstance(kind, Failure):
            yield failed(kind, **interval)
            continue
        reasons = Counter(x[1] for x in run if isinstance(x, tuple) and x[1] and kind != NORMAL)
        gained = PROGRESS_A_SECOND[kind] * (end - start)
        yield interval | {
            "quality": kind,
            "rationale": max(reasons, key=reasons.__getitem__, default=None),
            "progress_start": progress / clock.duration,
            "progress_end": (progress + gained) / clock.duration,
        }
        progress += gained


def _quality_or_failure(label: FrameLabel) -> int | Failure:
    return label if isinstance(label, Failure) else label[0]


def _label_frames(
    times: Integers, windows: Sequence[DenseWindow], results: Sequence[Grades | Failure]
) -> list[FrameLabel]:
    best = np.full(len(times), np.iinfo(np.int64).max)
    chosen = np.zeros((len(times), 2), np.int64)
    covered = np.zeros(len(times), bool)
    blamed = np.zeros(len(times), np.int64)
    for k, (window, result) in enumerate(zip(windows, results, strict=True)):
        start, end = window.start_of(window.kept.start), window.start_of(window.kept.stop)
        inside = slice(*np.searchsorted(times, [start, end]))
        if isinstance(result, Failure):
            blamed[inside] = k
            continue
        covered[inside] = True
        near = slice(*np.searchsorted(times, [start - window.period, end]))
        groups = np.array(window.kept)
        offsets = times[near, None] - (window.origin + 2 * groups * window.period)
        distance = np.minimum(abs(offsets), abs(offsets - window.period))
        # Least distance, then most central; ties keep the earlier window and the earlier group.
        rank = distance * window.groups - np.minimum(groups, window.groups - 1 - groups)
        better = np.flatnonzero(rank.min(axis=1) < best[near])
        best[near][better] = rank.min(axis=1)[better]
        chosen[near][better, 0], chosen[near][better, 1] = k, groups[rank.argmin(axis=1)[better]]
    chosen[~covered, 0] = blamed[~covered]

    def label(k: int, group: int) -> FrameLabel:
        result = results[k]
        if isinstance(result, Failure):
            return result
        return result.quality[group], result.rationales.get(group)

    return [label(k, group) for k, group in chosen.tolist()]
