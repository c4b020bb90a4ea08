"""The job that compacts and vacuums the lake."""

import dagster as dg

from flora_assets.lake.catalog import all_tables
from flora_assets.lake.maintenance import tidy
from flora_assets.lake.store import Lake
from flora_assets.resources.lake import LakeResource, explained


@dg.op
def tidy_tables(context: dg.OpExecutionContext, lake: LakeResource) -> None:
    """Compact and vacuum every table."""
    tables = Lake(lake.location)
    with explained():
        context.add_output_metadata({table.name: tidy(tables, table) for table in all_tables()})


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
