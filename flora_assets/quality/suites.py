"""The Great Expectations suites: each derives a frame from a batch, and says what it expects."""

import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.config.schema import LabelName
from flora_assets.quality.catalog import Check, CheckResult
from flora_assets.quality.invariants import invariants
from flora_assets.quality.labels import BatchLabels
from flora_assets.quality.validation import between, holds, mean_at_most, validate

_SHORTEST_EPISODE_S, _FEWEST_TO_REPEAT = 10, 5
_LENGTH = pl.col("end_s") - pl.col("start_s")


def run_suite(check: Check, labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    label = check.reads[0] if check.reads else None
    match check.name:
        case "invariants":
            return invariants(label, labels)
        case "parse_failures" if label:
            return _parse_failures(label, labels, limits)
        case "main_camera" | "other_cameras":
            return _cameras(labels, limits, is_main=check.name == "main_camera")
    return {
        "over_segmentation": _over_segmentation,
        "repeated_captions": _repeated_captions,
        "degenerate_captions": _degenerate_captions,
        "outcome_against_dense": _outcome_against_dense,
    }[check.name](labels, limits)


def _parse_failures(label: LabelName, labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    failed, unknown = pl.col("status") != "ok", pl.col("unknown_end_s") - pl.col("unknown_start_s")
    share = {
        "segments": unknown.sum() / pl.first("duration_s"),
        "dense": (failed * _LENGTH).sum() / pl.first("duration_s"),
    }.get(label, failed.mean())
    is_known = pl.col("status").is_not_null().all()
    frame = labels.rows(label).group_by("episode_id").agg(failed=pl.when(is_known).then(share))
    most = max(limits.max_failed_share, 1 / frame.height if frame.height > 1 else 0)
    fault = (
        f"{frame.select(pl.col('failed').mean().fill_null(1)).item():.0%} failed, over {most:.0%}"
    )
    return validate(frame, mean_at_most("failed", most + 1e-9, fault))


def _cameras(labels: BatchLabels, limits: CheckSettings, *, is_main: bool) -> CheckResult:
    cameras = pl.col("cameras").list.head(1) if is_main else pl.col("cameras").list.slice(1)
    episodes = labels.episodes.select("episode_id", cameras)
    episodes = episodes.filter(pl.col("cameras").list.len().ne_missing(0))
    if episodes.is_empty():
        return CheckResult("not_applicable", "there is one camera")
    camera = "the main camera" if is_main else "a camera"
    return validate(
        episodes.explode("cameras").unnest("cameras"),
        between("black_share", 0, limits.max_black_share, f"{camera} is black"),
        between("frozen_share", 0, limits.max_frozen_share, f"{camera} is frozen"),
    )


def _over_segmentation(labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    frame = (
        labels.values("segments")
        .group_by("episode_id")
        .agg(
            per_minute=60 * pl.len() / pl.first("duration_s").clip(_SHORTEST_EPISODE_S),
            brief_share=(_LENGTH + 1e-6).lt(limits.brief_action_s).mean(),
        )
    )
    most, brief = limits.max_actions_per_minute, limits.max_brief_share
    return validate(
        frame,
        between("per_minute", 0, most, f"over {most:g} actions a minute"),
        between(
            "brief_share",
            0,
            brief,
            f"over {brief:.0%} of actions under {limits.brief_action_s:g} s",
        ),
    )


def _repeated_captions(labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    text = pl.col("caption").str.to_lowercase().drop_nulls()
    share = text.unique_counts().max() / pl.len() * (pl.len() >= _FEWEST_TO_REPEAT)
    frame = labels.values("captions").group_by("episode_id").agg(repeated_share=share)
    most = limits.max_repeated_share
    return validate(frame, between("repeated_share", 0, most, f"over {most:.0%} of captions alike"))


def _degenerate_captions(labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    # Scripts without spaces count by the character.
    words = pl.col("caption").str.to_lowercase().str.extract_all(r"\p{Han}|[\w&&\P{Han}]+")
    frame = labels.values("captions").select(
        "episode_id",
        words=words.list.len(),
        distinct_share=words.list.n_unique() / words.list.len().clip(1),
        is_no_echo=~pl.col("caption").str.contains(
            r"\b(BEFORE|TARGET|AFTER)\b|imperative sentence"
        ),
    )
    fewest = limits.min_caption_words
    return validate(
        frame,
        between("words", fewest, None, f"a caption has under {fewest} words"),
        between("distinct_share", 0.4, 1, "a caption loops"),
        holds("is_no_echo", "a caption echoes the prompt"),
    )


def _outcome_against_dense(labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    ends = labels.rows("dense").sort("end_s").unique("episode_id", keep="last")
    ends = ends.select("episode_id", "quality", is_unknown=pl.col("status").fill_null("ok") != "ok")
    is_consistent = (pl.col("score") < limits.success_score) | (pl.col("quality") != 1)
    frame = labels.values("outcome").join(ends, "episode_id")
    frame = frame.select(
        "episode_id",
        is_consistent=pl.when(pl.col("score").is_not_null()).then(
            is_consistent | pl.col("is_unknown")
        ),
    )
    return validate(frame, holds("is_consistent", "a success ends in failure"))
