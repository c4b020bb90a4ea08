"""Finding a dataset's grippers from a sample of its episodes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import BaseModel, ConfigDict

from flora_assets.config.gripper import Gripper
from flora_assets.errors import UsageError
from flora_assets.signals.candidates import Candidate, by_name, by_robot_type, by_shape, switches
from flora_assets.signals.closure import closed_spans, closure
from flora_assets.signals.columns import Column, Signals, is_action, without_glitches
from flora_assets.signals.direction import Direction
from flora_assets.signals.traces import (
    Trace,
    carried_over,
    correlation,
    direction_of,
    follows,
    is_change,
    traces_of,
    without_odd_starts,
)
from flora_assets.signals.traits import Traits

_SETTING = 'Set grippers = [{column = "...", channels = [0], closed = "low"}] under [[sources]].'
_ALOHA_COLUMN = "observations/qpos"
_USUALLY, _RESTS_CLOSED = 0.8, 0.65
_SETTLE_S = 1
_IDLE_SHARE = 0.15
"""A hand that moves less than this share of the other's range may be doing nothing."""


class Robot(BaseModel):
    """What a dataset's signals were found to hold."""

    model_config = ConfigDict(frozen=True)

    grippers: tuple[Gripper, ...] = ()
    """Each with its direction and levels. Empty if there is none, or if any is unclear."""
    moving_channels: dict[str, tuple[int, ...]] = {}
    """By column, the channels that move in most episodes. Where one does not, it is dead."""
    usual: Traits = Traits()
    """What each episode is compared with."""
    note: str = ""
    """What was taken and why, or what is unclear, for the user."""
    sample: tuple[str, ...] = ()
    basis: str = ""
    """`sample` is hashes of the keys that it was found from. `basis` hashes their files."""


def find_robot(
    episodes: Sequence[Signals], fps: float, robot_type: str, given: Sequence[Gripper] | None
) -> Robot:
    """Find the grippers, or complete the `given` ones, from episodes with a steady frame rate."""
    layouts = [tuple((name, column.width) for name, column in each.items()) for each in episodes]
    usual = Counter(layouts).most_common(1)[0][0]
    episodes = [each for each, layout in zip(episodes, layouts, strict=True) if layout == usual]
    moving = _moving_channels(episodes)
    # A column with long gaps gives no grips, so another that records the gripper should.
    whole = {
        name for name, _ in usual if 2 * sum(_is_whole(e[name]) for e in episodes) >= len(episodes)
    }
    if given is None and whole:
        episodes = [{name: each[name] for name in each if name in whole} for each in episodes]
    episodes = [{name: _cleaned(c, fps) for name, c in each.items()} for each in episodes]
    if not robot_type and (_ALOHA_COLUMN, 14) in usual:
        robot_type = "aloha"
    if given is not None:
        groups = [traces_of([_given_candidate(episodes[0], each)], episodes) for each in given]
        found_by = "as set"
    else:
        found_by, groups = _find(episodes, fps, robot_type)
    grippers, notes = _complete(groups, given or [None] * len(groups), fps, robot_type)
    if given is not None and not given:
        note = "no grips, since grippers is set to none"
    elif not groups:
        note = f"no grips, since no channel of its signals is clearly a gripper. {_SETTING}"
    elif not grippers:
        note = f"no grips, since {'; '.join(notes)}"
    else:
        note = f"grippers ({found_by}): {'; '.join(notes)}"
    return Robot(grippers=tuple(grippers), moving_channels=moving, note=note)


def is_about_the_same(old: Robot, new: Robot) -> bool:
    """Return whether two samples gave the same grippers, but for small changes of level."""

    def is_alike(a: Gripper, b: Gripper) -> bool:
        levels = np.array([[each.open_at, each.closed_at] for each in (a, b)], float)
        is_near = np.abs(levels[0] - levels[1]).max() < 0.15 * np.ptp(levels[0])
        rests_alike = abs((a.rest or 0) - (b.rest or 0)) < 0.15
        rests_alike &= a.end is not None or b.end is None
        return bool(is_near) and rests_alike and (a.name, a.hand) == (b.name, b.hand)

    return len(old.grippers) == len(new.grippers) and all(map(is_alike, old.grippers, new.grippers))


def _is_whole(column: Column) -> bool:
    return bool(np.isfinite(column.values).any(axis=1).mean() > 0.9)


def _cleaned(column: Column, fps: float) -> Column:
    """Fill gaps and remove glitches, which would set the levels. Pulses are no glitches."""
    values = column.filled()
    cleaned = np.where(is_change(values), values, without_glitches(values, fps))
    return replace(column, values=cleaned)


