"""The answers that a perfect model would give to the questions that labeling asks."""

import json
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from flora_assets.inference.question import Failure, Question
from flora_assets.labels import dense, stitching
from flora_assets.labels.captions import Captions
from flora_assets.labels.catalog import make_label
from flora_assets.labels.outcome import Outcome
from flora_assets.labels.prompt import as_text
from flora_assets.labels.rubric import Rubrics, format_points
from flora_assets.labels.segment_video import ticks
from flora_assets.labels.segments import Segments
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording

_SCORES = {"successful": 5, "failure": 1}


@dataclass(frozen=True)
class Target:
    """A question with its correct answer, or with the reason why there is none."""

    question: Question[Any]
    answer: str | Failure
    window: stitching.Window | None = None


def targets(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    """Return the targets for one label of an episode, from its reference rows."""
    makers = {
        "segments": _segments,
        "captions": _captions,
        "outcome": _outcome,
        "dense": _dense,
        "rubric": _rubric,
    }
    if make_label(spec).skip_reason(recording):
        return iter(())
    return makers[spec.label](spec, recording, rows)


def window_answer(window: stitching.Window, tick: int, actions: Sequence[tuple[int, int]]) -> str:
    """Return the segmenter's answer: each action that overlaps the core, clipped to the view."""
    (first, last), core = ticks(window, window.visible, tick), ticks(window, window.kept, tick)
    rows = []
    for start, end in actions:
        s, e = (round((min(t, window.duration) - window.origin) / tick) for t in (start, end))
        if s < e and s < core[1] and e > core[0]:
            rows.append({"s": max(s, first), "e": min(e, last), "lo": s < first, "ro": e > last})
    rows.sort(key=lambda row: tuple(row.values()))
    return json.dumps({"segments": rows}, separators=(",", ":"))


def window_grades(window: dense.DenseWindow, duration: int, runs: Sequence[Row]) -> str | Failure:
    """Return the dense label's answer for a window.

    The worse quality wins where runs overlap, and between a group's two frames.
    """

    def grade(time: int) -> tuple[int, str]:
        covering = [r for r in runs if micros(r["start_s"]) <= time < micros(r["end_s"])]
        grades = [(run["quality"], _line(run.get("rationale"))) for run in covering]
        return min(grades, default=(0, "")) if 0 <= time < duration else (dense.NORMAL, "")

    frames = list(map(grade, window.times))
    groups = [min(pair) for pair in zip(frames[::2], frames[1::2], strict=True)]
    digits = "".join(str(quality) for quality, _ in groups)
    if "0" in digits:
        return Failure("ungraded", "the references leave part of the window without a quality")
    reasons = ""
    for (quality, reason), run in groupby(enumerate(groups, start=1), lambda each: each[1]):
        steps = [step for step, _ in run]
        if reason and quality != dense.NORMAL:
            reasons += f"\n{steps[0]}-{steps[-1]} {reason[: dense.RATIONALE_CHARACTERS]}"
    return f"Worst: {min(digits)}\nQuality:\n{digits}\nRationales:{reasons}"


def _segments(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    label, actions = Segments(spec), [(micros(r["start_s"]), micros(r["end_s"])) for r in rows]
    tick = micros(label.options.tick_s)
    for window, question in zip(label.windows(recording), label.plan(recording), strict=True):
        yield Target(question, window_answer(window, tick, actions), window)


def _captions(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    duration_s = recording.clock.duration / SECOND
    rows = [row for row in rows if row["start_s"] < duration_s]
    intervals = [(row["start_s"], min(row["end_s"], duration_s)) for row in rows]
    # The plan is in order of time.
    rows = [row for _, row in sorted(zip(intervals, rows, strict=True), key=lambda pair: pair[0])]
    plan = Captions.of_intervals(spec, recording.episode_id, intervals).plan(recording)
    for row, question in zip(rows, plan, strict=True):
        yield Target(question, f"{_line(row['caption']).removesuffix('.')}.")


def _outcome(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    label, (row,) = Outcome(spec), rows
    score, reason = row["score"] or _SCORES.get(row["quality_label"]), _line(row.get("rationale"))
    for question in label.plan(recording):
        if not score or (label.options.rationale and not reason):
            yield Target(question, Failure("partial", "its reference lacks a score or rationale"))
        else:
            prefix = f"Rationale: {reason}\n\n" if label.options.rationale else ""
            yield Target(question, f"{prefix}Score: {score}")


def _dense(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    label = dense.Dense(spec)
    for window, question in zip(label.windows(recording), label.plan(recording), strict=True):
        yield Target(question, window_grades(window, recording.clock.duration, rows))


def _rubric(spec: LabelSpec, recording: Recording, rows: list[Row]) -> Iterator[Target]:
    label = Rubrics(spec)
    for row in (row for row in rows if row["rubric"] in (None, label.rubric.name)):
        points = ", ".join(map(format_points, row["step_scores"]))
        yield from (Target(question, f"ANSWER: [{points}]") for question in label.plan(recording))


def _line(text: str | None) -> str:
    return as_text(" ".join(unicodedata.normalize("NFC", text or "").split()))
