"""When a gripper was closed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import Floats, Signals, is_action, without_glitches
from flora_assets.video.clock import SECOND, Clock

BRIEF_S = 0.45
"""A shorter closing is no grip, and a shorter opening is no release."""
# As shares of the way from open to closed.
_SMALLEST_MOVE, _STILL_CLOSED, _RESTING_OPEN = 0.2, 0.65, 0.35
STOPPED_SHORT = 0.12
"""A gripper that stays this share of its range from closed has an object between its fingers."""
_MAX_GAP_S = 1.0
_MIN_CORRELATION = 0.7
"""A column that follows a gripper less closely is not taken for its measurement."""
# As shares of the measurement's range.
_AS_AT_THE_START, _AS_COMMANDED = 0.05, 0.03


@dataclass(frozen=True)
class Grip:
    """A time for which one gripper was closed."""

    start_s: float
    end_s: float
    hand: str | None
    gripper: str
    open_start: bool = False
    open_end: bool = False
    """`open_start` and `open_end` mean that it was closed when the episode began, or ended."""


def position(signals: Signals, gripper: Gripper) -> Floats:
    """Return a gripper's position in each row: the mean of its channels."""
    column, channels = signals.get(gripper.column), list(gripper.channels)
    if column is None or max(channels) >= column.width:
        raise EpisodeError("bad_signals", f"it lacks the gripper {gripper.name}")
    return np.asarray(column.filled()[:, channels].mean(axis=1))


def closure(values: Floats, gripper: Gripper, fps: float) -> Floats:
    """Scale positions from 0 for open to 1 for closed, and smooth away brief flutters."""
    assert gripper.open_at is not None
    assert gripper.closed_at is not None
    values = without_glitches(values[:, None], fps)[:, 0]
    return steadied((values - gripper.open_at) / (gripper.closed_at - gripper.open_at), fps)


def steadied(values: Floats, fps: float) -> Floats:
    """Remove the peaks and dips that are briefer than `BRIEF_S`. Edges stay where they are."""
    from scipy.ndimage import grey_closing, grey_opening  # `flora sql` does not need SciPy.

    size = max(1, round(BRIEF_S * fps))
    # Mirroring would double the length of a peak at either end.
    padded = np.pad(grey_closing(values, (size,)), size, constant_values=values.min())
    return np.asarray(grey_opening(padded, (size,))[size:-size])


def turning_points(values: Floats, smallest_move: float = _SMALLEST_MOVE) -> list[int]:
    """Return the rows of alternating lows and highs, between which the values really move."""
    points: list[int] = []
    low = high = direction = 0
    series = values.tolist()
    for row, value in enumerate(series):
        low, high = (row if value < series[low] else low), (row if value > series[high] else high)
        if direction <= 0 and value - series[low] >= smallest_move:
            points.append(low)
            high, direction = row, 1
        elif direction >= 0 and series[high] - value >= smallest_move:
            points.append(high)
            low, direction = row, -1
    return [*points, high if direction > 0 else low] if direction else []


def closed_spans(closed: Floats, rest: float) -> list[tuple[int, int]]:
    """Return the first and the exclusive last row of each grip, given the closure in each row.

    A grip is a peak, from halfway up to halfway down, so an object of any width counts. For a
    gripper that does not rest open, the stretches before it first opens and after it last closes
    are its rest.
    """
    points, spans = turning_points(closed), list[tuple[int, int]]()
    rests_open, was_stopped = rest < _RESTING_OPEN, False
    for before, (peak, after) in zip([None, *points], pairwise([*points, None]), strict=False):
        neighbor = after if before is None else before
        if peak is None or neighbor is None or closed[peak] < max(closed[neighbor], _SMALLEST_MOVE):
            continue
        if before is None and not (rests_open and closed[peak] > _STILL_CLOSED):
            continue
        is_like_rest = closed[peak] > rest - _SMALLEST_MOVE
        if after is None and not rests_open and (spans or is_like_rest):
            continue
        if is_like_rest and was_stopped and rest > _STILL_CLOSED:
            was_stopped = False
            continue  # It rests again after a grip in which an object stopped it.
        start, end = 0, len(closed)
        if before is not None:
            below = closed[before:peak] <= (closed[before] + closed[peak]) / 2
            start = before + int(np.flatnonzero(below)[-1]) + 1
        if after is not None:
            end = peak + int(np.argmax(closed[peak:] <= (closed[after] + closed[peak]) / 2))
        if spans and before is not None and rests_open and closed[before] > _STILL_CLOSED:
            start = spans.pop()[0]  # It only loosened.
        was_stopped = not is_like_rest
        spans.append((start, end))
    return spans


