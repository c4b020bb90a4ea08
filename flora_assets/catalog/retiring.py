"""Retiring the questions and rubrics that have left the settings. Their answers stay stored."""

from collections.abc import Collection

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import commit, completions
from flora_assets.catalog.datasets import Dataset
from flora_assets.catalog.imports import stage_imports
from flora_assets.config.schema import Settings
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import RETIRED


def variant_steps(settings: Settings | None) -> list[str]:
    """Return the step of each question and rubric in these settings."""
    if settings is None:
        return []
    return [
        f"{n}:{each['name']}" for n, label in LABELS.items() for each in label.variants(settings)
    ]


def leaving_steps(dataset: Dataset, settings: Settings) -> list[str]:
    """Return the steps that others have replaced, or that were taken out of the settings file.

    One that an argument named stays for as long as the settings name no other of its kind.
    """
    in_file = variant_steps(settings.as_in_file)
    wanted = {*variant_steps(settings), *in_file}
    kinds = {_kind(s) for s in wanted if s in in_file or not LABELS[label_of(s)].arguments_add}
    specs = dataset.with_pilot_steps().specs
    return [
        step
        for step in dataset.with_pilot_steps().steps
        if specs[step].variant and label_of(step) in LABELS and step not in wanted
        if _kind(step) in kinds or (settings.as_in_file and step in dataset.steps_from_file)
    ]


def retire(lake: Lake, dataset: Dataset, steps: Collection[str]) -> None:
    """Take these steps' rows out of the views, imported ones too.

    Each step is completed with a version that has no rows.
    """
    own = completions(lake).filter(pl.col("step").is_in(list(steps)), dataset_id=dataset.id)
    last = latest(own, "batch_id", "step").filter(pl.col("label_version") != RETIRED)
    retired = last.select("batch_id", "dataset_id", "step", label_version=pl.lit(RETIRED))
    rows = lake.collect(retired)
    commit(lake, rows.to_dicts())
    for batch_id in sorted(set(rows["batch_id"])):
        batch = Batch.load(lake, batch_id)
        batch.complete(stage_imports(batch))


def _kind(step: str) -> str:
    return LABELS[label_of(step)].part_of or label_of(step)
