"""Labeling sources, and estimating what that would cost."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from flora_assets.alerts import announce
from flora_assets.config.recipe import read_recipes
from flora_assets.config.schema import Settings, Source, Spending
from flora_assets.context import RunContext
from flora_assets.errors import FloraError, ServerError, SpendingCapError
from flora_assets.inference.budget import Budget
from flora_assets.ingest.datasets import save_dataset
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.views import connect
from flora_assets.pipeline.backlog import Backlog, backlog
from flora_assets.pipeline.estimate import estimate
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, plan_labeling
from flora_assets.pipeline.staleness import stale_steps
from flora_assets.progress import Progress
from flora_assets.registry import LABELS
from flora_assets.text import count
from flora_assets.workflows.arguments import labels_without_variants
from flora_assets.workflows.postprocess import postprocess_and_curate
from flora_assets.workflows.status import LakeSummary, preview_single_episode, summarize

_MAX_RANGES = 20


@dataclass(frozen=True)
class LabelResult(LakeSummary):
    """What a call to label did, and the state of its datasets afterwards."""

    calls: int
    """Requests that this call sent to a model."""
    cost: float
    """What they cost. 0 if the model's prices are not known."""
    seconds: float
    notes: list[str]
    """How the sources were read, and what was left out."""
    missing: dict[str, list[str]]
    """By dataset, the keys of episodes that are listed but have no video yet."""
    source_errors: list[str]
    """Why each source that could not be read was skipped."""
    preview: dict[str, list[Row]]
    """If the datasets hold just one episode, its rows by label. Otherwise empty."""

    @property
    def ok(self) -> bool:
        """Whether every source was read and nothing failed. If not, the command exits with 3."""
        return not (self.source_errors or self.failures)


@dataclass(frozen=True)
class Estimate:
    """The work that a call to label has left to do."""

    episodes: int
    hours: float
    calls: int
    prompt_tokens: int
    completion_tokens: int
    cost: float | None
    """None if a model's prices are not known."""
    steps: list[Row]
    """The same figures for each dataset and step."""
    notes: list[str]
    source_errors: list[str]


def label(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    options: LabelOptions,
    progress: Progress,
    *,
    postprocess: bool = True,
) -> LabelResult:
    """Ingest and label the sources. A `SpendingCapError` carries the result so far."""
    started = time.monotonic()
    read_recipes(settings.recipes)  # Report a mistake in a recipe now, not after labeling.
    plans, source_errors = _plan(Lake(location), sources, settings, options, progress)
    run = RunContext(progress, Budget(settings.spending), options.retry_failed)
    for model in (model for plan in plans for model in plan.models):
        run.budget.require_prices(model)
    lake, cap = Lake.create(location), None
    try:
        # Under a cap, ingest one dataset at a time. Otherwise the daemon would backfill a
        # dataset that the cap never let start.
        for group in [plans] if settings.spending == Spending() else [[plan] for plan in plans]:
            run_plans(lake, group, settings, run)
    except SpendingCapError as error:
        cap = error
    except FloraError as error:
        if problem := announce(settings.alerts, "run_failed", f"flora label failed: {error}"):
            progress.warn(problem)
        raise
    if postprocess:
        postprocess_and_curate(lake, [plan.dataset for plan in plans], settings, progress)
    steps = {plan.dataset.name: plan.steps for plan in plans}
    summary = summarize(views := connect(lake), steps)
    skipped = labels_without_variants(settings)
    result = LabelResult(
        **vars(summary),
        calls=run.budget.calls,
        cost=run.budget.spent,
        seconds=time.monotonic() - started,
        notes=_notes(plans) + [f"Skipped {n}, which {LABELS[n].variants_hint}." for n in skipped],
        missing={plan.dataset.name: plan.changes.missing for plan in plans if plan.changes.missing},
        source_errors=source_errors,
        preview=preview_single_episode(views, summary),
    )
    if cap:
        cap.result = result
        raise cap
    return result