def find_grips(signals: Signals, grippers: Iterable[Gripper], clock: Clock) -> list[Grip]:
    """Return every gripper's grips in order of time. The signals have one row for each frame."""
    edges_s, grips = np.append(clock.times, clock.duration) / SECOND, []
    for gripper in grippers:
        values = position(signals, gripper)
        is_gap = ~np.isfinite(signals[gripper.column].values[:, list(gripper.channels)]).all(axis=1)
        window = max(1, round(_MAX_GAP_S * clock.fps))
        if is_gap.all() or np.convolve(is_gap, np.ones(window), "same").max() >= window:
            raise EpisodeError("bad_signals", f"{gripper.name} has no values for a second or more")
        closed, rest = closure(values, gripper, clock.fps), gripper.rest or 0
        # An episode that starts closed, where most start open, may be holding or resting.
        is_odd = rest < _RESTING_OPEN and closed[0] > _STILL_CLOSED
        resting = _if_resting_closed(signals, gripper, closed, clock.fps) if is_odd else None
        spans = closed_spans(closed, rest) if resting is None else closed_spans(resting, rest=1)
        for start, end in _without_flutters(spans, BRIEF_S * clock.fps + 0.5):
            times = float(edges_s[start]), float(edges_s[end])
            grips.append(Grip(*times, gripper.hand, gripper.name, start == 0, end == len(values)))
    return sorted(grips, key=lambda grip: (grip.start_s, grip.gripper))


def _if_resting_closed(
    signals: Signals, gripper: Gripper, closed: Floats, fps: float
) -> Floats | None:
    """Return the measured closure, if it shows that the gripper starts closed on nothing.

    An object must later stop it short. And it must end as it began, or begin as commanded.
    """
    for name, values in _measurements(signals, gripper, fps):
        level = _as_closure(values, closed, fps)
        if level is None or not _is_later_stopped_short(level):
            continue
        ends_as_it_began = abs(level[-1] - level[0]) < _AS_AT_THE_START
        gap = abs(values[0] - position(signals, gripper)[0]) / np.ptp(values)
        begins_as_commanded = name != gripper.column and gap < _AS_COMMANDED
        if ends_as_it_began or begins_as_commanded:
            return level
    return None


def _measurements(signals: Signals, gripper: Gripper, fps: float) -> Iterator[tuple[str, Floats]]:
    """Yield the name of each column that may measure a gripper, and the position that it has."""
    for name, column in signals.items():
        if not is_action(name) and column.width == signals[gripper.column].width:
            values = position(signals, gripper.model_copy(update={"column": name}))
            yield name, without_glitches(values[:, None], fps)[:, 0]


def _as_closure(values: Floats, closed: Floats, fps: float) -> Floats | None:
    """Scale values from 0 for open to 1 for closed. None if they do not follow this closure."""
    if not np.ptp(values) or not np.ptp(closed):
        return None
    correlation = np.corrcoef(values, closed)[0, 1]
    if abs(correlation) < _MIN_CORRELATION:
        return None
    level = (values - values.min()) / np.ptp(values)
    return steadied(level if correlation > 0 else 1 - level, fps)


def _is_later_stopped_short(level: Floats) -> bool:
    """Return whether a gripper that starts closed closes again, but not as far."""
    later_peaks = level[turning_points(level)][2::2]
    return bool((later_peaks <= level[0] - STOPPED_SHORT).any())


def _without_flutters(spans: list[tuple[int, int]], brief_rows: float) -> list[tuple[int, int]]:
    """A flutter with slow edges outlasts `steadied`, as a low bump."""
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        if joined and start - joined[-1][1] <= brief_rows:
            start = joined.pop()[0]
        joined.append((start, end))
    return [(start, end) for start, end in joined if end - start > brief_rows]
