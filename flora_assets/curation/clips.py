"""Combining a batch's labels into one row per action."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import cache

import polars as pl

from flora_assets.config.taxonomy import Taxonomy
from flora_assets.core.notices import TINY_MODEL
from flora_assets.curation.reviewed import ACTION_KEYS, Reviewed
from flora_assets.curation.skills import SkillReader
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.examples.label import UNSURE
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import WHOLE_EPISODE
from flora_assets.lake.table import Row


def skill_rows(labels: BatchLabels, taxonomy: Taxonomy) -> list[Row]:
    """Parse each of the model's captions into a skill, an object and a hand."""
    read = cache(SkillReader(taxonomy).read)
    captions = labels.stored_rows("captions").filter(status="ok")
    captions = captions.join(labels.stored_rows("segments"), ACTION_KEYS, "semi")
    rows = captions.select(*ACTION_KEYS, "caption").sort(ACTION_KEYS).to_dicts()
    return [row | asdict(read(row["caption"])) for row in rows]


def with_whole_episodes(labels: BatchLabels, reviewed: Reviewed) -> Reviewed:
    """Add one action from start to end for each episode that has none, unless a fault is why."""
    faulty = labels.stored_rows("segments").filter(~pl.col("status").is_in(["ok", UNSURE]))
    episodes = labels.episodes.join(reviewed.actions, "episode_id", "anti")
    whole = episodes.join(faulty, "episode_id", "anti").select(
        "episode_id",
        segment_id=pl.col("revision") + "-whole",
        start_s=0.0,
        end_s="duration_s",
        status=pl.lit(WHOLE_EPISODE),
        is_uncertain=False,
        is_reviewed=False,
    )
    return replace(reviewed, actions=pl.concat([reviewed.actions, whole], how="diagonal"))


def clip_rows(
    labels: BatchLabels, reviewed: Reviewed, taxonomy: Taxonomy, skills: Iterable[Row] = ()
) -> list[Row]:
    """Return one row per action with the columns of every label, after reviewers' corrections.

    A caption that is not among `skills`, such as a corrected one, is parsed with the taxonomy.
    """
    parsed, reader = {row["caption"]: row for row in skills}, SkillReader(taxonomy)

    def with_skill(clip: Row) -> Row:
        """What the signals show comes before what a caption says."""
        if event := clip.pop("event"):
            return clip | {"skill": event, "object": None}
        if not (caption := clip["caption"]):
            return clip
        row = parsed.get(caption) or asdict(reader.read(caption))
        return clip | {
            "skill": row["skill"],
            "object": row["object"],
            "hand": clip["hand"] or row["hand"],
        }

    by_tiny = any(TINY_MODEL in table["model"] for table in labels.tables.values())
    clips = reviewed.actions.with_columns(by_tiny_model=by_tiny)
    corrected = {"dense": reviewed.runs, "outcome": reviewed.outcomes, **reviewed.others}
    for name, label in LABELS.items():
        if label.clip_columns:
            rows = corrected[name] if name in corrected else labels.stored_rows(name)
            values = label.clip_values(rows, reviewed.actions)
            keys = [key for key in ACTION_KEYS if key in values.columns]
            clips = clips.join(values, keys, "left", validate="m:1")
    clips = _with_origins(clips, reviewed)
    clips = clips.sort("episode_id", "start_s", "end_s", "segment_id")
    return list(map(with_skill, clips.to_dicts()))


def with_failures(clips: list[Row], failures: Iterable[Row]) -> list[Row]:
    """Give each clip the rationales and the failure modes of the poor stretches in it."""
    by_episode = defaultdict(list)
    for row in (row for row in failures if row.get("quality")):
        by_episode[row["episode_id"]].append(row)
    for clip in clips:
        own = [
            row
            for row in by_episode[clip["episode_id"]]
            if min(row["end_s"], clip["end_s"]) - max(row["start_s"], clip["start_s"]) > 1e-6
        ]
        if clip["worst_quality"] or own:  # Without dense labels, both stay unknown.
            clip["rationales"] = list(dict.fromkeys(filter(None, (r["rationale"] for r in own))))
            clip["failure_modes"] = sorted({row["mode"] for row in own})
    return clips


def _with_origins(clips: pl.DataFrame, reviewed: Reviewed) -> pl.DataFrame:
    origin = (
        pl.when("is_reviewed").then(pl.lit("review")).otherwise(pl.col("origin").fill_null("model"))
    )
    outcomes = reviewed.outcomes.drop_nulls("score").select("episode_id", outcome_origin=origin)
    runs = reviewed.runs.drop_nulls("quality").select(
        "episode_id", run_start="start_s", run_end="end_s", quality_origin=origin
    )
    inside = clips.select(*ACTION_KEYS, "start_s", "end_s").join(runs, "episode_id")
    inside = inside.filter(
        pl.col("run_start") < pl.col("end_s"), pl.col("run_end") > pl.col("start_s")
    )
    # An episode's runs are imported or a model's, and `review` sorts after both.
    qualities = inside.group_by(ACTION_KEYS).agg(pl.max("quality_origin"))
    by_whom = pl.when("is_reviewed").then(pl.lit("review")).otherwise("caption_origin")
    clips = clips.with_columns(
        caption_origin=pl.when(pl.col("caption").is_not_null()).then(by_whom)
    )
    return clips.join(outcomes.unique("episode_id"), "episode_id", "left").join(
        qualities, ACTION_KEYS, "left"
    )
