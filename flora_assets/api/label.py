"""Labeling sources, and estimating what that would cost."""

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flora_assets.api.notes import (
    example_notes,
    plan_notes,
    shutdown_notes,
    skipped_notes,
    unmeasured_notes,
)
from flora_assets.api.ownership import finish_forgetting, follow_renamed_folders
from flora_assets.api.postprocess import postprocess_and_curate
from flora_assets.api.settings import labels_without_variants
from flora_assets.api.status import LakeSummary, preview_single_episode, summarize
from flora_assets.catalog.datasets import save_dataset
from flora_assets.catalog.opening import create_lake, find_lake
from flora_assets.config.recipe import read_recipes
from flora_assets.config.schema import ROLES, Model, Settings, Source
from flora_assets.core.progress import Progress
from flora_assets.core.text import count
from flora_assets.errors import FloraError, ServerError, ServerLimitError, SpendingCapError
from flora_assets.inference.context import RunContext
from flora_assets.inference.discovery import describe_profile
from flora_assets.inference.profile import load_profile
from flora_assets.labels.registry import LABELS
from flora_assets.lake.spool import recover_calls
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.alerts import announce
from flora_assets.pipeline.backlog import Backlog
from flora_assets.pipeline.estimate import estimate
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, plan_labeling, replan
from flora_assets.pipeline.preflight import ready_plans
from flora_assets.pipeline.savings import cheaper_ways
from flora_assets.pipeline.servers import (
    expected_profile,
    given_models,
    prepare_servers,
    suited_settings,
)
from flora_assets.pipeline.staleness import stale_steps
from flora_assets.pipeline.tidying import tidy_if_due
from flora_assets.quality.preload import preload_validation

