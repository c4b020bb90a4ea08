"""The steps after labeling, which need no model: a batch's skills, clips and checks."""

from dataclasses import dataclass

import polars as pl

from flora_assets.catalog.batch import Batch, StepOutput, StepResult
from flora_assets.catalog.datasets import Dataset, load_datasets, save_dataset
from flora_assets.catalog.splitting import batch_members
from flora_assets.config.schema import Settings
from flora_assets.core.identity import digest
from flora_assets.curation.clips import clip_rows, skill_rows, with_failures, with_whole_episodes
from flora_assets.curation.corrections import by_revision
from flora_assets.curation.duplicates import near_duplicates
from flora_assets.curation.failure_modes import failure_rows
from flora_assets.curation.reviewed import with_corrections
from flora_assets.errors import FloraError
from flora_assets.labels.spec import label_of
from flora_assets.lake.curation_tables import (
    DERIVED_STEPS,
    FAILURE_MODES,
    NEAR_DUPLICATES,
    SKILLS,
    clips_table,
)
from flora_assets.lake.import_tables import IMPORT_SUFFIX
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, EPISODES
from flora_assets.pipeline.checks import unchecked
from flora_assets.pipeline.current_labels import (
    completed_rows,
    current_labels,
    label_sequences,
    last_completions,
)
from flora_assets.pipeline.staleness import curation_settings

_RULES_REVISION = 2
"""Increase it when caption parsing or clip assembly changes, so that both are rebuilt."""


@dataclass(frozen=True)
class PostprocessJob:
    """The postprocessing steps that one batch needs."""

    batch_id: str
    steps: tuple[str, ...]
    key: str
    """It stays the same until the job's inputs change."""
    labels: frozenset[str]
    """Those that have run on the batch."""


def apply_curation_settings(lake: Lake, settings: Settings) -> list[Dataset]:
    """Store these settings' thresholds and taxonomy for every dataset, and return the datasets."""
    for dataset in load_datasets(lake).values():
        if (updated := dataset.model_copy(update=curation_settings(dataset, settings))) != dataset:
            save_dataset(lake, updated)
    return list(load_datasets(lake).values())


def pending_postprocessing(lake: Lake, dataset: Dataset) -> list[PostprocessJob]:
    """Return a job for each batch whose skills, clips or checks are out of date."""
    completions = lake.scan(COMPLETIONS).filter(dataset=dataset.name, step="clips")
    built = dict(
        lake.collect(latest(completions, "batch_id").select("batch_id", "label_version")).rows()
    )
    rules, due, pending = _rules_version(dataset), unchecked(lake, dataset), []
    reviews = dict(lake.collect(lake.scan(REVIEWS).group_by("batch_id").len()).rows())
    done = _completed_steps(lake, dataset)
    waiting = _half_labeled(dataset, done)
    for batch, sequence in label_sequences(lake, dataset.name).items():
        if batch in waiting:
            continue
        version = digest(rules, sequence, reviews.get(batch, 0), length=16)
        steps: tuple[str, ...] = ()
        if built.get(batch) != version:
            steps += (NEAR_DUPLICATES.name, FAILURE_MODES.name, *DERIVED_STEPS)
        if batch in due:
            steps += (CHECK_RESULTS.name,)
        if steps:
            key = f"{batch}:{digest(version, built.get(batch), due.get(batch), length=16)}"
            pending.append(PostprocessJob(batch, steps, key, frozenset(map(label_of, done[batch]))))
    return pending


def _completed_steps(lake: Lake, dataset: Dataset) -> dict[str, list[str]]:
    done = lake.scan(COMPLETIONS).filter(dataset=dataset.name).group_by("batch_id")
    return dict(lake.collect(done.agg(pl.col("step").unique())).rows())


