"""Moving some of a batch's episodes into a batch of their own, with all of their labels.

A step is finished for a whole batch at once. So to label or promote only some episodes of a
batch, they first get their own.
"""

from collections.abc import Set
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.datasets import load_datasets, save_dataset
from flora_assets.core.identity import digest
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import DERIVED_STEPS
from flora_assets.lake.quality_tables import ACCEPTANCES
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES, WINDOWS


def batch_members(lake: Lake, dataset: str) -> dict[str, set[str]]:
    """Return the ids of the episodes that each of a dataset's batches holds now."""
    present = latest(lake.scan(ARRIVALS).filter(dataset=dataset), "episode_id").filter(
        removed=False
    )
    grouped = lake.collect(present.group_by("batch_id").agg("episode_id").sort("batch_id"))
    return {batch_id: set(ids) for batch_id, ids in grouped.iter_rows()}


def isolate(lake: Lake, dataset: str, episode_ids: Set[str]) -> list[str]:
    """Split batches so that some hold these episodes and no others. Return those batches."""
    return [
        batch_id if members <= episode_ids else copy_batch(lake, batch_id, chosen, lake)
        for batch_id, members in batch_members(lake, dataset).items()
        if (chosen := members & episode_ids)
    ]


def copy_batch(
    source: Lake, batch_id: str, episode_ids: Set[str], target: Lake, change_id: str | None = None
) -> str:
    """Copy episodes and their labels into a new batch of the target, and return its id.

    With `change_id`, the steps' history starts there, as the work of that `flora lake use`.
    """
    is_chosen = pl.col("episode_id").is_in(list(episode_ids))
    arrivals = source.collect(latest(source.scan(ARRIVALS).filter(is_chosen), "episode_id"))
    # An id ends in its batch's number, by which drift checks put batches in order.
    stem, _, number = batch_id.removeprefix(source.batch_prefix).rpartition("-")
    new_id = (
        f"{target.batch_prefix}{stem}-{digest(batch_id, sorted(episode_ids), length=6)}-{number}"
    )
    in_new_batch = pl.lit(new_id).alias("batch_id")
    for table in (EPISODES, WINDOWS, *(label.table for label in LABELS.values())):
        if (rows := source.read(table, is_chosen, batch_id=batch_id)).height:
            target.replace(table, rows.with_columns(in_new_batch), new_id)
    done = source.read(COMPLETIONS, ~pl.col("step").is_in(DERIVED_STEPS), batch_id=batch_id)
    if change_id:
        done = latest(done.lazy(), "step").with_columns(change_id=pl.lit(change_id)).collect()
    is_theirs = is_chosen | pl.col("episode_id").is_null()
    accepted = source.read(ACCEPTANCES, is_theirs, batch_id=batch_id)
    for table, rows in ((COMPLETIONS, done), (ACCEPTANCES, accepted)):
        target.append(table, rows.with_columns(in_new_batch).to_dicts())
    dataset = load_datasets(target)[arrivals["dataset"][0]]
    save_dataset(target, dataset.after_split(batch_id, new_id))

    def moves(table: pl.LazyFrame) -> list[Row]:
        known = table.filter(is_chosen).group_by("episode_id").agg(pl.max("sequence"))
        sequences = dict(known.collect().rows())
        moved = {"batch_id": new_id, "written_at": datetime.now(UTC)}
        return [
            row | moved | {"sequence": sequences.get(row["episode_id"], 0) + 1}
            for row in arrivals.to_dicts()
        ]

    target.append_if_unchanged(ARRIVALS, moves)  # Last, since this is what makes the copy count.
    return new_id
