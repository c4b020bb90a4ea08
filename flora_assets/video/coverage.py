"""Finding the times for which an episode's main camera has no frames."""

from collections.abc import Iterator

import numpy as np

from flora_assets.video.clock import SECOND, Clock
from flora_assets.video.recording import Recording

_MIN_GAP, _MIN_GAP_FRAMES = SECOND, 5


def main_camera_gaps(recording: Recording) -> Iterator[str]:
    """Say where the main camera starts after another one, pauses, or stops before another one."""
    clock = recording.clock
    steps = np.diff(clock.times)
    limit = _longest_harmless_gap(clock)
    first = min(recording.cameras, key=lambda camera: camera.offset_us)
    if (late := -first.offset_us) > limit:
        yield f"starts {late / SECOND:.1f} s after {first.name}, and that time is left out"
    if len(gaps := steps[steps > limit]):
        start_s = clock.times[steps.argmax()] / SECOND
        yield (
            f"has no frames for {gaps.sum() / SECOND:.1f} of its {clock.duration / SECOND:.1f} s, "
            f"the longest gap being from {start_s:.1f} to {start_s + gaps.max() / SECOND:.1f} s"
        )
    if (early := max(recording.last_frames_us, default=0) - clock.last) > limit:
        last = recording.cameras[int(np.argmax(recording.last_frames_us))]
        yield f"stops {early / SECOND:.1f} s before {last.name}, and that time is left out"


def lost_end_share(clock: Clock, end_us: float) -> float:
    """Return the share of an episode, which goes on until `end_us`, that its main camera misses."""
    lost = end_us - clock.last
    return round(lost / (clock.duration + lost), 3) if lost > _longest_harmless_gap(clock) else 0.0


def cameras_end_us(recording: Recording) -> int:
    """Return when the last camera stops. A later start is not counted, as its clock may be off."""
    pairs = zip(recording.cameras, recording.last_frames_us, strict=False)
    return max((last - max(0, camera.offset_us) for camera, last in pairs), default=0)


def _longest_harmless_gap(clock: Clock) -> float:
    steps = np.diff(clock.times)
    return max(_MIN_GAP, _MIN_GAP_FRAMES * float(np.median(steps)) if len(steps) > 1 else 0)
