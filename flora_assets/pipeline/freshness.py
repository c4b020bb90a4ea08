"""Whether the watched sources still deliver episodes, and labeling keeps up with them."""

from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.datasets import load_datasets
from flora_assets.config.schema import Settings
from flora_assets.core.storage import is_within
from flora_assets.core.text import count, length
from flora_assets.lake.store import Lake
from flora_assets.lake.tables import ARRIVALS
from flora_assets.pipeline.backlog import backlog


def freshness_problems(lake: Lake, settings: Settings) -> dict[str, str]:
    """Describe each watched source that has gone quiet or fallen behind, under a key that stays."""
    watch, datasets, problems = settings.watch, load_datasets(lake).values(), {}
    arrivals = lake.scan(ARRIVALS).filter(ref=lake.ref)
    first_seen = arrivals.group_by("dataset_id", "batch_id").agg(pl.min("written_at"))
    batches = lake.collect(first_seen.with_columns(age=datetime.now(UTC) - pl.col("written_at")))
    ages_s = batches.with_columns(pl.col("age").dt.total_seconds(fractional=True))
    for source in settings.sources:
        own = [d for d in datasets if is_within(d.source.path, source.path)]
        sealed = ages_s.filter(pl.col("dataset_id").is_in([dataset.id for dataset in own]))
        if (quiet_s := min(sealed["age"], default=0)) > watch.max_quiet_s:
            problems[f"quiet {source.path}"] = (
                f"{source.path} has had no new episode for {length(quiet_s / 3600)}."
            )
        waiting = [batch for dataset in own for batch in backlog(lake, dataset)]
        wait_s = max(sealed.filter(pl.col("batch_id").is_in(waiting))["age"], default=0)
        if wait_s > watch.max_backlog_s:
            problems[f"behind {source.path}"] = (
                f"{source.path} has a backlog of {count(len(waiting), 'batch')}, of which the "
                f"oldest arrived {length(wait_s / 3600)} ago."
            )
    return problems
