"""Hours and clips by skill, embodiment and quality."""

import io

import polars as pl
from PIL import Image, ImageDraw, ImageFont

from flora_assets.lake.curation_tables import SKILL_COVERAGE
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect, named_queries

_COLOURS = {
    "normal": "#2f7fb8",
    "suboptimal": "#f0b24a",
    "failure": "#c8442f",
    "unknown": "#b4b8bd",
}
_MOST_BARS, _ROW, _LEFT, _LONGEST, _WIDTH = 30, 30, 190, 560, 900


def refresh_coverage(lake: Lake) -> pl.DataFrame:
    with connect(lake) as views:
        cells: pl.DataFrame = (
            views.sql(named_queries()["coverage"]).pl().cast(SKILL_COVERAGE.schema)
        )
    lake.overwrite(SKILL_COVERAGE, cells)
    return cells


def thinnest(cells: pl.DataFrame, count: int = 10) -> pl.DataFrame:
    """The pairs of skill and embodiment with the least normal footage that passed its checks."""
    usable = (pl.col("hours") - pl.col("held_hours")).filter(quality="normal")
    totals = cells.group_by("skill", "embodiment").agg(
        usable_hours=usable.sum(), hours=pl.sum("hours"), clips=pl.sum("clips")
    )
    return totals.sort("usable_hours", "hours", "skill", "embodiment").head(count)


def chart(cells: pl.DataFrame) -> bytes:
    """A PNG with a bar a skill, split by quality."""
    skills = cells.group_by("skill").agg(pl.sum("hours")).sort("hours", "skill", descending=True)
    unit, scale = ("h", 1) if skills["hours"][0] >= 1 else ("min", 60)
    image = Image.new("RGB", (_WIDTH, _ROW * (min(skills.height, _MOST_BARS) + 2)), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for index, (quality, colour) in enumerate(_COLOURS.items()):
        left = _LEFT + 135 * index
        pen.rectangle((left, 12, left + 16, 28), colour)
        pen.text((left + 24, 20), quality, "black", font, "lm")
    for row, (skill, hours) in enumerate(skills.head(_MOST_BARS).rows()):
        x, y = float(_LEFT), _ROW * (row + 2)
        pen.text((x - 10, y), skill[:20], "black", font, "rm")
        for quality, colour in _COLOURS.items():
            part = float(cells.filter(skill=skill, quality=quality)["hours"].sum())
            if width := _LONGEST * part / skills["hours"][0]:
                pen.rectangle((x, y - 11, x := x + width, y + 11), colour)
        pen.text((x + 8, y), f"{hours * scale:,.1f} {unit}", "black", font, "lm")
    image.save(encoded := io.BytesIO(), "PNG", optimize=True)
    return encoded.getvalue()