def _find(
    episodes: Sequence[Signals], fps: float, robot_type: str
) -> tuple[str, list[list[Trace]]]:
    named = [traces_of(group, episodes) for group in by_name(episodes[0])]
    # A channel that is called a gripper but moves like an arm's joint has the wrong name.
    is_misnamed = named and not any(
        trace.is_position(fps) or trace.amplitude < 1e-3 for group in named for trace in group
    )
    if named and not is_misnamed:
        return "by name", [_with_command(group, episodes, fps) for group in _one_per_gripper(named)]
    if typed := by_robot_type(episodes[0], robot_type):
        return "by the robot's type", [traces_of(group, episodes) for group in typed]
    shaped = [traces_of(group, episodes) for group in by_shape(episodes, fps)]
    return ("by how they move", shaped) if shaped else ("by name", named)


def _one_per_gripper(groups: list[list[Trace]]) -> list[list[Trace]]:
    """Two neighboring channels that move as one are a gripper's two fingers, not two hands."""
    if len(groups) != 2 or not all(group[0].amplitude for group in groups):
        return groups
    one, other = (group[0].candidate for group in groups)
    are_neighbors = one.column == other.column and one.channels[-1] + 1 == other.channels[0]
    is_arm_named = re.search(r"(^| )(left|right)", one.label.lower())
    # Two named hands may close together, but only fingers have values that mirror each other.
    are_hands = one.hand and other.hand and not re.search("finger|jaw", one.label.lower())
    alike = correlation(groups[0][0], groups[1][0])
    are_mirrored = alike < 0 and np.allclose(
        groups[0][0].bounds, -np.flip(groups[1][0].bounds), atol=0.05 * groups[0][0].amplitude
    )
    if not are_neighbors or is_arm_named or abs(alike) < 0.999 or (are_hands and not are_mirrored):
        return groups
    return [[replace(each, candidate=replace(each.candidate, hand=None)) for each in groups[0]]]


def _with_command(group: list[Trace], episodes: Sequence[Signals], fps: float) -> list[Trace]:
    """Add the unnamed channel of the action that a named measurement follows, if there is one."""
    measured = group[0]
    if is_action(measured.candidate.column) or not measured.amplitude:
        return group
    shaped = [c for each in by_shape(episodes, fps) for c in each if is_action(c.column)]
    commands = traces_of([replace(c, hand=measured.candidate.hand) for c in shaped], episodes)
    followed = [each for each in commands if each.amplitude and follows(measured, each)]
    return [*followed, *group] if len(followed) == 1 else group


def _complete(
    groups: list[list[Trace]], given: Sequence[Gripper | None], fps: float, robot_type: str
) -> tuple[list[Gripper], list[str]]:
    """Return each group's gripper with a note, or no gripper and why if any is unclear."""
    grippers, notes, idle, taken = list[Gripper](), [], [], []
    for whole, setting in zip(groups, given, strict=True):
        group = without_odd_starts(whole)
        live = [trace for trace in group if trace.is_position(fps) or (setting and trace.amplitude)]
        # A hand that is never commanded may still settle into place, or tremble.
        is_small = not setting and _is_dwarfed(group[0], groups)
        if not live or (is_small and not _is_clearly_used(live[0], fps)):
            idle.append(group)
            continue
        # A command that the measurement does not follow is a pulse, and not a position.
        measured = next((t for t in live if not is_action(t.candidate.column)), live[0])
        live = [trace for trace in live if follows(measured, trace)]
        chosen, reason = live[0], "as set"
        if not (closed := setting and setting.direction):
            closed, reason = direction_of(live, fps, robot_type)
        if closed is None:
            return [], [_unclear(chosen, groups, "it is unclear which way {} closes")]
        gripper = _gripper(chosen, closed, setting)
        if (gripper.rest or 0) > _RESTS_CLOSED and not setting:
            # Only the measurement, which an object stops short, tells a grip from rest.
            other = _gripper(measured, carried_over(closed, chosen, measured))
            if _episodes_with_grips(measured, other, fps) >= _episodes_with_grips(
                chosen, gripper, fps
            ):
                chosen, gripper = measured, other
        has_grips = _episodes_with_grips(chosen, gripper, fps)
        if not (has_grips or setting):
            cause = f"{{}} moves, but never grips if it is closed when {gripper.closed} ({reason})"
            return [], [_unclear(chosen, groups, cause)]
        grippers.append(gripper)
        taken.append(chosen.candidate)
        rests = ", rests closed" if (gripper.rest or 0) > _RESTS_CLOSED else ""
        never = "" if has_grips else ", and moves but never grips in the sample"
        notes.append(f"{_title(gripper)} is closed when {gripper.closed} ({reason}){rests}{never}")
    for group in idle:
        own = group[0].candidate
        gripper = Gripper(column=own.column, channels=own.every_channel, hand=own.hand)
        # It may be used in episodes outside the sample, and is then likely to be like the other.
        for twin in (each for each in taken if each.column == own.column):
            offset = own.every_channel[0] - twin.every_channel[0]
            like = grippers[taken.index(twin)]
            is_in_range = abs(np.median(closure(group[0].series[0], like, fps)) - 0.5) < 1.5
            if len(own.every_channel) == len(twin.every_channel) and is_in_range:
                changes = {"channels": tuple(i + offset for i in twin.channels), "hand": own.hand}
                grippers.append(gripper := like.model_copy(update=changes))
                break
        notes.append(f"{_title(gripper)} does not move in the sample")
    return grippers, notes


