"""Motion: how an episode moved, and the health of its signals and cameras."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict

import numpy as np
import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.errors import EpisodeError
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, Suite, holds
from flora_assets.labels.scan import ScanLabel, ScanOptions
from flora_assets.lake.table import BOOLEAN, INTEGER, REAL, TEXT, Row
from flora_assets.lake.tables import label_table
from flora_assets.signals import motion, pixels
from flora_assets.signals.columns import Signals, content_hash, on_clock, row_count
from flora_assets.signals.grips import find_grips
from flora_assets.sources.signals import last_results, only_signals, read_columns
from flora_assets.video.canvas import gray
from flora_assets.video.clock import SECOND
from flora_assets.video.coverage import cameras_end_us, lost_end_share
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera, Recording

_SAMPLES, _PIXEL_HZ, _MAX_PIXEL_SAMPLES = 16, 2, 2000
_LONG_IDLE_S, _LONG_IDLE_SHARE = 2, 0.25
_CAMERA = pl.Struct({"name": TEXT, "black_share": REAL, "frozen_share": REAL})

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
    },
)


class MotionOptions(ScanOptions):
    """Filled in for each dataset from its signals."""

    moving_channels: dict[str, tuple[int, ...]] = {}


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


class Motion(ScanLabel[MotionOptions]):
    """Measures an episode's movement from its signals, or else from its pixels."""

    name = "motion"
    table = MOTION
    options_type = MotionOptions
    checks = (
        ARM_MOVES,
        Check("signals", "State and action are whole.", _signals_are_sound, is_warning=True),
    )

    def frame_plans(self, recording: Recording) -> list[FramePlan]:
        """Plan a few thumbnails of each camera. Without signals, plan more to measure motion."""
        plans = [_samples(recording, camera) for camera in recording.cameras]
        return plans if recording.signals else [*plans, _close_samples(recording)]

    def compute(self, recording: Recording) -> list[Row]:
        from flora_assets.sources.frames import gray_thumbnails  # `flora sql` does not need FFmpeg.

        clock, row = recording.clock, {"frames": len(recording.clock.times)}
        measures, is_moving = self._from_signals(recording)
        samples, close = _samples(recording, recording.cameras[0]), _close_samples(recording)
        main, *closer = gray_thumbnails(
            recording, [samples, close] if is_moving is None else [samples]
        )
        if is_moving is not None and not is_moving.any() and pixels.changes(main).mean() > 0.5:
            measures |= _problem("bad_signals", "its signals never change, but its video does")
            closer, is_moving = gray_thumbnails(recording, [close]), None
        if is_moving is None:
            edges_s = np.array([*close.times[:-1], clock.duration]) / SECOND
            activity = motion.activity(pixels.changes(closer[0]), edges_s)
            measures |= asdict(activity) | {"measured_from": "pixels", "grips": None}
        cameras = list(self._cameras(recording, samples.times, main, is_moving))
        fingerprint = pixels.fingerprint(main[::2])
        pictures = {
            "cameras": cameras,
            "fingerprint": fingerprint,
            "sketch": pixels.sketch(fingerprint),
        }
        whole = row | measures | pictures
        return [whole | {"findings": list(_findings(whole, clock.duration / SECOND))}]

    def _from_signals(self, recording: Recording) -> tuple[Row, motion.Flags | None]:
        """Return the measures, and for each frame whether the arm moves. None without signals."""
        row: Row = {"lost_end_share": _lost_end_share(recording, {})}
        try:
            columns = read_columns(recording.signals, recording.tracks[0])
            row |= last_results(columns)
            stored = only_signals(columns)
            row |= {"rows": row_count(stored), "signals_revision": content_hash(stored)}
            row["lost_end_share"] = _lost_end_share(recording, stored)
            signals = on_clock(stored, recording.clock)
            row["nan_share"] = motion.nan_share(signals)
            measures, is_moving = self._measure(signals, recording)
        except EpisodeError as error:
            return row | (_problem(error.status, str(error)) if recording.signals else {}), None
        return row | measures, is_moving

    def _measure(self, signals: Signals, recording: Recording) -> tuple[Row, motion.Flags]:
        clock, grippers = recording.clock, self.options.grippers
        if len(clock.times) < 3:
            raise EpisodeError("no_signals", "it is too short for its signals to show any motion")
        grips = find_grips(signals, grippers, clock)
        positions = motion.arm_positions(signals, grippers)
        arm_moves = motion.is_moving(positions, clock.fps)
        is_active = np.any(
            [arm_moves, *motion.grippers_moving(signals, grippers, clock.fps)], axis=0
        )
        dead = motion.dead_channels(signals, self.options.moving_channels, grippers)
        edges_s = np.append(clock.times, clock.duration) / SECOND
        return asdict(motion.activity(is_active, edges_s)) | {
            "measured_from": "signals",
            "jerk": motion.jerk(positions, clock.fps),
            "grips": len(grips) if grippers else None,
            "dead_channels": ", ".join(dead) if dead and is_active.any() else None,
            "saturated_channels": ", ".join(motion.saturated_channels(signals, grippers, clock.fps))
            or None,
        }, arm_moves if arm_moves.any() else is_active

    def _cameras(
        self,
        recording: Recording,
        times: tuple[int, ...],
        main: pixels.Thumbnails,
        is_moving: motion.Flags | None,
    ) -> Iterator[Row]:
        from flora_assets.sources.frames import gray_thumbnails

        frames = recording.clock.nearest(times)
        # In a very short episode, several times share a frame.
        distinct = np.flatnonzero(np.diff(frames, prepend=-1))
        robot_moves = None
        if is_moving is not None:
            steps = zip(np.take(frames, distinct), np.take(frames, distinct[1:]), strict=False)
            robot_moves = np.array([is_moving[a:b].mean() > 0.5 for a, b in steps], bool)
        for index, camera in enumerate(recording.cameras):
            plan = _samples(recording, camera)
            thumbnails = gray_thumbnails(recording, [plan])[0] if index else main
            is_repeat = pixels.repeats(thumbnails[distinct])
            # A wrist camera is still while only the other arm moves.
            moves = None if index and camera.role.endswith("_wrist") else robot_moves
            frozen = pixels.frozen_share(is_repeat, moves) if len(distinct) > 3 else 0.0
            if index and camera.role.endswith("_wrist") and robot_moves is not None:
                frozen = frozen if is_repeat.all() and robot_moves.any() else 0.0
            yield {
                "name": camera.name,
                "black_share": pixels.black_share(thumbnails),
                "frozen_share": frozen,
            }


