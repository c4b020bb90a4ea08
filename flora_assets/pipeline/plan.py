"""What a call to label comes to, given what the lake remembers."""

from collections.abc import Sequence
from dataclasses import dataclass

from flora_assets.config.schema import Model, Settings, Source
from flora_assets.errors import SourceError, UsageError
from flora_assets.ingest.changes import SourceChanges
from flora_assets.ingest.datasets import Dataset, load_datasets
from flora_assets.labels.registry import example_requests
from flora_assets.labels.spec import label_specs
from flora_assets.lake.store import Lake
from flora_assets.pipeline.staleness import curation_settings, keep_as_labeled, wanted_specs
from flora_assets.sources.discovery import list_datasets
from flora_assets.sources.listing import SourceListing

_NAME_REMEDY = "Give one another name, with --name or `name` under [[sources]] in flora.toml."


@dataclass(frozen=True)
class LabelOptions:
    retry_failed: bool = False
    relabel: bool = True
    """Whether the settings replace those that a dataset was labeled with."""
    settle_s: float = 0


@dataclass(frozen=True)
class LabelPlan:
    """One dataset's part of a call."""

    dataset: Dataset
    previous: Dataset | None
    steps: tuple[str, ...]
    changes: SourceChanges

    @property
    def models(self) -> list[Model]:
        return [self.dataset.specs[step].model for step in self.steps]


def plan_labeling(
    lake: Lake, sources: Sequence[Source], settings: Settings, terms: LabelOptions
) -> tuple[list[LabelPlan], list[SourceError]]:
    """Writes nothing. A source that cannot be read costs the others nothing."""
    for spec in label_specs(settings).values():
        example_requests(spec)  # A mistake in a template should cost no run.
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
            plans.append(_order(lake, listing, known.get(str(name)), settings, terms))
        except SourceError as error:
            errors.append(error)
    return plans, errors


def _order(
    lake: Lake,
    listing: SourceListing,
    previous: Dataset | None,
    settings: Settings,
    terms: LabelOptions,
) -> LabelPlan:
    if previous:
        # Leaving out --task on a rerun must not strip the episodes of theirs.
        given = listing.source.model_dump(exclude_unset=True)
        listing.source = previous.source.model_copy(update=given)
    source = listing.source
    changes = SourceChanges(lake, listing, terms.retry_failed, terms.settle_s)
    if previous and previous.source.path != source.path and changes.is_another_dataset():
        raise UsageError(
            f"The lake's {source.name} is {previous.source.path}, and {source.path} holds "
            f"other episodes. {_NAME_REMEDY}"
        )
    specs = wanted_specs(lake, previous, settings, listing.note)
    asked = [
        step for step, spec in specs.items() if spec.label in settings.labels and step != "rubric"
    ]
    steps = ["segments"] * ("captions" in asked and "segments" not in asked) + asked
    earlier = previous.steps if previous else ()
    if previous:
        specs |= keep_as_labeled(previous, specs, relabel=asked if terms.relabel else ())
    every_step = tuple(dict.fromkeys([*earlier, *steps]))
    rules = curation_settings(previous, settings)
    dataset = Dataset(source=source, specs=specs, steps=every_step, **rules)
    return LabelPlan(dataset, previous, tuple(steps), changes)
