"""Running labeling steps on one batch, and writing their rows."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from flora_assets.catalog.batch import Batch, StepOutput, StepResult
from flora_assets.catalog.datasets import load_datasets, save_dataset
from flora_assets.catalog.episodes import read_episodes
from flora_assets.catalog.imports import apply_imports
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
from flora_assets.pipeline.backlog import input_steps
from flora_assets.pipeline.current_labels import completed_rows, last_completions
from flora_assets.pipeline.inference import Ask, InferenceJob, run_inference
from flora_assets.pipeline.lookahead import Lookahead
from flora_assets.pipeline.windows import write_windows
from flora_assets.quality.gate import held_episodes
from flora_assets.sources.frames import decoder_threads
from flora_assets.video.recording import Recording


def run_steps(
    batch: Batch, steps: Sequence[str], run: RunContext, later_steps: Sequence[str] = ()
) -> Iterator[StepOutput]:
    """Run steps that do not read each other. Those with the same model share one decode.

    The scan also decodes for `later_steps`, if the run has a frame cache.
    """
    by_model: dict[Model, list[AnyModelLabel]] = defaultdict(list)
    computed: list[tuple[AnyLabel, list[Row]]] = []
    apply_imports(batch)  # A rubric may have come back, or a kill may have left them unwritten.
    for step in steps:
        label = load_label(batch, batch.dataset.specs[step])
        if isinstance(label, ModelLabel):
            by_model[label.spec.model].append(label)
        else:
            assert isinstance(label, ComputedLabel)
            computed.append((label, _compute(batch, label, run, later_steps)))
    yield from _write(batch, computed)
    for labels in by_model.values():
        try:
            results = _ask(batch, labels, run)
        except SpendingCapError as stop:
            if not stop.is_daily:  # Otherwise the next backfill would spend what the cap forbade.
                dataset = load_datasets(batch.lake)[batch.dataset.name]
                save_dataset(batch.lake, dataset.model_copy(update={"paused": True}))
            raise
        yield from _write(batch, list(zip(labels, results, strict=True)))


def run_batch(batch: Batch, steps: Sequence[str], run: RunContext) -> None:
    """Run a batch's pending steps in order, without Dagster. Trials are labeled this way."""
    if "episodes" in steps:
        read_episodes(batch, run)
    if "windows" in steps:
        write_windows(batch)
    left = [step for step in steps if label_of(step) in LABELS]
    while left:
        scan = [step for step in left if LABELS[label_of(step)].is_scan]
        ready = scan or [step for step in left if not input_steps(step, left)]
        list(run_steps(batch, ready, run))
        left = [step for step in left if step not in ready]


def load_label(batch: Batch, spec: LabelSpec) -> AnyLabel:
    """Return a spec's label, with the batch's current rows of the labels that it reads."""
    done = last_completions(batch)
    inputs = [done[step] for step in input_steps(spec.step, done)]
    rows = {}
    for name in LABELS[spec.label].reads:
        own = [completion for completion in inputs if label_of(completion["step"]) == name]
        if not own and not LABELS[name].variant_column:
            batch.require(name)
        rows[name] = completed_rows(batch, name, own).to_dicts() if own else []
    if spec.skips_idle and "motion" in done:
        rows["motion"] = completed_rows(batch, "motion", [done["motion"]]).to_dicts()
    given = Inputs.of(rows, (row["label_version"] for row in inputs))
    return make_label(spec, replace(given, imported=_imported(batch, spec, done)))


def _imported(batch: Batch, spec: LabelSpec, done: Mapping[str, Row]) -> frozenset[str]:
    if batch.dataset.label_imported or spec.label + IMPORT_SUFFIX not in done:
        return frozenset()
    rows = completed_rows(batch, spec.label, [done[spec.label + IMPORT_SUFFIX]])
    if column := LABELS[spec.label].variant_column:
        rows = rows.filter(rows[column] == spec.variant_name)
    return frozenset(rows["episode_id"])


async def label_episode(
    ask: Ask, labels: Sequence[AnyModelLabel], recording: Recording
) -> list[list[Row]]:
    """Ask all the labels' questions about one episode, and return each label's rows."""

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


def _ask(batch: Batch, labels: list[AnyModelLabel], run: RunContext) -> list[list[Row]]:
    title = ", ".join(dict.fromkeys(label.name for label in labels))
    faults = held_episodes(batch.lake, batch.batch_id, batch.dataset.checks)
    held = {id_: Failure(HELD, f"the scan holds it: {reason}") for id_, reason in faults.items()}
    episodes = run_inference(
        batch.lake,
        [(batch.batch_id, replace(r, frame_cache=run.frame_cache)) for r in batch.recordings],
        InferenceJob(title, labels[0].role, labels[0].spec.model, held),
        run,
        lambda ask, recording: label_episode(ask, labels, recording),
    )
    return [[row for rows in episodes for row in rows[i]] for i in range(len(labels))]


def _compute(
    batch: Batch, label: ComputedLabel[Any], run: RunContext, later_steps: Sequence[str]
) -> list[Row]:
    compute = label.rows
    if isinstance(label, Motion) and run.frame_cache and (later := _plannable(batch, later_steps)):
        compute = Lookahead(batch, label, later, run).rows
    run.progress.begin(label.name, len(batch.recordings))
    rows = []
    with deferred_signals(run.coordinator.cancel), decoder_threads() as threads:
        for episode_rows in threads.map(compute, batch.recordings):
            run.coordinator.raise_if_cancelled()
            rows += episode_rows
            run.progress.episode_done()
    return rows


def _plannable(batch: Batch, steps: Sequence[str]) -> list[AnyModelLabel]:
    """Return the model labels of these steps whose requests depend on no other label."""
    specs = (batch.dataset.specs[step] for step in steps)
    early = (spec for spec in specs if not (LABELS[spec.label].reads or spec.skips_idle))
    labels = (load_label(batch, spec) for spec in early)
    return [label for label in labels if isinstance(label, ModelLabel)]


def _write(batch: Batch, labeled: Sequence[tuple[AnyLabel, list[Row]]]) -> list[StepOutput]:
    if any(row["status"] == "missing" for _, rows in labeled for row in rows):
        batch.require_source()
    results = [
        StepResult(
            label.table, label.spec.step, label.version, rows, label.spec, label.inputs.imported
        )
        for label, rows in labeled
    ]
    return batch.write_all(results) if results else []
