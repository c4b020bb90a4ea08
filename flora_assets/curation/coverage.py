"""Hours and clips by skill, embodiment and quality."""

import io

import polars as pl
from PIL import Image, ImageDraw, ImageFont

from flora_assets.catalog.views import connect, named_queries
from flora_assets.lake.curation_tables import SKILL_COVERAGE
from flora_assets.lake.store import Lake

_COLORS = {"normal": "#2f7fb8", "suboptimal": "#f0b24a", "failure": "#c8442f", "unknown": "#b4b8bd"}
# `clips` joins every episode's scan, which coverage does not use and DuckDB would still compute.
_SKIP_SCANS = """
    CREATE TEMP TABLE no_scans AS FROM scans LIMIT 0;
    CREATE OR REPLACE TEMP VIEW scans AS FROM no_scans
"""
_MAX_BARS = 30
_ROW_HEIGHT, _LEFT_MARGIN, _MAX_BAR_WIDTH, _IMAGE_WIDTH = 30, 190, 560, 900


def refresh_coverage(lake: Lake) -> pl.DataFrame:
    """Recompute the `skill_coverage` table, and return its rows."""
    query = named_queries()["coverage"]
    with connect(lake) as views:
        views.execute(_SKIP_SCANS)
        cells: pl.DataFrame = views.sql(query).pl().cast(SKILL_COVERAGE.schema)
    lake.replace(SKILL_COVERAGE, cells)
    return cells


def thinnest(cells: pl.DataFrame, count: int = 10) -> pl.DataFrame:
    """Return the skill and embodiment pairs with the fewest usable hours.

    Usable video has normal quality and has passed its checks.
    """
    usable = (pl.col("hours") - pl.col("held_hours")).filter(quality="normal")
    totals = cells.group_by("skill", "embodiment").agg(
        usable_hours=usable.sum(), hours=pl.sum("hours"), clips=pl.sum("clips")
    )
    return totals.sort("usable_hours", "hours", "skill", "embodiment").head(count)


def chart(cells: pl.DataFrame) -> bytes:
    """Return a PNG bar chart with one bar per skill, split by quality."""
    skills = cells.group_by("skill").agg(pl.sum("hours")).sort("hours", "skill", descending=True)
    unit, scale = ("h", 1) if skills["hours"][0] >= 1 else ("min", 60)
    image = Image.new(
        "RGB", (_IMAGE_WIDTH, _ROW_HEIGHT * (min(skills.height, _MAX_BARS) + 2)), "white"
    )
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(16)
    for index, (quality, color) in enumerate(_COLORS.items()):
        left = _LEFT_MARGIN + 135 * index
        draw.rectangle((left, 12, left + 16, 28), color)
        draw.text((left + 24, 20), quality, "black", font, "lm")
    for row, (skill, hours) in enumerate(skills.head(_MAX_BARS).rows()):
        x, y = float(_LEFT_MARGIN), _ROW_HEIGHT * (row + 2)
        draw.text((x - 10, y), skill[:20], "black", font, "rm")
        for quality, color in _COLORS.items():
            part = float(cells.filter(skill=skill, quality=quality)["hours"].sum())
            if width := _MAX_BAR_WIDTH * part / skills["hours"][0]:
                draw.rectangle((x, y - 11, x := x + width, y + 11), color)
        draw.text((x + 8, y), f"{hours * scale:,.1f} {unit}", "black", font, "lm")
    image.save(encoded := io.BytesIO(), "PNG", optimize=True)
    return encoded.getvalue()
