"""The sensor that announces failed runs."""

import dagster as dg

from flora_assets.config.schema import Settings
from flora_assets.pipeline.alerts import announce


@dg.run_failure_sensor(
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Posts each failed run to the webhook, if there is one.",
)
def failed_runs(context: dg.RunFailureSensorContext, settings: dg.ResourceParam[Settings]) -> None:
    """Post a failed run and its first error to the webhook."""
    run, steps = context.dagster_run, context.get_step_failure_events()
    errors = [step.step_failure_data.error for step in steps]
    reasons = [(error.cause or error).message.strip() for error in errors if error]
    reason = reasons[0] if reasons else context.failure_event.message
    batch = run.tags.get("dagster/partition")
    text = f"{run.job_name} failed{f' on {batch}' if batch else ''}: {reason}"
    if problem := announce(settings.alerts, "run_failed", text, batch_id=batch, run_id=run.run_id):
        context.log.warning(problem)
