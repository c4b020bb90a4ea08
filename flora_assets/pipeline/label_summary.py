"""What a label's page in the Dagster UI shows of one batch: its cost, and a labeled episode."""

import io

import polars as pl
from PIL import Image, ImageDraw, ImageFont

from flora_assets.catalog.batch import Batch
from flora_assets.errors import EpisodeError, SourceError
from flora_assets.labels.registry import LABELS
from flora_assets.lake.table import Row
from flora_assets.lake.tables import MODEL_CALLS
from flora_assets.sources.frames import read_frames
from flora_assets.video.clock import SECOND

_FRAME, _FRAMES, _LINES, _LINE_HEIGHT, _CHARACTERS = (160, 110), 3, 4, 15, 78


def label_cost(batch: Batch, label: str) -> float | None:
    """Return all that has been paid for a label of this batch. None without prices."""
    is_own = pl.col("kind").replace("seam", "segments") == label
    calls = batch.lake.scan(MODEL_CALLS).filter(is_own, batch_id=batch.batch_id)
    costs = batch.lake.collect(calls.select("cost"))["cost"]
    return float(costs.sum()) if costs.count() else None


def label_picture(batch: Batch, label: str, rows: pl.DataFrame) -> bytes | None:
    """Return a small JPEG of one episode's frames and labels, if any episode has both."""
    labeled = rows.filter(status="ok")
    recording = next((r for r in batch.recordings if r.episode_id in labeled["episode_id"]), None)
    if recording is None:
        return None
    try:
        frames = read_frames(
            recording, [recording.clock.last / SECOND * n / (_FRAMES - 1) for n in range(_FRAMES)]
        )
    except (EpisodeError, SourceError):  # The labels may have come from stored answers.
        return None
    own = labeled.filter(episode_id=recording.episode_id).head(_LINES).to_dicts()
    lines = [f"{recording.episode_id}: {recording.task or 'no task'}"]
    lines += [_line(label, row) for row in own]
    picture = Image.new(
        "RGB", (_FRAMES * _FRAME[0], _FRAME[1] + 6 + len(lines) * _LINE_HEIGHT), "white"
    )
    for number, pixels in enumerate(frames):
        (frame := Image.fromarray(pixels)).thumbnail((_FRAME[0] - 4, _FRAME[1]))
        picture.paste(frame, (number * _FRAME[0], 0))
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(12)
    for number, line in enumerate(lines):
        draw.text((2, _FRAME[1] + 2 + number * _LINE_HEIGHT), line[:_CHARACTERS], "black", font)
    picture.save(file := io.BytesIO(), "JPEG", quality=60)
    return file.getvalue()


def _line(label: str, row: Row) -> str:
    names = LABELS[label].shown_columns or LABELS[label].table.own_columns
    values = {name: row[name] for name in names if name != "segment_id" and row[name] is not None}
    return ", ".join(
        f"{name} {value:.3g}"
        if isinstance(value, float)
        else f"{name}: {' '.join(str(value).split())}"
        for name, value in values.items()
    )
