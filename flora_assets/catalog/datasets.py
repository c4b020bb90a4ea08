"""A dataset's stored settings, so that every later run labels it as the first did."""

from collections.abc import Collection, Mapping, Set
from datetime import UTC, datetime
from itertools import count
from typing import Self

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from flora_assets.catalog.arrivals import slug
from flora_assets.catalog.completions import Change, committed
from flora_assets.catalog.forgotten import forgotten
from flora_assets.catalog.names import Names
from flora_assets.config.checks import CheckSettings
from flora_assets.config.schema import Model, Source
from flora_assets.config.taxonomy import Taxonomy
from flora_assets.labels.spec import LabelSpec
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import DATASETS
from flora_assets.signals.robot import Robot

_REMEMBERED_SETTINGS = 500


class Pilot(BaseModel):
    """Steps that were requested for some of a dataset's recordings only."""

    model_config = ConfigDict(frozen=True)

    batches: tuple[str, ...] = ()
    """The batches that it covers whole."""
    recordings: tuple[str, ...] = ()
    specs: dict[str, LabelSpec]

    def covers(self, batch_id: str, recordings: Set[str]) -> bool:
        """Return whether it is for any of these recordings of a batch."""
        return batch_id in self.batches or not recordings.isdisjoint(self.recordings)


class Dataset(BaseModel):
    """A source, with the settings that the lake stores for labeling and curating it."""

    model_config = ConfigDict(frozen=True)

    id: str = Field("", exclude=True)
    source: Source
    specs: dict[str, LabelSpec]
    """The spec of every step, requested or not, since the UI can materialize any asset."""
    steps: tuple[str, ...]
    """The steps that have been requested for all episodes, which backfills keep complete."""
    pilots: tuple[Pilot, ...] = ()
    """For their recordings, later ones override earlier ones and `specs`."""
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
        """Whether a pilot has run, and no labeler has been requested for all episodes."""
        ordered = (self.specs[step] for step in self.steps)
        return bool(self.pilots) and not any(
            s.is_runnable and (s.role or s.examples) for s in ordered
        )

    @property
    def piloted_recordings(self) -> list[tuple[str, ...]]:
        """The recordings of each pilot that covers only a part of some batch."""
        return [pilot.recordings for pilot in self.pilots if pilot.recordings]

    def for_group(self, batch_id: str, recordings: Set[str]) -> Self:
        """Return the settings of a batch's recordings that have had the same pilots."""
        pilots = (pilot for pilot in self.pilots if pilot.covers(batch_id, recordings))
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

    def with_pilot(self, pilot: Pilot) -> Self:
        """Return it with this pilot requested too."""
        earlier = (each for each in self.pilots if each != pilot)
        return self.model_copy(update={"pilots": (*earlier, pilot)})

    def pilots_without(
        self, steps: Collection[str], *, keep_paid: bool = False
    ) -> tuple[Pilot, ...]:
        """Return its pilots without these steps, or with `keep_paid` without their unpaid ones."""

        def stays(step: str, spec: LabelSpec) -> bool:
            return step not in steps or (keep_paid and spec.is_by_real_model)

        return tuple(
            pilot.model_copy(update={"specs": specs})
            for pilot in self.pilots
            if (specs := {step: spec for step, spec in pilot.specs.items() if stays(step, spec)})
        )


def load_datasets(lake: Lake, *predicates: pl.Expr) -> dict[str, Dataset]:
    """Return the latest settings of each dataset of the lake's ref, by name."""
    stored = lake.read(DATASETS, *predicates)
    rows, datasets = committed(lake, stored.filter(ref=lake.ref)), []
    names = Names.load(lake) if lake.later else Names.of(stored, lake.ref)
    for id_, text in latest(rows.lazy(), "dataset_id").collect()["dataset_id", "settings"].rows():
        dataset = Dataset.model_validate_json(text)
        place = {"name": names.names[id_], "path": names.paths[id_]}
        source = dataset.source.model_copy(update=place)
        datasets.append(dataset.model_copy(update={"id": id_, "source": source}))
    return {each.name: each for each in sorted(datasets, key=lambda dataset: dataset.name)}


def load_dataset(lake: Lake, dataset_id: str) -> Dataset | None:
    """Return one dataset's latest settings, if the lake's ref has it."""
    return next(iter(load_datasets(lake, pl.col("dataset_id") == dataset_id).values()), None)


def dataset_id(lake: Lake, name: str) -> str:
    """Return the id of the dataset of this name, or the one that a new dataset gets."""
    names = Names.load(lake)
    ids = (slug(name) if n == 1 else f"{slug(name)}_{n}" for n in count(1))
    free = (i for i in ids if i not in names.names and not forgotten(lake, "dataset_id", [i]))
    return names.id_of(name) or next(free)


def earlier_models(lake: Lake) -> list[Model]:
    """Return the different models that datasets have had, the latest first."""
    rows = lake.scan(DATASETS).sort("written_at", descending=True).select("settings")
    history = lake.collect(rows.unique(maintain_order=True).head(_REMEMBERED_SETTINGS))
    datasets = [Dataset.model_validate_json(text) for text in history["settings"]]
    specs = [d.specs for d in datasets] + [pilot.specs for d in datasets for pilot in d.pilots]
    return list(dict.fromkeys(spec.model for each in specs for spec in each.values()))


def save_dataset(
    lake: Lake, dataset: Dataset, change: Change | None = None, *, rename: bool = False
) -> None:
    """Store a dataset's settings, unless they equal the latest stored ones.

    With a change, they count once that is committed. Only with `rename` is the name taken from
    them, so that a run that began before a renaming does not undo it.
    """

    def rows_if_changed(rows: pl.LazyFrame) -> list[Row]:
        history = rows.filter(dataset_id=dataset.id).sort("sequence").collect()
        name = dataset.name if rename or history.is_empty() else history["name"][-1]
        row: Row = {"dataset_id": dataset.id, "ref": lake.ref, "name": name}
        row |= {"source_uri": dataset.source.path, "change_id": change and change.id}
        row["settings"] = dataset.model_dump_json(exclude_defaults=True)
        if any(row.items() <= last.items() for last in history.tail(1).to_dicts()):
            return []
        return [row | {"sequence": history.height + 1, "written_at": datetime.now(UTC)}]

    lake.append_if_unchanged(DATASETS, rows_if_changed)
