"""Segments from contact sheets, for models that were not trained on windows of video."""

import json
from functools import partial

from flora_assets.inference.question import Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import closed_object, final_text
from flora_assets.labels.segments import Segments
from flora_assets.labels.stitching import Action, View, Window
from flora_assets.video.canvas import thumbnail
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording
from flora_assets.video.render import FramePlan

_GUARD = 4 * SECOND
_NUMBER = r"(0|[1-9][0-9]{0,4})(\.[0-9]{1,2})?"
_ROW = rf'\{{"start":{_NUMBER},"end":{_NUMBER}\}}'
_TOKENS_A_ROW = 24
_SCHEMA = closed_object(
    segments={
        "type": "array",
        "items": closed_object(start={"type": "number"}, end={"type": "number"}),
    }
)


class Sheets(Segments):
    @property
    def _period(self) -> int:
        return round(SECOND / self.options.sheet_hz)

    def _core_and_guard(self, duration: int) -> tuple[int, int]:
        sheets = min(self.options.max_sheets, self.spec.model.max_frames or self.options.max_sheets)
        span = sheets * self.options.sheet_thumbnails * self._period
        guard = min(_GUARD, span // 4)
        return duration if duration <= span else span - 2 * guard, guard

    def _question(self, kind: str, recording: Recording, window: Window) -> Question[View]:
        options, (start, end) = self.options, window.visible
        canvas = thumbnail(recording.cameras, options.thumbnail_width)
        times = tuple(range(start, end, self._period))
        parts = self.prompt(
            recording,
            sheets=FramePlan(canvas, times, times, options.sheet_thumbnails),
            panels=canvas.legend,
            start_s=round(start / SECOND, 2),
            end_s=round(end / SECOND, 2),
        )
        more = min(200, options.max_tokens // _TOKENS_A_ROW - 2)
        regex = rf'\{{"segments":\[({_ROW}(,{_ROW}){{0,{more}}})?\]\}}'
        request = Request(parts, None, options.max_tokens, regex, _SCHEMA)
        return Question(kind, start, end, request, partial(parse, window, self._period))


def parse(window: Window, period: int, answer: Answer) -> View:
    try:
        listed = json.loads(final_text(answer.samples[0]))["segments"]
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
        start, end = (
            first if open_start else max(start, first),
            last if open_end else min(end, last),
        )
        fragments.append(Action(start, end, open_start, open_end))
    return View(window, tuple(sorted(fragments)))
