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
    footage: Mapping[Camera, FrameReader], requests: Sequence[Sequence[FramePlan]]
) -> Generator[tuple[int, Jpegs], None, None]:
    """Yield (index, frames) for each request, in the order in which their last frames come.

    A frame is decoded once, and dropped as soon as the last request that needs it is out.
    """
    uses = Counter((c.canvas, time) for clips in requests for c in clips for time in c.times)
    canvases_at: dict[int, list[Canvas]] = defaultdict(list)
    times_of: dict[Camera, set[int]] = defaultdict(set)
    for canvas, time in uses:
        canvases_at[time].append(canvas)
        for panel in canvas.panels:
            times_of[panel.camera].add(time)
    complete_at = defaultdict(list)
    for index, clips in enumerate(requests):
        if clips:
            complete_at[max(max(clip.times) for clip in clips)].append(index)
        else:
            yield index, []

    playheads = {c: nearest_frames(footage[c], c, sorted(times)) for c, times in times_of.items()}
    painters = {canvas: Painter(canvas) for canvas in {canvas for canvas, _ in uses}}
    jpegs: dict[tuple[Canvas, int], bytes] = {}

    def take(canvas: Canvas, time: int) -> bytes:
        uses[canvas, time] -= 1
        return jpegs[canvas, time] if uses[canvas, time] else jpegs.pop((canvas, time))

    def pictures(clip: FramePlan) -> list[bytes]:
        taken = [take(clip.canvas, time) for time in clip.times]
        return list(contact_sheets(taken, clip.shown, clip.sheet)) if clip.sheet else taken

    for time in sorted(canvases_at):
        frames = {c: next(playhead) for c, playhead in playheads.items() if time in times_of[c]}
        for canvas in canvases_at[time]:
            jpegs[canvas, time] = painters[canvas].paint([frames[p.camera] for p in canvas.panels])
        for index in complete_at[time]:
            yield index, [pictures(clip) for clip in requests[index]]


def nearest_frames(footage: FrameReader, camera: Camera, times: list[int]) -> Iterator[VideoFrame]:
    """The nearest real frame to each of these rising times."""
    repeats = Counter(footage.clock.nearest([time - camera.offset_us for time in times]))
    for frame, count in zip(footage.frames(list(repeats)), repeats.values(), strict=True):
        for _ in range(count):
            yield frame
