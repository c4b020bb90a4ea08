"""Opening an episode's tracks: once to learn what they hold, and again for their frames."""

from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flora_assets.errors import EpisodeError
from flora_assets.sources.base import format_of
from flora_assets.sources.listing import reading
from flora_assets.video.clock import micros
from flora_assets.video.frame_plan import FramePlan, Jpegs
from flora_assets.video.health import black_and_frozen_shares
from flora_assets.video.recording import Camera, FrameReader, Recording, Track
from flora_assets.video.render import nearest_frames, render

DECODERS = pl.thread_pool_size()
"""One a core. Unlike os.cpu_count, this heeds a container's limit."""


@contextmanager
def _open(track: Track) -> Iterator[FrameReader]:
    source_format = format_of(track)
    source_format.require_extra()
    with reading(track.uri), source_format.open_camera(track) as footage:
        yield footage


def read_recording(episode_id: str, task: str | None, tracks: Sequence[Track]) -> Recording:
    """Hash every track, and decode a few frames to see what it shows, and how."""
    cameras: list[Camera] = []
    for track in tracks:
        with _open(track) as footage:
            if not cameras:
                clock, origin = footage.clock, footage.started_at
            (frame,) = footage.frames([0])
            width, height = round(frame.width * footage.pixel_aspect), frame.height
            rotation = round(frame.rotation / 90) % 4 * 90
            if rotation % 180:
                width, height = height, width
            shown = width, height, rotation, footage.started_at - origin
            health = black_and_frozen_shares(footage)
            cameras.append(Camera(track.camera, track.role, footage.content, *shown, *health))
    return Recording(episode_id, task, clock, tuple(cameras), tuple(tracks))


def decode(
    recording: Recording, requests: Sequence[Sequence[FramePlan]]
) -> Generator[tuple[int, Jpegs], None, None]:
    """Each request's frames; see `render`."""
    shown = {p.camera for clips in requests for clip in clips for p in clip.canvas.panels}
    with open_cameras(recording, shown) as footage:
        yield from render(footage, requests)


@contextmanager
def open_cameras(
    recording: Recording, cameras: Collection[Camera]
) -> Iterator[dict[Camera, FrameReader]]:
    with ExitStack() as stack:
        footage = {}
        for camera, track in zip(recording.cameras, recording.tracks, strict=True):
            if camera in cameras:
                footage[camera] = stack.enter_context(_open(track))
                # Otherwise an answer about new pixels would be stored under the old ones' key.
                if footage[camera].content != camera.content:
                    raise EpisodeError("source_changed", f"{track.uri} changed since it was read")
        yield footage


def read_frames(
    recording: Recording, times_s: Sequence[float], camera: int = 0
) -> list[NDArray[np.uint8]]:
    """Return the frame nearest to each of these times, as an upright RGB array.

    `camera` is a position in `recording.cameras`, where the main camera is first.
    """
    chosen, rising = recording.cameras[camera], sorted(set(map(micros, times_s)))
    if not rising:
        return []
    with open_cameras(recording, [chosen]) as readers:
        frames = nearest_frames(readers[chosen], chosen, rising)
        pixels = [np.asarray(frame.to_ndarray(format="rgb24"), np.uint8) for frame in frames]
    at = dict(zip(rising, pixels, strict=True))
    return [np.rot90(at[micros(time)], chosen.rotation // 90) for time in times_s]
