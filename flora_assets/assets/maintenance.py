"""The job that compacts and vacuums the lake."""

from dataclasses import asdict

import dagster as dg

from flora_assets.catalog.opening import find_lake
from flora_assets.pipeline import tidying
from flora_assets.resources.lake import LakeResource, explained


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
