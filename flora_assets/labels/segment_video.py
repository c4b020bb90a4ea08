"""The `windows` strategy for segments: each window is a video, answered in ticks."""

import json
from functools import partial
from typing import Any

from flora_assets.inference.answer_format import (
    AnswerFormat,
    closed_object,
    unchanged_since_format_1,
)
from flora_assets.inference.question import Question
from flora_assets.inference.request import Answer, BadAnswerError, Request
from flora_assets.labels.segment_schema import Segmenter
from flora_assets.labels.stitching import Action, View, Window
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.frame_plan import even_count
from flora_assets.video.recording import Recording

_TOKENS_PER_ROW = 26


def core_and_guard(label: Segmenter, duration: int) -> tuple[int, int]:
    """Return the profile's core and guard, whatever the episode's length."""
    core_s, guard_s = label.options.core_and_guard_s
    return core_s * SECOND, guard_s * SECOND


def question(label: Segmenter, kind: str, recording: Recording, window: Window) -> Question[View]:
    """Ask for the actions in one window of video, in ticks from the window's start."""
    options, tick = label.options, micros(label.options.tick_s)
    count = even_count(window.span / SECOND * options.hz, 2, 2048)
    shown = [index * window.span // count for index in range(count)]
    canvas = label.mosaic(recording, options.pixels, options.mosaic_pixels)
    times = [window.origin + time for time in shown]
    if (window.skipped, window.duration) != (0, recording.clock.duration):
        # The picture is held still in skipped time, as it is outside the episode.
        times = [min(max(time, window.skipped), window.duration) for time in times]
    video = label.frame_plan(canvas, times, shown)
    valid = ticks(window, window.visible, tick)
    parts = label.prompt(
        recording,
        video=video,
        panels=canvas.legend,
        span_s=window.span / SECOND,
        tick_s=options.tick_s,
        valid=valid,
        core=ticks(window, window.kept, tick),
    )
    answer_format = _answer_format(*valid, options.max_tokens // _TOKENS_PER_ROW - 1)
    fps = len(video.times) * SECOND / window.span
    request = Request(parts, fps, options.max_tokens, answer_format)
    return Question(kind, *window.visible, request, partial(parse, window, tick))


def ticks(window: Window, span: tuple[int, int], tick: int) -> tuple[int, int]:
    """Convert a span to ticks from the window's start, rounding outwards."""
    start, end = span
    return (start - window.origin) // tick, -((window.origin - end) // tick)


def parse(window: Window, tick: int, answer: Answer) -> View:
    """Read one window's actions from an answer."""
    try:
        listed = json.loads(answer.text)["segments"]
        rows = [(row["s"], row["e"], row["lo"], row["ro"]) for row in listed]
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise BadAnswerError('expected {"segments":[{"s","e","lo","ro"}, ...]}') from error
    is_mistyped = any(tuple(map(type, row)) != (int, int, bool, bool) for row in rows)
    if is_mistyped or not isinstance(listed, list):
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


@unchanged_since_format_1("e2065056658e", [(0, 320, 38), (40, 63, 5)])
def _answer_format(first: int, last: int, max_rows: int) -> AnswerFormat:
    times = f'"s":{_numbers(first, last - 1)},"e":{_numbers(first + 1, last)}'
    row = rf'\{{{times},"lo":(true|false),"ro":(true|false)\}}'
    quick = rf'\{{"segments":\[({row}(,{row}){{0,{max_rows - 1}}})?\]\}}'
    return AnswerFormat(_regex(first, last, max_rows), _schema(first, last), quick_regex=quick)


def _regex(first: int, last: int, max_rows: int) -> str:
    """Spell out that an end follows its start. A schema cannot, and small models need it."""
    spans = "|".join(f'{s},"e":{_numbers(s + 1, last)}' for s in range(first, last))
    row = rf'\{{"s":({spans}),"lo":(true|false),"ro":(true|false)\}}'
    return rf'\{{"segments":\[({row}(,{row}){{0,{max_rows - 1}}})?\]\}}'


def _numbers(low: int, high: int) -> str:
    """Return a regex for the integers from low to high, ten at a time."""
    decades = [
        f"{tens or ''}[{max(low, 10 * tens) % 10}-{min(high, 10 * tens + 9) % 10}]"
        for tens in range(low // 10, high // 10 + 1)
    ]
    return f"({'|'.join(decades)})"
