"""Running labeling steps on one batch, and writing their rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from flora_assets.catalog.batch import Batch, StepResult
from flora_assets.catalog.completions import input_steps
from flora_assets.catalog.datasets import load_dataset, save_dataset
from flora_assets.catalog.imports import stage_imports
from flora_assets.config.schema import Model
from flora_assets.core.interrupts import deferred_signals
from flora_assets.errors import SpendingCapError
from flora_assets.inference.context import RunContext
from flora_assets.inference.question import IMPORTED, Failure, Question
from flora_assets.labels.base import HELD, ComputedLabel, Inputs
from flora_assets.labels.catalog import AnyLabel, AnyModelLabel, make_label
from flora_assets.labels.model_label import ModelLabel
from flora_assets.labels.motion import Motion
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import LabelSpec, label_of
from flora_assets.lake.import_tables import IMPORT_SUFFIX
from flora_assets.lake.table import Row
from flora_assets.pipeline.backlog import Steps
from flora_assets.pipeline.current_labels import completed_rows
from flora_assets.pipeline.inference import Ask, InferenceJob, run_inference
from flora_assets.pipeline.lookahead import Lookahead
from flora_assets.pipeline.teaching import taught_rows
from flora_assets.quality.gate import held_episodes
from flora_assets.sources.frames import decoder_threads
from flora_assets.video.recording import Recording


@dataclass(frozen=True)
class _Task:
    """One step on one group of a batch."""

    group: Batch
    label: AnyLabel

    def result(self, rows: list[Row]) -> StepResult:
        label, ids = self.label, self.group.episode_ids
        imported = frozenset(id_ for id_ in ids if ids[id_] in label.inputs.imported)
        step, spec = label.spec.step, label.spec
        return StepResult(label.table, step, label.version, rows, self.group.ids, spec, imported)


def run_steps(
    batch: Batch, steps: Steps, run: RunContext, later_steps: Steps | None = None
) -> list[StepResult]:
    """Run steps that do not read each other. Those with the same model share one decode.

    The scan also decodes for `later_steps`, if the run has a frame cache.
    """
    if any(step != label_of(step) for step in steps):  # A variant that was retired may be back.
        batch.complete(stage_imports(batch))
    by_model: dict[Model, list[_Task]] = defaultdict(list)
    results = []
    for task in _tasks(batch, steps):
        if task.label.spec.examples:
            taught = taught_rows(task.group, task.label, run.progress)
            task.label.inputs = replace(task.label.inputs, taught=taught)
        if isinstance(task.label, ModelLabel):
            by_model[task.label.spec.model].append(task)
        else:
            results.append(task.result(_compute(task, run, later_steps or {})))
    _write(batch, results)
    for tasks in by_model.values():
        try:
            answered = _ask(batch, tasks, run)
        except SpendingCapError as stop:
            if not stop.is_daily:  # Otherwise the next backfill would spend what the cap forbade.
                dataset = load_dataset(batch.lake, batch.dataset.id) or batch.dataset
                save_dataset(batch.lake, dataset.model_copy(update={"paused": True}))
            raise
        _write(batch, answered)
        results += answered
    return results


def load_label(group: Batch, spec: LabelSpec) -> AnyLabel:
    """Return a spec's label, with a group's current rows of the labels that it reads."""
    done = group.done
    inputs = [done[step] for step in input_steps(spec.step, done)]
    rows = {}
    for name in LABELS[spec.label].reads:
        own = [completion for completion in inputs if label_of(completion["step"]) == name]
        if not own and not LABELS[name].variant_column:
            raise group.not_yet(name)
        rows[name] = completed_rows(group, name, own).to_dicts()
    if spec.skips_idle and "motion" in done:
        rows["motion"] = completed_rows(group, "motion", [done["motion"]]).to_dicts()
    given = Inputs.of(rows, (row["label_version"] for row in inputs))
    return make_label(spec, replace(given, imported=_imported(group, spec, done)))


def _tasks(batch: Batch, steps: Steps) -> Iterator[_Task]:
    for step, recordings in steps.items():
        for group in batch.only(recordings).groups():
            if spec := group.dataset.specs.get(step):
                yield _Task(group, load_label(group, spec))


def _imported(group: Batch, spec: LabelSpec, done: Mapping[str, Row]) -> frozenset[str]:
    if group.dataset.label_imported or spec.label + IMPORT_SUFFIX not in done:
        return frozenset()
    rows = completed_rows(group, spec.label, [done[spec.label + IMPORT_SUFFIX]])
    if column := LABELS[spec.label].variant_column:
        rows = rows.filter(rows[column] == spec.variant_name)
    return frozenset(rows["episode_id"])


async def label_episode(
    ask: Ask, labels: Sequence[AnyModelLabel], recording: Recording
) -> list[list[Row]]:
    """Ask all the labels' questions about one episode, and return each label's rows."""
    current = [await _as_answered(ask, label, recording) for label in labels]
    return await _label_episode(ask, current, recording)


async def _as_answered(ask: Ask, label: AnyModelLabel, recording: Recording) -> AnyModelLabel:
    """Return the label as it was before a lower limit, if the episode has all of those answers."""
    for larger in (make_label(spec, label.inputs) for spec in label.spec.larger):
        assert isinstance(larger, ModelLabel)
        questions = larger.questions(recording)
        results = await ask(recording, [replace(q, only_if_stored=True) for q in questions])
        if results and not any(isinstance(each, Failure) for each in results):
            more = [replace(q, only_if_stored=True) for q in larger.follow_up(recording, results)]
            if not any(isinstance(each, Failure) for each in await ask(recording, more)):
                return larger
    return label


async def _label_episode(
    ask: Ask, labels: Sequence[AnyModelLabel], recording: Recording
) -> list[list[Row]]:
    async def answer(plans: list[list[Question[Any]]]) -> list[list[Any]]:
        questions = [
            replace(question, only_if_stored=recording.episode_id in label.inputs.imported)
            for label, plan in zip(labels, plans, strict=True)
            for question in plan
        ]
        results = iter(await ask(recording, questions))
        return [list(islice(results, len(plan))) for plan in plans]

    planned = await answer([label.questions(recording) for label in labels])
    pairs = list(zip(labels, planned, strict=True))
    followed = await answer(
        [label.follow_up(recording, results) if results else [] for label, results in pairs]
    )
    return [
        []
        if any(each is IMPORTED for each in results + more)
        else label.rows(recording, results + more)
        for (label, results), more in zip(pairs, followed, strict=True)
    ]


def _ask(batch: Batch, tasks: list[_Task], run: RunContext) -> list[StepResult]:
    """Ask one model about all of its tasks' episodes at once."""
    labels: dict[str, list[AnyModelLabel]] = defaultdict(list)
    for task in tasks:
        assert isinstance(task.label, ModelLabel)
        for episode_id in task.group.episode_ids.values():
            labels[episode_id].append(task.label)
    asked = batch.only({id_ for task in tasks for id_ in task.group.ids})
    title, first = ", ".join(dict.fromkeys(task.label.name for task in tasks)), tasks[0].label
    faults = held_episodes(asked, batch.dataset.checks)
    held = {id_: Failure(HELD, f"the scan holds it: {reason}") for id_, reason in faults.items()}
    episodes = run_inference(
        batch.lake,
        [(batch.batch_id, replace(r, frame_cache=run.frame_cache)) for r in asked.recordings],
        InferenceJob(title, str(first.role), first.spec.model, held),
        run,
        lambda ask, recording: label_episode(ask, labels[recording.episode_id], recording),
    )
    rows: dict[AnyLabel, list[Row]] = defaultdict(list)
    for recording, by_label in zip(asked.recordings, episodes, strict=True):
        for label, own in zip(labels[recording.episode_id], by_label, strict=True):
            rows[label] += own
    return [task.result(rows[task.label]) for task in tasks]


