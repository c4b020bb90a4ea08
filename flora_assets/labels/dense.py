"""Dense quality: whether each half second is a failure (1), suboptimal (2) or normal (3)."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby, product
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from flora_assets.config.schema import Model
from flora_assets.config.section import Hertz, Pixels
from flora_assets.inference.answer_format import (
    WORD_CHARACTER,
    AnswerFormat,
    unchanged_since_format_1,
)
from flora_assets.inference.profile import ServerProfile
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import Agreement, failed
from flora_assets.labels.batch_labels import NOT_FAILED, BatchLabels
from flora_assets.labels.checks import LENGTH_S, DriftMeasure, Suite, category_at, holds, is_close
from flora_assets.labels.model_label import PROMPTS, ModelLabel, PromptOptions
from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import INTERVAL, label_table
from flora_assets.video.clock import SECOND, Clock, Integers
from flora_assets.video.recording import Recording

FrameLabel = tuple[int, str | None] | Failure
"""A frame's quality and rationale, or the failure that left it ungraded."""

NORMAL = 3
PROGRESS_PER_SECOND = {1: 0, 2: 0.5, 3: 1}
RATIONALE_CHARACTERS, _RATIONALE_TOKENS = 140, 40


_QUALITIES = ("failure", "suboptimal", "normal")
_RECOVERY_WITHIN_S = 3

DENSE_REWARDS = label_table(
    "dense_rewards",
    "A run of equal execution quality. An episode's runs tile it.",
    {
        **INTERVAL,
        "quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal. Null where it is unknown."),
        "rationale": (TEXT, "Why it is not normal."),
        "progress_start": (REAL, "Progress at start_s, from 0 to 1. Null where quality is."),
        "progress_end": (REAL, "Progress at end_s; it is linear in between."),
    },
)


class DenseOptions(PromptOptions):
    """The `[dense]` table of flora.toml."""

    max_tokens: int = Field(640, ge=64, le=65536)
    """The longest answer, in tokens."""
    hz: Hertz = 4
    """Frames per second. One grade covers two frames."""
    groups: int = Field(32, ge=2, le=64)
    """Grades per window."""
    lead_groups: int = Field(4, ge=0)
    """Grades at a window's start that overlap the window before it."""
    kept_groups: int = Field(24, ge=1)
    """Grades kept from every window but the last."""
    view_pixels: Pixels = 100_000
    """Pixels per camera."""

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if not self.lead_groups < self.kept_groups <= self.groups:
            raise ValueError("expected lead_groups < kept_groups <= groups")
        return self


@dataclass(frozen=True)
class DenseWindow:
    """The frames of one request. Each pair of frames is a group, which gets one grade."""

    origin: int
    """The time of its first frame, in microseconds."""
    period: int
    groups: int
    kept: range
    """The groups whose grades are kept, from 0."""

    @property
    def times(self) -> list[int]:
        """The time of each frame."""
        return [self.origin + index * self.period for index in range(2 * self.groups)]

    def start_of(self, group: int) -> int:
        """Return the time of a group's first frame."""
        return self.origin + 2 * group * self.period


@dataclass(frozen=True)
class Grades:
    """A parsed answer: a quality for each group."""

    quality: tuple[int, ...]
    rationales: Mapping[int, str]
    """By group, from 0."""


