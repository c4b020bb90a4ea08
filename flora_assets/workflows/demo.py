"""Labeling and mixing the drawn demo dataset."""

from dataclasses import dataclass
from pathlib import Path

from flora_assets.config.schema import Settings
from flora_assets.demo.dataset import RECIPE
from flora_assets.errors import InfeasibleError
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect
from flora_assets.pipeline.plan import LabelOptions
from flora_assets.progress import Progress
from flora_assets.quality.holds import accept
from flora_assets.workflows.arguments import choose_sources
from flora_assets.workflows.label import LabelResult, label
from flora_assets.workflows.mix import ManifestSummary, mix

_HELD = "SELECT 1 FROM clips WHERE by_tiny_model AND NOT passed_checks AND dataset = ?"


@dataclass(frozen=True)
class DemoResult:
    """What the demo made."""

    folder: Path
    """The dataset. Its true labels are in `references` inside it."""
    labeling: LabelResult | None = None
    """None if the dataset was only drawn."""
    accepted_failures: bool = False
    """Whether the tiny model's failed checks were accepted, so that there is a manifest to show."""
    manifest: ManifestSummary | None = None


def label_and_mix(
    folder: Path, location: str, settings: Settings, progress: Progress
) -> DemoResult:
    """Label the drawn dataset, and mix it by the recipe in its folder."""
    sources = choose_sources(settings, [str(folder)], embodiment="drawn")
    without_recipes = settings.model_copy(update={"recipes": ()})
    labeling = label(location, sources, without_recipes, LabelOptions(), progress)
    lake = Lake.open(location)
    if is_held := bool(connect(lake).execute(_HELD, [folder.name]).fetchall()):
        accept(lake, [folder.name], None, "the demo's labels only prove the installation")
    with_recipe = settings.model_copy(update={"recipes": (str(folder / RECIPE),)})
    try:
        (manifest,) = mix(location, with_recipe, None, progress, dry_run=False)
    except InfeasibleError as error:
        progress.warn(str(error))
        return DemoResult(folder, labeling, is_held)
    return DemoResult(folder, labeling, is_held, manifest)
