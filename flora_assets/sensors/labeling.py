"""What starts labeling: a sensor for new episodes, and a schedule for unfinished work."""

import time
from datetime import UTC, date, datetime, timedelta

import dagster as dg

from flora_assets.assets.jobs import LABEL_JOB
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import create_lake, find_lake
from flora_assets.catalog.renaming import find_renaming
from flora_assets.config.load import require_urls
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.storage import is_reachable
from flora_assets.errors import ServerError, SpendingCapError
from flora_assets.inference.context import RunContext
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, plan_labeling
from flora_assets.pipeline.preflight import ready_plans
from flora_assets.resources.lake import LakeResource
from flora_assets.sensors.launching import (
    busy_batches,
    failures_in_a_row,
    idle_backlog,
    reason_to_skip,
    run_requests,
)

_SLOW_SWEEP_S, _SWEEP_SHARE = 10, 0.05
"""If listing everything is slow, it gets this share of the time. Other ticks list recent days."""


@dg.sensor(
    job_name=LABEL_JOB,
    minimum_interval_seconds=10,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Seals the settled episodes of flora.toml's sources into batches, and labels them.",
)
def new_episodes(
    context: dg.SensorEvaluationContext, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> dg.SensorResult | dg.SkipReason:
    """Ingest the configured sources, and request a labeling run for each new batch."""
    if not settings.sources:
        return dg.SkipReason("flora.toml lists no [[sources]].")
    listed_at, sweep_at, swept_at = (*map(float, (context.cursor or "").split()), 0, 0, 0)[:3]
    if time.time() - listed_at < settings.watch.every_s:
        return dg.SkipReason(f"The sources are listed every {settings.watch.every_s:g} s.")
    listed_at, tables = time.time(), create_lake(lake.location)
    if reason := reason_to_skip(tables, settings):
        return dg.SkipReason(reason)
    # A day earlier, since folders may be named in any time zone.
    since = datetime.fromtimestamp(swept_at, UTC).date() - timedelta(days=1)
    plans, problems = _ingest(tables, settings, since if listed_at < sweep_at else None)
    for problem in problems:
        context.log.warning(problem)
    busy = busy_batches(context.instance)
    fresh = {
        batch: steps
        for plan in plans
        for batch, steps in backlog(tables, plan.dataset, among=plan.changes.batches).items()
        if batch not in busy and _is_due(context.instance, batch)
    }
    if listed_at >= sweep_at and (sweep_s := time.time() - listed_at) > _SLOW_SWEEP_S:
        swept_at, sweep_at = listed_at, listed_at + sweep_s / _SWEEP_SHARE
    return dg.SensorResult(
        run_requests(context.instance, fresh),
        skip_reason=None if fresh else " ".join(problems) or "No new batch is ready.",
        cursor=f"{listed_at} {sweep_at} {swept_at}",
    )


def _is_due(instance: dg.DagsterInstance, batch_id: str) -> bool:
    """Return whether a batch is new, or failed a while ago. The schedule takes any other."""
    tags = {"dagster/partition": batch_id}
    has_run = instance.get_runs(dg.RunsFilter(job_name=LABEL_JOB, tags=tags), limit=1)
    return not has_run or bool(failures_in_a_row(instance, LABEL_JOB, tags))


def _ingest(
    lake: Lake, settings: Settings, since: date | None
) -> tuple[list[LabelPlan], list[str]]:
    require_urls(settings)
    watch = settings.watch
    options = LabelOptions(relabel=watch.relabel_stale, settle_s=watch.settle_s, since=since)
    plans, errors = plan_labeling(lake, settings.sources, settings, options)
    problems, ordered = list(map(str, errors)), []
    for plan in plans:
        if plan.previous and plan.previous.paused:
            problems.append(f"A spending cap paused {plan.dataset.name}.")
        elif not plan.previous and (moved := find_renaming(plan.changes)):
            problems.append(
                f"{moved.new_path} has the episodes of {moved.old}, whose source is gone: run "
                "`flora scan` on it, which renames the dataset."
            )
        elif plan.previous and plan.previous.has_only_pilots:
            problems.append(
                f"{plan.dataset.name} has only had a pilot: `flora label` does the rest."
            )
        else:
            ordered.append(plan)
    try:
        ordered = ready_plans(lake, ordered, settings, options, RunContext.of(settings, Progress()))
    except (ServerError, SpendingCapError) as error:
        return [], [*problems, str(error)]
    for plan in ordered:
        plan.ingest(settings, watch.max_wait_s)
    return ordered, problems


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