def _samples(recording: Recording, camera: Camera) -> FramePlan:
    """Plan a few thumbnails, spread over the episode."""
    return _thumbnails(camera, (np.arange(_SAMPLES) + 0.5) * recording.clock.duration / _SAMPLES)


def _close_samples(recording: Recording) -> FramePlan:
    """Plan thumbnails of the main camera that are close enough in time to show when it moves."""
    steps = min(_MAX_PIXEL_SAMPLES, round(recording.clock.duration / SECOND * _PIXEL_HZ))
    return _thumbnails(recording.cameras[0], np.linspace(0, recording.clock.last, steps + 2))


def _thumbnails(camera: Camera, times: Iterable[float]) -> FramePlan:
    whole = tuple(map(int, times))
    return FramePlan(gray(camera, *pixels.THUMBNAIL_SIZE), whole, whole)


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


def _problem(status: str, error: str) -> Row:
    return {"status": status, "error": error}


def _findings(row: Row, duration_s: float) -> Iterator[str]:
    if lost := row["lost_end_share"]:
        yield f"{row['cameras'][0]['name']} stops early, and misses the last {lost:.0%} of it"
    for camera in row["cameras"]:
        for fault in ("black", "frozen"):
            if share := camera[f"{fault}_share"]:
                yield f"{camera['name']} is {fault} for {share:.0%} of it"
                break
    if row.get("status") == "bad_signals":
        yield row["error"]
    elif row.get("rows") not in (None, row["frames"]):
        yield f"it has {row['rows']:,} rows of signals for {row['frames']:,} frames"
    if row.get("nan_share"):
        yield f"values are missing in {row['nan_share']:.1%} of its rows"
    for fault in ("dead", "saturated"):
        if channels := row.get(f"{fault}_channels"):
            yield f"{fault}: {channels if len(channels) < 120 else channels[:120] + '...'}"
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
