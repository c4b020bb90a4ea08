"""An episode's clips as subtasks, in frames, as LeRobot and GR00T store them."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from flora_assets.lake.table import Row
from flora_assets.video.clock import Clock, micros

Span = tuple[int, int, str]
"""The first frame, the frame after the last, and a text."""

_BRIEF_GAP_S = 0.5
SUBTASK = "annotation.human.sub_task"
"""The column of a v2 set that has the index of each frame's subtask among the tasks."""
_TEXT_FIELDS = [(name, pa.string()) for name in ("role", "content", "style")]
_OTHER_FIELDS = [("camera", pa.string()), ("tool_calls", pa.list_(pa.string()))]
PERSISTENT, EVENTS = "language_persistent", "language_events"
LANGUAGE_TYPES = {
    PERSISTENT: pa.list_(pa.struct([*_TEXT_FIELDS, ("timestamp", pa.float32()), *_OTHER_FIELDS])),
    EVENTS: pa.list_(pa.struct([*_TEXT_FIELDS, *_OTHER_FIELDS])),
}
LANGUAGE_FEATURES = {n: {"dtype": "language", "shape": [1], "names": None} for n in LANGUAGE_TYPES}


def frames_of(clip: Row, clock: Clock) -> tuple[int, int]:
    """Return a clip's first frame, and the frame after its last."""
    first, after = clock.times.searchsorted([micros(clip["start_s"]), micros(clip["end_s"])])
    return int(first), int(after)


def spans_of(clips: Iterable[Row], clock: Clock) -> list[Span]:
    """Return the span of each clip that has a caption and any frame."""
    spans = ((*frames_of(clip, clock), clip["caption"]) for clip in clips if clip["caption"])
    kept = [(first, after, caption) for first, after, caption in spans if first < after]
    return _bridged(kept, len(clock.times), _BRIEF_GAP_S * clock.fps)


def _bridged(spans: list[Span], frames: int, brief: float) -> list[Span]:
    """Give a brief gap to the subtask before it, or at the start to the first."""
    starts = sorted({frames, *(first for first, _, _ in spans)})
    bridged = []
    for first, after, text in spans:
        following = next(start for start in starts if start >= after)
        is_covered = any(other <= after < end for other, end, _ in spans)
        after = following if following - after < brief and not is_covered else after
        bridged.append((0 if first == starts[0] < brief else first, after, text))
    return bridged


def flatten(spans: Sequence[Span], task: str, frames: int) -> Iterator[tuple[int, str]]:
    """Yield (frame, text) wherever the subtask changes.

    LeRobot allows one subtask at a time, and has no end times. So the action that started last is
    shown, an earlier action resumes after it, and a gap shows the episode's task.
    """
    current_text = None
    for frame in _edges(spans, frames)[:-1]:
        active = [(first, -after, text) for first, after, text in spans if first <= frame < after]
        if (text := max(active)[2] if active else task) != current_text:
            yield frame, (current_text := text)


def by_frame(spans: Sequence[Span], task: str, frames: int) -> list[str]:
    """Return each frame's subtask."""
    starts, texts = zip(*flatten(spans, task, frames), strict=True)
    return list(np.repeat(np.array(texts, object), np.diff([*starts, frames])))


def language_rows(spans: Sequence[Span], task: str, timestamps: np.ndarray) -> list[Row]:
    """Return the value of `language_persistent` in each of an episode's rows."""
    changes = {float(timestamps[n]): text for n, text in flatten(spans, task, len(timestamps))}
    return [
        {"role": "assistant", "style": "subtask", "content": text, "timestamp": timestamp}
        for timestamp, text in changes.items()
    ]


def with_gaps_filled(spans: Sequence[Span], task: str, frames: int) -> list[Span]:
    """Give each gap the episode's task. GR00T would train it on an empty instruction."""
    gaps = (
        (start, end, task)
        for start, end in pairwise(_edges(spans, frames))
        if not any(first <= start < after for first, after, _ in spans)
    )
    return sorted([*spans, *gaps])


def _edges(spans: Sequence[Span], frames: int) -> list[int]:
    return sorted({0, frames, *(edge for span in spans for edge in span[:2] if edge < frames)})
