"""When a gripper was closed."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.signals.closure import (
    BRIEF_S,
    RESTING_OPEN,
    STILL_CLOSED,
    STOPPED_SHORT,
    closed_spans,
    closure,
    position,
    steadied,
    turning_points,
)
from flora_assets.signals.columns import Floats, Signals, is_action, without_glitches
from flora_assets.signals.gaps import edges_of
from flora_assets.signals.own_gripper import own_gripper
from flora_assets.video.clock import Clock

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


def find_grips(signals: Signals, grippers: Iterable[Gripper], clock: Clock) -> list[Grip]:
    """Return every gripper's grips in order of time. The signals have one row for each frame."""
    edges_s, grips = edges_of(clock), []
    for gripper in (own_gripper(signals, each, clock.fps) for each in grippers):
        values = position(signals, gripper)
        is_gap = ~np.isfinite(signals[gripper.column].values[:, list(gripper.channels)]).all(axis=1)
        window = max(1, round(_MAX_GAP_S * clock.fps))
        if is_gap.all() or np.convolve(is_gap, np.ones(window), "same").max() >= window:
            raise EpisodeError("bad_signals", f"{gripper.name} has no values for a second or more")
        closed, rest = closure(values, gripper, clock.fps), gripper.rest or 0
        # An episode that starts closed, where most start open, may be holding or resting.
        is_odd = rest < RESTING_OPEN and closed[0] > STILL_CLOSED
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
