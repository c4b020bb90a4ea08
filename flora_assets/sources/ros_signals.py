"""The state and the commands in a bag's topics, on its main camera's clock."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from flora_assets.errors import EpisodeError
from flora_assets.signals.columns import Column, Floats, Signals, is_action, is_signal, words
from flora_assets.sources.ros_cameras import Topic
from flora_assets.sources.ros_messages import Message, are_stamps_sound, messages, stamp
from flora_assets.video.clock import SECOND

Values = dict[str, float]

_COMMAND_KINDS = ("JointTrajectory", "GripperCommand")
_COMMAND_WORDS = {"target", "goal", "desired", "setpoint", "equilibrium", "leader"}
_ROBOT_WORDS = {"ee", "eef", "tcp", "tool", "effector", "arm", "robot", "cartesian", "current"}
_LATENCY_S = -0.05, 1.0
"""A message is logged within this time of its stamp, unless its sender's clock is off."""
_HELD_HZ = 50


@dataclass
class _Stream:
    """One topic's messages."""

    is_command: bool
    log_times: list[int] = field(default_factory=list)
    stamps: list[int] = field(default_factory=list)
    points: list[list[tuple[float, Values]]] = field(default_factory=list)


def values_of(message: Message) -> list[tuple[float, Values]]:
    """Return the positions or commands in a message, each with its seconds from the message's.

    Numbers and poses can be anything, so they count only if their topic's name says what.
    """
    topic, kind, is_command = message.topic, message.kind, _is_command(message)
    if kind == "JointTrajectory":
        decoded = message.decode()
        points = [
            (_seconds(each.time_from_start), _named(decoded.joint_names, each.positions))
            for each in decoded.points
        ]
        # A single point is a target, which is the command from now on.
        return [(offset if points[1:] else 0, values) for offset, values in points if values]
    values: Values = {}
    if kind == "JointState":
        decoded = message.decode()
        values = _named(decoded.name, decoded.position)
    elif kind == "GripperCommand":
        values = {"gripper_gap": message.decode().position}
    elif kind.startswith(("Float64", "Float32")) and (is_command or is_signal(topic)):
        values = {str(n): value for n, value in enumerate(np.ravel(message.decode().data))}
    elif kind in ("Twist", "TwistStamped") and is_command:
        values = _axes(message.decode(), "twist", linear="xyz", angular="xyz")
    elif kind in ("Pose", "PoseStamped") and (is_command or words(topic) & _ROBOT_WORDS):
        values = _axes(message.decode(), "pose", position="xyz", orientation="xyzw")
    return [(0, values)] if values else []


def joints_of(message: Message) -> list[str]:
    """Return the joints that a message names."""
    return list(values_of(message)[0][1]) if message.kind.startswith("Joint") else []


def in_order_of_commands(joints: Mapping[str, Sequence[str]]) -> list[str]:
    """Put the joints of all topics in one order. The state's is often only alphabetical."""
    topics = sorted(joints, key=lambda topic: (bool(words(topic) & {"state", "states"}), topic))
    return list(dict.fromkeys(name for topic in topics for name in joints[topic]))