def dry_run(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    options: LabelOptions,
    progress: Progress,
) -> Estimate:
    """Estimate what `label` would do, without calling a model or writing anything."""
    lake = Lake(location)
    plans, source_errors = _plan(lake, sources, settings, options, progress)
    by_dataset = [rows for plan in plans if (rows := estimate(lake, plan))]
    steps = [row for rows in by_dataset for row in rows]
    costs = [row["cost"] for row in steps]
    return Estimate(
        episodes=sum(max(row["episodes"] for row in rows) for rows in by_dataset),
        hours=sum(max(row["hours"] for row in rows) for rows in by_dataset),
        calls=sum(row["calls"] for row in steps),
        prompt_tokens=sum(row["prompt_tokens"] for row in steps),
        completion_tokens=sum(row["completion_tokens"] for row in steps),
        cost=None if None in costs else sum(costs),
        steps=steps,
        notes=_notes(plans),
        source_errors=source_errors,
    )


def run_plans(lake: Lake, plans: Sequence[LabelPlan], settings: Settings, run: RunContext) -> None:
    """Ingest the plans' new episodes, and run every step that is pending."""
    pending: Backlog = {}
    for plan in plans:
        plan.ingest(settings)
        if batches := _pending(lake, plan, run):
            _report_start(plan, len(batches), run.progress)
            pending |= batches
    if not pending:
        return
    from flora_assets.orchestration.runner import run_backlog  # Dagster imports slowly.

    calls_before = run.budget.calls
    try:
        run_backlog(lake, pending, plans, settings, run)
    except ServerError:
        # Restore the earlier settings, so that later backfills do not use a mistyped URL or model.
        for plan in plans if run.budget.calls == calls_before else ():
            if plan.previous and _pending(lake, plan, run):
                save_dataset(lake, plan.previous.model_copy(update={"source": plan.dataset.source}))
        raise


def _plan(
    lake: Lake,
    sources: Sequence[Source],
    settings: Settings,
    options: LabelOptions,
    progress: Progress,
) -> tuple[list[LabelPlan], list[str]]:
    plans, errors = plan_labeling(lake, sources, settings, options)
    if not plans:
        raise FloraError("\n".join(map(str, errors)))
    for error in errors:
        progress.info(f"Skipped: {error}")
    return plans, list(map(str, errors))


def _pending(lake: Lake, plan: LabelPlan, run: RunContext) -> Backlog:
    return backlog(lake, plan.dataset, plan.steps, retry_failed=run.retry_failed)


def _report_start(plan: LabelPlan, batches: int, progress: Progress) -> None:
    name, models = plan.dataset.name, ", ".join(sorted({model.name for model in plan.models}))
    progress.info(f"{name}: labeling {count(batches, 'batch')} with {models or 'no model'}")
    stale = stale_steps(plan.previous, plan.dataset.specs) if plan.previous else {}
    for step, reason in stale.items():
        if step in plan.steps:
            progress.info(f"{name}: relabeling {step}, since {reason}")


def _notes(plans: list[LabelPlan]) -> list[str]:
    return [f"{plan.dataset.name}: {note}" for plan in plans for note in _dataset_notes(plan)]


def _dataset_notes(plan: LabelPlan) -> list[str]:
    notes = list(plan.changes.listing.notes)
    if missing := plan.changes.missing:
        notes.append(f"{count(len(missing), 'episode')} missing (no video yet): {_ranges(missing)}")
    present = [episode for episode in plan.changes.episodes.values() if episode.tracks]
    taskless = sum(not episode.task and not episode.error for episode in present)
    needing = [name for name in dict.fromkeys(map(label_of, plan.steps)) if LABELS[name].needs_task]
    if taskless and needing:
        labels = " or ".join(needing)
        notes.append(f"{count(taskless, 'episode')} with no task, so no {labels}: pass --task")
    return notes


def _ranges(keys: list[str]) -> str:
    """Shorten a list of keys to text such as "0, 3, 5-99"."""
    runs = groupby(enumerate(keys), lambda k: int(k[1]) - k[0] if k[1].isdecimal() else k[1])
    spans = [[key for _, key in run] for _, run in runs]
    parts = [f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans]
    return ", ".join(parts[:_MAX_RANGES]) + (", ..." if parts[_MAX_RANGES:] else "")
