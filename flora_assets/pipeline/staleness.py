"""How today's settings differ from those that a dataset was labeled with."""

from collections.abc import Callable, Collection
from typing import Any

import polars as pl

from flora_assets.config.load import preset_settings
from flora_assets.config.schema import Settings
from flora_assets.config.taxonomy import read_taxonomy
from flora_assets.ingest.datasets import Dataset
from flora_assets.labels.spec import LabelSpec, label_specs
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.notices import TINY_MODEL

Specs = dict[str, LabelSpec]


def wanted_specs(
    lake: Lake, dataset: Dataset | None, settings: Settings, note: Callable[[str], object] = str
) -> Specs:
    """The settings' specs, except that the tiny model never displaces another."""
    specs = label_specs(settings)
    if dataset is None or not any(spec.model.is_tiny for spec in specs.values()):
        return specs
    if lake.read(COMPLETIONS, pl.col("model") != TINY_MODEL, dataset=dataset.name).is_empty():
        return specs
    note("keeping the models it was labeled with, not the tiny one")
    tiny = label_specs(preset_settings("tiny"))

    def with_earlier_model(spec: LabelSpec) -> LabelSpec:
        earlier = dataset.specs.get(spec.step) or dataset.specs[spec.label]
        own = {k: v for k, v in spec.options.items() if tiny[spec.label].options.get(k) != v}
        return spec.model_copy(update={"model": earlier.model, "options": earlier.options | own})

    return {step: with_earlier_model(s) if s.model.is_tiny else s for step, s in specs.items()}


def curation_settings(dataset: Dataset | None, settings: Settings) -> dict[str, Any]:
    """A dataset's thresholds and taxonomy. Without a settings file, it keeps its own."""
    if dataset and "checks" not in settings.model_fields_set:
        return {"checks": dataset.checks, "taxonomy": dataset.taxonomy}
    return {"checks": settings.checks, "taxonomy": read_taxonomy(settings.taxonomy)}


def keep_as_labeled(dataset: Dataset, wanted: Specs, relabel: Collection[str]) -> Specs:
    """The specs of the steps that are not to be relabeled, with today's addresses and prices."""
    kept = {step: dataset.specs[step] for step in dataset.steps if step not in relabel}
    return {
        step: spec.model_copy(update={"model": spec.model.reached_as(wanted[spec.label].model)})
        for step, spec in kept.items()
    }


def stale_steps(dataset: Dataset, wanted: Specs) -> dict[str, str]:
    """The steps that `flora label` would relabel, each with the reason."""
    reasons = {
        step: _differences(dataset.specs[step], wanted[step])
        for step in dataset.steps
        if step in wanted
    }
    if reasons.get("segments") and "captions" in reasons:
        reasons["captions"].append("its segments are stale")
    return {step: "; ".join(found) for step, found in reasons.items() if found}


def _differences(old: LabelSpec, new: LabelSpec) -> list[str]:
    before, after = old.identity(), new.identity()
    found = [f"the {part} changed" for part in ("prompt", "rubric") if before[part] != after[part]]
    for part, table in (("model", "models"), ("settings", old.label)):
        for key in sorted({*before[part], *after[part]}):
            was, now = (side[part].get(key, "the default") for side in (before, after))
            if was != now:
                found.append(f"{table}.{key} changed from {was} to {now}")
    return found
