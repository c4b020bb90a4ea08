"""The scan's look at each camera: a few thumbnails, and the frames that may be faulty."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from flora_assets.lake.table import Row
from flora_assets.signals import gaps, pixels
from flora_assets.signals.gaps import Gap
from flora_assets.signals.motion import Flags
from flora_assets.video.canvas import gray
from flora_assets.video.clock import SECOND, Integers
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera, FrameReader, Recording

SAMPLES, LOOKS = 16, [4, 12]
"""How many thumbnails each camera gets, and which of them show what it is pointed at."""
_PIXEL_HZ, _MAX_PIXEL_SAMPLES = 2, 2000
_FIRST_FRAMES = 4
_WHOLE_VIDEO_PIXELS = 4_000_000
"""A video as small as this costs next to nothing to decode whole."""


@dataclass(frozen=True)
class CameraView:
    """What the scan saw of one camera."""

    camera: Camera
    samples: pixels.Thumbnails
    close_samples: pixels.Thumbnails | None
    """Of the main camera of an episode without signals."""
    gaps: list[Gap]

    @classmethod
    def of(cls, recording: Recording, camera: Camera) -> Self:
        """Decode its samples, its first frames, and any that its packets make suspect."""
        # `flora sql` does not need FFmpeg.
        from flora_assets.sources.frames import gray_thumbnails, open_cameras

        with open_cameras(recording, [camera]) as readers:
            times = readers[camera].clock.times + camera.offset_us
            frames = _frames_to_check(readers[camera], camera)
            plans = [thumbnails(camera, times[frames]), *sample_plans(recording, camera)]
            checked, sampled, *close = gray_thumbnails(recording, plans, readers)
        found = list(_faulty_frames(camera, dict(zip(frames, checked, strict=True)), times))
        # A row for each frame pairs the cameras by their frames' numbers, whatever their times.
        if camera != recording.cameras[0] and abs(len(times) - len(recording.clock.times)) > 2:
            found += gaps.lost_frames(camera.name, times / SECOND, recording.clock)
        return cls(camera, sampled, close[0] if close else None, found)

    def health(self, recording: Recording, is_moving: Flags | None) -> Row:
        """Return its black and frozen shares. `is_moving` says for each frame if the arm moves."""
        frames = recording.clock.nearest(samples(recording, self.camera).times)
        # In a very short episode, several times share a frame.
        distinct = np.flatnonzero(np.diff(frames, prepend=-1))
        robot_moves = None
        if is_moving is not None:
            steps = zip(np.take(frames, distinct), np.take(frames, distinct[1:]), strict=False)
            robot_moves = np.array([is_moving[a:b].mean() > 0.5 for a, b in steps], bool)
        is_repeat = pixels.repeats(self.samples[distinct])
        # A wrist camera is still while only the other arm moves.
        is_on_one_arm = self.camera != recording.cameras[0] and self.camera.role.endswith("_wrist")
        moves = None if is_on_one_arm else robot_moves
        frozen = pixels.frozen_share(is_repeat, moves) if len(distinct) > 3 else 0.0
        if is_on_one_arm and robot_moves is not None:
            frozen = frozen if is_repeat.all() and robot_moves.any() else 0.0
        black = pixels.black_share(self.samples)
        return {"name": self.camera.name, "black_share": black, "frozen_share": frozen}


def sample_plans(recording: Recording, camera: Camera) -> list[FramePlan]:
    """Plan a camera's samples. Without signals, the main camera needs more to measure motion."""
    shows_motion = camera == recording.cameras[0] and not recording.signals
    return [samples(recording, camera), *([close_samples(recording)] if shows_motion else [])]


def samples(recording: Recording, camera: Camera) -> FramePlan:
    """Plan a few thumbnails, spread over the episode."""
    return thumbnails(camera, (np.arange(SAMPLES) + 0.5) * recording.clock.duration / SAMPLES)


def close_samples(recording: Recording) -> FramePlan:
    """Plan thumbnails of the main camera that are close enough in time to show when it moves."""
    steps = min(_MAX_PIXEL_SAMPLES, round(recording.clock.duration / SECOND * _PIXEL_HZ))
    return thumbnails(recording.cameras[0], np.linspace(0, recording.clock.last, steps + 2))


def thumbnails(camera: Camera, times: Iterable[float]) -> FramePlan:
    """Plan a camera's thumbnails at these times."""
    whole = tuple(map(int, times))
    return FramePlan(gray(camera, *pixels.THUMBNAIL_SIZE), whole, whole)


def _frames_to_check(reader: FrameReader, camera: Camera) -> list[int]:
    count = len(reader.clock.times)
    if count * camera.width * camera.height <= _WHOLE_VIDEO_PIXELS:
        return list(range(count))
    sizes = getattr(getattr(reader, "uncorrected", reader), "packet_sizes", [])
    # A torn frame makes its own packet large, or the next if it is a keyframe.
    near = {place + step for place in pixels.oversized(sizes) for step in range(-2, 2)}
    return sorted(place for place in {*range(_FIRST_FRAMES), *near} if 0 <= place < count)


def _faulty_frames(
    camera: Camera, frames: dict[int, pixels.Thumbnails], times: Integers
) -> Iterator[Gap]:
    times_s, first = times / SECOND, [frames[n] for n in range(_FIRST_FRAMES) if n in frames]
    if stale := pixels.stale_frames(first):
        count, jump, usual = stale
        yield Gap(
            float(times_s[0]),
            float(times_s[count]),
            f"{camera.name} opens with a stale frame: {jump:.0%} of the picture then changes, "
            f"and {usual:.0%} after that",
        )
    for place, frame in frames.items():
        around = frames.get(place - 1), frames.get(place + 1)
        if around[0] is None or around[1] is None or (stale and place <= stale[0]):
            continue
        if share := pixels.torn_share(around[0], frame, around[1]):
            start_s, end_s = times_s[place : place + 2].tolist()
            reason = f"{camera.name} has a torn frame at {start_s:.1f} s, in {share:.0%} of it"
            yield Gap(start_s, end_s, reason)
