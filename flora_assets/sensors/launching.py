"""From a dataset's backlog to the runs that the daemon may start by itself."""

import time
from datetime import UTC, datetime, timedelta
from itertools import islice, takewhile
from math import inf

import dagster as dg

from flora_assets.assets.jobs import request_steps
from flora_assets.catalog.stopped import stop, stopped_batches
from flora_assets.config.schema import Settings
from flora_assets.inference.daily_cap import is_cap_reached
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog
from flora_assets.resources.liveness import live_runs
from flora_assets.resources.namespace import PARTITION_TAG, Namespace

MAX_RUNS_PER_TICK = 500
_FIRST_RETRY_S, _MAX_DOUBLINGS = 15, 6
"""After a failure, the wait for the next try doubles, up to 16 minutes."""
_RECORDED_TAG = "flora/cancellation_recorded"


def may_write(context: dg.SensorEvaluationContext) -> bool:
    """Return False in the UI's preview of a tick, which runs the sensor's code.

    A preview is told of no earlier tick. Neither is a sensor's very first one, which so only looks.
    """
    return context.last_tick_completion_time is not None


def reason_to_skip(lake: Lake, settings: Settings) -> str | None:
    """Return why the daemon may not start labeling now, or None if it may."""
    if not settings.watch.enabled:
        return "watch.enabled is false."
    cap = settings.spending.max_daily_cost
    return "Today's spending cap is reached." if cap and is_cap_reached(lake, cap) else None


def failures_in_a_row(instance: dg.DagsterInstance, job: str, tags: dict[str, str]) -> int | None:
    """Return how often the job's last runs have failed, or None if it is too soon to try again."""
    runs = instance.get_run_records(dg.RunsFilter(job_name=job, tags=tags), _MAX_DOUBLINGS + 1)
    has_failed = (record.dagster_run.status == dg.DagsterRunStatus.FAILURE for record in runs)
    failures = len(list(takewhile(bool, has_failed)))
    waited_s = time.time() - runs[0].update_timestamp.timestamp() if failures else inf
    return failures if waited_s >= _FIRST_RETRY_S * 2 ** (failures - 1) else None


def last_run(instance: dg.DagsterInstance, job: str, tags: dict[str, str]) -> dg.DagsterRun | None:
    """Return the job's latest run with these tags."""
    return next(iter(instance.get_runs(dg.RunsFilter(job_name=job, tags=tags), limit=1)), None)


def busy_batches(instance: dg.DagsterInstance, names: Namespace) -> set[str | None]:
    """Return the batches on which Flora has a live run."""
    return {run.tags.get(PARTITION_TAG) for run in live_runs(instance) if names.takes_part_in(run)}


def record_cancellations(instance: dg.DagsterInstance, names: Namespace, lake: Lake) -> None:
    """Stop each batch whose last labeling run was cancelled. In the lake, `status` sees that."""
    since = datetime.now(UTC) - timedelta(days=7)
    cancelled = dg.RunsFilter(statuses=[dg.DagsterRunStatus.CANCELED], updated_after=since)
    for run in filter(names.is_labeling, instance.get_runs(cancelled)):
        if _RECORDED_TAG not in run.tags and (batch := run.tags.get(PARTITION_TAG)):
            of_batch = instance.get_runs(dg.RunsFilter(tags={PARTITION_TAG: batch}))
            if next(filter(names.is_labeling, of_batch)).run_id == run.run_id:
                stop(lake, batch)
            instance.add_run_tags(run.run_id, {_RECORDED_TAG: "true"})


def labeling_requests(
    instance: dg.DagsterInstance, names: Namespace, lake: Lake, pending: Backlog
) -> list[dg.RunRequest]:
    """Return one tick's run requests, for the batches that are neither running nor stopped."""
    busy = busy_batches(instance, names)  # First, since a run that is being cancelled is live.
    record_cancellations(instance, names, lake)
    left_alone = busy | stopped_batches(lake)
    idle = (batch for batch in pending if batch not in left_alone)
    # The lake records what is done, so a run key only needs to be unique.
    return [
        request_steps(names, batch, pending[batch], f"{batch}@{time.time():.0f}")
        for batch in islice(idle, MAX_RUNS_PER_TICK)
    ]


def with_partitions(
    names: Namespace, requests: list[dg.RunRequest], skip_reason: str, cursor: str | None = None
) -> dg.SensorResult:
    """Return a sensor's result, which also has the daemon add the requests' partitions."""
    batches = [str(request.partition_key) for request in requests]
    additions = [names.partitions.build_add_request(batches)] if batches else []
    return dg.SensorResult(requests, None if requests else skip_reason, cursor, additions)
