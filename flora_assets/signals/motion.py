"""How a robot moved: when it was active, how smoothly, and which channels look faulty."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flora_assets.config.gripper import Gripper
from flora_assets.signals.closure import closure, position
from flora_assets.signals.columns import (
    Column,
    Floats,
    Signals,
    channel_name,
    is_action,
    is_position,
    runs,
    side_of,
    words,
)

Flags = NDArray[np.bool_]

_WINDOW_S = 0.3
_IDLE_SPEED = 0.08
"""As a share of the episode's top speed."""
_CREEP = 0.25
"""Likewise, what an arm may still do after a command of zero."""
_ARM_SPEED = 1.0
"""In ranges per second. A higher top speed may be that of a gripper that was not recognized."""
_PAUSE_S, _PAUSE_DRIFT = 0.75, 0.025
"""A pause lasts at least this long, and no channel moves by this share of its range in it."""
_SATURATED_SHARE = 0.2
_FAR_MORE = 3
_SETTLED = 0.05
"""A channel is at rest within this share of its own range from its final value."""
_NOISE = 0.005
"""A change under this share of its column's widest range is sensor noise."""


@dataclass(frozen=True)
class Activity:
    """When an episode was active, in seconds. Both ends are None if it never was."""

    active_start_s: float | None
    active_end_s: float | None
    longest_pause_s: float
    idle_share: float


def activity(is_moving: Flags, edges_s: Floats) -> Activity:
    """Summarize which steps moved. Step n lasts from `edges_s[n]` to `edges_s[n + 1]`."""
    if not (moves := runs(is_moving)):
        return Activity(None, None, float(edges_s[-1]), 1)
    start, end = moves[0][0], moves[-1][1]
    pauses = [edges_s[start + b] - edges_s[start + a] for a, b in runs(~is_moving[start:end])]
    idle_share = np.diff(edges_s)[~is_moving].sum() / edges_s[-1]
    values = edges_s[start], edges_s[end], max(pauses, default=0), idle_share
    return Activity(*(round(float(value), 3) for value in values))


def last_movement_s(column: Column) -> float:
    """Return when a column with times of its own last differs from its final row, or else 0."""
    if column.times_s is None or not column.values.size:
        return 0
    values = column.filled()
    ranges = np.ptp(values, axis=0)
    tolerance = np.maximum(_SETTLED * ranges, _NOISE * ranges.max())
    has_moved = (np.abs(values - values[-1]) > tolerance).any(axis=1)
    return float(column.times_s[has_moved].max(initial=0))


def arm_positions(signals: Signals, grippers: Sequence[Gripper], hand: str | None = None) -> Floats:
    """Return the channels that really move, grippers aside, each scaled to about a range of 1.

    They are measured positions, or commands if far more of those move: a dead state may have one
    live channel. With `hand`, channels that are named for the other side are left out.
    """
    channels = {name: list(_arm_channels(signals, name, grippers, hand)) for name in signals}
    commands = [name for name in signals if is_action(name)]
    nothing = np.empty((len(next(iter(signals.values())).values), 0))

    def moving(names: Iterable[str]) -> Floats:
        parts = [_scaled(signals[n].filled()[:, channels[n]]) for n in names if channels[n]]
        return np.hstack([nothing, *parts])

    measured = moving(name for name in signals if name not in commands)
    enough = _FAR_MORE * measured.shape[1]
    if sum(len(channels[name]) for name in commands) <= enough:
        return measured
    commanded = moving(commands)
    return commanded if commanded.shape[1] > enough else measured


def is_moving(positions: Floats, fps: float) -> Flags:
    """Return for each row whether the arm is moving."""
    from scipy.ndimage import median_filter  # `flora sql` does not need SciPy.

    if not positions.size:
        return np.zeros(len(positions), bool)
    speed = median_filter(_speeds(positions, fps).max(axis=1), _window(fps), mode="nearest")
    noise, top = np.percentile(speed, [10, 95])
    top = top or speed.max()
    idle = _IDLE_SPEED * min(top, _ARM_SPEED)
    return np.asarray(speed > min(max(idle, 3 * noise), 2 * _IDLE_SPEED * top))


