"""The frames that the page shows, decoded as labeling decodes them.

Browsers cannot play most of what Flora reads, nor seek to an exact frame, so they get JPEGs.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import ExitStack

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.lake.store import Lake
from flora_assets.sources.frames import decode, open_cameras
from flora_assets.video.canvas import Canvas, row, thumbnail
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera, FrameReader, Recording
from flora_assets.video.render import render

CHUNK_FRAMES = 30
_VIEW_PIXELS, _STAGE_PIXELS, _THUMBNAIL_WIDTH = 500_000, 800_000, 320
_MAX_CACHED_RECORDINGS, _MAX_OPEN_EPISODES = 500, 4

EpisodeKey = tuple[str, str]
"""An episode and its revision."""


def stage(recording: Recording) -> Canvas:
    """Return a canvas with all cameras side by side, so that they play in sync."""
    return row(recording.cameras, min(_VIEW_PIXELS * len(recording.cameras), _STAGE_PIXELS))


class Media:
    """Decodes frames for the player, and caches recordings and open videos."""

    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._recordings: dict[EpisodeKey, Recording] = {}
        self._listed: Collection[str] = ()
        self._open: OrderedDict[EpisodeKey, tuple[ExitStack, dict[Camera, FrameReader]]] = (
            OrderedDict()
        )
        self._lookup_lock, self._decode_lock = threading.Lock(), threading.Lock()

    def expect(self, episode_ids: Collection[str]) -> None:
        """Note the episodes on a page, so that their recordings are looked up in one query."""
        self._listed = episode_ids

    def forget(self, key: EpisodeKey) -> None:
        """Drop an episode from the caches, because its files may have moved."""
        self._recordings.pop(key, None)
        with self._decode_lock:
            if key in self._open:
                self._open.pop(key)[0].close()

    def recording(self, key: EpisodeKey) -> Recording | None:
        """Return the recording of an episode's revision, or None if the lake lacks it."""
        with self._lookup_lock:
            if key not in self._recordings:
                if len(self._recordings) > _MAX_CACHED_RECORDINGS:
                    self._recordings.clear()
                for _, each in find_recordings(self._lake, {key[0], *self._listed}):
                    self._recordings[each.episode_id, each.revision] = each
            return self._recordings.get(key)

    def chunk(self, recording: Recording, number: int) -> list[bytes]:
        """Return one chunk of `CHUNK_FRAMES` consecutive frames, as JPEGs."""
        times = recording.clock.times[number * CHUNK_FRAMES :][:CHUNK_FRAMES].tolist()
        if number < 0 or not times:
            return []
        with self._decode_lock:
            plan = FramePlan(stage(recording), tuple(times), tuple(times))
            ((_, (jpegs,)),) = render(self._readers(recording), [[plan]])
        return jpegs

    def _readers(self, recording: Recording) -> dict[Camera, FrameReader]:
        """Return the cameras' readers. They stay open, since opening hashes the whole episode."""
        if (key := (recording.episode_id, recording.revision)) not in self._open:
            stack = ExitStack()
            self._open[key] = stack, stack.enter_context(open_cameras(recording, recording.cameras))
        self._open.move_to_end(key)
        if len(self._open) > _MAX_OPEN_EPISODES:
            self._open.popitem(last=False)[1][0].close()
        return self._open[key][1]


def poster(recording: Recording) -> bytes:
    """Return a thumbnail of the main camera's middle frame, as a JPEG."""
    middle = (recording.clock.last // 2,)
    plan = FramePlan(thumbnail(recording.cameras[:1], _THUMBNAIL_WIDTH), middle, middle)
    return frames_of(recording, [plan])[0]


def frames_of(recording: Recording, plans: Sequence[FramePlan]) -> list[bytes]:
    """Return the JPEGs of these frame plans, in order."""
    ((_, jpegs),) = decode(recording, [plans])
    return [jpeg for block in jpegs for jpeg in block]
