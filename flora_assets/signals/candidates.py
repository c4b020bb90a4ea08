"""Which channels may be a gripper: by their names, by the robot's type, or by their shape."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from flora_assets.signals.columns import Floats, Signals, is_action, is_position, side_of, words

_GRIPPER_WORDS = {"gripper", "grippers", "grip", "jaw", "claw", "knuckle", "closedness", "suction"}
_FINGER_WORDS = {"hand", "finger", "fingers", "thumb", "index", "middle", "ring", "pinky", "little"}
_POSE_WORDS = {"x", "y", "z", "qx", "qy", "qz", "qw", "rx", "ry", "rz", "wrist", "cam", "camera"}
_POSE_WORDS |= {"pose", "quat", "quaternion", "orientation", "euler", "rpy", "xyz", "ori", "rot"}
_ARM_ANGLES = {"roll", "pitch", "yaw", "rotation"}
_PLACEHOLDER = re.compile(
    r"((left|right|l|r)[_. ]?)?(motor|joint|j|q|axis|dim|state|action)?[_. ]?\d*"
)
_MAX_HAND_JOINTS = 24
# Robots whose every arm is so many channels, of which the gripper is the last.
_ARM_WIDTHS = {r"so.?10[01]|koch": 6, r"aloha|viper": 7}


@dataclass(frozen=True)
class Candidate:
    """The channels of one column that belong to one gripper."""

    column: str
    channels: tuple[int, ...]
    hand: str | None
    label: str = ""
    """Its names, which may say which way it closes."""
    every_channel: tuple[int, ...] = ()
    """Once `channels` has been narrowed to those that move together: all that it had."""


def by_name(signals: Signals) -> list[list[Candidate]]:
    """Return each named gripper, as one candidate for every column that records it."""
    found: dict[tuple[str | None, int], list[Candidate]] = defaultdict(list)
    for name, column in signals.items():
        groups: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        for index in range(column.width):
            own = column.names[index] if column.names else ""
            if names_a_gripper(own) or _is_gripper_column(name, column.width, own):
                # The fingers of one hand belong together, but `gripper_1` and `gripper_2` do not.
                is_part = words(own) & (_FINGER_WORDS | {"knuckle"}) or not names_a_gripper(own)
                is_jaw = not words(own) & _GRIPPER_WORDS - {"knuckle"} and _is_jaw(own)
                hand = side_of(name) or (_arm_side(own) if is_jaw else side_of(own))
                groups[hand, _arm_number(own) if is_part else own].append(index)
        seen: dict[str | None, int] = defaultdict(int)
        for (hand, _), channels in groups.items():
            label = " ".join([name, *(column.names[i] for i in channels if column.names)])
            robot = re.search(r"robot(\d)", name)
            ordinal = int(robot[1]) if robot else seen[hand]
            found[hand, ordinal].append(Candidate(name, tuple(channels), hand, label))
            seen[hand] += 1
    return list(found.values())


def by_robot_type(signals: Signals, robot_type: str) -> list[list[Candidate]]:
    """Return the last channel of each arm, for the robots that are known to put it there."""
    for pattern, width in _ARM_WIDTHS.items():
        if re.search(pattern, robot_type, re.I):
            columns = [name for name, c in signals.items() if c.width in (width, 2 * width)]
            return _by_hand([each for name in columns for each in _arm_ends(signals, name, width)])
    return []


def by_shape(episodes: Sequence[Signals], fps: float) -> list[list[Candidate]]:
    """Return the unnamed channels that switch quickly between two levels, as arm joints do not."""
    signals, found = episodes[0], list[Candidate]()
    for name, column in signals.items():
        series = [episode[name].filled() for episode in episodes]
        switching = {i for i in range(column.width) if switches([s[:, i] for s in series], fps)}
        if len(switching) > 1 + column.width // 6:
            continue  # All of its joints move like that.
        is_two_arms = column.width % 2 == 0 and column.width >= 12
        ends = list(_arm_ends(signals, name, column.width // 2 if is_two_arms else column.width))
        is_binary = {i for i in switching if _share_at_ends([s[:, i] for s in series], 0.05) > 0.95}
        # Six values may be a pose or an arm without a gripper, so only a command is believed.
        usual = switching if column.width > 6 or column.width == 1 else is_binary
        if any(each.channels[0] in usual for each in ends):
            found += [each for each in ends if _may_be_gripper(signals, each)]
        elif is_action(name) and len(is_binary) == 1:
            found += [
                c for i in is_binary if _may_be_gripper(signals, c := Candidate(name, (i,), None))
            ]
    return _by_hand(found)


def names_a_gripper(name: str) -> bool:
    """Return whether a channel's name is that of a gripper's or a hand's joint."""
    found = words(name)
    if not is_position(name) or found & _POSE_WORDS:
        return False
    if found & _FINGER_WORDS - {"hand"}:
        return True
    return bool(found & (_GRIPPER_WORDS | {"hand"})) and not found & _ARM_ANGLES


