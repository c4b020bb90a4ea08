"""What starts labeling: a sensor for new episodes, and a schedule for unfinished work."""

import time
from datetime import UTC, date, datetime, timedelta

import dagster as dg

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import create_lake, find_lake
from flora_assets.catalog.renaming import find_renaming
from flora_assets.config.load import require_urls
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.core.storage import is_reachable
from flora_assets.core.text import count
from flora_assets.errors import ServerError, SpendingCapError
from flora_assets.inference.context import RunContext
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, plan_labeling
from flora_assets.pipeline.preflight import ready_plans
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.namespace import LABEL_JOB, PARTITION_TAG
from flora_assets.sensors.launching import (
    failures_in_a_row,
    labeling_requests,
    last_run,
    may_write,
    reason_to_skip,
    with_partitions,
)

_SWEEP_SHARE = 0.05
"""Listing everything gets at most this share of the time. Other ticks list only what is recent."""
_QUICK_TICK_S = 10


def new_episodes(context: dg.SensorEvaluationContext, flora: FloraResource) -> dg.SensorResult:
    """Seals the settled episodes of flora.toml's sources into batches, and labels them."""
    if not (settings := flora.settings()).sources:
        return dg.SensorResult(skip_reason="flora.toml lists no [[sources]].")
    listed_at, sweep_at, swept_at = (*map(float, (context.cursor or "").split()), 0, 0, 0)[:3]
    watch, lake = settings.watch, find_lake(flora.location)
    if reason := reason_to_skip(lake, settings):
        return dg.SensorResult(skip_reason=reason)
    if may_write(context) and time.time() - listed_at < watch.every_s:
        return dg.SensorResult(skip_reason=f"The sources are listed every {watch.every_s:g} s.")
    listed_at = time.time()
    # A day earlier, since folders may be named in any time zone.
    recent = datetime.fromtimestamp(swept_at, UTC).date() - timedelta(days=1)
    since = recent if listed_at < sweep_at else None
    if not may_write(context):
        return dg.SensorResult(skip_reason=_preview(lake, settings, since))
    plans, notes, faults = _ingest(lake := create_lake(flora.location), settings, since)
    job = flora.names.name(LABEL_JOB)
    pending = {
        batch: steps
        for plan in plans
        for batch, steps in backlog(lake, plan.dataset, among=plan.changes.batches).items()
        if _is_due(context.instance, job, batch)
    }
    requests = labeling_requests(context.instance, flora.names, lake, pending)
    took_s = time.time() - listed_at
    # A tick that fails launches nothing, and loses the cursor that spaces out slow listings.
    if faults and not requests and took_s < _QUICK_TICK_S:
        raise dg.Failure(" ".join(faults))
    for problem in (*faults, *notes):
        context.log.warning(problem)
    if not since:
        swept_at, sweep_at = listed_at, listed_at + took_s / _SWEEP_SHARE
    reason = " ".join([*faults, *notes]) or "No new batch is ready."
    return with_partitions(flora.names, requests, reason, f"{listed_at} {sweep_at} {swept_at}")


def _is_due(instance: dg.DagsterInstance, job: str, batch_id: str) -> bool:
    """Return whether a batch is new, or failed a while ago. The schedule takes any other."""
    tags = {PARTITION_TAG: batch_id}
    return not last_run(instance, job, tags) or bool(failures_in_a_row(instance, job, tags))


def _options(settings: Settings, since: date | None) -> LabelOptions:
    watch = settings.watch
    return LabelOptions(
        relabel=watch.relabel_stale, settle_s=watch.settle_s, since=since, is_watching=True
    )


def _preview(lake: Lake, settings: Settings, since: date | None) -> str:
    plans, errors = plan_labeling(lake, settings.sources, settings, _options(settings, since))
    changes = [change for plan in plans for change in plan.changes.by_episode().values()]
    found = f"Found {count(changes.count('new'), 'new episode')}. This tick only looked."
    return " ".join([found, *map(str, errors)])


def _ingest(
    lake: Lake, settings: Settings, since: date | None
) -> tuple[list[LabelPlan], list[str], list[str]]:
    """Return the plans that were ingested, why others were not, and what is broken."""
    require_urls(settings)
    options = _options(settings, since)
    plans, errors = plan_labeling(lake, settings.sources, settings, options)
    faults, notes, ordered = list(map(str, errors)), [], []
    for plan in plans:
        if plan.previous and plan.previous.paused:
            notes.append(f"A spending cap paused {plan.dataset.name}.")
        elif not plan.previous and (moved := find_renaming(plan.changes)):
            faults.append(
                f"{moved.new_path} has the episodes of {moved.old}, whose source is gone: run "
                "`flora scan` on it, which renames the dataset."
            )
        elif plan.previous and plan.previous.has_only_pilots:
            notes.append(f"{plan.dataset.name} has only had a pilot: `flora label` does the rest.")
        else:
            ordered.append(plan)
    try:
        ordered = ready_plans(lake, ordered, settings, options, RunContext.of(settings, Progress()))
    except (ServerError, SpendingCapError) as error:
        return [], notes, [*faults, str(error)]
    for plan in ordered:
        plan.ingest(settings, settings.watch.max_wait_s)
    return ordered, notes, faults


def backfill(
    context: dg.ScheduleEvaluationContext, flora: FloraResource
) -> list[dg.RunRequest] | dg.SkipReason:
    """Runs each batch's unfinished steps, with the settings that the lake remembers."""
    lake, names = find_lake(flora.location), flora.names
    if reason := reason_to_skip(lake, flora.settings()):
        return dg.SkipReason(reason)
    # A schedule cannot ask for partitions. The sensor `partitions` adds those that are missing.
    known = set(context.instance.get_dynamic_partitions(str(names.partitions.name)))
    pending = {
        batch: steps
        for dataset in load_datasets(lake).values()
        if not dataset.paused and is_reachable(dataset.source.path)
        for batch, steps in backlog(lake, dataset).items()
        if batch in known
    }
    requests = labeling_requests(context.instance, names, lake, pending)
    return requests or dg.SkipReason("No batch is ready to run.")
