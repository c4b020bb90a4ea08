"""Taking in the episodes that `flora label` was given, and running their batches."""

from collections.abc import Sequence

from flora_assets.cli.terminal import count, say
from flora_assets.config.schema import Settings
from flora_assets.errors import ServerError
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.pipeline.datasets import remember
from flora_assets.pipeline.dispatch import can_overlap
from flora_assets.pipeline.order import Order
from flora_assets.pipeline.run import Run
from flora_assets.pipeline.staleness import stale_steps


def fulfil(lake: Lake, orders: Sequence[Order], settings: Settings, run: Run) -> None:
    if can_overlap((model for order in orders for model in order.models), settings.spending):
        _label(lake, orders, settings, run, overlap=True)
    else:
        # A dataset that a spending cap never let start must not be left for the backfill.
        for order in orders:
            _label(lake, [order], settings, run, overlap=False)


def _label(
    lake: Lake, orders: Sequence[Order], settings: Settings, run: Run, *, overlap: bool
) -> None:
    pending: Backlog = {}
    for order in orders:
        pending |= _take_in(lake, order, settings, run)
    if not pending:
        return
    from flora_assets.runner import run_backlog  # Dagster takes a second to import.

    calls_before = run.progress.calls
    try:
        run_backlog(lake, pending, settings, run, overlap=overlap and len(pending) > 1)
    except ServerError:
        # A mistyped URL or model must not become what later backfills use.
        for order in orders if run.progress.calls == calls_before else ():
            if order.previous and _pending(lake, order, run):
                remember(lake, order.previous.model_copy(update={"source": order.dataset.source}))
        raise


def _pending(lake: Lake, order: Order, run: Run) -> Backlog:
    return backlog(lake, order.dataset, order.steps, retry_failed=run.retry_failed)


def _take_in(lake: Lake, order: Order, settings: Settings, run: Run) -> Backlog:
    dataset = order.dataset
    remember(lake, dataset)
    order.intake.admit(settings.batches)
    if pending := _pending(lake, order, run):
        models = sorted({model.name for model in order.models})
        say(f"{dataset.name}: labeling {count(len(pending), 'batch')} with {', '.join(models)}")
        stale = stale_steps(order.previous, dataset.specs) if order.previous else {}
        for step, reason in stale.items():
            if step in order.steps:
                say(f"{dataset.name}: relabeling {step}, since {reason}")
    return pending
