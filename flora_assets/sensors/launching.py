"""From a dataset's backlog to the runs that the daemon may start by itself."""

import time
from collections.abc import Iterable
from itertools import islice, takewhile
from math import inf

import dagster as dg

from flora_assets.assets.jobs import request_steps
from flora_assets.assets.reporting import add_batches
from flora_assets.catalog.datasets import Dataset
from flora_assets.config.schema import Settings
from flora_assets.inference.daily_cap import is_cap_reached
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.resources.liveness import live_runs

MAX_RUNS_PER_TICK = 500
_FIRST_RETRY_S, _MAX_DOUBLINGS = 15, 6
"""After a failure, the wait for the next try doubles, up to 16 minutes."""


def reason_to_skip(lake: Lake, settings: Settings) -> str | None:
    """Return why the daemon may not start labeling now, or None if it may."""
    if not settings.watch.enabled:
        return "watch.enabled is false."
    cap = settings.spending.max_daily_cost
    return "Today's spending cap is reached." if cap and is_cap_reached(lake, cap) else None


def failures_in_a_row(instance: dg.DagsterInstance, job: str, tags: dict[str, str]) -> int | None:
    """Return how often the job's last runs have failed, or None if it is too soon to try again."""
    runs = instance.get_run_records(dg.RunsFilter(job_name=job, tags=tags), _MAX_DOUBLINGS + 1)
    failures = len(list(takewhile(lambda record: record.dagster_run.is_failure_or_canceled, runs)))
    waited_s = time.time() - runs[0].update_timestamp.timestamp() if failures else inf
    return failures if waited_s >= _FIRST_RETRY_S * 2 ** (failures - 1) else None


def busy_batches(instance: dg.DagsterInstance) -> set[str | None]:
    """Return the batches that have a live run."""
    return {run.tags.get("dagster/partition") for run in live_runs(instance)}


def idle_backlog(instance: dg.DagsterInstance, lake: Lake, datasets: Iterable[Dataset]) -> Backlog:
    """Return the pending steps of each batch that is neither running nor in a paused dataset."""
    busy = busy_batches(instance)
    return {
        batch: steps
        for dataset in datasets
        if not dataset.paused
        for batch, steps in backlog(lake, dataset).items()
        if batch not in busy
    }


def run_requests(instance: dg.DagsterInstance, pending: Backlog) -> list[dg.RunRequest]:
    """Register the batches as partitions, and return the run requests for one tick."""
    add_batches(instance, list(pending))
    # The lake records what is done, so a run key only needs to be unique.
    return [
        request_steps(batch, steps, f"{batch}@{time.time():.0f}")
        for batch, steps in islice(pending.items(), MAX_RUNS_PER_TICK)
    ]
