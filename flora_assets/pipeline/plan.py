"""Turning sources and settings into a plan for each dataset, given what the lake already has."""

from collections.abc import Sequence
from dataclasses import dataclass

from flora_assets.config.schema import Model, Settings, Source
from flora_assets.errors import SourceError, UsageError
from flora_assets.ingest.changes import SourceChanges
from flora_assets.ingest.datasets import Dataset, load_datasets, save_dataset
from flora_assets.labels.catalog import example_requests, label_specs, with_inputs
from flora_assets.lake.store import Lake
from flora_assets.pipeline.staleness import curation_settings, keep_as_labeled, wanted_specs
from flora_assets.sources.discovery import list_datasets
from flora_assets.sources.listing import SourceListing

_NAME_REMEDY = "Give one another name, with --name or `name` under [[sources]] in flora.toml."


@dataclass(frozen=True)
class LabelOptions:
    """Choices for one call to label, besides the settings."""

    retry_failed: bool = False
    relabel: bool = True
    """Whether today's settings replace those that a dataset was labeled with."""
    settle_s: float = 0
    """Leave episodes whose files changed more recently than this for a later call."""


@dataclass(frozen=True)
class LabelPlan:
    """What one call to label does to one dataset."""

    dataset: Dataset
    """The dataset with the settings that it will have."""
    previous: Dataset | None
    """The dataset as the lake has it."""
    steps: tuple[str, ...]
    changes: SourceChanges

    @property
    def models(self) -> list[Model]:
        """The model of each step that has one."""
        specs = (self.dataset.specs[step] for step in self.steps)
        return [spec.model for spec in specs if spec.role]

    def ingest(self, settings: Settings, max_wait_s: float = 0) -> None:
        """Store the dataset's settings, and seal its new episodes into batches."""
        # Saving unchanged settings would undo a pause that a run has stored since the plan.
        if self.dataset != self.previous:
            save_dataset(self.changes.lake, self.dataset)
        self.changes.ingest(settings.batches, max_wait_s)


def plan_labeling(
    lake: Lake, sources: Sequence[Source], settings: Settings, options: LabelOptions
) -> tuple[list[LabelPlan], list[SourceError]]:
    """Return a plan for each readable dataset, and the other sources' errors. Writes nothing."""
    for spec in label_specs(settings).values():
        example_requests(spec)  # Report a mistake in a template before anything runs.
    listings: dict[str | None, SourceListing] = {}
    errors = []
    for source in sources:
        try:
            found = list_datasets(source)
        except SourceError as error:
            errors.append(error)
            continue
        for listing in found:
            name, path = listing.source.name, listing.source.path
            if (other := listings.setdefault(name, listing).source.path) != path:
                raise UsageError(f"{other} and {path} are both named {name}. {_NAME_REMEDY}")
    known, plans = load_datasets(lake), []
    for name, listing in listings.items():
        try:
            plans.append(_plan(lake, listing, known.get(str(name)), settings, options))
        except SourceError as error:
            errors.append(error)
    return plans, errors


def _plan(
    lake: Lake,
    listing: SourceListing,
    previous: Dataset | None,
    settings: Settings,
    options: LabelOptions,
) -> LabelPlan:
    if previous:
        # A rerun without --task keeps the task that was given before.
        given = listing.source.model_dump(exclude_unset=True)
        listing.source = previous.source.model_copy(update=given)
    source = listing.source
    changes = SourceChanges(lake, listing, options.retry_failed, options.settle_s)
    if previous and previous.source.path != source.path and changes.is_another_dataset():
        raise UsageError(
            f"The lake's {source.name} is {previous.source.path}, and {source.path} holds "
            f"other episodes. {_NAME_REMEDY}"
        )
    specs = wanted_specs(lake, previous, settings, listing.note)
    needed = with_inputs(settings.labels)
    steps = [step for step, spec in specs.items() if spec.label in needed and spec.is_runnable]
    if previous:
        asked = [step for step in steps if specs[step].label in settings.labels]
        specs |= keep_as_labeled(previous, specs, relabel=asked if options.relabel else ())
    every_step = tuple(dict.fromkeys([*(previous.steps if previous else ()), *steps]))
    curation = curation_settings(previous, settings)
    dataset = Dataset(source=source, specs=specs, steps=every_step, **curation)
    return LabelPlan(dataset, previous, tuple(steps), changes)
