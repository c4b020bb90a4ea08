"""Loading a batch's current labels, for the steps that come after labeling."""

import json
from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.labels.batch_labels import NOT_FAILED, BatchLabels
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.import_tables import IMPORT
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES, RETIRED
from flora_assets.pipeline.backlog import has_newer_inputs

_IS_LABELING = ~pl.col("step").is_in(DERIVED_STEPS)


@dataclass(frozen=True)
class CurrentLabels:
    """The version of each label that was completed last on a batch."""

    labels: BatchLabels
    completions: dict[str, list[Row]]
    """By label."""
    sequence: int
    """The batch's last completion. Clips and checks that record a lower one are out of date."""


def label_sequences(lake: Lake, dataset: str) -> dict[str, int]:
    """Return the sequence number of each batch's last labeling step."""
    done = lake.scan(COMPLETIONS).filter(_IS_LABELING, dataset=dataset).group_by("batch_id")
    return dict(sorted(lake.collect(done.agg(pl.max("sequence"))).rows()))


def last_completions(batch: Batch) -> dict[str, Row]:
    """Return the last completion of each of a batch's labeling steps."""
    own = batch.lake.scan(COMPLETIONS).filter(_IS_LABELING, batch_id=batch.batch_id)
    rows = batch.lake.collect(latest(own, "step").sort("step")).to_dicts()
    return {row["step"]: row for row in rows if row["label_version"] != RETIRED}


def completed_rows(batch: Batch, label: str, completions: list[Row]) -> pl.DataFrame:
    """Read the rows that these completions of one label wrote. Imported ones replace others."""
    is_wanted = pl.col("label_version").is_in([row["label_version"] for row in completions])
    rows = batch.lake.read(LABELS[label].table, is_wanted, batch_id=batch.batch_id)
    keys = filter(None, ["episode_id", LABELS[label].variant_column])
    is_imported = pl.col("origin").eq_missing(IMPORT)
    return rows.filter(is_imported | ~is_imported.any().over(keys))


def completed_spec(completion: Row) -> LabelSpec:
    """Return the spec that a label's completion ran with."""
    return LabelSpec.from_identity(label_of(completion["step"]), json.loads(completion["settings"]))


def current_labels(batch: Batch) -> CurrentLabels:
    """Load a batch's labels as the views show them."""
    batch.require("episodes")
    # Read first, so that it is too low, and never too high, if a step finishes meanwhile.
    sequence = label_sequences(batch.lake, batch.dataset.name)[batch.batch_id]
    last = last_completions(batch)
    done: dict[str, list[Row]] = defaultdict(list)
    for step, completion in last.items():
        name = label_of(step)
        # A label of actions stays valid for the actions that are still there.
        if name in LABELS and (LABELS[name].per == "action" or not has_newer_inputs(step, last)):
            done[name].append(completion)
    members = ARRIVALS.frame(batch.members).select("episode_id", "task", "embodiment", "metadata")
    episodes = members.join(
        batch.lake.read(EPISODES, batch_id=batch.batch_id), "episode_id", "left"
    )
    labels = BatchLabels(
        episodes.filter(NOT_FAILED),
        {name: completed_rows(batch, name, rows) for name, rows in done.items()},
        [completed_spec(row) for rows in done.values() for row in rows if row["settings"]],
        dict(episodes.filter(~NOT_FAILED).remove(status="forgotten")["episode_id", "error"].rows()),
    )
    return CurrentLabels(labels, done, sequence)
