"""Scanning sources: everything that can be found out about them without a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flora_assets.api.label import label
from flora_assets.api.pictures import write_picture
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings, Source
from flora_assets.core.progress import Progress
from flora_assets.labels.catalog import label_specs
from flora_assets.lake.table import Row
from flora_assets.pipeline.plan import LabelOptions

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
    result = label(
        location, sources, settings.model_copy(update={"labels": free}), options, progress
    )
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
