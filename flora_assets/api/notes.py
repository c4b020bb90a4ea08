"""What to tell the user about a plan: how its sources were read, and what it leaves out."""

from collections import defaultdict
from collections.abc import Iterable

from flora_assets.api.status import LakeSummary
from flora_assets.catalog.changes import SourceChanges
from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.naming import datasets_with_files
from flora_assets.catalog.renaming import find_renaming, vanished_originals
from flora_assets.config.schema import Model, Settings
from flora_assets.core.progress import Progress
from flora_assets.core.text import count, ranges
from flora_assets.curation.examples import unlisted_captions
from flora_assets.inference.profile import load_profile
from flora_assets.labels.catalog import scan_labels
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.store import Lake
from flora_assets.pipeline.plan import LabelPlan
from flora_assets.pipeline.servers import expected_profile
from flora_assets.pipeline.teaching import Teachers

_MAX_REPORTED_TASKS = 10


def unmeasured_notes(lake: Lake, models: Iterable[Model]) -> list[str]:
    """Return a note if an estimate rests on assumptions about a server."""
    served = (model for model in models if model.url and model.preflight)
    unexamined = [m for m in served if not load_profile(lake, m, at_any_url=True).server]
    if not unexamined:
        return []
    if all(expected_profile(lake, model).server for model in unexamined):
        return [
            "The server has not been examined, so this counts images by its provider's published "
            "rule, and assumes a little reasoning. A pilot (--limit) measures both."
        ]
    return [
        "The server has not been examined, so this assumes vLLM with Qwen3.5. Others may count "
        "ten times the tokens: run `flora doctor` or a pilot (--limit) first, to measure them."
    ]


def shutdown_notes(lake: Lake, models: Iterable[Model]) -> list[str]:
    """Return a note for each model that its server will stop serving."""
    dates = {model.name: load_profile(lake, model).shutdown_date for model in models}
    return [
        f"{name} is to be shut down on {date}. Try its successor with --trial before then."
        for name, date in sorted(dates.items())
        if date
    ]


def skipped_notes(plans: list[LabelPlan], settings: Settings) -> list[str]:
    """Return why labels were left out for want of examples or a model, and how to get them."""
    notes, is_asked = [], settings.examples.enabled or settings.examples.from_pilots
    for plan in plans:
        by_reason = defaultdict(list)
        for label, reason in plan.skipped.items():
            by_reason[reason].append(label)
        if is_asked or len(plan.steps) > len(scan_labels()):
            notes += [
                f"{plan.dataset.name}: skipped {' and '.join(labels)}, since {reason}."
                for reason, labels in by_reason.items()
            ]
        if "segments" in plan.skipped or plan.dataset.specs["segments"].examples:
            notes += _unlisted_notes(plan)
    if any("segments" in plan.skipped for plan in plans):
        notes.append(
            "For actions with no model, mark the steps of five episodes in `flora review`, under "
            "Worth marking, and run this again."
        )
    if not is_asked and any(plan.skipped for plan in plans):
        notes.append("For all five labels, name a model: --server URL --model NAME.")
    return notes


def _unlisted_notes(plan: LabelPlan) -> list[str]:
    name = plan.dataset.name
    if not (unlisted := unlisted_captions(plan.changes.lake, name, plan.dataset.source.steps)):
        return []
    episode_id, caption = next(iter(unlisted.items()))
    return [
        f"{name}: left out the steps of {count(len(unlisted), 'example')}, since a caption is not "
        f"among the source's steps, such as {caption!r} in {episode_id}."
    ]


