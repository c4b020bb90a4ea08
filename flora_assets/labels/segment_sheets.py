"""The `sheets` strategy for segments: contact sheets, for models not trained on video windows."""

import json
from functools import partial

from flora_assets.inference.answer_format import (
    AnswerFormat,
    closed_object,
    unchanged_since_format_1,
)
from flora_assets.inference.question import Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.segment_schema import Segmenter
from flora_assets.labels.stitching import Action, View, Window
from flora_assets.video.canvas import thumbnail
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

_GUARD = 4 * SECOND
_TOKENS_PER_ROW = 24


def core_and_guard(label: Segmenter, duration: int) -> tuple[int, int]:
    """Return one core for the whole episode if its sheets fit in a request, else shorter ones."""
    options = label.options
    sheets = min(options.max_sheets, label.spec.model.max_frames or options.max_sheets)
    span = sheets * options.sheet_thumbnails * _period(label)
    guard = min(_GUARD, span // 4)
    return duration if duration <= span else span - 2 * guard, guard


def question(label: Segmenter, kind: str, recording: Recording, window: Window) -> Question[View]:
    """Ask for the actions on one window's contact sheets, in seconds."""
    options, (start, end) = label.options, window.visible
    canvas = thumbnail(recording.cameras, options.thumbnail_width)
    times = tuple(range(start, end, _period(label)))
    parts = label.prompt(
        recording,
        sheets=FramePlan(canvas, times, times, options.sheet_thumbnails),
        panels=canvas.legend,
        start_s=round(start / SECOND, 2),
        end_s=round(end / SECOND, 2),
    )
    max_rows = min(201, options.max_tokens // _TOKENS_PER_ROW - 1)
    request = Request(parts, None, options.max_tokens, _answer_format(max_rows))
    return Question(kind, start, end, request, partial(parse, window, _period(label)))


def _period(label: Segmenter) -> int:
    return round(SECOND / label.options.sheet_hz)


@unchanged_since_format_1("81131bd6a54e", [(41,)])
def _answer_format(max_rows: int) -> AnswerFormat:
    number = r"(0|[1-9][0-9]{0,4})(\.[0-9]{1,2})?"
    row = rf'\{{"start":{number},"end":{number}\}}'
    item = closed_object(start={"type": "number"}, end={"type": "number"})
    regex = rf'\{{"segments":\[({row}(,{row}){{0,{max_rows - 1}}})?\]\}}'
    schema = closed_object(segments={"type": "array", "items": item})
    return AnswerFormat(regex, schema, quick_regex=regex)


def parse(window: Window, period: int, answer: Answer) -> View:
    """Read one window's actions from an answer."""
    try:
        listed = json.loads(answer.text)["segments"]
        rows = [(micros(row["start"] + 0.0), micros(row["end"] + 0.0)) for row in listed[:]]
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise BadAnswerError('expected {"segments":[{"start","end"}, ...]}') from error
    first, last = window.visible
    fragments = []
    for start, end in rows:
        if not (first - period <= start < end <= last + period and start < last and end > first):
            raise BadAnswerError(f"[{start / SECOND:g}, {end / SECOND:g}) is empty, or not shown")
        # An action that reaches the edge of a span may go on beyond it.
        open_start = first > 0 and start < first + period
        open_end = last < window.duration and end >= last - period
        start = first if open_start else max(start, first)
        end = last if open_end else min(end, last)
        fragments.append(Action(start, end, open_start, open_end))
    return View(window, tuple(sorted(fragments)))
