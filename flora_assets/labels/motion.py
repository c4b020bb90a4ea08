"""Motion: how an episode moved, and the health of its signals and cameras."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field, replace
from textwrap import shorten

import numpy as np
import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.config.gripper import Gripper
from flora_assets.core.text import count
from flora_assets.errors import EpisodeError
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, Suite, holds
from flora_assets.labels.motion_cameras import LOOKS, CameraView, close_samples, sample_plans
from flora_assets.labels.scan import ScanLabel, ScanOptions
from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import label_table
from flora_assets.signals import gaps, motion, pixels
from flora_assets.signals.columns import (
    TIMESTAMP,
    Floats,
    Signals,
    content_hash,
    is_action,
    is_takeover,
    on_clock,
    row_count,
    runs,
)
from flora_assets.signals.gaps import Gap
from flora_assets.signals.glitches import without_glitches
from flora_assets.signals.grips import find_grips
from flora_assets.signals.own_gripper import describe_difference, own_gripper
from flora_assets.signals.traits import Traits, zero_commands
from flora_assets.sources.signals import last_results, only_signals, read_columns
from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.coverage import cameras_end_us, lost_end_share
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

_LONG_IDLE_S, _LONG_IDLE_SHARE = 2, 0.25
_CAMERA = pl.Struct({"name": TEXT, "black_share": REAL, "frozen_share": REAL})
_SPAN = pl.Struct({"start_s": REAL, "end_s": REAL})
_GAP = pl.Struct({"start_s": REAL, "end_s": REAL, "reason": TEXT})
_GRIPPER = pl.Struct({"name": TEXT, "open_at": REAL, "closed_at": REAL})
_UNUSABLE_CAMERA, _MAX_LISTED_GAPS = 0.5, 3

MOTION = label_table(
    "motion",
    "An episode's movement, and the health of its signals and cameras.",
    {
        "active_start_s": (REAL, "When it first moves. Null if it never does."),
        "active_end_s": (REAL, "When it last moves."),
        "longest_pause_s": (REAL, "The longest time without movement between those two."),
        "idle_share": (REAL, "The share of the episode without movement."),
        "jerk": (REAL, "RMS jerk over RMS speed, in 1/s². Higher is rougher. Needs signals."),
        "measured_from": (TEXT, "`signals`, or `pixels` if the episode has no usable ones."),
        "grips": (INTEGER, "How many grips it has. Null if that is unknown."),
        "dead_channels": (TEXT, "Channels that should move, and never change."),
        "saturated_channels": (TEXT, "Channels that run into a limit, and stay there."),
        "nan_share": (REAL, "The share of rows with a missing or infinite value."),
        "rows": (INTEGER, "The number of rows of signals."),
        "frames": (INTEGER, "The main camera's number of frames."),
        "cameras": (pl.List(_CAMERA), "Each camera's black and frozen share, the main one first."),
        "last_success": (BOOLEAN, "The source's own `next.success` or `success` in its last row."),
        "last_reward": (REAL, "The source's own `next.reward` or `reward` in its last row."),
        "findings": (pl.List(TEXT), "What is wrong or odd, in words."),
        "signals_revision": (TEXT, "A hash of the signals' values."),
        "fingerprint": (pl.Binary(), "Eight gray thumbnails of 16x12, for finding copies."),
        "sketch": (pl.List(REAL), "A short projection of the fingerprint, for searching."),
        "lost_end_share": (REAL, "The share of the episode after its main camera has stopped."),
        "dropped_frames": (INTEGER, "How many frames its main camera lost while recording."),
        "gaps": (pl.List(_GAP), "What a training set leaves out. One without length is a cut."),
        "faults": (pl.List(TEXT), "The findings for which `flora clean` leaves it out."),
        "pauses": (pl.List(_SPAN), "When the robot stood still in the middle. Needs signals."),
        "takeovers": (
            pl.List(_SPAN),
            "When a person had taken over. Null if that is not recorded.",
        ),
        "grippers": (pl.List(_GRIPPER), "Each gripper's levels in this episode."),
    },
)


class MotionOptions(ScanOptions):
    """Filled in for each dataset from its signals."""

    moving_channels: dict[str, tuple[int, ...]] = {}
    usual: Traits = Traits()


def _arm_moves(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    rows = labels.stored_rows("motion").filter(measured_from="signals")
    if rows.is_empty():
        return "the batch has no signals"
    rows = rows.with_columns(moves=pl.col("active_start_s").is_not_null())
    return Suite(rows, [holds("moves", "the arm never moves")])


def _signals_are_sound(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    is_bad = pl.col("status") == "bad_signals"
    rows = labels.stored_rows("motion").filter(is_bad | (pl.col("measured_from") == "signals"))
    if rows.is_empty():
        return "the batch has no signals"
    rows = rows.with_columns(
        is_usable=~is_bad,
        has_no_gaps=pl.col("nan_share").fill_null(0) == 0,
        is_alive=pl.col("dead_channels").is_null(),
    )
    faults = {
        "is_usable": "the signals cannot be used",
        "has_no_gaps": "values are missing",
        "is_alive": "a channel is dead",
    }
    return Suite(rows, [holds(column, fault) for column, fault in faults.items()])


ARM_MOVES = Check("arm_moves", "The robot moves at all.", _arm_moves)


@dataclass
class _Measured:
    """What an episode's signals showed, as far as they could be used."""

    row: Row
    signals: Signals = field(default_factory=dict)
    stated_s: Floats | None = None
    """When its rows say that they were recorded."""
    is_moving: motion.Flags | None = None
    """For each frame, whether the arm moves."""
    gaps: list[Gap] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Motion(ScanLabel[MotionOptions]):
    """Measures an episode's movement from its signals, or else from its pixels."""

    name = "motion"
    table = MOTION
    options_type = MotionOptions
    code_version = 2
    checks = (
        ARM_MOVES,
        Check("signals", "State and action are whole.", _signals_are_sound, is_warning=True),
    )

    def frame_plans(self, recording: Recording) -> list[FramePlan]:
        """Plan the thumbnails that can be decoded along with a model's frames."""
        return [plan for camera in recording.cameras for plan in sample_plans(recording, camera)]

    def compute(self, recording: Recording) -> list[Row]:
        from flora_assets.sources.frames import gray_thumbnails  # `flora sql` does not need FFmpeg.

        clock, found = recording.clock, self._from_signals(recording)
        views = [CameraView.of(recording, camera) for camera in recording.cameras]
        row, is_moving, main = found.row, found.is_moving, views[0].samples
        if is_moving is not None and not is_moving.any() and pixels.changes(main).mean() > 0.5:
            row |= _problem("bad_signals", "its signals never change, but its video does")
            is_moving = None
        if is_moving is None:
            close, closer = close_samples(recording), views[0].close_samples
            if closer is None:  # It has signals, but they cannot be used.
                (closer,) = gray_thumbnails(recording, [close])
            edges_s = np.array([*close.times[:-1], clock.duration]) / SECOND
            activity = motion.activity(pixels.changes(closer), edges_s)
            row |= asdict(activity) | {"measured_from": "pixels", "grips": None}
        times_s = gaps.recorded_times(found.stated_s, clock)
        lost = [*found.gaps, *gaps.lost_time(times_s, clock), *(g for v in views for g in v.gaps)]
        looks = {view.camera.name: view.samples[LOOKS] for view in views}
        traits = Traits.of(found.signals, clock.fps, looks)
        is_bad = row.get("status") == "bad_signals"
        differences = [] if is_bad else traits.differences(self.options.usual, found.signals)
        row |= {
            "frames": len(clock.times),
            "cameras": [view.health(recording, is_moving) for view in views],
            "fingerprint": (fingerprint := pixels.fingerprint(main[::2])),
            "sketch": pixels.sketch(fingerprint),
            "dropped_frames": gaps.dropped_frames(times_s),
            "gaps": [asdict(gap) for gap in sorted(lost, key=lambda gap: gap.start_s)],
        }
        faults = [*_faults(row, self.options.usual), *differences, *found.faults]
        findings = dict.fromkeys([*_findings(row, clock.duration / SECOND), *faults, *found.notes])
        return [row | {"faults": faults, "findings": list(findings)}]

    def _from_signals(self, recording: Recording) -> _Measured:
        found = _Measured({"lost_end_share": _lost_end_share(recording, {})})
        row = found.row
        try:
            columns = read_columns(recording.signals, recording.tracks[0])
            row |= last_results(columns)
            for name in filter(is_takeover, columns):
                is_taken = columns[name].values[: len(recording.clock.times), 0] > 0.5
                row["takeovers"] = _spans(runs(is_taken), recording.clock)
            found.stated_s = columns[TIMESTAMP].values[:, 0] if TIMESTAMP in columns else None
            stored = only_signals(columns)
            row |= {"rows": row_count(stored), "signals_revision": content_hash(stored)}
            row["lost_end_share"] = _lost_end_share(recording, stored)
            found.signals = on_clock(stored, recording.clock)
            row["nan_share"] = motion.nan_share(found.signals, is_timed=row["rows"] is None)
            self._measure(found, recording.clock)
        except EpisodeError as error:
            row |= _problem(error.status, str(error)) if recording.signals else {}
        return found

    def _measure(self, found: _Measured, clock: Clock) -> None:
        signals, fps, edges_s = found.signals, clock.fps, gaps.edges_of(clock)
        if len(clock.times) < 3:
            raise EpisodeError("no_signals", "it is too short for its signals to show any motion")
        found.gaps += gaps.missing_values(signals, clock)
        found.faults += zero_commands(signals, self.options.usual)
        signals, glitches = without_glitches(signals, clock)
        found.signals, found.gaps = signals, [*found.gaps, *glitches]
        grippers, grips = self._grips(found, clock)
        positions = motion.arm_positions(signals, self.options.grippers)
        if stale := gaps.stale_rows(positions, fps):
            jump = np.abs(positions[stale] - positions[stale - 1]).max()
            reason = f"its state jumps by {jump:.0%} of its range after {count(stale, 'row')}"
            found.gaps.append(Gap(0, float(edges_s[stale]), reason))
            kept = np.arange(len(positions)).clip(stale)
            signals = {name: replace(c, values=c.values[kept]) for name, c in signals.items()}
            positions = motion.arm_positions(signals, self.options.grippers)
        arm_moves = motion.is_moving(positions, fps)
        is_stopped = motion.is_stopped(signals, self.options.grippers, positions, fps)
        works = ~(motion.is_waiting(signals, arm_moves) | is_stopped)
        is_active = np.any([works, *motion.grippers_moving(signals, grippers, fps)], axis=0)
        dead = motion.dead_channels(signals, self.options.moving_channels, self.options.grippers)
        saturated = motion.saturated_channels(signals, self.options.grippers, fps)
        # A policy learns to ignore a channel that is dead in every episode.
        state = {name: column for name, column in signals.items() if not is_action(name)}
        if is_active.any() and motion.dead_channels(state, self.options.moving_channels, grippers):
            found.faults.append(f"dead: {shorten(', '.join(dead), 120)}")
        found.is_moving = arm_moves if arm_moves.any() else is_active
        found.row |= asdict(motion.activity(is_active, edges_s)) | {
            "measured_from": "signals",
            "jerk": motion.jerk(positions, fps),
            "grips": grips,
            "pauses": _spans(
                motion.pauses(positions, arm_moves | is_stopped, is_active, fps), clock
            ),
            "grippers": [{key: getattr(g, key) for key in _GRIPPER.to_schema()} for g in grippers],
            "dead_channels": ", ".join(dead) if dead and is_active.any() else None,
            "saturated_channels": ", ".join(saturated) or None,
        }

    def _grips(self, found: _Measured, clock: Clock) -> tuple[list[Gripper], int | None]:
        """Return the grippers as this episode has them, and its number of grips if known."""
        usual, own = self.options.grippers, list[Gripper]()
        try:
            own = [own_gripper(found.signals, each, clock.fps) for each in usual]
            found.faults += filter(None, map(describe_difference, own, usual))
            return own, len(find_grips(found.signals, usual, clock)) if usual else None
        except EpisodeError as error:
            found.notes.append(f"its grips are unknown, since {error}")
            return own, None


