"""The sensors that follow labeling: one finishes each batch, and one refreshes curation."""

import time
from itertools import islice

import dagster as dg

from flora_assets.assets.jobs import CURATE_JOB, INPUTS_TAG, POSTPROCESS_JOB, request_postprocessing
from flora_assets.assets.reporting import add_batches
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.config.recipe import read_recipes
from flora_assets.config.schema import Settings
from flora_assets.core.identity import digest
from flora_assets.labels.clip_columns import clips_table
from flora_assets.lake.import_tables import IMPORTED_METADATA
from flora_assets.lake.quality_tables import ACCEPTANCES, CHECK_RESULTS
from flora_assets.lake.tables import ARRIVALS, DATASETS
from flora_assets.pipeline.postprocess import apply_curation_settings, pending_postprocessing
from flora_assets.resources.lake import LakeResource
from flora_assets.resources.liveness import live_runs
from flora_assets.sensors.launching import MAX_RUNS_PER_TICK, busy_batches, failures_in_a_row

_CURATE_ATTEMPTS, _MAX_WAIT_S = 3, 1800
_HIDDEN = "SELECT batch_id FROM unfinished_batches WHERE was_finished ORDER BY 1 LIMIT 5"


@dg.sensor(
    job_name=POSTPROCESS_JOB,
    minimum_interval_seconds=10,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Finishes each batch whose labels, thresholds, baseline or taxonomy have changed.",
)
def labeled_batches(
    context: dg.SensorEvaluationContext, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> list[dg.RunRequest] | dg.SkipReason:
    """Request postprocessing for each idle batch that needs it."""
    tables, busy = find_lake(lake.location), busy_batches(context.instance)
    pending = [
        job
        for each in apply_curation_settings(tables, settings)
        for job in pending_postprocessing(tables, each)
    ]
    idle = [
        job
        for job in islice((job for job in pending if job.batch_id not in busy), MAX_RUNS_PER_TICK)
        if failures_in_a_row(context.instance, POSTPROCESS_JOB, {INPUTS_TAG: job.key}) is not None
    ]
    add_batches(context.instance, [job.batch_id for job in idle])
    return [request_postprocessing(job) for job in idle] or dg.SkipReason(
        "The rest wait for a run, or to be tried again." if pending else "Every batch is finished."
    )


@dg.sensor(
    job_name=CURATE_JOB,
    minimum_interval_seconds=10,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Refreshes the coverage and the manifests when clips, checks or recipes change.",
)
def changed_clips(
    context: dg.SensorEvaluationContext, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> dg.SensorResult | dg.SkipReason:
    """Request a curation run if the clips, checks or recipes have changed."""
    seen, refreshed_at, waiting_since, *_ = f"{context.cursor or ''}  ".split(" ")
    if time.time() - float(refreshed_at or 0) < settings.watch.curate_every_s:
        return dg.SkipReason(f"Curation waits {settings.watch.curate_every_s:g} s between runs.")
    tables = find_lake(lake.location)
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
    failures = failures_in_a_row(context.instance, CURATE_JOB, {INPUTS_TAG: state}) or 0
    if not versions[0] or (state == seen and not 0 < failures < _CURATE_ATTEMPTS):
        return dg.SkipReason("No clips, checks or recipes have changed.")
    if any(run.job_name == CURATE_JOB for run in live_runs(context.instance)):
        return dg.SkipReason("The last refresh is still running.")
    if hidden := [batch for (batch,) in connect(tables).sql(_HIDDEN).fetchall()]:
        waiting_since = waiting_since or str(time.time())
        if time.time() - float(waiting_since) < _MAX_WAIT_S:
            reason = f"Waiting for {', '.join(hidden)} to be finished again."
            return dg.SensorResult(
                skip_reason=reason, cursor=f"{seen} {refreshed_at} {waiting_since}"
            )
    request = dg.RunRequest(tags={INPUTS_TAG: state})
    return dg.SensorResult([request], cursor=f"{state} {time.time()}")