def _compute(task: _Task, run: RunContext, later_steps: Steps) -> list[Row]:
    group, label = task.group, task.label
    assert isinstance(label, ComputedLabel)
    compute = label.rows
    if isinstance(label, Motion) and run.frame_cache and (later := _plannable(group, later_steps)):
        compute = Lookahead(group, label, later, run).rows
    run.progress.begin(label.name, len(group.recordings))
    rows = []
    with deferred_signals(run.coordinator.cancel), decoder_threads() as threads:
        for episode_rows in threads.map(compute, group.recordings):
            run.coordinator.raise_if_cancelled()
            rows += episode_rows
            run.progress.episode_done()
    return rows


def _plannable(group: Batch, steps: Steps) -> list[AnyModelLabel]:
    """Return the model labels of these steps whose requests depend on no other label."""
    own = (step for step, ids in steps.items() if ids is None or group.ids <= ids)
    specs = filter(None, map(group.dataset.specs.get, own))
    early = (
        spec for spec in specs if not (LABELS[spec.label].reads or spec.skips_idle or spec.examples)
    )
    labels = (load_label(group, spec) for spec in early)
    return [label for label in labels if isinstance(label, ModelLabel)]


def _write(batch: Batch, results: list[StepResult]) -> None:
    if any(row["status"] == "missing" for each in results for row in each.rows):
        batch.require_source()
    batch.write(results)