def _lost_end_share(recording: Recording, signals: Signals) -> float:
    """Return the share of the episode that comes after the main camera's last frame.

    An episode with a row for each frame ends with its rows. Any other ends when its joints stop
    moving or its last camera stops.
    """
    clock, main = recording.clock, recording.tracks[0]
    declared_s = [main.declared_s] if recording.signals and main.declared_s and not main.fps else []
    if rows := row_count(signals):
        # A video file with fewer frames than rows may only be at a lower rate.
        end_s = min([rows / clock.fps, *declared_s]) - 1 / clock.fps
    else:
        ends_s = [cameras_end_us(recording) / SECOND, *(s - 1 / clock.fps for s in declared_s)]
        end_s = max([*ends_s, *map(motion.last_movement_s, signals.values())])
    return lost_end_share(clock, end_s * SECOND)


def _spans(rows: Iterable[tuple[int, int]], clock: Clock) -> list[Row]:
    edges_s = gaps.edges_of(clock).tolist()
    return [{"start_s": edges_s[first], "end_s": edges_s[after]} for first, after in rows]


def _problem(status: str, error: str) -> Row:
    return {"status": status, "error": error}


def _faults(row: Row, usual: Traits) -> Iterator[str]:
    """A camera that is black in most episodes only fills a place, and a policy can ignore it."""
    cameras = [c for c in row["cameras"] if max(usual.looks.get(c["name"], [255])) > pixels.BLACK]
    yield from _camera_findings(cameras, _UNUSABLE_CAMERA)
    if row.get("status") == "bad_signals":
        yield row["error"]


