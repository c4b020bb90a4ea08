"""One pass over an episode that yields each request's frames as soon as they are decoded."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

from av import VideoFrame
from PIL import Image, ImageDraw, ImageFont

from flora_assets.video.canvas import Canvas, GrayCanvas, Moment
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_cache import FrameCache
from flora_assets.video.frame_plan import (
    THUMBNAIL_GAP,
    TIMESTAMP_HEIGHT,
    FramePlan,
    Jpegs,
    sheet_size,
)
from flora_assets.video.painter import GrayPainter, Painter
from flora_assets.video.recording import Camera, FrameReader


def render(
    readers: Mapping[Camera, FrameReader],
    requests: Sequence[Sequence[FramePlan]],
    cache: FrameCache | None = None,
) -> Generator[tuple[int, Jpegs], None, None]:
    """Yield (index, frames) for each request, ordered by the time of the request's last frame.

    Each frame is decoded once, and freed after the last request that needs it has been yielded.
    """
    uses_left = Counter(moments(plan for frame_plans in requests for plan in frame_plans))
    painted = paint(readers, uncached(uses_left, cache))
    jpegs: dict[Moment, bytes] = {}

    def take(moment: Moment) -> bytes:
        while moment not in jpegs:
            jpegs.update([(moment, cache[moment]) if cache and moment in cache else next(painted)])
        uses_left[moment] -= 1
        return jpegs[moment] if uses_left[moment] else jpegs.pop(moment)

    def jpegs_for(frame_plan: FramePlan) -> list[bytes]:
        taken = list(map(take, moments([frame_plan])))
        if frame_plan.sheet:
            return list(contact_sheets(taken, frame_plan.shown, frame_plan.sheet))
        return taken

    ends = [max((max(plan.times) for plan in plans), default=-math.inf) for plans in requests]
    for index in sorted(range(len(requests)), key=ends.__getitem__):
        yield index, [jpegs_for(frame_plan) for frame_plan in requests[index]]


def moments(plans: Iterable[FramePlan]) -> list[Moment]:
    """Return the canvas and the time of each frame of these plans."""
    return [(plan.canvas, time) for plan in plans for time in plan.times]


def uncached(wanted: Iterable[Moment], cache: FrameCache | None) -> list[Moment]:
    """Return each of these moments that has to be decoded, once."""
    return [moment for moment in dict.fromkeys(wanted) if not (cache and moment in cache)]


def paint(
    readers: Mapping[Camera, FrameReader], wanted: Iterable[Moment]
) -> Iterator[tuple[Moment, bytes]]:
    """Yield each moment with its picture, in order of time."""
    canvases_at: dict[int, list[Canvas]] = defaultdict(list)
    times_of: dict[Camera, set[int]] = defaultdict(set)
    for canvas, time in wanted:
        canvases_at[time].append(canvas)
        for panel in canvas.panels:
            times_of[panel.camera].add(time)
    streams = {c: nearest_frames(readers[c], c, sorted(times)) for c, times in times_of.items()}
    painters = {
        canvas: GrayPainter(canvas) if isinstance(canvas, GrayCanvas) else Painter(canvas)
        for canvas in set().union(*canvases_at.values())
    }
    for time in sorted(canvases_at):
        frames = {c: next(stream) for c, stream in streams.items() if time in times_of[c]}
        for canvas in canvases_at[time]:
            yield (canvas, time), painters[canvas].paint([frames[p.camera] for p in canvas.panels])


def nearest_frames(reader: FrameReader, camera: Camera, times: list[int]) -> Iterator[VideoFrame]:
    """Yield the frame nearest to each of these times, which must be in ascending order."""
    repeats = Counter(reader.clock.nearest([time - camera.offset_us for time in times]))
    for frame, count in zip(reader.frames(list(repeats)), repeats.values(), strict=True):
        for _ in range(count):
            yield frame


def contact_sheets(jpegs: Sequence[bytes], times: Sequence[int], size: int) -> Iterator[bytes]:
    """Yield JPEG grids of up to `size` thumbnails each, with a timestamp above each thumbnail."""
    columns, font = math.ceil(math.sqrt(size)), ImageFont.load_default(TIMESTAMP_HEIGHT - 6)
    for first in range(0, len(jpegs), size):
        thumbnails = [Image.open(io.BytesIO(jpeg)) for jpeg in jpegs[first : first + size]]
        width, height = thumbnails[0].width + THUMBNAIL_GAP, thumbnails[0].height + TIMESTAMP_HEIGHT
        sheet = Image.new("RGB", sheet_size(thumbnails[0].size, size, len(thumbnails)))
        for index, (thumbnail, time) in enumerate(zip(thumbnails, times[first:], strict=False)):
            x, y = index % columns * width, index // columns * height
            timestamp = f"{round(time / SECOND, 2)} s"
            ImageDraw.Draw(sheet).text((x + 2, y + 3), timestamp, "white", font)
            sheet.paste(thumbnail, (x, y + TIMESTAMP_HEIGHT))
        sheet.save(encoded := io.BytesIO(), "JPEG", quality=90)
        yield encoded.getvalue()
