"""A batch's labels, gathered into a row an action."""

import json
from collections import defaultdict
from dataclasses import asdict
from functools import cache

import polars as pl

from flora_assets.config.taxonomy import Taxonomy
from flora_assets.curation.reviewed import ACTION_KEYS, Reviewed, label_rows
from flora_assets.curation.skills import SkillReader
from flora_assets.lake.table import Row
from flora_assets.notices import TINY_MODEL
from flora_assets.quality.labels import BatchLabels

_RECOVERY_WITHIN_S = 3


def skill_rows(labels: BatchLabels, taxonomy: Taxonomy) -> list[Row]:
    read = cache(SkillReader(taxonomy).read)
    captions = label_rows(labels, "captions").filter(status="ok")
    captions = captions.join(label_rows(labels, "segments"), ACTION_KEYS, "semi")
    rows = captions.select(*ACTION_KEYS, "caption").sort(ACTION_KEYS).to_dicts()
    return [row | asdict(read(row["caption"])) for row in rows]


def clip_rows(labels: BatchLabels, reviewed: Reviewed, taxonomy: Taxonomy) -> list[Row]:
    read = cache(SkillReader(taxonomy).read)

    def skill(caption: str | None) -> Row:
        names = ("skill", "object", "hand") if caption else ()
        return {name: getattr(read(caption), name) for name in names}

    by_tiny = any(TINY_MODEL in table["model"] for table in labels.tables.values())
    clips = (
        reviewed.actions.join(_qualities(reviewed.actions, reviewed.runs), ACTION_KEYS, "left")
        .join(reviewed.outcomes.drop("is_reviewed"), "episode_id", "left")
        .with_columns(by_tiny_model=by_tiny)
        .sort("episode_id", "start_s", "end_s", "segment_id")
    )
    rubrics = _rubric_totals(label_rows(labels, "rubric"))
    return [
        clip | skill(clip["caption"]) | rubrics.get(clip["episode_id"], {})
        for clip in clips.to_dicts()
    ]


def _qualities(segments: pl.DataFrame, dense: pl.DataFrame) -> pl.DataFrame:
    """All null for a clip with any unknown time, so that no filter takes it for good."""
    start, end, quality = pl.col("start_s"), pl.col("end_s"), pl.col("quality")
    runs = dense.select("episode_id", "quality", run_start="start_s", run_end="end_s")
    overlap = (pl.min_horizontal(end, "run_end") - pl.max_horizontal(start, "run_start")).round(6)
    is_inside, is_near = overlap > 0, pl.col("run_end") > start - _RECOVERY_WITHIN_S
    names = {1: "failure_share", 2: "suboptimal_share", 3: "normal_share"}
    last = quality.filter(is_inside).sort_by(pl.col("run_start").filter(is_inside)).last()
    return (
        segments.lazy()
        .join(runs.lazy(), "episode_id")
        .filter(is_near, pl.col("run_start") < end)
        .group_by(ACTION_KEYS)
        .agg(
            *(
                (overlap / (end - start)).filter(is_inside, quality == q).sum().round(6).alias(name)
                for q, name in names.items()
            ),
            worst_quality=quality.filter(is_inside).min(),
            is_recovery=(last == 3) & (quality == 1).any(),
            is_known=quality.filter(is_inside).is_not_null().all(),
        )
        .filter("is_known")
        .drop("is_known")
        .collect()
    )


def _rubric_totals(rubrics: pl.DataFrame) -> dict[str, Row]:
    totals: dict[str, Row] = defaultdict(dict)
    for episode_id, name, total in rubrics.select("episode_id", "rubric", "total").iter_rows():
        totals[episode_id][name] = total
    return {
        episode_id: {
            "rubric_totals": json.dumps(each, sort_keys=True),
            "rubric_total": None if None in each.values() else sum(each.values()) / len(each),
        }
        for episode_id, each in totals.items()
    }
