"""The sensors that check labels once they land, and announce failed runs."""

from itertools import islice

import dagster as dg

from flora_assets.alerts import announce
from flora_assets.assets.jobs import check_batch
from flora_assets.assets.reporting import add_batches
from flora_assets.config.schema import Settings
from flora_assets.lake.store import Lake
from flora_assets.pipeline.checking import unchecked
from flora_assets.pipeline.datasets import remembered
from flora_assets.resources.lake import LakeResource
from flora_assets.sensors.launching import MOST_RUNS_A_TICK, busy_batches


@dg.sensor(
    job=check_batch,
    minimum_interval_seconds=15,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Checks each batch whose labels, thresholds or baseline have changed.",
)
def unchecked_batches(
    context: dg.SensorEvaluationContext, lake: LakeResource
) -> list[dg.RunRequest] | dg.SkipReason:
    tables, busy = Lake(lake.location), busy_batches(context.instance)
    due = (
        (batch, key)
        for dataset in remembered(tables).values()
        for batch, key in unchecked(tables, dataset).items()
        if batch not in busy
    )
    keys = dict(islice(due, MOST_RUNS_A_TICK))
    add_batches(context.instance, list(keys))
    requests = [dg.RunRequest(key, partition_key=batch) for batch, key in keys.items()]
    return requests or dg.SkipReason("Every batch is checked.")


@dg.run_failure_sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Posts each failed run to the webhook, if there is one.",
)
def failed_runs(context: dg.RunFailureSensorContext, settings: dg.ResourceParam[Settings]) -> None:
    run, steps = context.dagster_run, context.get_step_failure_events()
    errors = [step.step_failure_data.error for step in steps]
    reasons = [(error.cause or error).message.strip() for error in errors if error]
    reason = reasons[0] if reasons else context.failure_event.message
    batch = run.tags.get("dagster/partition")
    text = f"{run.job_name} failed{f' on {batch}' if batch else ''}: {reason}"
    if problem := announce(settings.alerts, "run_failed", text, batch_id=batch, run_id=run.run_id):
        context.log.warning(problem)
