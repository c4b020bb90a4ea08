"""Opening an episode's tracks, first to measure and hash them and later to decode frames."""

from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import polars as pl
from numpy.typing import NDArray

from flora_assets.errors import EpisodeError
from flora_assets.signals.pixels import Thumbnails
from flora_assets.sources.base import format_of
from flora_assets.sources.listing import has_changed, reading
from flora_assets.video.canvas import Moment
from flora_assets.video.clock import micros
from flora_assets.video.container import keep_files_open
from flora_assets.video.corrections import CorrectedReader
from flora_assets.video.frame_plan import FramePlan, Jpegs
from flora_assets.video.recording import Camera, FrameReader, Recording, Track
from flora_assets.video.render import moments, nearest_frames, paint, render, uncached
from flora_assets.video.rgb import as_rgb

DECODERS = pl.thread_pool_size()
"""The number of decoder threads: one per core. Unlike os.cpu_count, it obeys container limits."""


def decoder_threads() -> ThreadPoolExecutor:
    """Return threads for one pass over a batch's episodes."""
    return ThreadPoolExecutor(DECODERS, initializer=keep_files_open)


@contextmanager
def open_track(track: Track) -> Iterator[FrameReader]:
    """Open a track, without checking that it still has the frames that were labeled."""
    source_format = format_of(track)
    source_format.require_extra()
    try:
        with reading(track.uri), source_format.open_camera(track) as reader:
            yield CorrectedReader(reader, track.corrections) if track.corrections else reader
    except EpisodeError as error:
        if error.status == "unreadable" and has_changed(track):  # It may be half copied.
            raise EpisodeError("source_changed", f"{error}; it changed during the run") from error
        raise


def read_recording(episode_id: str, task: str | None, tracks: Sequence[Track]) -> Recording:
    """Hash each track, and decode its first frame to find its size and rotation."""
    cameras, last_frames = list[Camera](), list[int]()
    for track in tracks:
        with open_track(track) as reader:
            if not cameras:
                clock, origin = reader.clock, reader.started_at
            (frame,) = reader.frames([0])
            width, height = round(frame.width * reader.pixel_aspect), frame.height
            rotation = round(frame.rotation / 90) % 4 * 90
            if rotation % 180:
                width, height = height, width
            geometry = width, height, rotation, reader.started_at - origin
            cameras.append(Camera(track.camera, track.role, reader.content, *geometry))
            last_frames.append(cameras[-1].offset_us + reader.clock.last)
    return Recording(
        episode_id, task, clock, tuple(cameras), tuple(tracks), last_frames_us=tuple(last_frames)
    )


def decode(
    recording: Recording, requests: Sequence[Sequence[FramePlan]]
) -> Generator[tuple[int, Jpegs], None, None]:
    """Open the cameras that the requests need, and yield each request's frames. See `render`."""
    wanted = moments(plan for frame_plans in requests for plan in frame_plans)
    with open_cameras(recording, _cameras(uncached(wanted, recording.frame_cache))) as readers:
        yield from render(readers, requests, recording.frame_cache)


def pictures(recording: Recording, wanted: Sequence[Moment]) -> Iterator[tuple[Moment, bytes]]:
    """Open the cameras that these moments need, and yield each one's picture. See `paint`."""
    with open_cameras(recording, _cameras(wanted)) as readers:
        yield from paint(readers, wanted)


def _cameras(wanted: Iterable[Moment]) -> set[Camera]:
    return {panel.camera for canvas in {canvas for canvas, _ in wanted} for panel in canvas.panels}


@contextmanager
def open_cameras(
    recording: Recording, cameras: Collection[Camera]
) -> Iterator[dict[Camera, FrameReader]]:
    """Open a reader for each of these cameras. Raise if its video changed since it was hashed."""
    with ExitStack() as stack:
        readers = {}
        for camera, track in zip(recording.cameras, recording.tracks, strict=True):
            if camera in cameras:
                readers[camera] = stack.enter_context(open_track(track))
                # Otherwise an answer about the new video would be cached under the old one's key.
                if readers[camera].content != camera.content:
                    raise EpisodeError("source_changed", f"{track.uri} changed since it was read")
        yield readers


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
        pixels = list(map(as_rgb, frames))
    at = dict(zip(rising, pixels, strict=True))
    return [np.rot90(at[micros(time)], chosen.rotation // 90) for time in times_s]


def gray_thumbnails(
    recording: Recording,
    plans: Sequence[FramePlan],
    readers: Mapping[Camera, FrameReader] | None = None,
) -> list[Thumbnails]:
    """Return the thumbnails of each of these plans, which must have gray canvases."""
    cache = recording.frame_cache
    ((_, painted),) = render(readers, [plans], cache) if readers else decode(recording, [plans])
    return [
        np.frombuffer(b"".join(own), np.uint8).reshape(-1, plan.canvas.height, plan.canvas.width)
        for plan, own in zip(plans, painted, strict=True)
    ]
