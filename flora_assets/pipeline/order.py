"""What a call to label comes to, given what the lake remembers."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from flora_assets.config.schema import Settings, Source
from flora_assets.errors import SourceError, UsageError
from flora_assets.labeling.registry import check_prompt
from flora_assets.labeling.spec import LabelSpec, specs_of
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.notices import TINY_MODEL
from flora_assets.pipeline.datasets import Dataset, remembered
from flora_assets.pipeline.intake import Intake
from flora_assets.sources.discovery import list_datasets
from flora_assets.sources.episode import Listing

_NAME_REMEDY = "Give one another name, with --name or `name` under [[sources]] in flora.toml."


@dataclass(frozen=True)
class Order:
    """One dataset's part of a call."""

    dataset: Dataset
    previous: Dataset | None
    steps: tuple[str, ...]
    intake: Intake


def place_orders(
    lake: Lake, sources: Sequence[Source], settings: Settings, *, retry_failed: bool = False
) -> tuple[list[Order], list[SourceError]]:
    """Writes nothing. A source that cannot be read costs the others nothing."""
    specs = specs_of(settings)
    for spec in specs.values():
        check_prompt(spec)
    listings: dict[str | None, Listing] = {}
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
    known, orders = remembered(lake), []
    for name, listing in listings.items():
        try:
            orders.append(
                _order(lake, listing, known.get(str(name)), settings, specs, retry_failed)
            )
        except SourceError as error:
            errors.append(error)
    return orders, errors


def _order(
    lake: Lake,
    listing: Listing,
    previous: Dataset | None,
    settings: Settings,
    specs: dict[str, LabelSpec],
    retry_failed: bool,
) -> Order:
    if previous:
        # Leaving out --task on a rerun must not strip the episodes of theirs.
        given = listing.source.model_dump(exclude_unset=True)
        listing.source = previous.source.model_copy(update=given)
    source = listing.source
    intake = Intake(lake, listing, retry_failed)
    if previous and previous.source.path != source.path and intake.is_another_dataset():
        raise UsageError(
            f"The lake's {source.name} is {previous.source.path}, and {source.path} holds "
            f"other episodes. {_NAME_REMEDY}"
        )
    asked = [
        step for step, spec in specs.items() if spec.label in settings.labels and step != "rubric"
    ]
    if (
        previous
        and any(s.model.is_tiny for s in specs.values())
        and _has_real_labels(lake, previous)
    ):
        listing.notes.append(
            "keeping the models and settings it was labeled with, not the tiny one"
        )
        specs = {step: _as_before(previous, spec) for step, spec in specs.items()}
    kept = {s: previous.specs[s] for s in previous.steps if s not in asked} if previous else {}
    steps = (
        ("segments", *asked) if "captions" in asked and "segments" not in asked else tuple(asked)
    )
    all_steps = tuple(dict.fromkeys([*(previous.steps if previous else ()), *steps]))
    return Order(
        Dataset(source=source, specs=specs | kept, steps=all_steps), previous, steps, intake
    )


def _has_real_labels(lake: Lake, dataset: Dataset) -> bool:
    return not lake.read(
        COMPLETIONS, pl.col("model") != TINY_MODEL, dataset=dataset.name
    ).is_empty()


def _as_before(previous: Dataset, spec: LabelSpec) -> LabelSpec:
    before = previous.specs.get(spec.step) or previous.specs[spec.label]
    return before.with_rubric(spec.rubric) if spec.rubric else before
