"""A picture of a dataset as a model will get it, to check its cameras before paying."""

import io
import textwrap
from pathlib import Path
from urllib.parse import quote

from PIL import Image, ImageDraw, ImageFont

from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.views import connect
from flora_assets.errors import EpisodeError
from flora_assets.lake.store import Lake
from flora_assets.sources.frames import decode
from flora_assets.video.canvas import mosaic
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

# An episode that the scan found nothing wrong with, if there is one.
_EXAMPLES = """
    SELECT episode_id FROM episodes LEFT JOIN scans USING (episode_id)
    WHERE status = 'ok' AND dataset = ? ORDER BY len(reasons), task IS NULL, episode_id LIMIT 3
"""
_PIXELS, _MARGIN, _LINE, _FONT_SIZE = 262_144, 12, 22, 16


def write_picture(lake: Lake, dataset: str, folder: Path) -> Path | None:
    """Write one episode's first, middle and last frames. Return None if none can be read."""
    for (episode_id,) in connect(lake).execute(_EXAMPLES, [dataset]).fetchall():
        ((_, recording),) = find_recordings(lake, [episode_id])
        try:
            picture = _draw(recording)
        except EpisodeError:
            continue
        folder.mkdir(parents=True, exist_ok=True)
        picture.save(path := folder / f"{quote(dataset, ' ')}.png")
        return path
    return None


def _draw(recording: Recording) -> Image.Image:
    canvas, last = mosaic(recording.cameras, _PIXELS), recording.clock.last
    times = (0, last // 2, last)
    ((_, (jpegs,)),) = decode(recording, [[FramePlan(canvas, times, times)]])
    width = max(800, len(times) * (canvas.width + _MARGIN) + _MARGIN)
    texts = [recording.episode_id, f"Task: {recording.task or '(none: pass --task)'}"]
    texts += [
        f"{panel.camera.role}: {panel.camera.name}"
        + (f", {panel.place}" if canvas.panels[1:] else "")
        for panel in canvas.panels
    ]
    lines = [line for text in texts for line in textwrap.wrap(text, width // 9, max_lines=4)]
    top = _MARGIN + (len(lines) + 1) * _LINE
    picture = Image.new("RGB", (width, top + canvas.height + _MARGIN), "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(_FONT_SIZE)
    for number, line in enumerate(lines):
        draw.text((_MARGIN, _MARGIN + number * _LINE), line, "black", font)
    for number, (time, jpeg) in enumerate(zip(times, jpegs, strict=True)):
        left = _MARGIN + number * (canvas.width + _MARGIN)
        draw.text((left, top - _LINE), f"{time / SECOND:.1f} s", "gray", font)
        picture.paste(Image.open(io.BytesIO(jpeg)), (left, top))
    return picture
