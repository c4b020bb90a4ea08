"""The sensors that follow labeling: one finishes each batch, and one refreshes curation."""

import time
from itertools import islice

import dagster as dg

from flora_assets.assets.jobs import INPUTS_TAG, request_curation, request_postprocessing
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import read_recipes
from flora_assets.core.identity import digest
from flora_assets.labels.clip_columns import clips_table
from flora_assets.lake.import_tables import IMPORTED_METADATA
from flora_assets.lake.quality_tables import ACCEPTANCES, CHECK_RESULTS
from flora_assets.lake.tables import ARRIVALS, DATASETS
from flora_assets.pipeline.postprocess import apply_curation_settings, pending_postprocessing
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.liveness import live_runs
from flora_assets.resources.namespace import CURATE_JOB, POSTPROCESS_JOB
from flora_assets.sensors.launching import (
    MAX_RUNS_PER_TICK,
    busy_batches,
    failures_in_a_row,
    last_run,
    may_write,
    record_cancellations,
    with_partitions,
)

_CURATE_ATTEMPTS, _MAX_WAIT_S = 3, 1800
_HIDDEN = "SELECT batch_id FROM unfinished_batches WHERE was_finished ORDER BY 1 LIMIT 5"


def labeled_batches(context: dg.SensorEvaluationContext, flora: FloraResource) -> dg.SensorResult:
    """Finishes each batch whose labels, thresholds, baseline or taxonomy have changed."""
    lake, names, instance = find_lake(flora.location), flora.names, context.instance
    if may_write(context):
        apply_curation_settings(lake, flora.settings())
        record_cancellations(instance, names, lake)  # Here too, since this sensor is always on.
    busy, job_name = busy_batches(instance, names), names.name(POSTPROCESS_JOB)
    pending = [job for d in load_datasets(lake).values() for job in pending_postprocessing(lake, d)]

    def is_due(tags: dict[str, str]) -> bool:
        last = last_run(instance, job_name, tags)
        was_cancelled = last and last.status == dg.DagsterRunStatus.CANCELED
        return not was_cancelled and failures_in_a_row(instance, job_name, tags) is not None

    due = (job for job in pending if job.batch_id not in busy and is_due({INPUTS_TAG: job.key}))
    requests = [request_postprocessing(names, job) for job in islice(due, MAX_RUNS_PER_TICK)]
    waiting = "The rest are running, were cancelled, or wait to be tried again."
    return with_partitions(names, requests, waiting if pending else "Every batch is finished.")


def changed_clips(
    context: dg.SensorEvaluationContext, flora: FloraResource
) -> dg.SensorResult | dg.SkipReason:
    """Refreshes the coverage and the manifests when clips, checks or recipes change."""
    settings, job_name = flora.settings(), flora.names.name(CURATE_JOB)
    seen, refreshed_at, waiting_since, *_ = f"{context.cursor or ''}  ".split(" ")
    if time.time() - float(refreshed_at or 0) < settings.watch.curate_every_s:
        return dg.SkipReason(f"Curation waits {settings.watch.curate_every_s:g} s between runs.")
    tables = find_lake(flora.location)
    deltas = [
        tables.delta(table)
        for table in (
            CHECK_RESULTS,
            clips_table(),
            ACCEPTANCES,
            ARRIVALS,
            IMPORTED_METADATA,
            DATASETS,
        )
    ]
    versions = [delta.version() if delta else 0 for delta in deltas]
    state = digest(versions, [recipe.model_dump() for recipe in read_recipes(settings.recipes)])
    # A recipe that cannot be met fails every time, so a failed run is tried only a few more times.
    failures = failures_in_a_row(context.instance, job_name, {INPUTS_TAG: state}) or 0
    if not versions[0] or (state == seen and not 0 < failures < _CURATE_ATTEMPTS):
        return dg.SkipReason("No clips, checks or recipes have changed.")
    if any(run.job_name == job_name for run in live_runs(context.instance)):
        return dg.SkipReason("The last refresh is still running.")
    if hidden := [batch for (batch,) in connect(tables).sql(_HIDDEN).fetchall()]:
        waiting_since = waiting_since or str(time.time())
        if time.time() - float(waiting_since) < _MAX_WAIT_S:
            reason = f"Waiting for {', '.join(hidden)} to be finished again."
            return dg.SensorResult(
                skip_reason=reason, cursor=f"{seen} {refreshed_at} {waiting_since}"
            )
    request = request_curation(flora.names, settings, {INPUTS_TAG: state})
    return dg.SensorResult([request], cursor=f"{state} {time.time()}")
