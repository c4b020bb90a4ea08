"""How today's settings differ from those that a dataset was labeled with."""

from collections.abc import Callable, Collection
from math import inf
from typing import Any

import polars as pl

from flora_assets.catalog.completions import input_steps
from flora_assets.catalog.datasets import Dataset
from flora_assets.config.load import read_preset
from flora_assets.config.schema import Settings, Source
from flora_assets.config.taxonomy import read_taxonomy
from flora_assets.core.notices import TINY_MODEL
from flora_assets.labels.catalog import label_specs
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.store import MAIN, Lake
from flora_assets.lake.tables import COMPLETIONS
from flora_assets.pipeline.servers import suited_settings
from flora_assets.signals.robot import Robot

Specs = dict[str, LabelSpec]
"""By step."""


def _with_larger(spec: LabelSpec, earlier: LabelSpec, settings: Settings) -> LabelSpec:
    """Keep the earlier spec's answers if Flora itself has lowered its frames, and nobody else."""
    if spec.identity() == earlier.identity():
        return spec.model_copy(update={"larger": earlier.larger})
    if not spec.role or spec.model.max_frames is None:
        return spec
    model, options = (
        {key for key in {*old, *new} if old.get(key) != new.get(key)}
        for old, new in (
            (earlier.model.identity(), spec.model.identity()),
            (earlier.options, spec.options),
        )
    )
    chosen = {"max_frames", "max_pixels"} - settings.model(spec.role).model_fields_set
    given: set[str] = getattr(getattr(settings, spec.label, None), "model_fields_set", set())
    sizes = [(m.max_frames or inf) * (m.max_pixels or 2**20) for m in (spec.model, earlier.model)]
    is_own_doing = model and model <= chosen and not options & given and sizes[0] < sizes[1]
    is_same_question = spec.variant == earlier.variant and (
        spec.prompt == earlier.prompt or "strategy" in options
    )
    if not (is_own_doing and is_same_question):
        return spec
    return spec.model_copy(
        update={"larger": (earlier.model_copy(update={"larger": ()}), *earlier.larger)}
    )


def wanted_specs(
    lake: Lake,
    dataset: Dataset | None,
    settings: Settings,
    note: Callable[[str], object] = str,
    source: Source | None = None,
    robot: Robot | None = None,
) -> Specs:
    """Return the settings' specs, suited to their servers.

    A model that nobody chose, or the tiny one, never replaces the model of a dataset's labels.
    """
    if dataset and not source:
        configured = (each for each in settings.sources if each.path == dataset.source.path)
        source, robot = next(configured, dataset.source), dataset.robot
    specs = label_specs(suited_settings(lake, settings), source, robot)
    for step in specs.keys() & dataset.specs.keys() if dataset else ():
        assert dataset
        specs[step] = _with_larger(specs[step], dataset.specs[step], settings)

    def is_fallback(spec: LabelSpec) -> bool:
        return bool(spec.role) and bool(spec.model.is_tiny or settings.default_model)

    if dataset is None or not any(map(is_fallback, specs.values())):
        return specs
    by_others = ~pl.col("model").is_in([TINY_MODEL, *(s.model.name for s in specs.values())])
    if lake.read(COMPLETIONS, by_others, ref=MAIN, dataset_id=dataset.id).is_empty():
        return specs
    default = "the tiny one" if settings.preset == "tiny" else "this machine's default"
    note(f"keeping the models it was labeled with, not {default}")
    preset = label_specs(read_preset(type(settings), settings.preset))
    models = {spec.role: spec.model for spec in dataset.specs.values() if spec.label in LABELS}

    def with_earlier_model(spec: LabelSpec) -> LabelSpec:
        earlier = dataset.specs.get(spec.step) or dataset.specs.get(spec.label)
        if not earlier or not earlier.role:
            return spec.model_copy(update={"model": models.get(spec.role, spec.model)})
        own = {k: v for k, v in spec.options.items() if preset[spec.label].options.get(k) != v}
        options = {k: v for k, v in earlier.options.items() if k != "examples"} | own
        return spec.model_copy(update={"model": earlier.model, "options": options})

    return {step: with_earlier_model(s) if is_fallback(s) else s for step, s in specs.items()}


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
    labeled = (step for step in wanted if step in dataset.steps and label_of(step) in LABELS)
    for step in (step for step in labeled if not LABELS[label_of(step)].is_scan):
        inputs = dict.fromkeys(map(label_of, input_steps(step, stale)))
        reasons = _differences(dataset.specs[step], wanted[step])
        if reasons := reasons + [f"its {label} are stale" for label in inputs]:
            stale[step] = "; ".join(reasons)
    return stale


def _differences(old: LabelSpec, new: LabelSpec) -> list[str]:
    if old.examples != new.examples:
        return ["the examples changed" if old.examples and new.examples else "the labeler changed"]
    if old.model.name != new.model.name:
        return [
            f"models.name changed from {old.model.name or 'none'} to {new.model.name or 'none'}"
        ]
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
