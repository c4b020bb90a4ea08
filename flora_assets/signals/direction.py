"""Which way a gripper closes. It differs between robots, and between state and action."""

import re
from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from flora_assets.signals.closure import STOPPED_SHORT, steadied, turning_points
from flora_assets.signals.columns import Floats, runs, words

Direction: TypeAlias = Literal["low", "high"]

_CLOSED_WHEN_HIGH = {"closed", "close", "closedness", "closure", "knuckle"}
_CLOSED_WHEN_LOW = {"open", "opening", "openness", "width", "gap", "aperture", "distance"}
_ROBOTS_CLOSED_WHEN_LOW = r"so.?10[01]|koch|kiwi|aloha|viper|widow|inspire"
_MOST = 0.7
_HELD_S, _SETTLED_S, _REACHED = 1, 0.3, 0.05
_SOON_S, _SOON_SHARE = 2.5, 0.2


def direction_by_name(label: str) -> Direction | None:
    """Return which end is closed, if the channel's name says so."""
    found = words(label)
    if "finger" in found and re.search("panda|fr3", label):
        return "low"  # Franka's finger joints are distances from the middle.
    if bool(found & _CLOSED_WHEN_HIGH) == bool(found & _CLOSED_WHEN_LOW):
        return None
    return "high" if found & _CLOSED_WHEN_HIGH else "low"


def direction_by_robot_type(robot_type: str) -> Direction | None:
    """Return which end of the measured position is closed, if the robot's maker fixes that."""
    return "low" if re.search(_ROBOTS_CLOSED_WHEN_LOW, robot_type, re.I) else None


def direction_by_blocking(levels: Sequence[Floats], fps: float) -> Direction | None:
    """Recognize a gripper that rests closed: it opens, is stopped by an object, opens and closes.

    `levels` has each episode's positions, from 0 to 1 over the dataset.
    """
    votes = []
    for level in (steadied(each, fps) for each in levels):
        turns = level[turning_points(level)]
        if len(turns) >= 5 and abs(turns[0] - turns[-1]) < 0.15:
            is_stopped_short = np.abs(turns[2:-1:2] - turns[0]).min() > STOPPED_SHORT
            if is_stopped_short and min(turns[0], 1 - turns[0]) < 0.25:
                votes.append(turns[0] > 0.5)
    return _majority(votes, len(levels))


def direction_by_shortfall(
    commands: Sequence[Floats], measurements: Sequence[Floats], fps: float
) -> Direction | None:
    """Return the end of the command that the measurement reaches at times, and at times cannot.

    Both must rise together.
    """
    votes = []
    for pair in zip(commands, measurements, strict=True):
        command, measured = (steadied(each[: min(map(len, pair))], fps) for each in pair)
        if min(np.ptp(command), np.ptp(measured)) < 0.3:
            continue
        command, measured = ((each - each.min()) / np.ptp(each) for each in (command, measured))
        is_low = _is_held_back(command, measured, fps)
        is_high = _is_held_back(1 - command, 1 - measured, fps)
        if is_low != is_high:
            votes.append(is_high)
    return _majority(votes, max(len(votes), len(commands) // 2))


def direction_by_gap(
    commands: Sequence[Floats], measurements: Sequence[Floats], fps: float
) -> Direction | None:
    """Return the end at which the measurement settles short of its command, in the same unit."""
    votes = []
    for command, measured in zip(commands, measurements, strict=True):
        if not (size := np.ptp(command)) or len(command) != len(measured):
            continue
        level, error = (command - command.min()) / size, (measured - command) / size
        low, high = _settled(error, level < 0.1, fps), _settled(-error, level > 0.9, fps)
        for is_high, short, reached in ((False, low, high), (True, high, low)):
            if short and reached and STOPPED_SHORT < max(short) < 0.8:
                votes += [is_high] if max(map(abs, reached)) < _REACHED else []
    return _majority(votes, max(len(votes), len(commands) // 2))


def are_fingers(fingers: Sequence[Floats]) -> bool:
    """Return whether two channels mirror each other, as fingers that meet at 0 do."""
    values = np.concatenate(fingers)
    is_mirrored = np.abs(values.sum(axis=1)).max() < 0.1 * np.ptp(values[:, 0])
    return values.shape[1] == 2 and bool(is_mirrored)


def _settled(error: Floats, is_at_end: np.ndarray, fps: float) -> list[float]:
    rows = max(2, round(_SETTLED_S * fps))
    lasts = [error[b - rows : b] for a, b in runs(is_at_end) if b - a >= 2 * rows]
    return [float(last.mean()) for last in lasts if np.ptp(last) < _REACHED]


def _is_held_back(command: Floats, measured: Floats, fps: float) -> bool:
    """Return whether the measurement comes to a stop at 0 first, and later well above it."""
    rows = max(2, round(_HELD_S * fps))
    lasts = [measured[b - rows : b] for a, b in runs(command < 0.05) if b - a >= rows]
    stops = [last.mean() for last in lasts if np.ptp(last) < 0.05]
    return bool(stops and stops[0] < 0.05 and max(stops) > STOPPED_SHORT)


def direction_by_start(levels: Sequence[Floats], fps: float) -> Direction | None:
    """Assume that the gripper starts open, or half open, unless its moves speak against that."""
    votes, partial_returns = [], 0
    for level in (steadied(each, fps) for each in levels):
        turns = level[turning_points(level)]
        if len(turns) < 2:
            continue
        partial_returns += _returns_partly(level, turns, fps)
        if 0.3 < turns[0] < 0.7:
            # A hand that rests half open spreads, closes around the object, and spreads again.
            if len(turns) >= 4 and abs(turns[1] - turns[2]) > 0.5:
                votes.append(turns[2] > turns[1])
        elif not _may_start_closed(np.abs(level - turns[0]) > np.ptp(turns) / 2, fps):
            votes.append(turns[0] < 0.5)
    moving = sum(len(turning_points(steadied(level, fps))) > 1 for level in levels)
    return None if partial_returns >= _MOST * moving else _majority(votes, moving)


def comes_back(levels: Sequence[Floats], fps: float) -> bool:
    """Return whether it often moves both ways. One move alone may be a grasp or a release."""
    turns = [len(turning_points(steadied(each, fps))) for each in levels]
    return 4 * sum(count > 2 for count in turns) >= sum(count > 1 for count in turns)


def _returns_partly(level: Floats, turns: Floats, fps: float) -> bool:
    """Return whether it moves away once, comes only part of the way back, and stays there.

    That fits both directions: it may rest closed and end holding, or rest open and reopen halfway.
    """
    if len(turns) != 3 or np.ptp(level[-max(2, round(_HELD_S * fps)) :]) > 0.05:
        return False
    return bool(abs(turns[1] - turns[2]) < 0.8 * abs(turns[1] - turns[0]))


def _may_start_closed(is_away: np.ndarray, fps: float) -> bool:
    moves = runs(is_away)
    if moves[1:] and is_away[-1] and moves[0][0] < min(_SOON_S * fps, _SOON_SHARE * len(is_away)):
        return True  # It may open at once, grip, and stay open.
    # Two moves with a long wait between may be two grips, or the openings around one.
    if not moves or len(moves) % 2 or is_away[-1]:
        return False
    pairs = zip(moves[::2], moves[1::2], strict=True)
    return all(end - start < 0.5 * (start - before[1]) for before, (start, end) in pairs)


def _majority(is_high: Sequence[bool], episodes: int) -> Direction | None:
    high = sum(is_high)
    if max(high, len(is_high) - high) < max(1, _MOST * episodes):
        return None
    return "high" if 2 * high > len(is_high) else "low"
