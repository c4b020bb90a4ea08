"""Which of a lake's batches Dagster has as partitions.

Dagster advises at most 100,000, so old finished ones are retired. The lake keeps their batches.
"""

from collections.abc import Iterable

import dagster as dg
import polars as pl
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from flora_assets.catalog.arrivals import present
from flora_assets.catalog.datasets import load_datasets
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.postprocess import pending_postprocessing
from flora_assets.resources.namespace import Namespace

ALWAYS_KEPT, RETIRED_BEYOND = 10_000, 20_000
"""The gap lets an old partition that somebody has added again stay for a while."""


def partition_changes(
    instance: dg.DagsterInstance, names: Namespace, lake: Lake
) -> tuple[list[str], list[str]]:
    """Return the partitions to add, and those to retire."""
    sealed = present(lake).group_by("batch_id").agg(pl.min("written_at"))
    batches = lake.collect(sealed.sort("written_at", "batch_id"))["batch_id"].to_list()
    wanted = set(batches[-ALWAYS_KEPT:])
    for dataset in load_datasets(lake).values() if len(batches) > ALWAYS_KEPT else ():
        wanted.update(backlog(lake, dataset))
        wanted.update(job.batch_id for job in pending_postprocessing(lake, dataset))
    known = instance.get_dynamic_partitions(str(names.partitions.name))
    missing, finished = wanted.difference(known), set(batches) - wanted
    retired = [batch for batch in known[:-RETIRED_BEYOND] if batch in finished]
    return [batch for batch in batches if batch in missing], retired


# Two processes that add one partition at once collide in Dagster's database.
@retry(retry=retry_if_exception_type(IntegrityError), stop=stop_after_attempt(20), reraise=True)
def add_partitions(instance: dg.DagsterInstance, names: Namespace, batches: Iterable[str]) -> None:
    """Register batches as partitions, outside a sensor."""
    instance.add_dynamic_partitions(str(names.partitions.name), list(batches))
