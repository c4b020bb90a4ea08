"""An episode's state and action, as arrays."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from flora_assets.errors import EpisodeError
from flora_assets.video.clock import SECOND, Clock

Floats: TypeAlias = NDArray[np.float64]

MAX_CHANNELS = 256
TIMESTAMP = "timestamp"
"""The column in which a source says when each row was recorded."""
ORDINARY_STEP = 3.5
"""In periods. A longer step has lost more than the frame or two that any recording loses."""
_LONGEST_PERIOD_S = 0.25
_SIGNAL_WORDS = {"state", "states", "action", "actions", "gripper", "joint", "joints", "qpos"}
_SIGNAL_WORDS |= {"eef", "ee", "effector", "proprio", "pose"}
_NOT_POSITIONS = {"vel", "qvel", "velocity", "velocities", "effort", "torque", "torques", "force"}
_NOT_POSITIONS |= {"current", "annotation", "timestamp", "terminate", "environment", "next", "is"}
_NOT_POSITIONS |= {"load", "temperature", "voltage", "object"}
_ACTION_WORDS = {"action", "actions", "command", "commands", "cmd", "cmds", "master"}
_RESULTS = ("success", "reward")
_END_WORDS = {*_RESULTS, "done", "terminal", "last"}
_MAX_MISMATCH_S = 0.5
_GLITCH_S, _GLITCH_MARGIN = 0.2, 0.25


@dataclass(frozen=True, eq=False)
class Column:
    """One recorded array, such as `observation.state`: a row per time, and a channel per value."""

    values: Floats
    names: tuple[str, ...] = ()
    """A name for each channel, or none at all."""
    times_s: Floats | None = None
    """On the episode's clock. None if row n belongs to frame n."""

    @classmethod
    def of(cls, values: ArrayLike, names: Sequence[str] = ()) -> Self:
        """Make a column of rows of any shape. Names that do not fit the channels are left out."""
        array = np.asarray(values, np.float64)
        array = array.reshape(len(array), -1 if array.size else 0)
        return cls(array, tuple(names) if len(names) == array.shape[1] else ())

    @property
    def width(self) -> int:
        """The number of channels."""
        return int(self.values.shape[1])

    def filled(self) -> Floats:
        """Return the values with gaps interpolated. A channel without any value is 0."""
        values = self.values.copy()
        for channel in values.T[:] if not np.isfinite(values).all() else ():
            known = np.flatnonzero(np.isfinite(channel))
            channel[:] = np.interp(range(len(channel)), known, channel[known]) if known.size else 0
        return values


Signals: TypeAlias = Mapping[str, Column]
"""An episode's columns, by name."""


@lru_cache(maxsize=4096)
def words(name: str) -> frozenset[str]:
    """Split a name such as `kLeftHandPinky` or `left_gripper.pos` into lowercase words."""
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))


def is_signal(name: str) -> bool:
    """Return whether a column's name says that it holds positions or actions."""
    found = words(name)
    is_other = found & _NOT_POSITIONS or is_takeover(name)
    return bool(found & _SIGNAL_WORDS or is_action(name)) and not is_other


def result_kind(name: str) -> str | None:
    """Return `success` or `reward` if a column has the source's own verdict on each row."""
    found = re.fullmatch(rf"(?:next[./])?(?:is_)?({'|'.join(_RESULTS)})s?", name.lower())
    return found[1] if found else None


def is_takeover(name: str) -> bool:
    """Return whether a column says in which rows a person had taken over from a policy."""
    return bool(re.search(r"(^|[./_])(is_)?(intervention|intervened|takeover)$", name.lower()))


def marks_the_end(name: str) -> bool:
    """Return whether a column's last row may say that the episode has ended, or how."""
    return bool(words(name) & _END_WORDS)


def is_scanned(name: str) -> bool:
    """Return whether the scan reads a column."""
    return is_signal(name) or bool(result_kind(name)) or is_takeover(name)


def is_position(channel: str) -> bool:
    """Return whether a channel's name leaves open that it is a position."""
    return not words(channel) & _NOT_POSITIONS


