"""What follows a batch's labels and asks no model: its skills, its clips and its checks."""

from dataclasses import dataclass

import polars as pl

from flora_assets.config.schema import Settings
from flora_assets.curation.clips import clip_rows, skill_rows
from flora_assets.curation.corrections import by_revision
from flora_assets.curation.reviewed import with_corrections
from flora_assets.identity import digest
from flora_assets.ingest.batch import Batch, StepOutput
from flora_assets.ingest.datasets import Dataset, load_datasets, save_dataset
from flora_assets.lake.curation_tables import DERIVED_STEPS, SKILLS, clips_table
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import COMPLETIONS, EPISODES
from flora_assets.pipeline.checks import unchecked
from flora_assets.pipeline.current_labels import current_labels, label_sequences
from flora_assets.pipeline.staleness import curation_settings

_RULES = 1
"""Raise it when captions are read or clips are gathered differently: both are then rebuilt."""


@dataclass(frozen=True)
class PostprocessJob:
    batch_id: str
    steps: tuple[str, ...]
    key: str
    """The same until what it waits for changes."""


def apply_curation_settings(lake: Lake, settings: Settings) -> list[Dataset]:
    """Every dataset, under these thresholds and this taxonomy."""
    for dataset in load_datasets(lake).values():
        if (updated := dataset.model_copy(update=curation_settings(dataset, settings))) != dataset:
            save_dataset(lake, updated)
    return list(load_datasets(lake).values())


def pending_postprocessing(lake: Lake, dataset: Dataset) -> list[PostprocessJob]:
    own = lake.scan(COMPLETIONS).filter(dataset=dataset.name, step="clips")
    built = dict(lake.collect(latest(own, "batch_id").select("batch_id", "label_version")).rows())
    rules, due, pending = _rules_version(dataset), unchecked(lake, dataset), []
    reviews = dict(lake.collect(lake.scan(REVIEWS).group_by("batch_id").len()).rows())
    for batch, sequence in label_sequences(lake, dataset.name).items():
        version = digest(rules, sequence, reviews.get(batch, 0), length=16)
        steps: tuple[str, ...] = DERIVED_STEPS if built.get(batch) != version else ()
        if batch in due:
            steps += (CHECK_RESULTS.name,)
        if steps:
            key = f"{batch}:{digest(version, built.get(batch), due.get(batch), length=16)}"
            pending.append(PostprocessJob(batch, steps, key))
    return pending


def write_skills_and_clips(batch: Batch) -> tuple[StepOutput, StepOutput]:
    active = current_labels(batch)
    is_own = pl.col("batch_id") == batch.batch_id
    revisions = active.labels.episodes["revision"].drop_nulls().to_list()
    reviews = batch.lake.read(REVIEWS, is_own | pl.col("revision").is_in(revisions))
    state = _rules_version(batch.dataset), active.sequence, reviews.filter(is_own).height
    version = digest(*state, length=16)
    stamp = {"labels_sequence": active.sequence}
    known = skill_rows(active.labels, batch.dataset.taxonomy)
    skills = batch.write(SKILLS, SKILLS.name, version, [row | stamp for row in known])
    reviewed = with_corrections(active.labels, by_revision(reviews))
    rows = clip_rows(active.labels, reviewed, batch.dataset.taxonomy, known)
    return skills, batch.write(clips_table(), "clips", version, [row | stamp for row in rows])


def _rules_version(dataset: Dataset) -> str:
    return digest(_RULES, [layer.model_dump() for layer in dataset.taxonomy.layers()])


def batches_holding(lake: Lake, revision: str) -> list[str]:
    """Copies of a recording share its corrections."""
    rows = lake.scan(EPISODES).filter(revision=revision).select("batch_id").unique()
    return sorted(lake.collect(rows)["batch_id"])
