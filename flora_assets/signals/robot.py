"""Finding a dataset's grippers from a sample of its episodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel, ConfigDict

from flora_assets.config.gripper import Gripper
from flora_assets.errors import UsageError
from flora_assets.signals import direction
from flora_assets.signals.candidates import Candidate, by_name, by_robot_type, by_shape
from flora_assets.signals.columns import Floats, Signals, is_action
from flora_assets.signals.direction import Direction

_SETTING = 'Set grippers = [{column = "...", channels = [0], closed = "low"}] under [[sources]].'
_USUALLY = 0.8
_IDLE_SHARE = 0.15
"""A hand that moves less than this share of the other's range does nothing."""


class Robot(BaseModel):
    """What a dataset's signals were found to hold."""

    model_config = ConfigDict(frozen=True)

    grippers: tuple[Gripper, ...] = ()
    """Each with its direction and levels. Empty if there is none, or if any is unclear."""
    moving_channels: dict[str, tuple[int, ...]] = {}
    """By column, the channels that move in most episodes. Where one does not, it is dead."""
    note: str = ""
    """What was taken and why, or what is unclear, for the user."""
    sample: tuple[str, ...] = ()
    basis: str = ""
    """`sample` is the episodes that it was found from. `basis` hashes them and the settings."""


@dataclass(frozen=True)
class _Trace:
    """One candidate's positions in each episode of the sample."""

    candidate: Candidate
    series: list[Floats]

    @property
    def bounds(self) -> tuple[float, float]:
        moving = [each for each in self.series if np.ptp(each) >= 0.3 * self.amplitude]
        lows, highs = [each.min() for each in moving], [each.max() for each in moving]
        return float(np.percentile(lows, 20)), float(np.percentile(highs, 80))

    @property
    def amplitude(self) -> float:
        return float(max(map(np.ptp, self.series)))

    @property
    def levels(self) -> list[Floats]:
        low, high = self.bounds
        return [(each - low) / (high - low) for each in self.series]

    def is_position(self, fps: float) -> bool:
        """Return whether it moves and also holds still, and is not a change per step."""
        widest = max(self.series, key=np.ptp)
        if len(widest) < 3 or self.amplitude <= max(1e-3, 0.1 * np.abs(widest).max()):
            return False
        step = max(1, round(0.2 * fps))
        changes = np.abs(widest[step:] - widest[:-step]) / self.amplitude
        is_change = widest.min() < 0 < widest.max() and np.mean(widest == 0) > 0.5
        return bool(changes.size and np.mean(changes < 0.06) > 0.45 and not is_change)


def find_robot(
    episodes: Sequence[Signals], fps: float, robot_type: str, given: Sequence[Gripper] | None
) -> Robot:
    """Find the grippers, or complete the `given` ones, from episodes with a steady frame rate."""
    layouts = [tuple((name, column.width) for name, column in each.items()) for each in episodes]
    usual = Counter(layouts).most_common(1)[0][0]
    episodes = [each for each, layout in zip(episodes, layouts, strict=True) if layout == usual]
    moving = _moving_channels(episodes)
    if given is not None:
        groups = [_traces([_given_candidate(episodes[0], each)], episodes) for each in given]
        found_by = "as set"
    else:
        found_by, groups = _find(episodes, fps, robot_type)
    grippers, notes = _complete(groups, given or [None] * len(groups), fps, robot_type)
    if given is not None and not given:
        note = "no grips, since grippers is set to none"
    elif not groups:
        note = f"no grips, since no channel of its signals is clearly a gripper. {_SETTING}"
    elif not grippers:
        note = f"no grips, since {'; '.join(notes)}. {_SETTING}"
    else:
        note = f"grippers ({found_by}): {'; '.join(notes)}"
    return Robot(grippers=tuple(grippers), moving_channels=moving, note=note)


def is_about_the_same(old: Robot, new: Robot) -> bool:
    """Return whether two samples gave the same grippers, but for small changes of level."""

    def is_alike(a: Gripper, b: Gripper) -> bool:
        levels = np.array([[each.open_at, each.closed_at] for each in (a, b)], float)
        is_near = np.abs(levels[0] - levels[1]).max() < 0.15 * np.ptp(levels[0])
        rests_alike = abs((a.rest or 0) - (b.rest or 0)) < 0.15
        return bool(is_near) and rests_alike and (a.name, a.hand) == (b.name, b.hand)

    return len(old.grippers) == len(new.grippers) and all(map(is_alike, old.grippers, new.grippers))


def _find(
    episodes: Sequence[Signals], fps: float, robot_type: str
) -> tuple[str, list[list[_Trace]]]:
    named = [_traces(group, episodes) for group in by_name(episodes[0])]
    # A channel that is called a gripper but moves like an arm's joint has the wrong name.
    is_misnamed = named and not any(
        trace.is_position(fps) or trace.amplitude < 1e-3 for group in named for trace in group
    )
    if named and not is_misnamed:
        return "by name", named
    if typed := by_robot_type(episodes[0], robot_type):
        return "by the robot's type", [_traces(group, episodes) for group in typed]
    shaped = [_traces(group, episodes) for group in by_shape(episodes, fps)]
    return ("by how they move", shaped) if shaped else ("by name", named)


def _traces(candidates: Sequence[Candidate], episodes: Sequence[Signals]) -> list[_Trace]:
    """Return the candidates' positions, commands first: an object does not stop those short."""
    traces = []
    for each in sorted(candidates, key=lambda candidate: not is_action(candidate.column)):
        columns = [episode[each.column].filled() for episode in episodes]
        channels = _moving_together(columns, each.channels)
        kept = replace(each, channels=channels, every_channel=each.channels)
        traces.append(_Trace(kept, [values[:, list(channels)].mean(axis=1) for values in columns]))
    return traces


