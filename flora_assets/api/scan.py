"""Scanning sources: everything that can be found out about them without a model."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from PIL import Image, ImageDraw, ImageFont

from flora_assets.api.label import label
from flora_assets.catalog.arrivals import find_recordings
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings, Source
from flora_assets.core.progress import Progress
from flora_assets.errors import EpisodeError
from flora_assets.labels.catalog import label_specs
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.plan import LabelOptions
from flora_assets.sources.frames import decode
from flora_assets.video.canvas import mosaic
from flora_assets.video.clock import SECOND
from flora_assets.video.frame_plan import FramePlan
from flora_assets.video.recording import Recording

_TOTALS = """
    SELECT dataset, count(*) AS episodes, coalesce(sum(duration_s), 0) / 3600 AS hours,
           sum(grips)::BIGINT AS grips,
           sum(idle_share * duration_s) / sum(duration_s) AS idle_share,
           count(*) FILTER (len(reasons) > 0) AS flagged,
           count(*) FILTER (episode_id IN (SELECT episode_id FROM scan_holds)) AS held
    FROM episodes LEFT JOIN scans USING (episode_id)
    WHERE dataset IN (SELECT unnest($datasets)) GROUP BY ALL ORDER BY ALL
"""
_WORST = """
    SELECT episode_id, episode_id IN (SELECT episode_id FROM scan_holds) AS is_held, reasons
    FROM scans JOIN episodes USING (episode_id)
    WHERE dataset IN (SELECT unnest($datasets)) AND len(reasons) > 0
    ORDER BY is_held DESC, len(reasons) DESC, unusualness DESC, episode_id LIMIT $top
"""
_SCAN_HOLDS = "CREATE TEMP VIEW scan_holds AS FROM holds WHERE asset IN ('episodes', 'motion')"
# An episode that the scan found nothing wrong with, if there is one.
_EXAMPLES = """
    SELECT episode_id FROM episodes LEFT JOIN scans USING (episode_id)
    WHERE status = 'ok' AND dataset = ? ORDER BY len(reasons), task IS NULL, episode_id LIMIT 3
"""
_PIXELS, _MARGIN, _LINE, _FONT_SIZE = 262_144, 12, 22, 16


@dataclass(frozen=True)
class ScanResult:
    """What a scan found."""

    datasets: list[Row]
    """Each dataset's episodes, hours, grips and idle share, and how many are flagged and held."""
    worst: list[Row]
    """Flagged episodes, the worst first. Each has episode_id, is_held and reasons."""
    failures: list[Row]
    """Episodes that could not be read or cut into actions, by reason."""
    notes: list[str]
    """How the sources were read, and which grippers were taken."""
    source_errors: list[str]
    seconds: float
    pictures: list[Path]
    """If a folder was given: a picture of each dataset as a model will get it."""

    @property
    def ok(self) -> bool:
        """Whether everything could be read. If not, the command exits with 3."""
        return not (self.source_errors or self.failures)


def scan(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    options: LabelOptions,
    progress: Progress,
    top: int,
    pictures: Path | None = None,
) -> ScanResult:
    """Run the scan's labels, and segments too if those are cut from the grips."""
    free = () if label_specs(settings)["segments"].role else ("segments",)
    without_model = settings.model_copy(update={"labels": free})
    result = label(location, sources, without_model, options, progress)
    views = connect(location)
    views.execute(_SCAN_HOLDS)
    names = {"datasets": [row["dataset"] for row in result.datasets] or [""]}
    drawn = [
        write_picture(find_lake(location), row["dataset"], pictures)
        for row in result.datasets
        if pictures
    ]
    return ScanResult(
        datasets=views.sql(_TOTALS, params=names).pl().to_dicts(),
        worst=views.sql(_WORST, params=names | {"top": top}).pl().to_dicts(),
        failures=result.failures,
        notes=result.notes,
        source_errors=result.source_errors,
        seconds=result.seconds,
        pictures=list(filter(None, drawn)),
    )


def write_picture(lake: Lake, dataset: str, folder: Path) -> Path | None:
    """Write one episode's first, middle and last frames, to check its cameras before paying.

    Return None if no episode can be read.
    """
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
