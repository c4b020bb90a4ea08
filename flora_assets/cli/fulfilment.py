"""Taking in the episodes that `flora label` was given, and running their batches."""

from collections.abc import Sequence

from flora_assets.cli.terminal import count, say
from flora_assets.config.schema import Settings
from flora_assets.errors import ServerError
from flora_assets.ingest.datasets import save_dataset
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.dispatch import can_overlap
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.pipeline.staleness import stale_steps


def run_plan(lake: Lake, plans: Sequence[LabelPlan], settings: Settings, run: RunContext) -> None:
    if can_overlap((model for plan in plans for model in plan.models), settings.spending):
        _label(lake, plans, settings, run, overlap=True)
    else:
        # A dataset that a spending cap never let start must not be left for the backfill.
        for plan in plans:
            _label(lake, [plan], settings, run, overlap=False)


def _label(
    lake: Lake, plans: Sequence[LabelPlan], settings: Settings, run: RunContext, *, overlap: bool
) -> None:
    pending: Backlog = {}
    for plan in plans:
        pending |= _take_in(lake, plan, settings, run)
    if not pending:
        return
    from flora_assets.orchestration.runner import run_backlog  # Dagster takes a second to import.

    calls_before = run.progress.calls
    try:
        run_backlog(lake, pending, settings, run, overlap=overlap and len(pending) > 1)
    except ServerError:
        # A mistyped URL or model must not become what later backfills use.
        for plan in plans if run.progress.calls == calls_before else ():
            if plan.previous and _pending(lake, plan, run):
                save_dataset(lake, plan.previous.model_copy(update={"source": plan.dataset.source}))
        raise


def _pending(lake: Lake, plan: LabelPlan, run: RunContext) -> Backlog:
    return backlog(lake, plan.dataset, plan.steps, retry_failed=run.retry_failed)


def _take_in(lake: Lake, plan: LabelPlan, settings: Settings, run: RunContext) -> Backlog:
    dataset = plan.dataset
    save_dataset(lake, dataset)
    plan.changes.ingest(settings.batches)
    if pending := _pending(lake, plan, run):
        models = sorted({model.name for model in plan.models})
        say(f"{dataset.name}: labeling {count(len(pending), 'batch')} with {', '.join(models)}")
        stale = stale_steps(plan.previous, dataset.specs) if plan.previous else {}
        for step, reason in stale.items():
            if step in plan.steps:
                say(f"{dataset.name}: relabeling {step}, since {reason}")
    return pending
