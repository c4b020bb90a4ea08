"""A dataset's stored settings, so that every later run labels it as the first did."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import Self

import polars as pl
from pydantic import BaseModel, ConfigDict

from flora_assets.config.checks import CheckSettings
from flora_assets.config.schema import Model, Source
from flora_assets.config.section import STORED
from flora_assets.config.taxonomy import Taxonomy
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import DATASETS
from flora_assets.signals.robot import Robot

_REMEMBERED_SETTINGS = 500


class Pilot(BaseModel):
    """Steps that were requested for some of a dataset's batches only."""

    model_config = ConfigDict(frozen=True)

    batches: tuple[str, ...]
    specs: dict[str, LabelSpec]


class Dataset(BaseModel):
    """A source, with the settings that the lake stores for labeling and curating it."""

    model_config = ConfigDict(frozen=True)

    source: Source
    specs: dict[str, LabelSpec]
    """The spec of every step, requested or not, since the UI can materialize any asset."""
    steps: tuple[str, ...]
    """The steps that have been requested for all episodes, which backfills keep complete."""
    pilots: tuple[Pilot, ...] = ()
    """For their batches, later ones override earlier ones and `specs`."""
    steps_from_file: tuple[str, ...] = ()
    """The questions and rubrics that the settings file listed."""
    label_imported: bool = False
    is_renamed: bool = False
    """Whether it has been renamed, so that its folder's name may not be its own."""
    format: str | None = None
    """The format in which its source was last read."""
    robot: Robot | None = None
    """What its signals hold. None if it has none."""
    checks: CheckSettings = CheckSettings()
    taxonomy: Taxonomy = Taxonomy()
    paused: bool = False
    """Whether a spending cap stopped it. It is not labeled again until someone requests that."""

    @property
    def name(self) -> str:
        """The dataset's name, which is its source's name."""
        assert self.source.name is not None
        return self.source.name

    @property
    def has_only_pilots(self) -> bool:
        """Whether a pilot has run, and no model has been requested for all episodes."""
        ordered = (self.specs[step] for step in self.steps)
        return bool(self.pilots) and not any(spec.is_runnable and spec.role for spec in ordered)

    def for_batch(self, batch_id: str) -> Self:
        """Return the settings of one batch, with those of its pilots."""
        pilots = (pilot for pilot in self.pilots if batch_id in pilot.batches)
        specs = {step: spec for pilot in pilots for step, spec in pilot.specs.items()}
        return self.with_steps(specs) if specs else self

    def with_pilot_steps(self) -> Self:
        """Return it as if the steps that only pilots have were requested for all episodes."""
        specs = {step: spec for pilot in self.pilots for step, spec in pilot.specs.items()}
        return self.with_steps({s: spec for s, spec in specs.items() if s not in self.steps})

    def with_steps(self, specs: Mapping[str, LabelSpec]) -> Self:
        """Return it with these steps requested for all episodes, in place of any pilot's."""
        steps = tuple(dict.fromkeys([*self.steps, *specs]))
        changes = {"specs": {**self.specs, **specs}, "pilots": self.pilots_without(specs)}
        return self.model_copy(update=changes | {"steps": steps})

    def without_steps(self, steps: Collection[str]) -> Self:
        """Return it with these steps no longer requested, for any episode."""
        kept = tuple(step for step in self.steps if step not in steps)
        specs = {step: spec for step, spec in self.specs.items() if step not in steps}
        pilots = self.pilots_without(steps)
        return self.model_copy(update={"steps": kept, "specs": specs, "pilots": pilots})

    def with_pilot(self, batches: Collection[str], specs: Mapping[str, LabelSpec]) -> Self:
        """Return it with these steps requested for these batches."""
        pilot = Pilot(batches=tuple(batches), specs=dict(specs))
        earlier = (each for each in self.pilots if each != pilot)
        return self.model_copy(update={"pilots": (*earlier, pilot)})

    def pilots_without(self, steps: Collection[str]) -> tuple[Pilot, ...]:
        """Return its pilots, leaving these steps out of them."""
        return tuple(
            Pilot(batches=pilot.batches, specs=specs)
            for pilot in self.pilots
            if (specs := {step: spec for step, spec in pilot.specs.items() if step not in steps})
        )

    def after_split(self, batch_id: str, new_batch_id: str) -> Self:
        """Return it with a batch's pilots also covering the batch that was split off it."""
        pilots = tuple(
            Pilot(batches=(*pilot.batches, new_batch_id), specs=pilot.specs)
            if batch_id in pilot.batches
            else pilot
            for pilot in self.pilots
        )
        return self.model_copy(update={"pilots": pilots})


def load_datasets(lake: Lake) -> dict[str, Dataset]:
    """Return each dataset's latest settings, by name."""
    rows = lake.collect(latest(lake.scan(DATASETS), "dataset").sort("dataset"))
    return {
        row["dataset"]: Dataset.model_validate_json(row["settings"], context=STORED)
        for row in rows.to_dicts()
    }


def earlier_models(lake: Lake) -> list[Model]:
    """Return the different models that datasets have had, the latest first."""
    rows = lake.scan(DATASETS).sort("written_at", descending=True).select("settings")
    history = lake.collect(rows.unique(maintain_order=True).head(_REMEMBERED_SETTINGS))
    datasets = [Dataset.model_validate_json(text, context=STORED) for text in history["settings"]]
    specs = [d.specs for d in datasets] + [pilot.specs for d in datasets for pilot in d.pilots]
    return list(dict.fromkeys(spec.model for each in specs for spec in each.values()))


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
