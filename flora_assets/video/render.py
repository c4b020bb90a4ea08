"""One pass over an episode that yields each request's frames as soon as they are decoded."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence

from av import VideoFrame

from flora_assets.video.canvas import Canvas
from flora_assets.video.frame_plan import FramePlan, Jpegs
from flora_assets.video.painter import Painter
from flora_assets.video.recording import Camera, FrameReader
from flora_assets.video.sheets import contact_sheets


def render(
    readers: Mapping[Camera, FrameReader], requests: Sequence[Sequence[FramePlan]]
) -> Generator[tuple[int, Jpegs], None, None]:
    """Yield (index, frames) for each request, ordered by the time of the request's last frame.

    Each frame is decoded once, and freed after the last request that needs it has been yielded.
    """
    uses_left = Counter(
        (p.canvas, time) for frame_plans in requests for p in frame_plans for time in p.times
    )
    canvases_at: dict[int, list[Canvas]] = defaultdict(list)
    times_of: dict[Camera, set[int]] = defaultdict(set)
    for canvas, time in uses_left:
        canvases_at[time].append(canvas)
        for panel in canvas.panels:
            times_of[panel.camera].add(time)
    complete_at = defaultdict(list)
    for index, frame_plans in enumerate(requests):
        if frame_plans:
            complete_at[max(max(frame_plan.times) for frame_plan in frame_plans)].append(index)
        else:
            yield index, []

    streams = {c: nearest_frames(readers[c], c, sorted(times)) for c, times in times_of.items()}
    painters = {canvas: Painter(canvas) for canvas in {canvas for canvas, _ in uses_left}}
    jpegs: dict[tuple[Canvas, int], bytes] = {}

    def take(canvas: Canvas, time: int) -> bytes:
        uses_left[canvas, time] -= 1
        return jpegs[canvas, time] if uses_left[canvas, time] else jpegs.pop((canvas, time))

    def jpegs_for(frame_plan: FramePlan) -> list[bytes]:
        taken = [take(frame_plan.canvas, time) for time in frame_plan.times]
        return (
            list(contact_sheets(taken, frame_plan.shown, frame_plan.sheet))
            if frame_plan.sheet
            else taken
        )

    for time in sorted(canvases_at):
        frames = {c: next(stream) for c, stream in streams.items() if time in times_of[c]}
        for canvas in canvases_at[time]:
            jpegs[canvas, time] = painters[canvas].paint([frames[p.camera] for p in canvas.panels])
        for index in complete_at[time]:
            yield index, [jpegs_for(frame_plan) for frame_plan in requests[index]]


def nearest_frames(reader: FrameReader, camera: Camera, times: list[int]) -> Iterator[VideoFrame]:
    """Yield the frame nearest to each of these times, which must be in ascending order."""
    repeats = Counter(reader.clock.nearest([time - camera.offset_us for time in times]))
    for frame, count in zip(reader.frames(list(repeats)), repeats.values(), strict=True):
        for _ in range(count):
            yield frame
