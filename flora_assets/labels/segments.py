"""Segments: when each action starts and ends."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

from flora_assets.config.options import SegmentOptions
from flora_assets.identity import digest
from flora_assets.inference.question import Failure, Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.base import ModelLabel, closed_object, even, failed, final_text
from flora_assets.labels.stitching import (
    Action,
    View,
    Window,
    is_uncertain,
    plan_windows,
    stitch,
)
from flora_assets.lake.table import Row
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording

_TOKENS_A_ROW = 26


class Segments(ModelLabel[SegmentOptions, View]):
    options_type = SegmentOptions

    is_shifted = False
    """Start half a core early, to see whether the answers depend on where windows fall."""

    def windows(self, recording: Recording) -> list[Window]:
        core, guard = self._core_and_guard(recording.clock.duration)
        return plan_windows(recording.clock.duration, core, guard, self.is_shifted * core // 2)

    def plan(self, recording: Recording) -> list[Question[View]]:
        return [self._question("segments", recording, window) for window in self.windows(recording)]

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
        rows, twins = [], Counter[tuple[int, int]]()
        for action in stitch(views, bridges, micros(self.options.seam_tolerance_s)):
            # Two hands may act over the very same interval.
            interval = action.start, action.end
            twins[interval] += 1
            rows.append(
                {
                    "segment_id": digest(recording.revision, interval, twins[interval], length=20),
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

    def _core_and_guard(self, duration: int) -> tuple[int, int]:
        core_s, guard_s = self.options.core_and_guard_s
        return core_s * SECOND, guard_s * SECOND

    def _views(self, recording: Recording, results: Sequence[View | Failure]) -> list[View]:
        answered = zip(self.windows(recording), results, strict=False)
        return [view if isinstance(view, View) else View(window, ()) for window, view in answered]

    def _seams_to_refine(self, views: list[View]) -> list[int]:
        tolerance = micros(self.options.seam_tolerance_s)
        seams = range(len(views) - 1) if self.options.refine else ()
        return [seam for seam in seams if is_uncertain(views[seam], views[seam + 1], tolerance)]

    def _question(self, kind: str, recording: Recording, window: Window) -> Question[View]:
        options, tick = self.options, micros(self.options.tick_s)
        count = even(window.span / SECOND * options.hz, 2, 2048)
        shown = [index * window.span // count for index in range(count)]
        canvas = self.mosaic(recording, options.pixels, options.mosaic_pixels)
        video = self.frame_plan(canvas, [window.origin + time for time in shown], shown)
        valid = ticks(window, window.visible, tick)
        parts = self.prompt(
            recording,
            video=video,
            panels=canvas.legend,
            span_s=window.span / SECOND,
            tick_s=options.tick_s,
            valid=valid,
            core=ticks(window, window.kept, tick),
        )
        regex = _regex(*valid, options.max_tokens // _TOKENS_A_ROW - 1)
        fps = len(video.times) * SECOND / window.span
        request = Request(parts, fps, options.max_tokens, regex, _schema(*valid))
        return Question(kind, *window.visible, request, partial(parse, window, tick))


def ticks(window: Window, span: tuple[int, int], tick: int) -> tuple[int, int]:
    start, end = span
    return (start - window.origin) // tick, -((window.origin - end) // tick)


def parse(window: Window, tick: int, answer: Answer) -> View:
    try:
        listed = json.loads(final_text(answer.samples[0]))["segments"]
        rows = [(row["s"], row["e"], row["lo"], row["ro"]) for row in listed]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadAnswerError('expected {"segments":[{"s","e","lo","ro"}, ...]}') from error
    if not isinstance(listed, list) or any(
        tuple(map(type, row)) != (int, int, bool, bool) for row in rows
    ):
        raise BadAnswerError("expected a list, with whole ticks for s and e and booleans for flags")
    first, last = ticks(window, window.visible, tick)
    fragments = []
    for s, e, lo, ro in rows:
        if not 0 <= s < e <= -(-window.span // tick):
            raise BadAnswerError(f"[{s}, {e}) is empty, or outside the window")
        # Beyond the episode the edge frame repeats, so nothing there is an action.
        start = max(window.origin + s * tick, window.visible[0])
        end = min(window.origin + e * tick, window.visible[1])
        if start < end:
            fragments.append(Action(start, end, lo and s <= first, ro and e >= last))
    return View(window, tuple(sorted(fragments)))


def _schema(first: int, last: int) -> dict[str, Any]:
    row = closed_object(
        s={"type": "integer", "minimum": first, "maximum": last - 1},
        e={"type": "integer", "minimum": first + 1, "maximum": last},
        lo={"type": "boolean"},
        ro={"type": "boolean"},
    )
    return closed_object(segments={"type": "array", "items": row})


@lru_cache(maxsize=1024)
def _regex(first: int, last: int, most_rows: int) -> str:
    """A schema cannot say that an end follows its start, and a small model needs telling."""
    spans = "|".join(f'{s},"e":{_numbers(s + 1, last)}' for s in range(first, last))
    row = rf'\{{"s":({spans}),"lo":(true|false),"ro":(true|false)\}}'
    return rf'\{{"segments":\[({row}(,{row}){{0,{most_rows - 1}}})?\]\}}'


def _numbers(low: int, high: int) -> str:
    """A regex for the integers from low to high, a decade at a time."""
    decades = [
        f"{tens or ''}[{max(low, 10 * tens) % 10}-{min(high, 10 * tens + 9) % 10}]"
        for tens in range(low // 10, high // 10 + 1)
    ]
    return f"({'|'.join(decades)})"