def _unclear(trace: Trace, groups: list[list[Trace]], cause: str) -> str:
    """Give both settings, each with the value at which it says that the gripper is closed."""
    own, (low, high) = trace.candidate, trace.bounds
    candidates = [own, *(g[0].candidate for g in groups if g[0].candidate.hand != own.hand)]
    entries = ", ".join(
        f'{{column = "{each.column}", channels = {list(each.channels)}, '
        + (f'hand = "{each.hand}", ' if each.hand else "")
        + 'closed = "..."}'
        for each in candidates
    )
    start = np.median([each[0] for each in trace.series])
    return (
        f"{cause.format(_gripper(trace, 'low').name)}. Under [[sources]], set grippers = "
        f'[{entries}], with "low" if it is closed at {low:.3g}, or "high" if at {high:.3g}. '
        f"The episodes start at {start:.3g}"
    )


def _episodes_with_grips(trace: Trace, gripper: Gripper, fps: float) -> int:
    closures = (closure(values, gripper, fps) for values in trace.series)
    return sum(bool(closed_spans(each, gripper.rest or 0)) for each in closures)


def _is_dwarfed(trace: Trace, groups: list[list[Trace]]) -> bool:
    others = (t for group in groups for t in group if t.candidate.column == trace.candidate.column)
    return trace.amplitude < _IDLE_SHARE * max(other.amplitude for other in others)


def _is_clearly_used(trace: Trace, fps: float) -> bool:
    """Return whether it opens and closes in earnest, so that a small range is only its unit."""
    settled = [each[min(round(_SETTLE_S * fps), len(each) - 1) :] for each in trace.series]
    used = sum(np.ptp(each) > 0.5 * trace.amplitude for each in settled)
    return bool(used >= min(2, len(settled))) and switches(settled, fps)


def _gripper(trace: Trace, closed: Direction, setting: Gripper | None = None) -> Gripper:
    open_at, closed_at = trace.bounds if closed == "high" else trace.bounds[::-1]
    start = np.median([(each[0] - open_at) / (closed_at - open_at) for each in trace.series])
    ends = np.array([(each[-1] - open_at) / (closed_at - open_at) for each in trace.series])
    is_alike = np.mean(np.abs(ends - np.median(ends)) < 0.25) >= _USUALLY and len(ends) > 1
    found = Gripper(
        column=trace.candidate.column,
        channels=trace.candidate.channels,
        hand=trace.candidate.hand,
        closed=closed,
        open_at=float(f"{open_at:.4g}"),
        closed_at=float(f"{closed_at:.4g}"),
        rest=round(float(start.clip(0, 1)), 1),
        end=round(float(np.median(ends).clip(0, 1)), 1) if is_alike else None,
    )
    overrides = setting.model_dump(exclude_none=True, exclude={"channels"}) if setting else {}
    return found.model_copy(update=overrides)


def _given_candidate(signals: Signals, gripper: Gripper) -> Candidate:
    column = signals.get(gripper.column)
    if column is None or max(gripper.channels) >= column.width:
        known = ", ".join(f"{name} (0 to {each.width - 1})" for name, each in signals.items())
        raise UsageError(f"sources.grippers: there is no {gripper.name}, only {known}.")
    if column.width > 2 and "channels" not in gripper.model_fields_set:
        raise UsageError(
            f"sources.grippers: {gripper.column} has {column.width} channels: say which."
        )
    return Candidate(gripper.column, gripper.channels, gripper.hand)


def _moving_channels(episodes: Sequence[Signals]) -> dict[str, tuple[int, ...]]:
    shares = {
        name: np.mean([np.ptp(episode[name].filled(), axis=0) > 0 for episode in episodes], axis=0)
        for name in episodes[0]
    }
    return {name: tuple(np.flatnonzero(s >= _USUALLY).tolist()) for name, s in shares.items()}


def _title(gripper: Gripper) -> str:
    return f"{gripper.name}, the {gripper.hand} hand," if gripper.hand else gripper.name
