"""Tidying the lake: a sensor for small files, and a nightly job that compacts and vacuums."""

from dataclasses import asdict

import dagster as dg

from flora_assets.catalog.opening import find_lake
from flora_assets.pipeline import tidying
from flora_assets.pipeline.tidying import tidy_if_due
from flora_assets.resources.lake import LakeResource, explained


@dg.sensor(
    minimum_interval_seconds=300,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Merges small files once there are many.",
)
def small_files(lake: LakeResource) -> dg.SkipReason:
    """Tidy within the tick, which costs less than launching a run."""
    return dg.SkipReason("Tidied." if tidy_if_due(find_lake(lake.location)) else "There are few.")


@dg.op
def tidy_tables(context: dg.OpExecutionContext, lake: LakeResource) -> None:
    """Compact and vacuum every table."""
    with explained():
        context.add_output_metadata(asdict(tidying.tidy_lake(find_lake(lake.location))))


@dg.job(
    description="Merge small files, and delete replaced ones that no manifest has pinned.",
    executor_def=dg.in_process_executor,
)
def tidy_lake() -> None:
    """Run the lake's maintenance."""
    tidy_tables()


nightly_tidy = dg.ScheduleDefinition(
    name="nightly_tidy",
    job=tidy_lake,
    cron_schedule="7 3 * * *",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