def example_notes(plans: list[LabelPlan], summary: LakeSummary, progress: Progress) -> list[str]:
    """Return how well each task's examples label each other, and how many episodes are unsure."""
    notes = []
    for plan in plans:
        name, specs = plan.dataset.name, plan.dataset.specs
        if not (
            labels := [s for s in ("segments", "outcome") if s in plan.steps and specs[s].examples]
        ):
            continue
        teachers = Teachers(
            plan.changes.lake, plan.dataset, specs[labels[0]].examples or {}, progress
        )
        for task in list(teachers.examples)[:_MAX_REPORTED_TASKS]:
            which, teacher = (
                f" of {task[0]!r}" if len(teachers.examples) > 1 else "",
                teachers.of(task),
            )
            notes += [f"{name}, {label}{which}: {teacher.report(label)}." for label in labels]
        for row in summary.labels:
            if row["dataset"] == name and row["step"] in labels and row["unsure"]:
                notes.append(
                    f"{name}, {row['step']}: unsure of {count(row['unsure'], 'episode')}. "
                    "`flora review` lists them under Worth marking."
                )
    return notes


def plan_notes(plans: list[LabelPlan]) -> list[str]:
    """Return the notes on each plan's dataset."""
    return [f"{plan.dataset.name}: {note}" for plan in plans for note in _dataset_notes(plan)]


def _dataset_notes(plan: LabelPlan) -> list[str]:
    notes = list(plan.changes.listing.notes)
    if plan.previous is None and not plan.changes.lake.trial_name:
        notes += _doubled_episode_notes(plan.changes)
    if plan.dataset.robot and plan.dataset.robot.note:
        notes.append(plan.dataset.robot.note)
    if missing := plan.changes.missing:
        notes.append(f"{count(len(missing), 'episode')} missing (no video yet): {ranges(missing)}")
        if expected := plan.changes.episodes[f"{plan.dataset.name}/{missing[0]}"].expected_uri:
            notes.append(f"for {missing[0]}, Flora looked for {expected}")
    listed, pilot = plan.changes.episodes, plan.changes.only
    if pilot is not None:
        notes.append(
            f"a pilot of {len(pilot):,} of its {count(len(listed), 'episode')}. "
            "A run without --limit and --episodes pays only for the rest."
        )
    if trial := plan.changes.lake.trial_name:
        notes.append(f"a trial, which changes no view. Next: flora diff {trial}")
        if _changes_nothing(plan):
            notes.append(
                "the trial has the current model name, prompts and settings, so it reuses their "
                "answers. For other weights under the same name, set revision under [models]."
            )
    present = [listed[id_] for id_ in (listed if pilot is None else pilot) if listed[id_].tracks]
    taskless = sum(not episode.task and not episode.error for episode in present)
    needing = [
        name
        for name in dict.fromkeys(map(label_of, plan.steps))
        if LABELS[name].needs_task and not plan.dataset.specs[name].examples
    ]
    if taskless and needing:
        labels = " or ".join(needing)
        notes.append(f"{count(taskless, 'episode')} with no task, so no {labels}: pass --task")
    return notes


def _doubled_episode_notes(changes: SourceChanges) -> list[str]:
    """Return a note for each dataset that already has some of a new dataset's episodes."""
    uris = [episode.tracks[0].uri for episode in changes.episodes.values() if episode.tracks]
    notes = [
        f"the dataset {name} has some of the same files. Queries count those episodes twice, "
        "once in each dataset."
        for name in datasets_with_files(changes.lake, changes.listing.source, uris)
    ]
    originals = list(vanished_originals(changes))
    if originals and not find_renaming(changes):
        notes += [
            f"it has only some of the episodes of {old.name}, so the lake keeps both datasets, "
            f"though {old.source.path} is gone. `flora lake forget {old.name}` "
            "removes the old one and its imports. "
            "After that, this lake can never label the videos that are missing now, so first add "
            "any that you want."
            for old in originals
        ]
    return notes


def _changes_nothing(trial: LabelPlan) -> bool:
    current = load_datasets(trial.changes.lake.trial(None)).get(trial.dataset.name)
    specs = current.with_pilot_steps().specs if current else {}
    return all(
        step in specs and specs[step].identity() == trial.dataset.specs[step].identity()
        for step in trial.steps
    )