def is_stopped(
    signals: Signals, grippers: Sequence[Gripper], positions: Floats, fps: float
) -> Flags:
    """Return for each row whether the arm's command stays at zero, and the arm only creeps."""
    stopped = np.zeros(len(positions), bool)
    commands = [
        column.filled()[:, list(_arm_channels(signals, name, grippers))]
        for name, column in signals.items()
        if is_action(name)
    ]
    if positions.size and any(each.any() for each in commands):
        speeds = _speeds(positions, fps).max(axis=1)
        for first, after in runs(np.asarray(~np.hstack(commands).any(axis=1))):
            is_slow = np.median(speeds[first:after]) < _CREEP * np.percentile(speeds, 95)
            stopped[first:after] = is_slow and after - first >= _window(fps)
    return stopped


def is_waiting(signals: Signals, arm_moves: Flags) -> Flags:
    """Return for each row whether the arm is still, or only coming to rest after its command."""
    waits = ~arm_moves
    if commands := [column.filled() for name, column in signals.items() if is_action(name)]:
        is_repeat = (np.diff(np.hstack(commands), axis=0) == 0).all(axis=1)
        for first, last in runs(is_repeat):
            waits[first : last + 1] |= arm_moves[first : last + 1].mean() < 0.5
    return waits


def pauses(
    positions: Floats, is_exempt: Flags, is_active: Flags, fps: float
) -> list[tuple[int, int]]:
    """Return the rows of each standstill in the middle. Slow, fine work is none.

    The arm may drift in the rows of `is_exempt`, since it is coming to rest there.
    """
    found = []
    for first, after in runs(~is_active):
        still = (positions[first + a : first + b] for a, b in runs(~is_exempt[first:after]))
        is_inside = first > 0 and after < len(positions) and after - first >= _PAUSE_S * fps
        if is_inside and all((np.ptp(each, axis=0) < _PAUSE_DRIFT).all() for each in still):
            found.append((first, after))
    return found


def grippers_moving(signals: Signals, grippers: Sequence[Gripper], fps: float) -> list[Flags]:
    """Return for each gripper and row whether it is opening or closing.

    If no gripper is known, the channels that are named as one stand in: commands, if any are.
    """
    levels = [closure(position(signals, each), each, fps) for each in grippers]
    for name in sorted(signals, key=lambda name: not is_action(name)):
        column = signals[name]
        named = (column.filled()[:, i] for i, own in enumerate(column.names) if _is_gripper(own))
        levels = levels or [each / np.ptp(each) for each in named if _is_more_than_jitter(each)]
    return [(_speeds(each[:, None], fps)[:, 0] > 0.4) & _has_changed(each, fps) for each in levels]


def jerk(positions: Floats, fps: float) -> float | None:
    """Return the RMS jerk over the RMS speed, in 1/s². It is measured at about 10 Hz."""
    step = max(1, round(fps / 10))
    sampled, period_s = positions[::step], step / fps
    if len(sampled) < 4 or not np.diff(sampled, axis=0).any():
        return None
    speed, third = (np.sqrt(np.mean(np.diff(sampled, n, axis=0) ** 2)) for n in (1, 3))
    return round(float(third / speed / period_s**2), 2)


def dead_channels(
    signals: Signals, usually_moving: Mapping[str, Sequence[int]], grippers: Sequence[Gripper]
) -> list[str]:
    """Return the measured channels that never change, though commanded to or moving elsewhere."""
    ranges = {name: np.ptp(column.filled(), axis=0) for name, column in signals.items()}
    dead = []
    for name in (name for name in signals if not is_action(name)):
        expected = set(usually_moving.get(name, ())) & set(_arm_channels(signals, name, grippers))
        for other in filter(is_action, signals):
            if len(ranges[other]) == len(ranges[name]) and _is_command_for(signals, other, name):
                expected |= set(np.flatnonzero(ranges[other] > 0.2 * ranges[other].max()).tolist())
        dead += [channel_name(signals, name, i) for i in sorted(expected) if ranges[name][i] == 0]
    return dead


def saturated_channels(signals: Signals, grippers: Sequence[Gripper], fps: float) -> list[str]:
    """Return the channels that run into a limit at speed, and stay exactly there for long."""
    saturated = []
    for name, column in signals.items():
        values = column.filled()
        for index in _arm_channels(signals, name, grippers):
            channel = values[:, index]
            limits = {channel.min(), channel.max()} - {channel[0]}  # Where it starts, it rests.
            if any(_is_stuck_at(channel, limit, fps) for limit in limits):
                saturated.append(channel_name(signals, name, index))
    return saturated


