"""A dataset's stored settings, so that every later run labels it as the first did."""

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
    """A source, with the settings that the lake stores for labeling and curating it."""

    model_config = ConfigDict(frozen=True)

    source: Source
    specs: dict[str, LabelSpec]
    """The spec of every step, requested or not, since the UI can materialize any asset."""
    steps: tuple[str, ...]
    """The steps that have been requested, which backfills keep complete."""
    checks: CheckSettings = CheckSettings()
    taxonomy: Taxonomy = Taxonomy()
    paused: bool = False
    """Whether a spending cap stopped it. It is not labeled again until someone requests that."""

    @property
    def name(self) -> str:
        """The dataset's name, which is its source's name."""
        assert self.source.name is not None
        return self.source.name


def load_datasets(lake: Lake) -> dict[str, Dataset]:
    """Return each dataset's latest settings, by name."""
    rows = lake.collect(latest(lake.scan(DATASETS), "dataset").sort("dataset"))
    return {
        row["dataset"]: Dataset.model_validate_json(row["settings"], context=STORED)
        for row in rows.to_dicts()
    }


def save_dataset(lake: Lake, dataset: Dataset) -> None:
    """Store a dataset's settings, unless they equal the latest stored ones."""
    settings = dataset.model_dump_json(exclude_defaults=True)

    def rows_if_changed(rows: pl.LazyFrame) -> list[Row]:
        known = latest(rows.filter(dataset=dataset.name), "dataset").collect()
        if settings in known["settings"]:
            return []
        row = {"dataset": dataset.name, "source_uri": dataset.source.path, "settings": settings}
        return [row | {"sequence": known["sequence"].sum() + 1, "written_at": datetime.now(UTC)}]

    lake.append_if_unchanged(DATASETS, rows_if_changed)
