"""How today's settings differ from those that a dataset was labeled with."""

from collections.abc import Callable, Collection
from typing import Any

import polars as pl

from flora_assets.config.load import preset_settings
from flora_assets.config.schema import Settings
from flora_assets.config.taxonomy import read_taxonomy
from flora_assets.ingest.datasets import Dataset
from flora_assets.labels.catalog import label_specs
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.notices import TINY_MODEL
from flora_assets.pipeline.backlog import input_steps
from flora_assets.registry import LABELS

Specs = dict[str, LabelSpec]
"""By step."""


def wanted_specs(
    lake: Lake, dataset: Dataset | None, settings: Settings, note: Callable[[str], object] = str
) -> Specs:
    """Return the settings' specs, except that the tiny model never replaces another model."""
    specs = label_specs(settings)
    if dataset is None or not any(spec.model.is_tiny for spec in specs.values()):
        return specs
    if lake.read(COMPLETIONS, pl.col("model") != TINY_MODEL, dataset=dataset.name).is_empty():
        return specs
    note("keeping the models it was labeled with, not the tiny one")
    tiny = label_specs(preset_settings("tiny"))
    models = {spec.role: spec.model for spec in dataset.specs.values() if spec.label in LABELS}

    def with_earlier_model(spec: LabelSpec) -> LabelSpec:
        if not (earlier := dataset.specs.get(spec.step) or dataset.specs.get(spec.label)):
            return spec.model_copy(update={"model": models[spec.role]})
        own = {k: v for k, v in spec.options.items() if tiny[spec.label].options.get(k) != v}
        return spec.model_copy(update={"model": earlier.model, "options": earlier.options | own})

    return {step: with_earlier_model(s) if s.model.is_tiny else s for step, s in specs.items()}


def curation_settings(dataset: Dataset | None, settings: Settings) -> dict[str, Any]:
    """Return a dataset's thresholds and taxonomy. Without a settings file, it keeps its own."""
    if dataset and "checks" not in settings.model_fields_set:
        return {"checks": dataset.checks, "taxonomy": dataset.taxonomy}
    return {"checks": settings.checks, "taxonomy": read_taxonomy(settings.taxonomy)}


def keep_as_labeled(dataset: Dataset, wanted: Specs, relabel: Collection[str]) -> Specs:
    """Return the stored specs of the steps not in `relabel`, with today's URLs and prices."""
    kept = {step: dataset.specs[step] for step in dataset.steps if step not in relabel}
    return {
        step: spec.model_copy(
            update={"model": spec.model.reached_as(wanted.get(spec.label, spec).model)}
        )
        for step, spec in kept.items()
    }


def stale_steps(dataset: Dataset, wanted: Specs) -> dict[str, str]:
    """Return the steps that `flora label` would relabel, each with the reason."""
    stale: dict[str, str] = {}
    for step in (step for step in wanted if step in dataset.steps):
        inputs = dict.fromkeys(map(label_of, input_steps(step, stale)))
        reasons = _differences(dataset.specs[step], wanted[step])
        if reasons := reasons + [f"its {label} are stale" for label in inputs]:
            stale[step] = "; ".join(reasons)
    return stale


def _differences(old: LabelSpec, new: LabelSpec) -> list[str]:
    found = ["the prompt changed"] if old.prompt != new.prompt else []
    if old.variant != new.variant:
        found.append(f"the {LABELS[old.label].variant_column} changed")
    for table, before, after in (
        ("models", old.model.identity(), new.model.identity()),
        (old.label, old.options, new.options),
    ):
        for key in sorted({*before, *after}):
            was, now = (side.get(key, "the default") for side in (before, after))
            if was != now:
                found.append(f"{table}.{key} changed from {was} to {now}")
    return found
