"""Running the assets from the command line, on the instance that `flora ui` shows."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import uuid4

import dagster as dg
from sqlalchemy.exc import DBAPIError

from flora_assets.assets.curation import skills_and_clips
from flora_assets.assets.jobs import (
    assets_of,
    curate,
    finish_batch,
    label_batch,
    request_postprocessing,
    request_steps,
)
from flora_assets.assets.reporting import add_batches
from flora_assets.config.schema import Settings
from flora_assets.definitions import definitions
from flora_assets.errors import FloraError
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS
from flora_assets.pipeline.backlog import Backlog
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.dispatch import SharedDispatcher
from flora_assets.pipeline.postprocess import PostprocessJob
from flora_assets.resources.instance import open_instance, open_uncaptured
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.liveness import alive, live_runs, lock

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_backlog(
    lake: Lake, backlog: Backlog, settings: Settings, run: RunContext, *, overlap: bool = False
) -> None:
    requests = [
        request_steps(batch_id, steps, retry_failed=run.retry_failed)
        for batch_id, steps in backlog.items()
    ]
    _execute(lake, label_batch.name, requests, settings, run, overlap=overlap)


def run_postprocessing(
    lake: Lake, pending: Iterable[PostprocessJob], settings: Settings, run: RunContext
) -> None:
    _execute(lake, finish_batch.name, list(map(request_postprocessing, pending)), settings, run)


def run_curation(lake: Lake, settings: Settings, as_of: str | None = None) -> None:
    config = {"resources": {"options": {"config": {"as_of": as_of}}}}
    _execute(lake, curate.name, [dg.RunRequest(run_config=config)], settings, RunContext())


def _execute(
    lake: Lake,
    job_name: str,
    requests: list[dg.RunRequest],
    settings: Settings,
    run: RunContext,
    *,
    overlap: bool = False,
) -> None:
    resources = {"settings": settings, "progress": run.progress, "budget": run.budget}
    job = definitions(None, lake=LakeResource(uri=lake.uri), **resources).resolve_job_def(job_name)

    def execute(request: dg.RunRequest) -> None:
        with alive(instance, run_id := str(uuid4())):
            _selected(job, request).execute_in_process(
                run_config={**request.run_config, **_QUIET},
                instance=instance,
                partition_key=request.partition_key,
                run_id=run_id,
            )

    with _instance(lake, open_uncaptured if overlap else open_instance) as instance:
        add_batches(instance, [each.partition_key for each in requests if each.partition_key])
        if overlap:
            SharedDispatcher().overlap(partial(execute, request) for request in requests)
        else:
            for request in requests:
                execute(request)


def _selected(job: dg.JobDefinition, request: dg.RunRequest) -> dg.JobDefinition:
    """Selecting assets alone would bring their checks along."""
    if request.asset_selection is None:
        return job
    return job.get_subset(
        asset_selection=set(request.asset_selection),
        asset_check_selection=set(request.asset_check_keys or ()),
    )


@contextmanager
def _instance(
    lake: Lake, opener: Callable[[Lake], dg.DagsterInstance] = open_instance
) -> Iterator[dg.DagsterInstance]:
    try:
        with opener(lake) as instance:
            live_runs(instance)
            yield instance
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except (DBAPIError, sqlite3.Error) as error:
        raise FloraError(
            f"Cannot use Dagster's database: {getattr(error, 'orig', error)}. The lake's labels "
            "are safe; check the disk's free space and run again."
        ) from error


def record_asset(lake: Lake, name: str, metadata: dict[str, Any]) -> None:
    """For training, which accelerate may run in many processes, and so not inside one run."""
    with _instance(lake) as instance:
        instance.report_runless_asset_event(dg.AssetMaterialization(name, metadata=metadata))


@contextmanager
def clips_lock(lake: Lake, batch_id: str) -> Iterator[None]:
    """The turn that the asset takes too."""
    with open_instance(lake) as instance, lock(instance, f"{batch_id}.{skills_and_clips.op.name}"):
        yield


def restore_instance(lake: Lake) -> None:
    """Tell Dagster of the batches and finished steps that only the lake knows."""
    batches = lake.collect(lake.scan(ARRIVALS).select("batch_id").unique().sort("batch_id"))
    done = lake.collect(
        latest(lake.scan(COMPLETIONS), "batch_id", "step").select("batch_id", "step")
    )
    with _instance(lake) as instance:
        add_batches(instance, batches["batch_id"].to_list())
        finished = [(key, batch) for batch, step in done.iter_rows() for key in assets_of([step])]
        known = {key: instance.get_materialized_partitions(key) for key in dict(finished)}
        for key, batch in dict.fromkeys(finished):
            if batch not in known[key]:
                event = dg.AssetMaterialization(key, "Restored from the lake.", partition=batch)
                instance.report_runless_asset_event(event)
