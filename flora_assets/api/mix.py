"""Making manifests from recipes, and explaining them."""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from flora_assets.api.postprocess import postprocess
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import open_lake
from flora_assets.config.recipe import Recipe, read_recipes
from flora_assets.config.schema import Settings
from flora_assets.core.notices import TINY_MODEL, model_notices
from flora_assets.core.progress import Progress
from flora_assets.core.storage import is_reachable
from flora_assets.core.text import count
from flora_assets.curation.explanation import explain
from flora_assets.curation.manifests import (
    Manifest,
    find_manifest,
    identified_mixture,
    versions_to_read,
)
from flora_assets.curation.mixture import describe_unseen
from flora_assets.errors import UsageError
from flora_assets.lake.curation_tables import MIXTURES
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.pipeline.postprocess import apply_curation_settings, batches_lacking_labels

_JSON_COLUMNS = ("recipe", "table_versions", "funnel", "shares")


@dataclass(frozen=True)
class ManifestSummary:
    """How one manifest was made: its row of the `mixtures` view."""

    manifest: str
    """The recipe's name."""
    manifest_id: str
    recipe: dict[str, Any]
    table_versions: dict[str, int]
    funnel: list[Row]
    """The clips and hours that each condition removed."""
    shares: dict[str, list[Row]]
    """By `skill` and by `cell`: each one's share of the hours, before and after mixing."""
    clips: int
    hours: float
    version: int | None = None
    """None for a dry run."""
    created_at: datetime | None = None
    rewards_checksum: str | None = None
    unseen_batches: list[str] | None = None
    """Batches that were not finished, and so are not in it."""
    forgotten_clips: int | None = None


def mix(
    location: str, settings: Settings, as_of: str | None, progress: Progress, *, dry_run: bool
) -> list[ManifestSummary]:
    """Run each of the settings' recipes, and publish its manifest unless this is a dry run."""
    if not (recipes := read_recipes(settings.recipes)):
        raise UsageError("Name a RECIPE, such as pretraining, or list recipes in flora.toml.")
    lake = open_lake(location, to_write=not dry_run)
    versions = find_manifest(lake, as_of).versions if as_of else None
    rows = []
    if dry_run:
        for recipe in recipes:
            with identified_mixture(lake, recipe, versions or versions_to_read(lake)) as mixed:
                rows.append(mixed.summary)
                _warn_of_empty_split(recipe, mixed.splits(), progress)
    else:
        from flora_assets.definitions.runner import run_curation  # Dagster imports slowly.

        postprocess(lake, apply_curation_settings(lake, settings), settings, progress)
        earlier = lake.read(MIXTURES).select("manifest", "version").rows()
        run_curation(lake, settings, as_of)
        for recipe in recipes:
            rows.append((manifest := find_manifest(lake, recipe.name)).summary)
            if as_of and (recipe.name, manifest.summary["version"]) not in earlier:
                progress.warn(
                    f"{manifest.title} is now the latest version, and has the lake's labels as of "
                    f"{as_of}. For today's labels, mix again without --as-of."
                )
            _warn_of_empty_split(recipe, manifest.splits(), progress)
            _warn_of_lost_sources(lake, manifest, progress)
    for row in (row for row in rows if row["unseen_batches"]):
        progress.warn(f"{row['manifest']} is incomplete.{describe_unseen(row['unseen_batches'])}")
    if not as_of:
        _warn_of_missing_labels(lake, set(rows[0]["unseen_batches"] or ()), progress)
    if any(recipe.allow_tiny for recipe in recipes):
        tiny_models = lake.read(COMPLETIONS, ref=lake.ref, model=TINY_MODEL)["model"]
        for notice in model_notices(tiny_models):
            progress.warn(notice)
    return [
        ManifestSummary(**row | {key: json.loads(row[key]) for key in _JSON_COLUMNS})
        for row in rows
    ]


def _warn_of_empty_split(recipe: Recipe, splits: set[str], progress: Progress) -> None:
    if "validation" not in splits and (recipe.validation or recipe.hold_out):
        remedy = "Raise validation, change seed, or name groups with split_by and hold_out."
        progress.warn(f"The validation split of {recipe.name} is empty. {remedy}")
    if "train" not in splits:
        progress.warn(f"The train split of {recipe.name} is empty: all of it is validation.")


def _warn_of_missing_labels(lake: Lake, unseen: set[str], progress: Progress) -> None:
    """A batch with imports or earlier clips is mixed, even if it still waits for a model."""
    for name, dataset in load_datasets(lake).items():
        if batches := batches_lacking_labels(lake, dataset) - unseen:
            progress.warn(
                f"Not all of the labels of {name} have run on {count(len(batches), 'batch')}, so "
                "clips may be missing. Run `flora label` on it, and mix again."
            )


def _warn_of_lost_sources(lake: Lake, manifest: Manifest, progress: Progress) -> None:
    used = set(lake.collect(manifest.rows().select("dataset").unique())["dataset"])
    for name, dataset in load_datasets(lake).items():
        if name in used and not is_reachable(dataset.source.path):
            progress.warn(
                f"{manifest.title} has clips of {name}, but {dataset.source.path} is gone. If it "
                "has moved, scan its new place. If it was deleted, or the lake has its videos "
                f"under another name, run `flora lake forget {name}`, and mix again."
            )


def why(lake: Lake, episode_id: str, titles: list[str]) -> list[Row]:
    """Explain each of an episode's clips, for these manifests or the latest of every name."""
    if not (names := titles or sorted(set(lake.read(MIXTURES)["manifest"]))):
        raise UsageError("The lake has no manifest: make one with `flora mix RECIPE`.")
    manifests = [find_manifest(lake, name) for name in names]
    return [{"manifest": m.title} | row for m in manifests for row in explain(m, episode_id)]