_MAX_REPLANS, _FEW = 5, 20
_AT_MOST = "This is the most that it can cost: only the episodes that are unsure go to the model."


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
    """The same figures for each dataset and step, with its `cost_per_hour` of video."""
    whole_cost: float | None
    """For a pilot: what all of the sources' episodes would cost."""
    cheaper: dict[str, float]
    """What `cost` would be in each cheaper way that applies."""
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
    lake, cap = find_lake(location).trial(options.trial), None
    lake.require_writable()
    finish_forgetting(lake.trial(None), progress)
    plans, source_errors = _plan(lake, sources, settings, options, progress)
    if follow_renamed_folders(lake, plans, progress):
        plans, source_errors = _plan(lake, sources, settings, options, progress)
    run = RunContext.of(settings, progress, retry_failed=options.retry_failed)
    for model in _models(plans):
        run.budget.require_prices(model, load_profile(lake, model))
    recover_calls(create_lake(location))
    try:
        plans = _run_suited_plans(lake, plans, settings, options, run, postprocess)
    except SpendingCapError as error:
        cap = error
    except FloraError as error:
        if problem := announce(settings.alerts, "run_failed", f"flora label failed: {error}"):
            progress.warn(problem)
        raise
    if postprocess and not options.trial:
        postprocess_and_curate(lake, [plan.dataset for plan in plans], settings, progress)
    tidy_if_due(lake.trial(None))
    steps = {plan.dataset.name: plan.steps for plan in plans}
    summary = summarize(lake, steps)
    skipped = [] if any(plan.skipped for plan in plans) else labels_without_variants(settings)
    result = LabelResult(
        **vars(summary),
        calls=run.budget.calls,
        cost=run.budget.spent,
        seconds=time.monotonic() - started,
        notes=plan_notes(plans)
        + [
            f"{p.dataset.name}: retired {s}, which left the settings."
            for p in plans
            for s in p.leaving
        ]
        + [f"Skipped {n}, which {LABELS[n].variants_hint}." for n in skipped]
        + shutdown_notes(lake, _models(plans))
        + example_notes(plans, summary, progress)
        + skipped_notes(plans, settings),
        missing={plan.dataset.name: plan.changes.missing for plan in plans if plan.changes.missing},
        source_errors=source_errors,
        preview=preview_single_episode(
            lake, summary, [id_ for p in plans for id_ in p.changes.only or ()]
        ),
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
    lake = find_lake(location).trial(options.trial)
    settings = suited_settings(lake, settings, expected_profile)
    plans, source_errors = _plan(lake, sources, settings, options, progress)
    estimates = [(plan, rows) for plan in plans if (rows := estimate(lake, plan))]
    by_dataset = [rows for _, rows in estimates]
    steps = [row for rows in by_dataset for row in rows]
    costs, savings, whole = [row["cost"] for row in steps], defaultdict[str, float](float), None
    for plan, rows in () if None in costs or not sum(costs) else estimates:
        for way, cost in cheaper_ways(lake, plan, settings, options, rows):
            savings[way] += sum(row["cost"] for row in rows) - cost
    if costs and None not in costs and any(plan.changes.only is not None for plan in plans):
        every = replace(options, limit=None, episodes=())
        unlimited, _ = _plan(lake, sources, settings, every, Progress())
        whole = sum(row["cost"] for plan in unlimited for row in estimate(lake, plan, _FEW))
    return Estimate(
        episodes=sum(max(row["episodes"] for row in rows) for rows in by_dataset),
        hours=sum(max(row["hours"] for row in rows) for rows in by_dataset),
        calls=sum(row["calls"] for row in steps),
        prompt_tokens=sum(row["prompt_tokens"] for row in steps),
        completion_tokens=sum(row["completion_tokens"] for row in steps),
        cost=None if None in costs else sum(costs),
        steps=steps,
        whole_cost=whole,
        cheaper={way: sum(costs) - saved for way, saved in savings.items() if saved > 0},
        notes=plan_notes(plans)
        + shutdown_notes(lake, _models(plans))
        + unmeasured_notes(lake, _models(plans))
        + skipped_notes(plans, settings)
        + (
            [_AT_MOST]
            if any(s.examples and s.role for p in plans for s in p.dataset.specs.values())
            else []
        ),
        source_errors=source_errors,
    )


def run_plans(
    lake: Lake, plans: Sequence[LabelPlan], settings: Settings, run: RunContext, postprocess: bool
) -> None:
    """Ingest the plans' new episodes, and run every step that is pending."""
    pending: Backlog = {}
    for plan in plans:
        plan.ingest(settings)
        if batches := plan.pending():
            _report_start(plan, len(batches), settings, run.progress)
            pending |= batches
    if not pending:
        return
    from flora_assets.definitions.runner import run_backlog  # Dagster imports slowly.

    if postprocess:
        preload_validation()
    calls_before = run.budget.calls
    try:
        run_backlog(lake, pending, plans, settings, run)
    except ServerError:
        # Restore the earlier settings, so that later backfills do not use a mistyped URL or model.
        for plan in plans if run.budget.calls == calls_before else ():
            if plan.previous and plan.pending():
                save_dataset(lake, plan.previous.model_copy(update={"source": plan.dataset.source}))
        raise


def _run_suited_plans(
    lake: Lake,
    plans: list[LabelPlan],
    settings: Settings,
    options: LabelOptions,
    run: RunContext,
    postprocess: bool,
) -> list[LabelPlan]:
    """Run the plans, and start again with smaller requests when a server shows a limit."""
    replans_left = _MAX_REPLANS
    while True:
        plans = ready_plans(lake, plans, settings, options, run)
        try:
            # Under a run's cap, ingest one dataset at a time. Otherwise the daemon would backfill
            # a dataset that the cap never let start.
            for group in [[p] for p in plans] if settings.spending.max_cost else [plans]:
                run_plans(lake, group, settings, run, postprocess)
        except ServerLimitError as error:
            before, plans = plans, [replan(plan, settings, options) for plan in plans]
            prepare_servers(lake, given_models(settings, _models(plans)), run)
            if not replans_left or not options.relabel:
                raise
            replans_left -= 1
            run.progress.info(
                f"{error}\nFlora now sends less. Episodes that are answered keep their answers."
            )
            for model in _models(plans) - _models(before):
                run.progress.info(describe_profile(model, load_profile(lake, model)))
        else:
            return plans


def _models(plans: list[LabelPlan]) -> set[Model]:
    return {model for plan in plans for model in plan.models}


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


def _report_start(plan: LabelPlan, batches: int, settings: Settings, progress: Progress) -> None:
    name, models = plan.dataset.name, ", ".join(sorted({model.name for model in plan.models}))
    has_examples = any(plan.dataset.specs[step].examples for step in plan.steps)
    labelers = " and ".join(filter(None, ["examples" if has_examples else "", models]))
    work = f"labeling {count(batches, 'batch')} with {labelers}"
    work = work if labelers else f"scanning {count(batches, 'batch')}"
    progress.info(f"{name}: {work}")
    if settings.default_model and any(settings.model(role).name in models for role in ROLES):
        progress.info(f"No server or model is named, so Flora runs {settings.default_model}.")
    stale = stale_steps(plan.previous, plan.dataset.specs) if plan.previous else {}
    for step, reason in stale.items():
        if step in plan.steps:
            progress.info(f"{name}: relabeling {step}, since {reason}")
