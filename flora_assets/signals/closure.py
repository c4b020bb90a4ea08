"""How closed a gripper is in each row, and the stretches in which it grips."""

from itertools import pairwise

import numpy as np

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import Floats, Signals, without_glitches

BRIEF_S = 0.45
"""A shorter closing is no grip, and a shorter opening is no release."""
# As shares of the way from open to closed.
_SMALLEST_MOVE, STILL_CLOSED, RESTING_OPEN = 0.2, 0.65, 0.35
STOPPED_SHORT = 0.12
"""A gripper that stays this share of its range from closed has an object between its fingers."""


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
    rests_open, was_stopped = rest < RESTING_OPEN, False
    for before, (peak, after) in zip([None, *points], pairwise([*points, None]), strict=False):
        neighbor = after if before is None else before
        if peak is None or neighbor is None or closed[peak] < max(closed[neighbor], _SMALLEST_MOVE):
            continue
        if before is None and not (rests_open and closed[peak] > STILL_CLOSED):
            continue
        is_like_rest = closed[peak] > rest - _SMALLEST_MOVE
        if after is None and not rests_open and (spans or is_like_rest):
            continue
        if is_like_rest and was_stopped and rest > STILL_CLOSED:
            was_stopped = False
            continue  # It rests again after a grip in which an object stopped it.
        start, end = 0, len(closed)
        if before is not None:
            below = closed[before:peak] <= (closed[before] + closed[peak]) / 2
            start = before + int(np.flatnonzero(below)[-1]) + 1
        if after is not None:
            end = peak + int(np.argmax(closed[peak:] <= (closed[after] + closed[peak]) / 2))
        if spans and before is not None and rests_open and closed[before] > STILL_CLOSED:
            start = spans.pop()[0]  # It only loosened.
        was_stopped = not is_like_rest
        spans.append((start, end))
    return spans
