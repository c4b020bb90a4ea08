"""Made-up clips, written straight to a lake, with long tails of skills and objects."""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from flora_assets.catalog.opening import create_lake
from flora_assets.labels.clip_columns import clips_table
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, DATASETS, EPISODES

CLIPS_AN_EPISODE, EPISODES_A_BATCH = 10, 500


def long_tail(chance, count, kinds, steepness=1.0):
    odds = 1 / np.arange(1, kinds + 1) ** steepness
    return pl.Series(chance.choice(kinds, count, p=odds / odds.sum()))


def synthetic_lake(location, clips, first_episode=0, skills=12, objects=400):
    lake, episodes = create_lake(location), clips // CLIPS_AN_EPISODE
    for first in range(first_episode, first_episode + episodes, 100_000):
        count = min(100_000, first_episode + episodes - first)
        for table, frame in _frames(first, count, skills, objects).items():
            absent = (pl.lit(None).alias(name) for name in table.columns if name not in frame)
            whole = frame.with_columns(absent).select(*table.columns)
            lake.append(table, whole.cast(table.schema, strict=False))
    return lake


def _frames(first, count, skills, objects):
    chance, number = np.random.default_rng(first), pl.col("number")
    batch = number // EPISODES_A_BATCH
    now = {"sequence": 1, "labels_sequence": 1, "written_at": datetime.now(UTC)}
    now["ref"] = pl.lit("main")
    uri = pl.format("s3://fleet/{}/videos/chunk-000/file-{}.mp4", "dataset_id", number)
    episodes = (
        pl.DataFrame(
            {"number": range(first, first + count), "kind": long_tail(chance, count, 2000)}
        )
        .with_columns(dataset_id=pl.format("site{}", batch % 8), **now)
        .with_columns(
            episode_id=pl.format("{}/{}", "dataset_id", number),
            key=number.cast(str),
            recording_id=number.hash(3).cast(str).str.head(16),
            batch_id=pl.format("{}-{}", "dataset_id", batch.cast(str).str.zfill(5)),
            embodiment=pl.format("robot{}", batch % 3),
            task=pl.format("Carry out chore number {} in the kitchen.", "kind"),
            revision=pl.format("{}{}", number.hash(1), number.hash(2)).str.head(32),
            tracks=pl.concat_list(pl.struct(camera=pl.lit("main"), uri=uri)),
            score=pl.Series(chance.choice([1, 3, 5], count, p=[0.15, 0.15, 0.7])),
            removed=False,
            status=pl.lit("ok"),
            metadata=pl.lit("{}"),
        )
    )
    total = count * CLIPS_AN_EPISODE
    start = 10.0 * (pl.int_range(total) % CLIPS_AN_EPISODE)
    clips = (
        episodes.select(
            "episode_id", "recording_id", "batch_id", "score", "status", "labels_sequence"
        )[np.repeat(np.arange(count), CLIPS_AN_EPISODE)]
        .with_columns(
            start_s=start,
            end_s=start + pl.Series(chance.uniform(1, 8, total).round(2)),
            skill="skill" + long_tail(chance, total, skills, 1.6).cast(str),
            object="object" + long_tail(chance, total, objects, 1.4).cast(str),
            worst_quality=pl.Series(chance.choice([0, 1, 2, 3], total, p=[0.03, 0.12, 0.15, 0.7])),
            by_tiny_model=False,
        )
        .with_columns(
            pl.col("worst_quality").replace(0, None),
            segment_id=pl.struct("episode_id", "start_s").hash().cast(str),
            caption=pl.format("Do {} to the {} with your left hand.", "skill", "object"),
            is_recovery=(pl.col("worst_quality") == 1) & pl.Series(chance.random(total) < 0.5),
            reward=(pl.col("score") - 1) / 4,
        )
    )
    batches = episodes.unique("batch_id").select("batch_id", "dataset_id", *now)
    checked = {
        "status": pl.lit("passed"),
        "scope": pl.lit("batch"),
        "checked_at": pl.col("written_at"),
    }
    return {
        DATASETS: batches.unique("dataset_id").with_columns(
            name="dataset_id",
            source_uri=pl.format("s3://fleet/{}", "dataset_id"),
            settings=pl.lit('{"source": {"path": "s3://fleet"}, "specs": {}, "steps": []}'),
        ),
        ARRIVALS: episodes,
        EPISODES: episodes,
        COMPLETIONS: batches.with_columns(step=pl.lit("captions")),
        CHECK_RESULTS: batches.with_columns(**checked),
        clips_table(): clips,
    }
