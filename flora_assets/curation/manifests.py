"""Publishing a mixture as a manifest, and finding it again."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.names import Names
from flora_assets.catalog.tables import NOT_READ_BY_MANIFESTS, all_tables
from flora_assets.config.recipe import Recipe
from flora_assets.core.identity import digest
from flora_assets.curation.mixture import Mixture, mix
from flora_assets.errors import UsageError
from flora_assets.lake.curation_tables import MIXTURES, TRAINING_MANIFESTS
from flora_assets.lake.leases import lease
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import PINS


@dataclass(frozen=True)
class Manifest:
    """One published version of a manifest: the clips chosen for training."""

    lake: Lake
    summary: Row
    """Its row of `mixtures`."""

    @property
    def title(self) -> str:
        """The name and version, as `name@version`."""
        return f"{self.summary['manifest']}@{self.summary['version']}"

    @property
    def recipe(self) -> Recipe:
        """The recipe that produced it."""
        return Recipe.model_validate_json(self.summary["recipe"])

    @property
    def versions(self) -> dict[str, int]:
        """The version of each table that it was built from."""
        return _only_read(json.loads(self.summary["table_versions"]))

    @property
    def lake_as_read(self) -> Lake:
        """The lake as the manifest read it, with its datasets under today's names and paths."""
        return self.lake.at(self.versions, later=self.lake)

    def splits(self) -> set[str]:
        """Return the splits that have any clip."""
        rows = self.lake.scan(TRAINING_MANIFESTS).filter(manifest_id=self.summary["manifest_id"])
        return set(self.lake.collect(rows.select("split").unique())["split"])

    def rows(self) -> pl.LazyFrame:
        """Return its clips, sorted by episode and time."""
        rows = self.lake.scan(TRAINING_MANIFESTS).filter(manifest_id=self.summary["manifest_id"])
        shown = Names.load(self.lake).joined(rows).select(*TRAINING_MANIFESTS.columns)
        return shown.drop("dataset_id", "key").sort("episode_id", "start_s", "end_s", "segment_id")


def versions_to_read(lake: Lake) -> dict[str, int]:
    """Return the current version of each table that a manifest and its exports read."""
    return _only_read(lake.versions(all_tables()))


def _only_read(versions: dict[str, int]) -> dict[str, int]:
    unread = {table.name for table in NOT_READ_BY_MANIFESTS}
    return {name: version for name, version in versions.items() if name not in unread}


def find_manifest(lake: Lake, title: str) -> Manifest:
    """Return the manifest `name@version`, or the latest version if given only `name`."""
    name, _, version = title.partition("@")
    known = lake.read(MIXTURES).sort("version")
    rows = [
        r for r in known.to_dicts() if r["manifest"] == name and version in ("", str(r["version"]))
    ]
    if not rows:
        latest = dict(known.select("manifest", "version").rows())
        titles = ", ".join(f"{each}@{number}" for each, number in latest.items())
        hint = f"The latest are {titles}." if titles else "Make one with `flora mix RECIPE`."
        raise UsageError(f"There is no manifest {title}. {hint}")
    return Manifest(lake, rows[-1])


@contextmanager
def identified_mixture(lake: Lake, recipe: Recipe, versions: dict[str, int]) -> Iterator[Mixture]:
    """Run a recipe. If the same clips were published with other rewards, it gets another id.

    Rewards are not always hashed into the id, since that would change the ids of lake format 1.
    """
    with mix(lake, recipe, versions) as mixture:
        summary = mixture.summary
        for row in lake.read(MIXTURES, manifest_id=summary["manifest_id"]).head(1).to_dicts():
            if not row["rewards_checksum"]:
                with mix(lake, recipe, Manifest(lake, row).versions) as earlier:
                    row["rewards_checksum"] = earlier.summary["rewards_checksum"]
            if row["rewards_checksum"] != summary["rewards_checksum"]:
                parts = summary["manifest_id"], summary["rewards_checksum"]
                summary["manifest_id"] = digest(*parts, length=16)
        yield mixture


def _lacks_cells(lake: Lake, manifest_id: str) -> bool:
    """Lake format 1 stored a manifest's rows without their cells and rewards."""
    rows = lake.scan(TRAINING_MANIFESTS).filter(manifest_id=manifest_id)
    return bool(lake.collect(rows.select("cell").head(1)).null_count().item())


def publish(lake: Lake, recipe: Recipe, versions: dict[str, int] | None = None) -> Manifest:
    """Run a recipe and return its manifest.

    A new version is added unless the latest one has the same recipe and rows.
    """
    with lease(lake, f"manifest.{digest(recipe.name)}"):
        return _publish(lake, recipe, versions or versions_to_read(lake))


def _publish(lake: Lake, recipe: Recipe, versions: dict[str, int]) -> Manifest:
    with identified_mixture(lake, recipe, versions) as mixture:
        manifest_id = mixture.summary["manifest_id"]
        is_new = lake.read(MIXTURES, manifest_id=manifest_id).is_empty()
        if is_new or _lacks_cells(lake, manifest_id):
            lake.replace(TRAINING_MANIFESTS, mixture.rows, manifest_id=manifest_id)

    def next_version(table: pl.LazyFrame) -> list[Row]:
        earlier = table.filter(manifest=recipe.name).sort("version").collect()
        for last_id, unseen in earlier["manifest_id", "unseen_batches"].tail(1).rows():
            # Once the batches that it missed are finished, a version says that none is missing.
            if last_id == manifest_id and (not unseen or mixture.summary["unseen_batches"]):
                return []
        pins = ({"table_name": name, "version": number} for name, number in versions.items())
        lake.append(PINS, [pin | {"holder": manifest_id} for pin in pins])
        return [mixture.summary | {"version": len(earlier) + 1, "created_at": datetime.now(UTC)}]

    lake.append_if_unchanged(MIXTURES, next_version)
    return find_manifest(lake, recipe.name)
