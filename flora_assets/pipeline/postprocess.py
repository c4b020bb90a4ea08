"""The steps after labeling, which need no model: a batch's skills, clips and checks."""

from collections import defaultdict
from dataclasses import dataclass

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.completions import completions
from flora_assets.catalog.datasets import Dataset, load_datasets, save_dataset
from flora_assets.config.schema import Settings
from flora_assets.core.identity import digest
from flora_assets.curation.clips import clip_rows, skill_rows, with_failures, with_whole_episodes
from flora_assets.curation.corrections import by_revision
from flora_assets.curation.duplicates import near_duplicates
from flora_assets.curation.failure_modes import failure_rows
from flora_assets.curation.reviewed import with_corrections
from flora_assets.labels.clip_columns import clips_table
from flora_assets.labels.registry import LABELS
from flora_assets.labels.spec import label_of
from flora_assets.lake.curation_tables import DERIVED_STEPS, FAILURE_MODES, NEAR_DUPLICATES, SKILLS
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.pipeline.backlog import group_states
from flora_assets.pipeline.checks import unchecked
from flora_assets.pipeline.current_labels import (
    current_labels,
    is_ready,
    label_sequences,
    missing_steps,
    ready_groups,
)
from flora_assets.pipeline.staleness import curation_settings

_CLIP_STEPS: tuple[str, ...] = (NEAR_DUPLICATES.name, FAILURE_MODES.name, *DERIVED_STEPS)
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
    made = latest(completions(lake).filter(dataset_id=dataset.id, step="clips"), "batch_id")
    built = dict(lake.collect(made.select("batch_id", "label_version")).rows())
    rules, due = _rules_version(dataset), unchecked(lake, dataset)
    reviews = dict(lake.collect(lake.scan(REVIEWS).group_by("batch_id").len()).rows())
    versions = {
        batch: digest(rules, sequence, reviews.get(batch, 0), length=16)
        for batch, sequence in label_sequences(lake, dataset).items()
    }
    outdated = {batch for batch, version in versions.items() if built.get(batch) != version}
    labels: dict[str, set[str]] = defaultdict(set)
    for state in group_states(lake, dataset, {*outdated, *due}) if outdated or due else ():
        if is_ready(state.dataset, state.group):
            labels[state.batch_id] |= set(map(label_of, state.group.done))
    jobs = []
    for batch, own in labels.items():
        steps = _CLIP_STEPS if batch in outdated else ()
        steps += (CHECK_RESULTS.name,) if batch in due else ()
        key = digest(versions[batch], built.get(batch), due.get(batch), length=16)
        jobs.append(PostprocessJob(batch, steps, f"{batch}:{key}", frozenset(own)))
    return jobs


def batches_lacking_labels(lake: Lake, dataset: Dataset) -> set[str]:
    """Return the batches with episodes on which a requested label has never run."""
    states = group_states(lake, dataset)
    return {state.batch_id for state in states if missing_steps(state.dataset, state.group)}


def write_skills_and_clips(batch: Batch) -> dict[Table, pl.DataFrame]:
    """Rebuild a batch's skills, failure modes and clips from its current labels and corrections."""
    groups, in_batch = ready_groups(batch), pl.col("batch_id") == batch.batch_id
    revisions = {row["revision"] for row in batch.episodes.values()} - {None}
    reviews = batch.lake.read(REVIEWS, in_batch | pl.col("revision").is_in(revisions))
    taxonomy, success_score = batch.dataset.taxonomy, batch.dataset.checks.success_score
    skills, modes, clips = list[Row](), list[Row](), list[Row]()
    corrections = by_revision(reviews)
    for group in groups:
        labels = current_labels([group])
        parsed, reviewed = skill_rows(labels, taxonomy), with_corrections(labels, corrections)
        failures = list(failure_rows(labels, reviewed, taxonomy, success_score))
        if "segments" in group.done or "segments" not in group.dataset.steps:
            reviewed = with_whole_episodes(labels, reviewed)
        clips += with_failures(clip_rows(labels, reviewed, taxonomy, parsed), failures)
        skills += parsed
        modes += failures
    sequence = {"labels_sequence": batch.labels_sequence}
    written = {
        table: _replace(batch, table, batch.frame(table, (row | sequence for row in rows)))
        for table, rows in ((SKILLS, skills), (FAILURE_MODES, modes), (clips_table(), clips))
    }
    state = _rules_version(batch.dataset), batch.labels_sequence, reviews.filter(in_batch).height
    version, ids = digest(*state, length=16), {id_ for group in groups for id_ in group.ids}
    batch.complete([batch.completion(step, version, ids) for step in DERIVED_STEPS])
    return written


def write_near_duplicates(batch: Batch) -> pl.DataFrame:
    """Search the lake for copies of a batch's videos, and store the pairs."""
    table, scanned = LABELS["motion"].table, (g for g in batch.groups() if "motion" in g.done)
    motion = pl.concat([table.frame([]), *(g.rows(table, [g.done["motion"]]) for g in scanned)])
    pairs = [pair | {"batch_id": batch.batch_id} for pair in near_duplicates(batch.lake, motion)]
    # Earlier pairs stay, since they tell what a video that has left was an encoding of.
    found = NEAR_DUPLICATES.frame(pairs)
    stored = batch.lake.read(NEAR_DUPLICATES, batch_id=batch.batch_id)
    batch.lake.append(NEAR_DUPLICATES, found.join(stored, ["revision", "other_revision"], "anti"))
    return found


def _replace(batch: Batch, table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    own = batch.lake.scan(table).filter(batch_id=batch.batch_id).select(pl.len())
    if batch.lake.collect(own).item():
        batch.lake.replace(table, rows, batch_id=batch.batch_id)
    else:  # Appending conflicts with no other writer.
        batch.lake.append(table, rows)
    return rows


def _rules_version(dataset: Dataset) -> str:
    layers = [layer.model_dump() for layer in dataset.taxonomy.layers()]
    return digest(_RULES_REVISION, layers, dataset.checks.success_score)
