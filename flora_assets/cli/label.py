"""`flora label`."""

import time
from collections.abc import Sequence
from itertools import groupby

from flora_assets.alerts import announce
from flora_assets.cli.bars import Bars
from flora_assets.cli.checks import print_failed_checks
from flora_assets.cli.estimate import estimate_total, print_estimate
from flora_assets.cli.finishing import finish_and_curate
from flora_assets.cli.fulfilment import run_plan
from flora_assets.cli.status import print_failures, print_labels
from flora_assets.cli.terminal import count, money, say, show, show_json
from flora_assets.config.recipe import read_recipes
from flora_assets.config.schema import Settings, Source
from flora_assets.errors import FloraError, SourceError, SpendingCapError
from flora_assets.inference.budget import Budget
from flora_assets.lake.store import Lake
from flora_assets.pipeline.context import RunContext
from flora_assets.pipeline.estimate import estimate
from flora_assets.pipeline.plan import LabelOptions, LabelPlan, plan_labeling
from flora_assets.pipeline.summary import overview


def run_label(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    terms: LabelOptions,
    *,
    as_json: bool = False,
) -> int:
    started = time.monotonic()
    read_recipes(settings.recipes)  # A mistake in one should not wait for the run's end.
    plans, errors = _place(Lake(location), sources, settings, terms)
    bars, budget, stop = Bars(), Budget(settings.spending), None
    for model in (model for plan in plans for model in plan.models):
        budget.require_prices(model)
    lake = Lake.create(location)
    with bars:
        try:
            run_plan(lake, plans, settings, RunContext(bars, budget, terms.retry_failed))
        except SpendingCapError as error:
            stop = error
        except FloraError as error:
            if problem := announce(settings.alerts, "run_failed", f"flora label failed: {error}"):
                bars.warn(problem)
            raise
    finish_and_curate(lake, [plan.dataset for plan in plans], settings)

    summary = overview(lake, {plan.dataset.name: plan.steps for plan in plans})
    notes = _all_notes(plans)
    seconds = time.monotonic() - started
    if as_json:
        missing = {o.dataset.name: o.changes.missing for o in plans if o.changes.missing}
        extra = {"calls": bars.calls, "missing": missing, "source_errors": errors}
        show_json(summary | extra | {"notes": notes, "spent": budget.spent, "stopped": stop})
    else:
        print_labels(summary)
        for note in notes:
            show(note)
        if "rubric" in settings.labels and not settings.rubrics:
            show("No rubric was given: pass --rubric FILE for rubric rewards.")
        print_failures(summary)
        print_failed_checks(summary["failed_checks"])
        spent = f", costing {money(budget.spent)}" if budget.spent else ""
        show(f"{count(bars.calls, 'model call')} in {seconds:.0f} s{spent}. The lake is {lake.uri}")
    for notice in summary["notices"]:
        say(notice, "yellow")
    if stop:
        say(str(stop), "yellow")
        return 1
    return 3 if errors or summary["failures"] else 0


def run_dry(
    location: str,
    sources: Sequence[Source],
    settings: Settings,
    terms: LabelOptions,
    *,
    as_json: bool,
) -> int:
    lake = Lake(location)
    plans, errors = _place(lake, sources, settings, terms)
    rows = [row for plan in plans for row in estimate(lake, plan)]
    if as_json:
        show_json(estimate_total(rows) | {"steps": rows, "notes": _all_notes(plans)})
    else:
        print_estimate(rows)
        for note in _all_notes(plans):
            show(note)
    return 3 if errors else 0


def _place(
    lake: Lake, sources: Sequence[Source], settings: Settings, terms: LabelOptions
) -> tuple[list[LabelPlan], list[SourceError]]:
    plans, errors = plan_labeling(lake, sources, settings, terms)
    if not plans:
        raise FloraError("\n".join(map(str, errors)))
    for error in errors:
        say(f"Skipped: {error}", "red")
    return plans, errors


def _all_notes(plans: list[LabelPlan]) -> list[str]:
    return [f"{plan.dataset.name}: {note}" for plan in plans for note in _notes(plan)]


def _notes(plan: LabelPlan) -> list[str]:
    notes = list(plan.changes.listing.notes)
    if missing := plan.changes.missing:
        notes.append(f"{count(len(missing), 'episode')} missing (no video yet): {_ranges(missing)}")
    present = [episode for episode in plan.changes.episodes.values() if episode.tracks]
    taskless = sum(not episode.task and not episode.error for episode in present)
    if taskless and any(plan.dataset.specs[step].role == "rewarder" for step in plan.steps):
        notes.append(f"{count(taskless, 'episode')} with no task, so no rewards: pass --task")
    return notes


def _ranges(keys: list[str]) -> str:
    """Such as '0, 3, 5-99'."""
    runs = groupby(enumerate(keys), lambda k: int(k[1]) - k[0] if k[1].isdecimal() else k[1])
    spans = [[key for _, key in run] for _, run in runs]
    parts = [f"{span[0]}-{span[-1]}" if span[1:] else span[0] for span in spans]
    return ", ".join(parts[:20]) + (", ..." if parts[20:] else "")
