"""The sensors that report trouble: a source that is quiet or behind, and failed runs."""

import dagster as dg

from flora_assets.assets.checks import describe_freshness
from flora_assets.catalog.opening import find_lake
from flora_assets.core.identity import digest
from flora_assets.pipeline.alerts import announce
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.resources.flora import FloraResource
from flora_assets.resources.namespace import PARTITION_TAG
from flora_assets.sensors.launching import may_write


def source_freshness(
    context: dg.SensorEvaluationContext, flora: FloraResource
) -> dg.SensorResult | dg.SkipReason:
    """Reports the check `freshness` on `sources` whenever its result changes."""
    if not (settings := flora.settings()).sources:
        return dg.SkipReason("flora.toml lists no [[sources]].")
    problems = freshness_problems(find_lake(flora.location), settings)
    key, text = flora.names.key("sources"), " ".join(problems.values())
    if (state := digest(key.path, sorted(problems))) == context.cursor or not may_write(context):
        return dg.SkipReason(text or "No watched source is quiet or behind.")
    if problems and (failure := announce(settings.alerts, "stale", text)):
        context.log.warning(failure)
    result = dg.AssetCheckEvaluation(
        key, "freshness", passed=not problems, description=describe_freshness(problems)
    )
    return dg.SensorResult(asset_events=[result], cursor=state)


def failed_runs(context: dg.RunFailureSensorContext, flora: FloraResource) -> None:
    """Posts each of Flora's failed runs to the webhook, if there is one."""
    if not flora.names.takes_part_in(context.dagster_run):
        return
    run, steps = context.dagster_run, context.get_step_failure_events()
    errors = [step.step_failure_data.error for step in steps]
    reasons = [(error.cause or error).message.strip() for error in errors if error]
    reason = reasons[0] if reasons else context.failure_event.message
    batch = run.tags.get(PARTITION_TAG)
    text = f"{run.job_name} failed{f' on {batch}' if batch else ''}: {reason}"
    alerts = flora.settings().alerts
    if problem := announce(alerts, "run_failed", text, batch_id=batch, run_id=run.run_id):
        context.log.warning(problem)