def _moving_together(columns: list[Floats], channels: tuple[int, ...]) -> tuple[int, ...]:
    """Leave out a hand's joints that stay still or move otherwise, such as a mirrored finger."""
    values = np.concatenate([(each - each.mean(axis=0))[:, list(channels)] for each in columns])
    spread = values.std(axis=0)
    moving = np.flatnonzero(spread > 0.1 * spread.max())
    if len(moving) < 2:
        return tuple(channels[i] for i in moving) or channels
    is_alike = np.corrcoef(values[:, moving].T) > 0.6
    lead = is_alike.sum(axis=1).argmax()
    return tuple(channels[i] for i in moving[is_alike[lead]])


def _complete(
    groups: list[list[_Trace]], given: Sequence[Gripper | None], fps: float, robot_type: str
) -> tuple[list[Gripper], list[str]]:
    """Return each group's gripper with a note, or no gripper and why if any is unclear."""
    grippers, notes, idle, taken = list[Gripper](), [], [], []
    for group, setting in zip(groups, given, strict=True):
        live = [trace for trace in group if trace.is_position(fps) or (setting and trace.amplitude)]
        # A hand that is never commanded may still settle into place, or tremble.
        if not live or (not setting and _is_dwarfed(group[0], groups)):
            idle.append(group)
            continue
        chosen, reason = live[0], "as set"
        if not (closed := setting and setting.closed):
            closed, reason = _direction(live, fps, robot_type)
        if closed is None:
            return [], [f"it is unclear which way {_gripper(chosen, 'low').name} closes"]
        grippers.append(gripper := _gripper(chosen, closed, setting))
        taken.append(chosen.candidate)
        rests = ", rests closed" if (gripper.rest or 0) > 0.65 else ""
        notes.append(f"{_title(gripper)} is closed when {closed} ({reason}){rests}")
    for group in idle:
        own = group[0].candidate
        gripper = Gripper(column=own.column, channels=own.every_channel, hand=own.hand)
        # It may be used in episodes outside the sample, and is then likely to be like the other.
        for twin in (each for each in taken if each.column == own.column):
            offset = own.every_channel[0] - twin.every_channel[0]
            if len(own.every_channel) == len(twin.every_channel):
                changes = {"channels": tuple(i + offset for i in twin.channels), "hand": own.hand}
                grippers.append(gripper := grippers[taken.index(twin)].model_copy(update=changes))
                break
        notes.append(f"{_title(gripper)} does not move in the sample")
    return grippers, notes


def _is_dwarfed(trace: _Trace, groups: list[list[_Trace]]) -> bool:
    others = (t for group in groups for t in group if t.candidate.column == trace.candidate.column)
    return trace.amplitude < _IDLE_SHARE * max(other.amplitude for other in others)


def _direction(live: list[_Trace], fps: float, robot_type: str) -> tuple[Direction | None, str]:
    """Return which end of the first trace is closed. The others' evidence carries over to it."""
    measured = live[-1]
    evidence = [
        *((t, direction.direction_by_name(t.candidate.label), "its name says so") for t in live),
        (measured, direction.direction_by_robot_type(robot_type), "as on this type of robot"),
        *((t, direction.direction_by_blocking(t.levels, fps), "objects stop it") for t in live),
        (live[0], direction.direction_by_start(live[0].levels, fps), "it starts open"),
    ]
    for trace, closed, reason in evidence:
        if closed and abs(correlation := _correlation(live[0], trace)) > 0.3:
            return ("high" if (closed == "high") == (correlation > 0) else "low"), reason
    return None, ""


def _correlation(one: _Trace, other: _Trace) -> float:
    pairs = [(a[: len(b)], b[: len(a)]) for a, b in zip(one.series, other.series, strict=True)]
    return float(np.corrcoef(np.concatenate(pairs, axis=1))[0, 1])


def _gripper(trace: _Trace, closed: Direction, setting: Gripper | None = None) -> Gripper:
    open_at, closed_at = trace.bounds if closed == "high" else trace.bounds[::-1]
    start = np.median([(each[0] - open_at) / (closed_at - open_at) for each in trace.series])
    found = Gripper(
        column=trace.candidate.column,
        channels=trace.candidate.channels,
        hand=trace.candidate.hand,
        closed=closed,
        open_at=float(f"{open_at:.4g}"),
        closed_at=float(f"{closed_at:.4g}"),
        rest=round(float(start.clip(0, 1)), 1),
    )
    overrides = setting.model_dump(exclude_none=True, exclude={"channels"}) if setting else {}
    return found.model_copy(update=overrides)


def _given_candidate(signals: Signals, gripper: Gripper) -> Candidate:
    column = signals.get(gripper.column)
    if column is None or max(gripper.channels) >= column.width:
        known = ", ".join(f"{name} (0 to {each.width - 1})" for name, each in signals.items())
        raise UsageError(f"sources.grippers: there is no {gripper.name}, only {known}.")
    return Candidate(gripper.column, gripper.channels, gripper.hand)


def _moving_channels(episodes: Sequence[Signals]) -> dict[str, tuple[int, ...]]:
    shares = {
        name: np.mean([np.ptp(episode[name].filled(), axis=0) > 0 for episode in episodes], axis=0)
        for name in episodes[0]
    }
    return {name: tuple(np.flatnonzero(s >= _USUALLY).tolist()) for name, s in shares.items()}


def _title(gripper: Gripper) -> str:
    return f"{gripper.name}, the {gripper.hand} hand," if gripper.hand else gripper.name