def plan_windows(clock: Clock, options: DenseOptions) -> list[DenseWindow]:
    """Cover an episode with overlapping windows."""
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
    """Grades how well each half second of an episode was executed."""

    name = "dense"
    table = DENSE_REWARDS
    options_type = DenseOptions
    template = PROMPTS / "dense.jinja"
    group = "rewards"
    needs_task = True
    typical_answer_tokens = 70
    failed_share = LENGTH_S.filter(pl.col("status") != "ok").sum() / pl.first("duration_s")
    agreement_measure = "share of time with the same quality"
    shown_columns = ("start_s", "end_s", "quality", "rationale")
    clip_columns = {
        "worst_quality": (INTEGER, "1 failure, 2 suboptimal, 3 normal. Null if any is unknown."),
        "failure_share": (REAL, "The share of the clip's time. Null where worst_quality is."),
        "suboptimal_share": (REAL, "The share of the clip's time. Null where worst_quality is."),
        "normal_share": (REAL, "The share of the clip's time. Null where worst_quality is."),
        "is_recovery": (BOOLEAN, "It ends normally, after a failure in it or up to 3 s before it."),
    }
    drift = DriftMeasure(
        "Time is split among qualities about as in the baseline.",
        "time",
        category_at(pl.col("quality") - 1, _QUALITIES),
        _QUALITIES,
        by_time=True,
    )
    unhashed_options = {
        "max_tokens": 640,
        "hz": 4.0,
        "groups": 32,
        "lead_groups": 4,
        "kept_groups": 24,
        "view_pixels": 100000,
    }

    @classmethod
    def suited_options(
        cls, options: DenseOptions, model: Model, server: ServerProfile
    ) -> dict[str, Any]:
        """Shorten the windows if a step would otherwise be graded without any frame of it."""
        frames = model.max_frames or options.groups
        is_given = {"groups", "lead_groups", "kept_groups"} & options.model_fields_set
        if frames >= options.groups or is_given:
            return {}
        groups = max(2, frames // 2)
        return {"groups": groups, "lead_groups": groups // 8, "kept_groups": groups - groups // 4}

    @classmethod
    def compare(cls, current: Sequence[Row], trial: Sequence[Row]) -> Agreement:
        same = sum(
            max(0, min(old["end_s"], new["end_s"]) - max(old["start_s"], new["start_s"]))
            for old, new in product(current, trial)
            if old["quality"] == new["quality"]
        )
        return Agreement(round(same / current[-1]["end_s"], 6), _faults(current), _faults(trial))

    def windows(self, recording: Recording) -> list[DenseWindow]:
        """Return the windows that cover an episode."""
        return plan_windows(recording.clock, self.options)

    def planned_windows(self, recording: Recording) -> list[tuple[int, int, int, int, int]]:
        return [
            (
                w.origin,
                w.start_of(0),
                w.start_of(w.groups),
                w.start_of(w.kept.start),
                w.start_of(w.kept.stop),
            )
            for w in self.windows(recording)
        ]

    def plan(self, recording: Recording) -> list[Question[Grades]]:
        return [self._question(recording, window) for window in self.windows(recording)]

    def assemble(self, recording: Recording, results: Sequence[Grades | Failure]) -> list[Row]:
        return list(runs(recording.clock, self.windows(recording), results))

    def failure_rows(self, recording: Recording, failure: Failure) -> list[Row]:
        return [failed(failure, start_s=0.0, end_s=recording.clock.duration / SECOND)]

    @classmethod
    def example_rows(cls, recording: Recording) -> list[Row]:
        whole = {"start_s": 0.0, "end_s": recording.clock.duration / SECOND, "quality": NORMAL}
        return [whole | {"rationale": None, "progress_start": 0.0, "progress_end": 1.0}]

    @classmethod
    def invariants(cls, labels: BatchLabels) -> Suite:
        start, end, quality = pl.col("start_s"), pl.col("end_s"), pl.col("quality")
        follows = is_close(start, end.shift(fill_value=0).over("episode_id"))
        ends = is_close(end.max().over("episode_id"), pl.col("duration_s"))
        is_in_range = quality.is_between(1, 3) & pl.col("progress_end").is_between(0, 1 + 1e-6)
        is_graded = pl.when(NOT_FAILED).then(is_in_range).otherwise(quality.is_null())
        rows = labels.rows(cls.name).sort("episode_id", "start_s")
        frame = rows.with_columns(tiles=follows & ends & start.lt(end), is_graded=is_graded)
        return Suite(
            frame,
            [
                holds("tiles", "runs do not tile the episode"),
                holds("is_graded", "a quality is out of range, or stands on a failure"),
            ],
        )

    @classmethod
    def clip_values(cls, rows: pl.DataFrame, actions: pl.DataFrame) -> pl.DataFrame:
        """Leave out clips with any unknown time, so that no filter takes them for good ones."""
        start, end, quality = pl.col("start_s"), pl.col("end_s"), pl.col("quality")
        runs = rows.select("episode_id", "quality", run_start="start_s", run_end="end_s")
        overlap = pl.min_horizontal(end, "run_end") - pl.max_horizontal(start, "run_start")
        overlap = overlap.round(6)
        is_inside, is_near = overlap > 0, pl.col("run_end") > start - _RECOVERY_WITHIN_S
        names = {1: "failure_share", 2: "suboptimal_share", 3: "normal_share"}
        last = quality.filter(is_inside).sort_by(pl.col("run_start").filter(is_inside)).last()
        return (
            actions.lazy()
            .join(runs.lazy(), "episode_id")
            .filter(is_near, pl.col("run_start") < end)
            .group_by("episode_id", "segment_id")
            .agg(
                *(
                    (overlap / (end - start))
                    .filter(is_inside, quality == q)
                    .sum()
                    .round(6)
                    .alias(name)
                    for q, name in names.items()
                ),
                worst_quality=quality.filter(is_inside).min(),
                is_recovery=(last == 3) & (quality == 1).any(),
                is_known=quality.filter(is_inside).is_not_null().all(),
            )
            .filter("is_known")
            .drop("is_known")
            .collect()
        )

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
        max_rationales = (options.max_tokens - window.groups - 16) // _RATIONALE_TOKENS
        answer_format = _answer_format(window.groups, max_rationales)
        request = Request(parts, None, options.max_tokens, answer_format)
        end = min(clock.duration, window.start_of(window.groups))
        return Question(self.name, times[0], end, request, partial(parse, window.groups))


def _faults(rows: Sequence[Row]) -> str:
    faults = (row for row in rows if row["quality"] != NORMAL)
    spans = (
        f"{_QUALITIES[r['quality'] - 1]} {r['start_s']:.1f}-{r['end_s']:.1f} s" for r in faults
    )
    return ", ".join(spans) or "normal throughout"


@unchanged_since_format_1("0c069689ae3a", [(2, 0), (32, 14)])
def _answer_format(groups: int, max_rationales: int) -> AnswerFormat:
    """List the cases by where the worst digit first occurs, so that Worst is the minimum."""
    rationales = rf"(\n[0-9]{{1,2}}(-[0-9]{{1,2}})? [^\n]{{1,{RATIONALE_CHARACTERS}}})"
    rationales += f"{{0,{max(0, max_rationales)}}}"
    answers = [rf"3\nQuality:\n3{{{groups}}}\nRationales:"]
    for worst in (1, 2):
        firsts = (
            f"[{worst + 1}-3]{{{before}}}{worst}[{worst}-3]{{{groups - 1 - before}}}"
            for before in range(groups)
        )
        answers.append(rf"{worst}\nQuality:\n({'|'.join(firsts)})\nRationales:{rationales}")
    regex = rf"Worst: ({'|'.join(answers)})\n?"
    # A bounded repeat inside another takes vLLM 14 s to compile.
    quick = regex.replace(rf"[^\n]{{1,{RATIONALE_CHARACTERS}}}", f"{WORD_CHARACTER}+")
    return AnswerFormat(regex, quick_regex=quick)


def parse(groups: int, answer: Answer) -> Grades:
    """Read a grade for each group, and their rationales, from an answer."""
    text = answer.text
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
    """Merge the grades into runs that tile the episode. Unknown time adds no progress."""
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
        gained = PROGRESS_PER_SECOND[kind] * (end - start)
        yield interval | {
            "quality": kind,
            "rationale": max(reasons, key=reasons.__getitem__, default=None),
            "progress_start": progress / clock.duration,
            "progress_end": (progress + gained) / clock.duration,
        }
        progress += gained


def with_progress(runs: list[Row], duration_s: float) -> list[Row]:
    """Return these runs, which tile an episode, with their progress worked out again."""
    progress, updated = 0.0, []
    for run in runs:
        before = progress
        progress += PROGRESS_PER_SECOND.get(run["quality"], 0) * (run["end_s"] - run["start_s"])
        known = {"progress_start": before / duration_s, "progress_end": progress / duration_s}
        updated.append(run | known if run["quality"] else run)
    return updated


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
