"""The schedule that finishes whatever is missing or was interrupted."""

import dagster as dg

from flora_assets.assets.jobs import LABEL_JOB
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import find_lake
from flora_assets.config.schema import Settings
from flora_assets.core.storage import is_reachable
from flora_assets.resources.lake import LakeResource
from flora_assets.sensors.launching import idle_backlog, reason_to_skip, run_requests


@dg.schedule(
    job_name=LABEL_JOB,
    cron_schedule="*/15 * * * *",
    default_status=dg.DefaultScheduleStatus.RUNNING,
    description="Runs each batch's unfinished steps, with the settings that the lake remembers.",
)
def backfill(
    context: dg.ScheduleEvaluationContext, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> list[dg.RunRequest] | dg.SkipReason:
    """Request a run for each idle batch that has unfinished steps."""
    tables = find_lake(lake.location)
    if reason := reason_to_skip(tables, settings):
        return dg.SkipReason(reason)
    datasets = [each for each in load_datasets(tables).values() if is_reachable(each.source.path)]
    pending = idle_backlog(context.instance, tables, datasets)
    return run_requests(context.instance, pending) or dg.SkipReason("Nothing is left to do.")
