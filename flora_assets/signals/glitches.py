"""Values that a failed read wrote, such as a row of zeros or a servo's 4095."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from flora_assets.signals.columns import Column, Floats, Signals, is_action, is_position, runs
from flora_assets.signals.gaps import Gap, edges_of
from flora_assets.signals.traits import measurements
from flora_assets.video.clock import Clock

_SPIKE_ROWS, _SPIKE_RATIO = 3, 20
"""A spike is at most this long, and so many times as high as its column's widest range."""
_JUMP_RATIO, _MIN_CHANNELS = 3, 3


def without_glitches(signals: Signals, clock: Clock) -> tuple[Signals, list[Gap]]:
    """Return the signals with their glitches made unknown, and a gap for each."""
    edges_s, frames, measured = edges_of(clock), len(clock.times), measurements(signals)
    mended, gaps = dict(signals), []
    for name, column in signals.items():
        values = column.filled()[:frames]
        found = list(_spikes(column, values))
        # Zeros are an ordinary command, unless it is a position.
        if not is_action(name) or (name in measured and _is_near(column, signals[measured[name]])):
            found += _zero_rows(values)
        known = column.values.copy() if found else column.values
        for first, after, what in found:
            known[first:after] = np.nan
            start_s, end_s = float(edges_s[first]), float(edges_s[after])
            gaps.append(Gap(start_s, end_s, f"{name} jumps to {what} at {start_s:.1f} s"))
        mended[name] = replace(column, values=known)
    return mended, gaps


def _zero_rows(values: Floats) -> Iterator[tuple[int, int, str]]:
    """Yield the runs of zeros that are entered and left by far larger steps than any other."""
    is_zero = np.asarray(~values.any(axis=1))
    if values.shape[1] < _MIN_CHANNELS or not is_zero.any():
        return
    # Several channels must jump, since a gripper alone may.
    steps = np.sort(np.abs(np.diff(values, axis=0)), axis=1)[:, -_MIN_CHANNELS]
    is_edge = is_zero[1:] != is_zero[:-1]
    limit = _JUMP_RATIO * steps[~is_edge].max(initial=0)
    for first, after in runs(is_zero):
        edges = [steps[row] for row in (first - 1, after - 1) if 0 <= row < len(steps)]
        if edges and min(edges) > limit:
            yield first, after, "all zeros"


def _spikes(column: Column, values: Floats) -> Iterator[tuple[int, int, str]]:
    if len(values) <= 10 * _SPIKE_ROWS:
        return
    names = column.names or [""] * column.width
    values = values[:, [is_position(name) for name in names]]
    low, high = np.percentile(values, [10, 90], axis=0)
    # An angle that wraps around moves by a turn, in radians or in degrees.
    turn = 360 if np.abs([low, high]).max(initial=0) > 2 * np.pi else 2 * np.pi
    limit = max(_SPIKE_RATIO * (high - low).max(initial=0), 1.1 * turn)
    is_far = np.maximum(values - high, low - values) > limit
    for first, after in runs(np.asarray(is_far.any(axis=1))):
        if after - first <= _SPIKE_ROWS:
            yield first, after, f"{values[first][is_far[first]][0]:g}"


def _is_near(command: Column, measured: Column) -> bool:
    rows = min(len(command.values), len(measured.values))
    wanted, reached = command.filled()[:rows], measured.filled()[:rows]
    return bool(np.median(np.abs(wanted - reached)) < 0.5 * np.median(np.abs(reached)))
