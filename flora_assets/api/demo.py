"""Scanning, mixing and labeling the drawn demo dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from flora_assets.api.label import LabelResult, label
from flora_assets.api.mix import ManifestSummary, mix
from flora_assets.api.scan import ScanResult, scan
from flora_assets.api.settings import choose_sources
from flora_assets.catalog.views import connect
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.demo.dataset import RECIPE
from flora_assets.errors import InfeasibleError
from flora_assets.labels.segments import Segments
from flora_assets.lake.table import Row
from flora_assets.pipeline.plan import LabelOptions

_ACTIONS = """
    SELECT start_s, end_s, hand, caption FROM clips WHERE episode_id = ? ORDER BY start_s, end_s
"""
_AGREEMENT = """
    SELECT check_name, status, message FROM check_results
    WHERE dataset = ? AND check_name LIKE '%_against_grips' AND status != 'not_applicable'
    ORDER BY ALL
"""


@dataclass(frozen=True)
class DemoResult:
    """What the demo made."""

    folder: Path
    """The dataset. Its true labels are in `references` inside it."""
    labeling: LabelResult | None = None
    """None if the dataset was only drawn."""
    scan: ScanResult | None = None
    actions: list[Row] = field(default_factory=list)
    """The first episode's actions, as cut from its grips."""
    manifest: ManifestSummary | None = None
    """The clips that were cut from the grips, mixed before any model ran."""
    agreement: list[Row] = field(default_factory=list)
    """The checks of the model's labels against the grips."""


def run_demo(
    folder: Path, first_key: str, location: str, settings: Settings, progress: Progress
) -> DemoResult:
    """Scan and mix the dataset with no model. Then label it, or with a local model one episode."""
    sources = choose_sources(settings, [str(folder)])
    settings = settings.model_copy(update={"recipes": ()})
    by_grips = Segments.read_options(settings).model_copy(update={"strategy": "grips"})
    without_model = settings.model_copy(update={"segments": by_grips})
    scanned = scan(location, sources, without_model, LabelOptions(), progress, top=12)
    actions = _rows(location, _ACTIONS, f"{folder.name}/{first_key}")
    manifest, with_recipe = None, settings.model_copy(update={"recipes": (str(folder / RECIPE),)})
    try:
        (manifest,) = mix(location, with_recipe, None, progress, dry_run=False)
    except InfeasibleError as error:
        progress.warn(str(error))
    options = LabelOptions(episodes=(first_key,) if settings.model("segmenter").is_local else ())
    labeling = label(location, sources, settings, options, progress)
    agreement = _rows(location, _AGREEMENT, folder.name)
    return DemoResult(folder, labeling, scanned, actions, manifest, agreement)


def _rows(location: str, query: str, value: str) -> list[Row]:
    return list(connect(location).sql(query, params=[value]).pl().to_dicts())
