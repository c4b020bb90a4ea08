"""Materializing assets in this process, on the Dagster instance that `flora ui` shows."""

import sqlite3
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from typing import Any, ClassVar
from uuid import uuid4

import dagster as dg
from sqlalchemy.exc import DBAPIError

from flora_assets.assets.jobs import (
    assets_of,
    request_curation,
    request_postprocessing,
    request_steps,
)
from flora_assets.assets.partitions import add_partitions, partition_changes
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import completions
from flora_assets.config.schema import Settings
from flora_assets.definitions.building import wire
from flora_assets.definitions.overlap import (
    can_overlap,
    outside_dagster,
    run_one_by_one,
    run_overlapped,
)
from flora_assets.errors import FloraError
from flora_assets.inference.context import RunContext
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.pipeline.postprocess import PostprocessJob
from flora_assets.resources.flora import FloraResource, OpContext
from flora_assets.resources.instance import databases_kept_open, open_instance
from flora_assets.resources.liveness import alive, live_runs
from flora_assets.resources.namespace import CURATE_JOB, LABEL_JOB, POSTPROCESS_JOB, Namespace

TRIAL_TAG = "flora/trial"
_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_backlog(
    lake: Lake, backlog: Backlog, plans: Iterable[LabelPlan], settings: Settings, run: RunContext
) -> None:
    """Run each batch's pending steps. `plans` are those that the backlog comes from."""
    options = {"retry_failed": run.retry_failed, "trial": lake.trial_name}

    def requests(names: Namespace) -> list[dg.RunRequest]:
        return [request_steps(names, b, steps, None, **options) for b, steps in backlog.items()]

    models = [model for plan in plans for model in plan.models]
    overlap = len(backlog) > 1 and can_overlap(models, settings.spending)
    _execute(lake, LABEL_JOB, requests, settings, run, overlap=overlap)


def run_postprocessing(
    lake: Lake, jobs: Iterable[PostprocessJob], settings: Settings, run: RunContext
) -> None:
    """Build these batches' skills and clips, and check them."""

    def requests(names: Namespace) -> list[dg.RunRequest]:
        return [request_postprocessing(names, job) for job in jobs]

    _execute(lake, POSTPROCESS_JOB, requests, settings, run)


def run_curation(lake: Lake, settings: Settings, as_of: str | None = None) -> None:
    """Refresh the coverage, and the manifests of the settings' recipes."""

    def requests(names: Namespace) -> list[dg.RunRequest]:
        return [request_curation(names, settings, {}, as_of)]

    _execute(lake, CURATE_JOB, requests, settings, RunContext())


def record_asset(lake: Lake, name: str, metadata: dict[str, Any]) -> None:
    """Record a materialization without a run. Training needs it: it may span many processes."""
    with _instance(lake) as instance:
        key = Namespace.on(instance, lake).key(name)
        instance.report_runless_asset_event(dg.AssetMaterialization(key, metadata=metadata))


def restore_instance(lake: Lake) -> None:
    """Tell Dagster about the batches and finished steps that only the lake knows of."""
    done = lake.collect(completions(lake).select("batch_id", "step").unique())
    with _instance(lake) as instance:
        names = Namespace.on(instance, lake)
        add_partitions(instance, names, partition_changes(instance, names, lake)[0])
        kept = set(instance.get_dynamic_partitions(str(names.partitions.name)))
        finished = [
            (key, batch)
            for batch, step in done.iter_rows()
            if batch in kept
            for key in assets_of(names, [step])
        ]
        known = {key: instance.get_materialized_partitions(key) for key in dict(finished)}
        for key, batch in dict.fromkeys(finished):
            if batch not in known[key]:
                event = dg.AssetMaterialization(key, "Restored from the lake.", partition=batch)
                instance.report_runless_asset_event(event)


def _execute(
    lake: Lake,
    job_name: str,
    requests_in: Callable[[Namespace], list[dg.RunRequest]],
    settings: Settings,
    run: RunContext,
    *,
    overlap: bool = False,
) -> None:
    # Dagster leaves this coroutine unused in a thread whose own event loop runs, as in Jupyter.
    warnings.filterwarnings("ignore", "coroutine 'BaseEventLoop.shutdown_asyncgens' was never")

    def execute(request: dg.RunRequest) -> None:
        with alive(instance, run_id := str(uuid4())), _as_flora_errors():
            _selected(job, request).execute_in_process(
                run_config={**request.run_config, **_QUIET},
                instance=instance,
                partition_key=request.partition_key,
                run_id=run_id,
                tags={TRIAL_TAG: lake.trial_name} if lake.trial_name else None,
            )

    in_threads = overlap or threading.current_thread() is not threading.main_thread()
    with _instance(lake, capture_logs=not in_threads) as instance:
        names = Namespace.on(instance, lake)
        flora = _command_resource(lake.uri, names, settings, run)
        definitions = wire(flora, dg.in_process_executor, starts_labeling=False)
        job, requests = definitions.resolve_job_def(names.name(job_name)), requests_in(names)
        add_partitions(instance, names, filter(None, (each.partition_key for each in requests)))
        runs = [partial(execute, request) for request in requests]
        # Dagster asks this for every input and output, each time on a new connection.
        has_partition = partial(type(instance).has_dynamic_partition, instance)
        vars(instance)["has_dynamic_partition"] = cache(has_partition)
        with nullcontext() if job_name == LABEL_JOB else databases_kept_open(lake):
            if overlap:
                run_overlapped(runs, run.coordinator)
            else:
                run_one_by_one(runs)


def _command_resource(
    location: str, names: Namespace, settings: Settings, run: RunContext
) -> FloraResource:
    """Return the resource for a command, whose runs share its settings, budget and progress."""

    class CommandResource(FloraResource):
        lake: ClassVar = location
        key_prefix: ClassVar = names.prefix

        def settings(self) -> Settings:
            return settings

        def run_context(self) -> RunContext:
            return run

        @contextmanager
        def spending(self, context: OpContext, batch: Batch, run: RunContext) -> Iterator[None]:
            yield  # The command's one budget counts for all of its runs.

        @contextmanager
        def open_batch(self, context: OpContext) -> Iterator[tuple[Batch, RunContext]]:
            with outside_dagster(), super().open_batch(context) as opened:
                yield opened

    return CommandResource()


@contextmanager
def _as_flora_errors() -> Iterator[None]:
    try:
        yield
    except dg.Failure as failure:
        if isinstance(failure.__cause__, FloraError):
            raise failure.__cause__ from failure.__cause__.__cause__
        raise


def _selected(job: dg.JobDefinition, request: dg.RunRequest) -> dg.JobDefinition:
    """Narrow a job to a request. Selecting only assets would also select their checks."""
    if request.asset_selection is None:
        return job
    return job.get_subset(
        asset_selection=set(request.asset_selection),
        asset_check_selection=set(request.asset_check_keys or ()),
    )


@contextmanager
def _instance(lake: Lake, *, capture_logs: bool = True) -> Iterator[dg.DagsterInstance]:
    lake.require_writable()
    try:
        live_runs(instance := open_instance(lake, capture_logs=capture_logs))
        yield instance
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except (DBAPIError, sqlite3.Error) as error:
        cause = str(getattr(error, "orig", error))
        remedy = "make it writable" if "readonly" in cause else "check the disk's free space"
        raise FloraError(
            f"Cannot use Dagster's database: {cause}. The lake's labels are safe; {remedy} and "
            "run again."
        ) from error
