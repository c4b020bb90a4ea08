"""A possible gripper's positions over a sample of episodes, and which way that closes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median_low

import numpy as np
from numpy.typing import NDArray

from flora_assets.signals import direction
from flora_assets.signals.candidates import Candidate
from flora_assets.signals.columns import Floats, Signals, is_action
from flora_assets.signals.direction import Direction

_FEW_TICKS = 40


@dataclass(frozen=True)
class Trace:
    """One candidate's positions in each episode of the sample."""

    candidate: Candidate
    series: list[Floats]
    closed_by_fingers: Direction | None = None
    """The end that is nearer to 0, if it is one of two fingers that meet there."""

    @property
    def bounds(self) -> tuple[float, float]:
        """Its usual lowest and highest values."""
        moving = [each for each in self.series if np.ptp(each) >= 0.3 * self.amplitude]
        lows, highs = [each.min() for each in moving], [each.max() for each in moving]
        return float(np.percentile(lows, 20)), float(np.percentile(highs, 80))

    @property
    def amplitude(self) -> float:
        """Its widest range in any episode."""
        return float(max(map(np.ptp, self.series)))

    @property
    def levels(self) -> list[Floats]:
        """Its positions from 0 to 1."""
        low, high = self.bounds
        return [(each - low) / (high - low) for each in self.series]

    def is_position(self, fps: float) -> bool:
        """Return whether it moves and also holds still, and is not a change per step."""
        widest = max(self.series, key=np.ptp)
        size = np.abs(widest).max()
        # An encoder's zero is anywhere, so its ticks may change by only a small share.
        tremble = min(0.1 * size, max(_FEW_TICKS, 0.015 * size))
        if len(widest) < 3 or self.amplitude <= max(1e-3, tremble):
            return False
        step = max(1, round(0.2 * fps))
        changes = np.abs(widest[step:] - widest[:-step]) / self.amplitude
        return bool(changes.size and np.mean(changes < 0.06) > 0.45 and not is_change(widest))


def is_change(values: Floats) -> NDArray[np.bool_]:
    """Return for each channel whether it is mostly 0, with pulses of both signs that are alike."""
    ups, downs = (values > 0).sum(axis=0), (values < 0).sum(axis=0)
    are_alike = np.minimum(ups, downs) > 0.15 * np.maximum(ups, downs)
    return np.asarray(are_alike & (ups + downs < len(values) / 2))


def traces_of(candidates: Sequence[Candidate], episodes: Sequence[Signals]) -> list[Trace]:
    """Return the candidates' positions, commands first: an object does not stop those short."""
    traces = []
    for each in sorted(candidates, key=lambda candidate: not is_action(candidate.column)):
        columns = [episode[each.column].values for episode in episodes]
        channels = _moving_together(columns, each.channels)
        kept = replace(each, channels=channels, every_channel=each.channels)
        series = [values[:, list(channels)].mean(axis=1) for values in columns]
        inner: Direction = "low" if series[0].mean() > 0 else "high"
        are_fingers = direction.are_fingers([values[:, list(each.channels)] for values in columns])
        traces.append(Trace(kept, series, inner if are_fingers else None))
    return traces


def _moving_together(columns: list[Floats], channels: tuple[int, ...]) -> tuple[int, ...]:
    """Leave out a hand's joints that stay still or move otherwise, such as a mirrored finger."""
    values = np.concatenate([(each - each.mean(axis=0))[:, list(channels)] for each in columns])
    spread = values.std(axis=0)
    moving = np.flatnonzero(spread > 0.1 * spread.max())
    if len(moving) < 2:
        return tuple(channels[i] for i in moving) or channels
    is_alike = np.corrcoef(values[:, moving].T) > 0.6
    is_positive = columns[0][:, list(channels)].mean(axis=0)[moving] > 0
    lead = (is_alike.sum(axis=1) + is_positive / 2).argmax()
    return tuple(channels[i] for i in moving[is_alike[lead]])


def follows(measured: Trace, command: Trace) -> bool:
    """Return whether two traces move together, or as each other's mirror."""
    return abs(correlation(command, measured)) > 0.4


def correlation(one: Trace, other: Trace) -> float:
    """Return Pearson's correlation over all episodes."""
    pairs = [(a[: len(b)], b[: len(a)]) for a, b in zip(one.series, other.series, strict=True)]
    return float(np.corrcoef(np.concatenate(pairs, axis=1))[0, 1])


def without_odd_starts(group: list[Trace]) -> list[Trace]:
    """Leave out the fewer episodes that start far from the rest, which may be flipped."""
    starts = np.array([each[0] for each in group[0].series])
    is_usual = np.abs(starts - median_low(starts)) <= group[0].amplitude / 2
    if 2 * is_usual.sum() == len(starts):  # The earlier takes are the ones to go by.
        is_usual = np.abs(starts - starts[0]) <= group[0].amplitude / 2
    kept = np.flatnonzero(is_usual)
    narrowed = [replace(trace, series=[trace.series[n] for n in kept]) for trace in group]
    return narrowed if narrowed[0].amplitude > group[0].amplitude / 2 else group


def direction_of(live: list[Trace], fps: float, robot_type: str) -> tuple[Direction | None, str]:
    """Return which end of the first trace is closed, and why. None if the evidence is divided."""
    first, measured = live[0], live[-1]

    def carried(found: Iterable[tuple[Trace, Direction | None]]) -> Direction | None:
        known = ((trace, closed) for trace, closed in found if closed and follows(trace, first))
        return next((carried_over(closed, trace, first) for trace, closed in known), None)

    stopped = carried((each, direction.direction_by_blocking(each.levels, fps)) for each in live)
    gap = None
    if is_action(first.candidate.column) and not is_action(measured.candidate.column):
        is_alike = correlation(first, measured) > 0
        levels = [each if is_alike else 1 - each for each in measured.levels]
        stopped = stopped or direction.direction_by_shortfall(first.levels, levels, fps)
        gap = direction.direction_by_gap(first.series, measured.series, fps)
    named = carried((each, direction.direction_by_name(each.candidate.label)) for each in live)
    typed = carried([(measured, direction.direction_by_robot_type(robot_type))])
    meets = carried((each, each.closed_by_fingers) for each in live)
    stated = (
        "its name says so" if named else "as on this type of robot" if typed else "its fingers meet"
    )
    evidence = {
        stated: named or typed or meets,
        "objects stop it": stopped,
        "it stops short of its command": gap,
    }
    start = direction.direction_by_start(first.levels, fps)
    found = set(filter(None, evidence.values()))
    if not found:
        return start if direction.comes_back(first.levels, fps) else None, "it starts and ends open"
    # A gripper's own limit stops it short too, so that alone does not outweigh how it starts.
    is_only_gap = not (stopped or evidence[stated])
    if len(found) > 1 or (is_only_gap and direction.comes_back(first.levels, fps)):
        votes = Counter(filter(None, [*evidence.values(), start]))
        found = {closed for closed in found if 2 * votes[closed] > votes.total()}
    return next(((c, reason) for reason, c in evidence.items() if c in found), (None, ""))


def carried_over(closed: Direction, known: Trace, other: Trace) -> Direction:
    """Return the end of another trace at which it is closed."""
    return "high" if (closed == "high") == (correlation(known, other) > 0) else "low"