def _camera_findings(cameras: list[Row], smallest_share: float) -> Iterator[str]:
    for camera in cameras:
        for fault in ("black", "frozen"):
            if (share := camera[f"{fault}_share"]) > smallest_share:
                yield f"{camera['name']} is {fault} for {share:.0%} of it"
                break


def _findings(row: Row, duration_s: float) -> Iterator[str]:
    if lost := row["lost_end_share"]:
        yield f"{row['cameras'][0]['name']} stops early, and misses the last {lost:.0%} of it"
    yield from _camera_findings(row["cameras"], 0)
    if row.get("status") != "bad_signals" and row.get("rows") not in (None, row["frames"]):
        yield f"it has {row['rows']:,} rows of signals for {row['frames']:,} frames"
    if row.get("nan_share"):
        yield f"values are missing in {row['nan_share']:.1%} of its rows"
    reasons = [gap["reason"] for gap in row["gaps"] if gap["reason"]]
    yield from reasons[:_MAX_LISTED_GAPS]
    if more := len(reasons[_MAX_LISTED_GAPS:]):
        yield f"{count(more, 'more gap')} in its frames or values"
    for fault in ("dead", "saturated"):
        if channels := row.get(f"{fault}_channels"):
            yield f"{fault}: {shorten(channels, 120)}"
    if row["active_start_s"] is None:
        yield "the arm never moves" if row["measured_from"] == "signals" else "nothing moves"
        return
    for seconds, when in (
        (row["active_start_s"], "at the start"),
        (duration_s - row["active_end_s"], "at the end"),
        (row["longest_pause_s"], "in the middle"),
    ):
        if seconds > max(_LONG_IDLE_S, _LONG_IDLE_SHARE * duration_s):
            yield f"idle for {seconds:.1f} s {when}"
