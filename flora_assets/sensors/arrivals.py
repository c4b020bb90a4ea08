"""The sensor that labels episodes as they arrive."""

import time

import dagster as dg

from flora_assets.assets.jobs import LABEL_JOB
from flora_assets.config.load import require_urls
from flora_assets.config.schema import Settings
from flora_assets.context import RunContext
from flora_assets.errors import ServerError, SpendingCapError
from flora_assets.ingest.datasets import Dataset
from flora_assets.lake.store import Lake
from flora_assets.pipeline.plan import LabelOptions, plan_labeling
from flora_assets.pipeline.preflight import ready_plans
from flora_assets.pipeline.renaming import find_renaming
from flora_assets.progress import Progress
from flora_assets.resources.lake import LakeResource
from flora_assets.sensors.launching import (
    failures_in_a_row,
    idle_backlog,
    reason_to_skip,
    run_requests,
)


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
    if time.time() - float(context.cursor or 0) < settings.watch.every_s:
        return dg.SkipReason(f"The sources are listed every {settings.watch.every_s:g} s.")
    listed_at, tables = time.time(), Lake.create(lake.location)
    if reason := reason_to_skip(tables, settings):
        return dg.SkipReason(reason)
    datasets, problems = _ingest(tables, settings)
    for problem in problems:
        context.log.warning(problem)
    fresh = {
        batch: steps
        for batch, steps in idle_backlog(context.instance, tables, datasets).items()
        if _is_due(context.instance, batch)
    }
    return dg.SensorResult(
        run_requests(context.instance, fresh),
        skip_reason=None if fresh else " ".join(problems) or "No new batch is ready.",
        cursor=str(listed_at),
    )


def _is_due(instance: dg.DagsterInstance, batch_id: str) -> bool:
    """Return whether a batch is new, or failed a while ago. The schedule takes any other."""
    tags = {"dagster/partition": batch_id}
    has_run = instance.get_runs(dg.RunsFilter(job_name=LABEL_JOB, tags=tags), limit=1)
    return not has_run or bool(failures_in_a_row(instance, LABEL_JOB, tags))


def _ingest(lake: Lake, settings: Settings) -> tuple[list[Dataset], list[str]]:
    require_urls(settings)
    watch = settings.watch
    options = LabelOptions(relabel=watch.relabel_stale, settle_s=watch.settle_s)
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
    return [plan.dataset for plan in ordered], problems
