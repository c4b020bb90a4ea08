"""The frames that the page shows, decoded as labeling decodes them.

Browsers cannot play most of what Flora reads, nor seek to an exact frame, so they get JPEGs.
"""

import threading
from collections import OrderedDict
from collections.abc import Collection, Sequence
from contextlib import ExitStack

from flora_assets.ingest.batch import find_recordings
from flora_assets.lake.store import Lake
from flora_assets.sources.frames import decode, open_cameras
from flora_assets.video.canvas import Canvas, row, thumbnail
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Camera, FrameReader, Recording
from flora_assets.video.render import render

CHUNK_FRAMES = 30
_VIEW_PIXELS, _STAGE_PIXELS, _THUMBNAIL_WIDTH = 500_000, 800_000, 320
_REMEMBERED, _KEPT_OPEN = 500, 4

Key = tuple[str, str]
"""An episode and its revision."""


def stage(recording: Recording) -> Canvas:
    """All cameras in one picture, so that they cannot fall out of step."""
    return row(recording.cameras, min(_VIEW_PIXELS * len(recording.cameras), _STAGE_PIXELS))


class Media:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._recordings: dict[Key, Recording] = {}
        self._listed: Collection[str] = ()
        self._open: OrderedDict[Key, tuple[ExitStack, dict[Camera, FrameReader]]] = OrderedDict()
        self._finding, self._playing = threading.Lock(), threading.Lock()

    def expect(self, episode_ids: Collection[str]) -> None:
        """A page's thumbnails are then looked up together."""
        self._listed = episode_ids

    def forget(self, key: Key) -> None:
        """Its files may have moved."""
        self._recordings.pop(key, None)
        with self._playing:
            if key in self._open:
                self._open.pop(key)[0].close()

    def recording(self, key: Key) -> Recording | None:
        with self._finding:
            if key not in self._recordings:
                if len(self._recordings) > _REMEMBERED:
                    self._recordings.clear()
                for _, each in find_recordings(self._lake, {key[0], *self._listed}):
                    self._recordings[each.episode_id, each.revision] = each
            return self._recordings.get(key)

    def chunk(self, recording: Recording, number: int) -> list[bytes]:
        times = recording.clock.times[number * CHUNK_FRAMES :][:CHUNK_FRAMES].tolist()
        if number < 0 or not times:
            return []
        with self._playing:
            clip = FramePlan(stage(recording), tuple(times), tuple(times))
            ((_, (jpegs,)),) = render(self._footage(recording), [[clip]])
        return jpegs

    def _footage(self, recording: Recording) -> dict[Camera, FrameReader]:
        """Kept open, since opening hashes the whole episode."""
        if (key := (recording.episode_id, recording.revision)) not in self._open:
            stack = ExitStack()
            self._open[key] = stack, stack.enter_context(open_cameras(recording, recording.cameras))
        self._open.move_to_end(key)
        if len(self._open) > _KEPT_OPEN:
            self._open.popitem(last=False)[1][0].close()
        return self._open[key][1]


def poster(recording: Recording) -> bytes:
    middle = (recording.clock.last // 2,)
    clip = FramePlan(thumbnail(recording.cameras[:1], _THUMBNAIL_WIDTH), middle, middle)
    return frames_of(recording, [clip])[0]


def frames_of(recording: Recording, clips: Sequence[FramePlan]) -> list[bytes]:
    ((_, jpegs),) = decode(recording, [clips])
    return [jpeg for clip in jpegs for jpeg in clip]