def _is_gripper_column(column: str, width: int, channel: str) -> bool:
    if not names_a_gripper(column) or words(channel) & _POSE_WORDS:
        return False
    # Three to seven values under the name of a gripper are where it is, not how open.
    return (
        width <= 2
        if words(column) & _GRIPPER_WORDS
        else 3 < width <= _MAX_HAND_JOINTS or width == 1
    )


def _is_jaw(name: str) -> bool:
    return bool(words(name) & {"finger", "knuckle"}) and "hand" not in words(name)


def _arm_side(name: str) -> str | None:
    """In `robotiq_85_left_knuckle_joint`, left is a finger. An arm's side begins the name."""
    first = re.match(r"(left|right)[_/.](?!(inner|outer|finger|knuckle))", name.lower())
    return first[1] if first else None


def _arm_number(name: str) -> str:
    """Return the digits that tell arms apart, as in `panda_2_finger_joint1`."""
    arm = re.match(r"(.*?)(finger|knuckle)", name.lower())
    return re.sub(r"\D", "", arm[1]) if arm and _is_jaw(name) else ""


def _may_be_gripper(signals: Signals, candidate: Candidate) -> bool:
    """Return whether it has no real name, or its column's names have proved to be wrong."""
    names = signals[candidate.column].names
    is_unnamed = not names or _PLACEHOLDER.fullmatch(names[candidate.channels[0]].lower())
    return bool(is_unnamed) or any(map(names_a_gripper, names))


def _arm_ends(signals: Signals, column: str, arm_width: int) -> Iterator[Candidate]:
    """Of two arms in one column, the left comes first in every common layout."""
    ends = range(arm_width - 1, signals[column].width, arm_width)
    hands = ("left", "right") if len(ends) == 2 else (side_of(column),)
    return (Candidate(column, (end,), hand) for end, hand in zip(ends, hands, strict=True))


def _by_hand(candidates: list[Candidate]) -> list[list[Candidate]]:
    hands = dict.fromkeys(each.hand for each in candidates)
    return [[each for each in candidates if each.hand == hand] for hand in hands]


def _share_at_ends(series: Sequence[Floats], margin: float) -> float:
    shares = [
        np.mean(np.abs((values - values.min()) / np.ptp(values) - 0.5) >= 0.5 - margin)
        for values in series
        if np.ptp(values) > 0.3 * max(map(np.ptp, series))
    ]
    return float(np.median(shares)) if shares else 0


def switches(series: Sequence[Floats], fps: float) -> bool:
    """Return whether a channel stays at two levels, and goes between them within a second."""
    widest = max(series, key=np.ptp)
    if np.ptp(widest) < 1e-3 or abs(np.abs(np.diff(widest)).max() - 2 * np.pi) < 0.3:
        return False  # It is constant, or an angle that wraps around.
    level = (widest - widest.min()) / np.ptp(widest)
    at_ends = level[np.abs(level - 0.5) >= 0.3] > 0.5
    crossings = np.count_nonzero(np.diff(at_ends))
    is_quick = (len(level) - len(at_ends)) / fps <= 0.8 * crossings
    is_no_spike = min(at_ends.sum(), (~at_ends).sum()) / fps >= 0.25 * crossings
    return bool(is_quick and is_no_spike and _share_at_ends(series, 0.2) >= 0.75)