def nan_share(signals: Signals, *, is_timed: bool = False) -> float:
    """Return the share of rows in which any value is missing or infinite."""
    is_bad = np.any([~np.isfinite(each.values).all(axis=1) for each in signals.values()], axis=0)
    # The topics of a bag start and stop a frame or two apart.
    inner = is_bad[2:-2] if is_timed and len(is_bad) > 4 else is_bad
    return round(float(is_bad.mean()), 4) if inner.any() else 0


def _arm_channels(
    signals: Signals, column: str, grippers: Sequence[Gripper], hand: str | None = None
) -> Iterator[int]:
    width, names = signals[column].width, signals[column].names
    # State and action of one width have their gripper in the same place.
    taken = {
        index
        for each in grippers
        if each.column in signals and signals[each.column].width == width
        for index in each.channels
    }
    for index in (index for index in range(width) if index not in taken):
        name = names[index] if names else ""
        if _is_gripper(name):
            continue
        if is_position(name) and (not hand or (side_of(name) or side_of(column) or hand) == hand):
            yield index


def _is_gripper(name: str) -> bool:
    return "gripper" in words(name) and not words(name) & {"x", "y", "z"}


def _has_changed(channel: Floats, fps: float) -> Flags:
    """Return for each row whether it differs from a moment ago. Speeds also look ahead."""
    return np.asarray(channel != channel[(np.arange(len(channel)) - _window(fps)).clip(0)])


def _is_more_than_jitter(channel: Floats) -> bool:
    roughness = np.abs(np.diff(channel, 2)).mean()
    return bool(np.ptp(channel) > max(10 * roughness, _SETTLED * np.abs(channel).max()))


def _is_stuck_at(channel: Floats, limit: float, fps: float) -> bool:
    is_at_limit, long_rows = channel == limit, _SATURATED_SHARE * len(channel)
    if np.count_nonzero(is_at_limit) <= long_rows or len(np.unique(channel)) < 10:
        return False
    steps = np.abs(np.diff(channel))
    fast_step = 0.3 * np.percentile(steps, 95)
    stays = [(start, end) for start, end in runs(is_at_limit) if end - start >= 0.2 * fps]
    hits = [end - start for start, end in stays if start > 1 and steps[start - 2] > fast_step]
    return sum(hits) > long_rows


def _is_command_for(signals: Signals, action: str, state: str) -> bool:
    return signals[action].names == signals[state].names != () or signals[state].width == 1


def _scaled(values: Floats) -> Floats:
    """Scale the channels that move, so that none swamps the others by its unit."""
    is_angle = np.abs(values).max(axis=0) <= 2.01 * np.pi
    values = np.where(is_angle, np.unwrap(values, discont=1.5 * np.pi, axis=0), values)
    low, high = np.percentile(values, [1, 99], axis=0)
    # Less than this is a sensor's jitter, whether the unit is radians, degrees or meters.
    jitter = max(2e-3, 0.01 * _typical(np.abs(values).max(axis=0)))
    roughness = np.abs(np.diff(values, 2, axis=0)).mean(axis=0)
    is_real = high - low > (20 * roughness.clip(min=_typical(roughness))).clip(2e-3, jitter)
    values, ranges = values[:, is_real], (high - low)[is_real]
    if not values.size:
        return values
    # Noise crosses its range in a step or two, and must not be what the others are compared to.
    travels = (ranges > jitter) & (ranges > 3 * np.abs(np.diff(values, axis=0)).max(axis=0))
    usual = _typical(ranges[travels]) if travels.any() else ranges.max()
    return np.asarray(values / np.maximum(ranges, 0.5 * usual))


def _typical(by_channel: Floats) -> float:
    """Return the upper quartile: most channels may be still, and a few may be in other units."""
    return float(np.sort(by_channel)[3 * (len(by_channel) - 1) // 4])


def _speeds(positions: Floats, fps: float) -> Floats:
    half = _window(fps) // 2
    padded = np.pad(positions, ((half, half), (0, 0)), "edge")
    return np.abs(padded[2 * half :] - padded[: -2 * half]) * fps / (2 * half)


def _window(fps: float) -> int:
    return max(3, round(_WINDOW_S * fps) | 1)