def read_topics(camera: Topic, joint_order: Sequence[str]) -> Signals:
    """Read each topic of signals. Joints are in this order, or else in the bag's own."""
    streams: dict[str, _Stream] = {}
    joints: dict[str, list[str]] = {}
    for message in messages(camera.parts):
        if points := values_of(message):
            if message.topic not in streams:
                streams[message.topic] = _Stream(_is_command(message))
                joints[message.topic] = joints_of(message)
            stream = streams[message.topic]
            stream.log_times.append(message.log_time // 1000)
            stream.stamps.append(stamp(message.decode()))
            stream.points.append(points)
    places = {name: n for n, name in enumerate(joint_order or in_order_of_commands(joints))}
    start = camera.times[camera.first_frame()] + _clock_error(camera.times, camera.log_times)
    end_s = (max(camera.log_times) - start) / SECOND
    return {
        topic if is_action(topic) or not stream.is_command else f"{topic}/command": _column(
            topic, stream, places, start, end_s
        )
        for topic, stream in sorted(streams.items(), key=_grippers_last)
    }


def _grippers_last(item: tuple[str, _Stream]) -> tuple[bool, str]:
    return "gripper" in words(item[0]), item[0]


def _column(
    topic: str, stream: _Stream, places: Mapping[str, int], start: int, end_s: float
) -> Column:
    """Publishers may share a topic, each with some joints. A row is NaN for the others' joints."""
    # Their stamps are then not in order either, so each joint's are judged by themselves.
    by_channels = defaultdict(list)
    for number, points in enumerate(stream.points):
        by_channels[frozenset(points[0][1])].append(number)
    rows: list[tuple[float, Values]] = []
    for numbers in by_channels.values():
        stamps, logged = ([each[n] for n in numbers] for each in (stream.stamps, stream.log_times))
        is_sound = are_stamps_sound(stamps, logged)
        times = np.add(stamps, _clock_error(stamps, logged)) if is_sound else np.array(logged)
        sent_s = (times - start) / SECOND
        for number, time, replaced in zip(numbers, sent_s, [*sent_s[1:], np.inf], strict=True):
            points = stream.points[number]
            rows += [(time + s, values) for s, values in points if not s or time + s < replaced]
    rows.sort(key=lambda row: row[0])
    names = list(dict.fromkeys(name for _, values in rows for name in values))
    names.sort(key=lambda name: places.get(name, len(places)))
    values = np.array([[own.get(name, np.nan) for name in names] for _, own in rows], float)
    times_s = np.array([time for time, _ in rows])
    if any(map(_alternates, values.T)) and not words(" ".join(names)) & {"linear", "gap"}:
        cause = f"two publishers share {topic}: its values jump back and forth between theirs"
        raise EpisodeError("bad_signals", cause)
    if stream.is_command and _is_sent_on_change(topic, names, values, end_s):
        held_s = np.union1d(times_s, np.arange(times_s[0], end_s + 0.1, 1 / _HELD_HZ))
        values, times_s = values[times_s.searchsorted(held_s, "right") - 1], held_s
    return Column(values, () if names[0].isdecimal() else tuple(names), times_s)


def _clock_error(stamps: Sequence[int], log_times: Sequence[int]) -> int:
    """Return what to add to a topic's stamps to get the recorder's time."""
    latency = int(np.median(np.subtract(log_times, stamps)))
    return 0 if _LATENCY_S[0] <= latency / SECOND <= _LATENCY_S[1] else latency


def _alternates(values: Floats) -> bool:
    """Return whether a channel often leaves its course for one message, as no robot does."""
    steps = np.diff(known := values[np.isfinite(values)])
    if len(steps) < 10:
        return False
    is_jump = np.abs(steps) > max(0.05, 0.2 * np.ptp(known))
    returns = is_jump[:-1] & is_jump[1:] & (steps[:-1] * steps[1:] < 0)
    # Noise jumps too, but does not come back to where it was.
    returns &= np.abs(steps[:-1] + steps[1:]) < 0.1 * np.abs(steps[1:])
    return bool(returns.sum() >= max(5, 0.02 * len(steps), 0.2 * is_jump.sum()))


def _is_sent_on_change(topic: str, names: list[str], values: Floats, seconds: float) -> bool:
    """A gripper's command is often sent only when it changes, and holds until the next."""
    is_gripper = "gripper" in words(" ".join([topic, *names])) and len(names) <= 2
    repeats = (np.diff(values, axis=0) == 0).all(axis=1).sum()
    return is_gripper and (len(values) < seconds or repeats < 0.1 * len(values))


def _is_command(message: Message) -> bool:
    is_named = is_action(message.topic) or bool(words(message.topic) & _COMMAND_WORDS)
    return is_named or message.kind in _COMMAND_KINDS


def _named(names: Sequence[str], values: Sequence[float]) -> Values:
    return dict(zip(names, values, strict=False))


def _axes(decoded: Any, stamped: str, **parts: str) -> Values:
    inner = getattr(decoded, stamped, decoded)
    return {f"{p}.{axis}": getattr(getattr(inner, p), axis) for p in parts for axis in parts[p]}


def _seconds(duration: Any) -> float:
    whole = getattr(duration, "sec", getattr(duration, "secs", 0))
    return float(whole + getattr(duration, "nanosec", getattr(duration, "nsecs", 0)) / 1e9)
