"""Loading a batch's current labels, for the steps that come after labeling."""

import json
from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import Group, completions, has_newer_inputs
from flora_assets.catalog.datasets import Dataset
from flora_assets.catalog.episodes import episode_frame
from flora_assets.labels.batch_labels import NOT_FAILED, BatchLabels
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.import_tables import IMPORT, IMPORT_SUFFIX
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS


def label_sequences(lake: Lake, dataset: Dataset) -> dict[str, int]:
    """Return the sequence number of each batch's last labeling step."""
    done = completions(lake).filter(~pl.col("step").is_in(DERIVED_STEPS), dataset_id=dataset.id)
    return dict(sorted(lake.collect(done.group_by("batch_id").agg(pl.max("sequence"))).rows()))


def missing_steps(dataset: Dataset, group: Group) -> list[str]:
    """Return the requested steps that have never run on a group."""
    requested = (step for step in dataset.steps if dataset.specs[step].is_runnable)
    ran = {row["step"] for row in group.history}
    return [step for step in ("episodes", *requested) if step not in ran]


def is_ready(dataset: Dataset, group: Group) -> bool:
    """Return whether a group gets clips and checks. Half labeled, it must not look finished."""
    steps = (row["step"] for row in group.history)
    has_clips_or_imports = any(step == "clips" or step.endswith(IMPORT_SUFFIX) for step in steps)
    return not missing_steps(dataset, group) or ("episodes" in group.done and has_clips_or_imports)


def ready_groups(batch: Batch) -> list[Batch]:
    """Return the batch's groups that get clips and checks. Raise if it has members, and none do."""
    groups = batch.groups()
    if groups and not any(is_ready(each.dataset, each.group) for each in groups):
        raise batch.not_yet(missing_steps(groups[0].dataset, groups[0].group)[0])
    return [each for each in groups if is_ready(each.dataset, each.group)]


def completed_rows(group: Batch, label: str, pointers: list[Row]) -> pl.DataFrame:
    """Read the rows that these completions of one label point to. Imported ones replace others."""
    rows = group.rows(LABELS[label].table, pointers)
    keys = filter(None, ["episode_id", LABELS[label].variant_column])
    is_imported = pl.col("origin").eq_missing(IMPORT)
    return rows.filter(is_imported | ~is_imported.any().over(keys))


def completed_spec(completion: Row) -> LabelSpec:
    """Return the spec that a label's completion ran with."""
    return LabelSpec.from_identity(label_of(completion["step"]), json.loads(completion["settings"]))


def current_completions(group: Batch) -> dict[str, list[Row]]:
    """Return, by label, the completions whose rows the views show for a group."""
    by_label, done = defaultdict(list), group.done
    for step, completion in done.items():
        name = label_of(step)
        # A label of actions stays valid for the actions that are still there.
        if name in LABELS and (LABELS[name].per == "action" or not has_newer_inputs(step, done)):
            by_label[name].append(completion)
    return by_label


def current_labels(groups: Sequence[Batch]) -> BatchLabels:
    """Load the labels of some of a batch's groups, as the views show them."""
    frames, tables, specs = [], defaultdict(list), dict[str, LabelSpec]()
    for group in groups:
        members = ARRIVALS.frame(group.members)["episode_id", "task", "embodiment", "metadata"]
        frames.append(members.join(episode_frame(group), "episode_id", "left"))
        for name, pointers in current_completions(group).items():
            tables[name].append(completed_rows(group, name, pointers))
            made = (row for row in pointers if row["settings"])
            specs |= {row["label_version"]: completed_spec(row) for row in made}
    episodes = pl.concat(frames)
    return BatchLabels(
        episodes.filter(NOT_FAILED),
        {name: pl.concat(rows) for name, rows in tables.items()},
        list(specs.values()),
        dict(episodes.filter(~NOT_FAILED).remove(status="forgotten")["episode_id", "error"].rows()),
    )
