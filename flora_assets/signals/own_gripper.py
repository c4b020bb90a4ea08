"""A dataset's gripper as one episode has it, which may be in other units or the other way round."""

import numpy as np

from flora_assets.config.gripper import Gripper
from flora_assets.errors import EpisodeError
from flora_assets.signals.candidates import switches
from flora_assets.signals.closure import closed_spans, closure, position
from flora_assets.signals.columns import Floats, Signals, is_action, without_glitches
from flora_assets.signals.direction import direction_by_gap
from flora_assets.signals.traits import measurements

_FACTORS = [each**power for each in (180 / np.pi, 100, 255, 1000) for power in (1, -1)]
_NEAR = 0.25
"""As a share of the way from open to closed."""


def own_gripper(signals: Signals, usual: Gripper, fps: float) -> Gripper:
    """Return the gripper with this episode's levels. Raise if its values cannot be believed."""
    values = without_glitches(position(signals, usual)[:, None], fps)[:, 0]
    pair = _command_and_measurement(signals, usual)
    if pair and is_action(usual.column) and not values.any() and _is_used(pair[1], usual, fps):
        raise EpisodeError("bad_signals", f"the command {usual.name} is all zeros, but it moves")
    gripper = _rescaled(values, usual, fps)
    flipped = with_levels(gripper, *_levels(gripper)[::-1])
    closed = closure(values, flipped, fps)
    rest = usual.rest or 0
    # Most episodes start at one end, so only one that starts at the other may be flipped.
    if abs(rest - 0.5) < 0.3 or abs(closed[0] - rest) > _NEAR or not closed_spans(closed, rest):
        return gripper
    if stopped_at := pair and direction_by_gap([pair[0]], [pair[1]], fps):
        return flipped if stopped_at == flipped.direction else gripper
    ends_as_usual = usual.end is not None and abs(closed[-1] - usual.end) < _NEAR
    is_stopped_later = pair and abs(pair[1][-1] - pair[1][0]) > 0.1 * np.ptp(pair[1])
    return flipped if ends_as_usual and not (is_stopped_later and usual.end == rest) else gripper


def describe_difference(own: Gripper, usual: Gripper) -> str | None:
    """Say how an episode's gripper differs from its dataset's, if it does."""
    if own == usual:
        return None
    what = "is in other units" if own.direction == usual.direction else "is the other way round"
    now, before = ("{:.3g} to {:.3g}".format(*_levels(each)) for each in (own, usual))
    return f"the gripper {own.name} {what}: it closes from {now}, usually from {before}"


def _rescaled(values: Floats, gripper: Gripper, fps: float) -> Gripper:
    levels, own = _levels(gripper), np.array([values.min(), values.max()])
    size, low, high = np.ptp(levels), min(levels), max(levels)
    is_apart = own[0] > high - 0.1 * size or own[1] < low + 0.1 * size
    if (0.1 < np.ptp(own) / size < 10 and not is_apart) or not switches([values], fps):
        return gripper
    errors = [np.abs(own / factor - [low, high]).max() / size for factor in _FACTORS]
    if min(errors) < 2 * _NEAR:
        return with_levels(gripper, *levels * _FACTORS[int(np.argmin(errors))])
    if is_apart and 0.6 < np.ptp(own) / size < 1.6:  # Such as 100 less its usual value.
        return with_levels(gripper, *own[:: 1 if gripper.direction == "high" else -1])
    return gripper


def _command_and_measurement(signals: Signals, gripper: Gripper) -> tuple[Floats, Floats] | None:
    for names in measurements(signals).items():
        if gripper.column in names:
            command, measured = (gripper.model_copy(update={"column": name}) for name in names)
            return position(signals, command), position(signals, measured)
    return None


def _is_used(measured: Floats, gripper: Gripper, fps: float) -> bool:
    return bool(np.ptp(measured) > 0.3 * np.ptp(_levels(gripper))) and switches([measured], fps)


def _levels(gripper: Gripper) -> Floats:
    return np.array([gripper.open_at, gripper.closed_at], float)


def with_levels(gripper: Gripper, open_at: float, closed_at: float) -> Gripper:
    """Return a gripper with these levels, and the direction that goes with them."""
    levels = {"open_at": float(open_at), "closed_at": float(closed_at)}
    return gripper.model_copy(update=levels | {"closed": "low" if closed_at < open_at else "high"})
