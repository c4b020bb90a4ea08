"""The `grips` strategy for segments: actions cut where each gripper closes and opens."""

from collections.abc import Iterator, Sequence

from flora_assets.core.identity import digest
from flora_assets.errors import EpisodeError
from flora_assets.inference.question import Failure
from flora_assets.labels.base import ComputedLabel, failed
from flora_assets.labels.segment_schema import SEGMENTS, SegmentOptions
from flora_assets.lake.table import Row
from flora_assets.signals import motion
from flora_assets.signals.columns import runs
from flora_assets.signals.gaps import edges_of
from flora_assets.signals.grips import Grip, find_grips
from flora_assets.sources.signals import signals_of
from flora_assets.video.clock import SECOND, micros
from flora_assets.video.recording import Recording

_SETTLE_S = 0.3
"""How long an action goes on after its gripper is halfway closed, or halfway open."""
_LONGEST_APPROACH_S, _SHORTEST_APPROACH_S, _WAIT_S = 8, 0.5, 1.5


class GripSegments(ComputedLabel[SegmentOptions]):
    """Makes two actions of each grip: approach and grasp, then carry and release."""

    name = "segments"
    table = SEGMENTS
    options_type = SegmentOptions
    per = "interval"
    reads_signals = True
    code_version = 2

    def compute(self, recording: Recording) -> list[Row]:
        clock, grippers = recording.clock, self.options.grippers
        signals = signals_of(recording)
        if not grippers:
            raise EpisodeError("no_signals", "no gripper was found: `flora scan` says why")
        grips, rows = find_grips(signals, grippers, clock), []
        for gripper in grippers:
            positions = motion.arm_positions(signals, grippers, gripper.hand)
            waits = runs(~motion.is_moving(positions, clock.fps))
            edges_s = edges_of(clock)
            starts_s = [edges_s[b] for a, b in waits if not a or edges_s[b] - edges_s[a] >= _WAIT_S]
            own = [grip for grip in grips if grip.gripper == gripper.name]
            rows += [
                row | {"segment_id": _id(recording, row, gripper.name), "hand": gripper.hand}
                for row in _actions(own, starts_s, clock.duration / SECOND)
            ]
        shared = {"unresolved_seam": False}
        return sorted((row | shared for row in rows), key=lambda row: row["start_s"])

    def failure_rows(self, recording: Recording, failure: Failure) -> list[Row]:
        duration_s = recording.clock.duration / SECOND
        return [failed(failure, unknown_start_s=0.0, unknown_end_s=duration_s)]


def _actions(grips: Sequence[Grip], starts_s: Sequence[float], duration_s: float) -> Iterator[Row]:
    """`starts_s` are the times at which the arm sets off after waiting."""
    free_from = 0.0
    for grip in grips:
        name = f"{grip.hand} gripper" if grip.hand else "gripper"
        grasped = 0.0 if grip.open_start else min(grip.start_s + _SETTLE_S, duration_s)
        if not grip.open_start:
            set_off = [time for time in starts_s if time < grip.start_s - _SHORTEST_APPROACH_S]
            start = max(free_from, grip.start_s - _LONGEST_APPROACH_S, *set_off)
            yield _action(start, grasped, f"Bring the {name} into position and close it.", "close")
        free_from = min(grip.end_s + _SETTLE_S, duration_s)
        if grasped < free_from:
            text = f"Keep the {name} closed" + ("." if grip.open_end else ", then open it.")
            carry = _action(grasped, free_from, text, "keep_closed" if grip.open_end else "open")
            yield carry | {"open_start": grip.open_start, "open_end": grip.open_end}


def _action(start_s: float, end_s: float, description: str, event: str) -> Row:
    times = {"start_s": round(float(start_s), 6), "end_s": round(end_s, 6)}
    flags = {"open_start": False, "open_end": False}
    return times | flags | {"description": description, "event": f"gripper_{event}"}


def _id(recording: Recording, row: Row, gripper: str) -> str:
    return digest(
        recording.revision, [micros(row["start_s"]), micros(row["end_s"])], gripper, length=20
    )
