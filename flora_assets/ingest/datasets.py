"""What the lake remembers of a dataset, so that every later run labels it as the first did."""

from datetime import UTC, datetime

import polars as pl
from pydantic import BaseModel, ConfigDict

from flora_assets.config.checks import CheckSettings
from flora_assets.config.schema import Source
from flora_assets.config.section import STORED
from flora_assets.config.taxonomy import Taxonomy
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import DATASETS


class Dataset(BaseModel):
    model_config = ConfigDict(frozen=True)

    source: Source
    specs: dict[str, LabelSpec]
    """By step, whether it was asked for or not: the UI can materialize any asset."""
    steps: tuple[str, ...]
    """Those that have been asked for, and that backfills keep complete."""
    checks: CheckSettings = CheckSettings()
    taxonomy: Taxonomy = Taxonomy()
    paused: bool = False
    """A spending cap stopped it. Nothing labels it by itself until someone asks again."""

    @property
    def name(self) -> str:
        assert self.source.name is not None
        return self.source.name


def load_datasets(lake: Lake) -> dict[str, Dataset]:
    rows = lake.collect(latest(lake.scan(DATASETS), "dataset").sort("dataset"))
    return {
        row["dataset"]: Dataset.model_validate_json(row["settings"], context=STORED)
        for row in rows.to_dicts()
    }


def save_dataset(lake: Lake, dataset: Dataset) -> None:
    settings = dataset.model_dump_json(exclude_defaults=True)

    def unless_known(rows: pl.LazyFrame) -> list[Row]:
        known = latest(rows.filter(dataset=dataset.name), "dataset").collect()
        if settings in known["settings"]:
            return []
        row = {"dataset": dataset.name, "source_uri": dataset.source.path, "settings": settings}
        return [row | {"sequence": known["sequence"].sum() + 1, "written_at": datetime.now(UTC)}]

    lake.append_if_unchanged(DATASETS, unless_known)