def is_action(column: str) -> bool:
    """Return whether a column holds commands, and not measurements."""
    return bool(words(column) & _ACTION_WORDS)


def side_of(name: str) -> str | None:
    """Return `left` or `right` if a name says which."""
    found = words(name)
    sides = [side for side in ("left", "right") if side in found or side[0] in found - {name}]
    return sides[0] if len(sides) == 1 else None


def channel_name(signals: Signals, column: str, index: int) -> str:
    """Return a channel's name for messages, such as `action[5] (gripper.pos)`."""
    names = signals[column].names
    return f"{column}[{index}]" + (f" ({names[index]})" if names else "")


def content_hash(signals: Signals) -> str:
    """Hash the values, so that corrected signals can be told from the ones before."""
    content = hashlib.sha256()
    for name in sorted(signals):
        content.update(name.encode() + signals[name].values.astype("<f8").tobytes())
    return content.hexdigest()[:32]


def row_count(signals: Signals) -> int | None:
    """Return the number of rows of the columns that have a row per frame."""
    return min((len(c.values) for c in signals.values() if c.times_s is None), default=None)


def require_row_for_each_frame(rows: int, clock: Clock) -> None:
    """Raise if there are so many more or fewer rows than frames that they cannot be paired."""
    if abs(rows - (frames := len(clock.times))) > max(2, _MAX_MISMATCH_S * clock.fps):
        raise EpisodeError("bad_signals", f"it has {rows:,} rows of signals for {frames:,} frames")


def on_clock(signals: Signals, clock: Clock) -> Signals:
    """Return the signals with exactly one row for each frame. Raise if they cannot be aligned."""
    frames, times_s = len(clock.times), clock.times / SECOND
    if (rows := row_count(signals)) is not None:
        require_row_for_each_frame(rows, clock)
    aligned = {}
    for name, column in signals.items():
        if column.times_s is None:
            values = column.values[np.arange(frames).clip(0, len(column.values) - 1)]
        else:
            channels = (_at(times_s, column.times_s, each, clock.fps) for each in column.values.T)
            values = np.column_stack(list(channels))
            if np.isnan(values).all():
                cause = f"{name} was recorded at other times than the video"
                raise EpisodeError("bad_signals", cause)
        aligned[name] = replace(column, values=values, times_s=None)
    return aligned


def _at(wanted_s: Floats, times_s: Floats, values: Floats, fps: float) -> Floats:
    """Return the value nearest to each time, or NaN where more than a few messages are missing."""
    times_s, values = times_s[np.isfinite(values)], values[np.isfinite(values)]
    if not values.size:
        return np.full(len(wanted_s), np.nan)
    period = min(np.median(np.diff(times_s)), _LONGEST_PERIOD_S) if values.size > 1 else 0
    edges, after = np.r_[-np.inf, times_s, np.inf], times_s.searchsorted(wanted_s)
    since, until = wanted_s - edges[after], edges[after + 1] - wanted_s
    is_known = since + until <= ORDINARY_STEP * max(period, 1 / fps)
    is_known |= np.minimum(since, until) <= max(period, 1 / fps) / 2
    return np.where(is_known, values[after - (since <= until)], np.nan)


def without_glitches(values: Floats, fps: float) -> Floats:
    """Replace the brief readings that lie well outside the range of their channel's others."""
    from scipy.ndimage import median_filter  # `flora sql` does not need SciPy.

    cleaned, size = values.copy(), 2 * max(1, round(_GLITCH_S * fps)) + 1
    jumps = np.abs(np.diff(values, axis=0)).max(axis=0, initial=0) > 0.1 * np.ptp(values, axis=0)
    for index in np.flatnonzero(jumps) if len(values) > size else ():
        channel = cleaned[:, index]
        usual = median_filter(channel, size, mode="mirror")
        margin = _GLITCH_MARGIN * np.ptp(usual)
        is_glitch = (channel < usual.min() - margin) | (channel > usual.max() + margin)
        channel[is_glitch] = usual[is_glitch]
    return cleaned


def runs(mask: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Return the start and the exclusive end of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
