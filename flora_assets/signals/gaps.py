"""The stretches of an episode that cannot be trained on, since something in them is not known."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from flora_assets.signals.columns import ORDINARY_STEP, Floats, Signals, runs
from flora_assets.video.clock import SECOND, Clock

_SHORTEST_LOSS_S = 0.1
_FIRST_ROWS, _AFTERWARDS_S = 3, 0.5
_SMALLEST_JUMP, _JUMP_RATIO = 0.02, 5
"""A jump is this share of a channel's range, and so many times any step that follows it."""


@dataclass(frozen=True)
class Gap:
    """A stretch to leave out. One without length is a place at which to cut."""

    start_s: float
    end_s: float
    reason: str | None = None
    """None if it is too ordinary to flag."""


def edges_of(clock: Clock) -> Floats:
    """Return when each frame starts, and when the last one ends, in seconds."""
    return np.asarray(np.append(clock.times, clock.duration) / SECOND)


def dropped_frames(times_s: Floats) -> int:
    """Return how many frames are missing between these times."""
    steps = np.diff(times_s)
    periods = steps / np.median(steps) if steps.size else steps
    return int((np.round(periods[periods > 1.75]) - 1).sum())


def losses(times_s: Floats) -> list[int]:
    """Return the places of the frames that follow a loss of more than a frame or two."""
    steps = np.diff(times_s)
    limit = max(_SHORTEST_LOSS_S, ORDINARY_STEP * np.median(steps)) if steps.size else 0
    return list((np.flatnonzero(steps > limit) + 1).tolist())


def recorded_times(stated_s: Floats | None, clock: Clock) -> Floats:
    """Return each frame's time. Rows may say that time passed where the video closes it up."""
    shown_s = clock.times / SECOND
    if stated_s is None or len(stated_s) < 3 or abs(len(stated_s) - len(shown_s)) > 2:
        return shown_s
    steps = np.diff(stated_s[: len(shown_s)])
    is_sound = (steps > 0).all() and abs(np.median(steps) * clock.fps - 1) < 0.25
    return stated_s[: len(shown_s)] if is_sound else shown_s


def lost_time(times_s: Floats, clock: Clock) -> Iterator[Gap]:
    """Yield a cut wherever the main camera, whose frames have these times, lost several."""
    for place in losses(times_s):
        start_s, lost_s = float(clock.times[place] / SECOND), times_s[place] - times_s[place - 1]
        before_s = clock.times[place - 1] / SECOND
        yield Gap(start_s, start_s, f"no frame was recorded for {lost_s:.1f} s at {before_s:.1f} s")


def lost_frames(camera: str, times_s: Floats, clock: Clock) -> Iterator[Gap]:
    """Yield the stretches of an episode in which another camera has no frames."""
    period = float(np.median(np.diff(times_s))) if len(times_s) > 1 else 0
    edges = np.r_[-np.inf, times_s, np.inf]
    for place in {0, *losses(times_s), len(times_s)}:
        start_s = max(0, edges[place] + period)
        end_s = min(edges[place + 1] - period / 2, clock.duration / SECOND)
        if end_s - start_s > (0 if 0 < place < len(times_s) else 2.5 * max(period, 1 / clock.fps)):
            yield Gap(start_s, end_s, f"{camera} has no frames {_span(start_s, end_s)}")


def missing_values(signals: Signals, clock: Clock) -> Iterator[Gap]:
    """Yield the stretches in which a channel has no value, unless it never has one."""
    edges_s = edges_of(clock)
    for name, column in signals.items():
        is_unknown = ~np.isfinite(column.values[: len(clock.times)])
        for first, after in runs(np.asarray(is_unknown[:, ~is_unknown.all(axis=0)].any(axis=1))):
            start_s, end_s = float(edges_s[first]), float(edges_s[after])
            reason = f"{name} has no values {_span(start_s, end_s)}" if after - first > 2 else None
            yield Gap(start_s, end_s, reason)


def stale_rows(positions: Floats, fps: float) -> int:
    """Return how many first rows are left over from before the take, as a jump after them shows.

    Each channel of `positions` has about a range of 1.
    """
    steps, later = np.abs(np.diff(positions, axis=0)), max(3, round(_AFTERWARDS_S * fps))
    for row in reversed(range(min(_FIRST_ROWS, len(steps) - later))):
        afterwards = steps[row + 1 :][:later].max(initial=0)
        if steps[row].max(initial=0) > max(_SMALLEST_JUMP, _JUMP_RATIO * afterwards):
            return row + 1
    return 0


def stretches(gaps: Iterable[Gap], clock: Clock) -> list[range]:
    """Return the runs of frames that no gap touches or divides."""
    times_s, frames = clock.times / SECOND + 1e-5, len(clock.times)
    is_kept, cuts = np.ones(frames, bool), {0, frames}
    for gap in gaps:
        first, after = times_s.searchsorted([gap.start_s, gap.end_s]).tolist()
        is_kept[first:after] = False
        cuts |= {first, after}
    edges = sorted(cuts)
    return [range(a, b) for a, b in pairwise(edges) if is_kept[a]]


def _span(start_s: float, end_s: float) -> str:
    return f"from {start_s:.1f} to {end_s:.1f} s"
