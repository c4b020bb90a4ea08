"""A batch's active labels, as the steps that follow labeling read them."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from flora_assets.config.schema import LabelName
from flora_assets.ingest.batch import Batch
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES, LABEL_TABLES
from flora_assets.quality.labels import NOT_EXCUSED, BatchLabels

_IS_LABELING = ~pl.col("step").is_in(DERIVED_STEPS)


@dataclass(frozen=True)
class CurrentLabels:
    labels: BatchLabels
    completions: dict[str, list[Row]]
    """By label."""
    sequence: int
    """The last of them. Whatever records an earlier one is out of date."""


def label_sequences(lake: Lake, dataset: str) -> dict[str, int]:
    """By batch."""
    done = lake.scan(COMPLETIONS).filter(_IS_LABELING, dataset=dataset).group_by("batch_id")
    return dict(sorted(lake.collect(done.agg(pl.max("sequence"))).rows()))


def current_labels(batch: Batch) -> CurrentLabels:
    batch.require("episodes")
    own = batch.lake.scan(COMPLETIONS).filter(_IS_LABELING, batch_id=batch.batch_id)
    steps = batch.lake.collect(latest(own, "step").sort("step")).to_dicts()
    done: dict[str, list[Row]] = defaultdict(list)
    for step in steps:
        done[step["step"].partition(":")[0]].append(step)
    return CurrentLabels(_read_labels(batch, done), done, max(step["sequence"] for step in steps))


def _read_labels(batch: Batch, done: dict[str, list[Row]]) -> BatchLabels:
    lake, specs = batch.lake, batch.dataset.specs
    members = ARRIVALS.frame(batch.members).select("episode_id", "task", "embodiment")
    episodes = members.join(lake.read(EPISODES, batch_id=batch.batch_id), "episode_id", "left")
    tables: dict[LabelName, pl.DataFrame] = {}
    for label, table in LABEL_TABLES.items():
        if versions := [step["label_version"] for step in done[label]]:
            is_active = pl.col("label_version").is_in(versions)
            tables[label] = lake.read(table, is_active, batch_id=batch.batch_id)
    rubrics = (specs[step["step"]].rubric for step in done["rubric"] if step["step"] in specs)
    return BatchLabels(episodes.filter(NOT_EXCUSED), tables, list(filter(None, rubrics)))