def _half_labeled(dataset: Dataset, done: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return the steps that each batch lacks, among those that have no clips or imports yet."""
    return {
        batch: steps
        for batch, steps in _missing_steps(dataset, done).items()
        if not any(step == "clips" or step.endswith(IMPORT_SUFFIX) for step in done[batch])
    }


def _missing_steps(dataset: Dataset, done: dict[str, list[str]]) -> dict[str, list[str]]:
    missing = {}
    for batch, steps in done.items():
        own = dataset.for_batch(batch)
        missing[batch] = [s for s in own.steps if own.specs[s].is_runnable and s not in steps]
    return {batch: steps for batch, steps in missing.items() if steps}


def batches_lacking_labels(lake: Lake, dataset: Dataset) -> set[str]:
    """Return the batches with episodes on which a requested label has never run."""
    missing = _missing_steps(dataset, _completed_steps(lake, dataset))
    return missing.keys() & batch_members(lake, dataset.name).keys() if missing else set()


def require_labeled(batch: Batch) -> None:
    """Raise if a batch is only half labeled, so that it does not look finished."""
    done = _completed_steps(batch.lake, batch.dataset)
    if steps := _half_labeled(batch.dataset, done).get(batch.batch_id):
        raise FloraError(f"Batch {batch.batch_id} has no {steps[0]} yet: materialize them first.")


def write_skills_and_clips(batch: Batch) -> tuple[StepOutput, StepOutput, StepOutput]:
    """Rebuild a batch's skills, failure modes and clips from its current labels and corrections."""
    current = current_labels(batch)
    in_batch = pl.col("batch_id") == batch.batch_id
    revisions = current.labels.episodes["revision"].drop_nulls().to_list()
    reviews = batch.lake.read(REVIEWS, in_batch | pl.col("revision").is_in(revisions))
    state = _rules_version(batch.dataset), current.sequence, reviews.filter(in_batch).height
    version = digest(*state, length=16)
    sequence_column = {"labels_sequence": current.sequence}
    parsed = skill_rows(current.labels, batch.dataset.taxonomy)
    reviewed = with_corrections(current.labels, by_revision(reviews))
    taxonomy, success_score = batch.dataset.taxonomy, batch.dataset.checks.success_score
    failures = list(failure_rows(current.labels, reviewed, taxonomy, success_score))
    in_this_batch = sequence_column | {"batch_id": batch.batch_id}
    modes = _replace(batch, FAILURE_MODES, [row | in_this_batch for row in failures])
    if (
        any(spec.label == "segments" for spec in current.labels.specs)
        or "segments" not in batch.dataset.steps
    ):
        reviewed = with_whole_episodes(current.labels, reviewed)
    rows = with_failures(clip_rows(current.labels, reviewed, taxonomy, parsed), failures)
    skills, clips = batch.write_all(
        [
            StepResult(table, table.name, version, [row | sequence_column for row in own])
            for table, own in ((SKILLS, parsed), (clips_table(), rows))
        ]
    )
    return skills, modes, clips


def write_near_duplicates(batch: Batch) -> StepOutput:
    """Search the lake for copies of a batch's recordings, and store the pairs."""
    lake, done = batch.lake, last_completions(batch).get("motion")
    pairs = near_duplicates(lake, completed_rows(batch, "motion", [done])) if done else []
    return _replace(batch, NEAR_DUPLICATES, [pair | {"batch_id": batch.batch_id} for pair in pairs])


def _replace(batch: Batch, table: Table, rows: list[Row]) -> StepOutput:
    """Most batches have no such rows, and need no commit."""
    frame = table.frame(rows)
    if rows or batch.lake.read(table, batch_id=batch.batch_id).height:
        batch.lake.replace(table, frame, batch.batch_id)
    return StepOutput(table.name, "", frame)


def _rules_version(dataset: Dataset) -> str:
    layers = [layer.model_dump() for layer in dataset.taxonomy.layers()]
    return digest(_RULES_REVISION, layers, dataset.checks.success_score)


def batches_holding(lake: Lake, revision: str) -> list[str]:
    """Return the batches that hold a revision. Copies of a recording share its corrections."""
    rows = lake.scan(EPISODES).filter(revision=revision).select("batch_id").unique()
    outside_trials = rows.join(lake.scan(ARRIVALS).select("batch_id"), "batch_id", "semi")
    return sorted(lake.collect(outside_trials)["batch_id"])
