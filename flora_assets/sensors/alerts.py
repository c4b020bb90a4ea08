"""The sensors that report trouble: a source that is quiet or behind, and failed runs."""

import dagster as dg

from flora_assets.assets.checks import describe_freshness, freshness
from flora_assets.catalog.opening import find_lake
from flora_assets.config.schema import Settings
from flora_assets.core.identity import digest
from flora_assets.pipeline.alerts import announce
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.resources.lake import LakeResource


@dg.sensor(
    minimum_interval_seconds=30,
    default_status=dg.DefaultSensorStatus.RUNNING,
    description="Reports the check `freshness` on `episodes` whenever its result changes.",
)
def source_freshness(
    context: dg.SensorEvaluationContext, lake: LakeResource, settings: dg.ResourceParam[Settings]
) -> dg.SensorResult | dg.SkipReason:
    """Report a source that has gone quiet or fallen behind, and when it has recovered."""
    if not settings.sources:
        return dg.SkipReason("flora.toml lists no [[sources]].")
    problems = freshness_problems(find_lake(lake.location), settings)
    if (state := digest(sorted(problems))) == context.cursor:
        return dg.SkipReason(" ".join(problems.values()) or "Nothing has changed.")
    if problems and (failure := announce(settings.alerts, "stale", " ".join(problems.values()))):
        context.log.warning(failure)
    key = freshness.check_key
    result = dg.AssetCheckEvaluation(
        key.asset_key, key.name, passed=not problems, description=describe_freshness(problems)
    )
    return dg.SensorResult(asset_events=[result], cursor=state)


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
