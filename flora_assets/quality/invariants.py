"""What must be true of each table, whatever the models said."""

import polars as pl

from flora_assets.config.schema import LabelName
from flora_assets.quality.catalog import CheckResult
from flora_assets.quality.labels import NOT_EXCUSED, BatchLabels
from flora_assets.quality.validation import between, holds, unique, validate

_START, _END, _DURATION = pl.col("start_s"), pl.col("end_s"), pl.col("duration_s")


def invariants(label: LabelName | None, labels: BatchLabels) -> CheckResult:
    if label is None:
        has_length = between("duration_s", 1e-6, None, "it has no length")
        return validate(labels.episodes, unique("episode_id"), has_length)
    suites = {"segments": _segments, "captions": _captions, "outcome": _outcome}
    return (suites | {"dense": _dense, "rubric": _rubric})[label](labels)


def _key(column: str) -> pl.Expr:
    return pl.concat_str("episode_id", column, separator="\n")


def _near(a: pl.Expr, b: pl.Expr) -> pl.Expr:
    return (a - b).abs() < 1e-5


def _segments(labels: BatchLabels) -> CheckResult:
    is_inside = _START.ge(0) & _START.lt(_END) & _END.le(_DURATION + 1e-6)
    frame = labels.values("segments").with_columns(key=_key("segment_id"), is_inside=is_inside)
    return validate(frame, unique("key"), holds("is_inside", "an action is empty, or outside"))


def _captions(labels: BatchLabels) -> CheckResult:
    is_a_line = pl.col("caption").str.contains(r"\A[^\n]+\z")
    frame = labels.values("captions").with_columns(key=_key("segment_id"), is_a_line=is_a_line)
    return validate(frame, unique("key"), holds("is_a_line", "a caption is not one line"))


def _outcome(labels: BatchLabels) -> CheckResult:
    adds_up = _near(pl.col("probabilities").list.sum(), pl.lit(1))
    adds_up &= _near(pl.col("reward"), (pl.col("expected_score") - 1) / 4)
    has_none = pl.col("probabilities").is_null() & pl.col("reward").is_null()
    return validate(
        labels.values("outcome").with_columns(adds_up=has_none | adds_up),
        unique("episode_id"),
        between("score", 1, 5, "a score is not from 1 to 5"),
        holds("adds_up", "the probabilities and the reward disagree"),
    )


def _dense(labels: BatchLabels) -> CheckResult:
    follows = _near(_START, _END.shift(fill_value=0).over("episode_id"))
    ends = _near(_END.max().over("episode_id"), _DURATION)
    quality = pl.col("quality")
    frame = (
        labels.rows("dense")
        .sort("episode_id", "start_s")
        .with_columns(
            tiles=follows & ends & _START.lt(_END),
            is_graded=pl.when(NOT_EXCUSED)
            .then(quality.is_between(1, 3) & pl.col("progress_end").is_between(0, 1 + 1e-6))
            .otherwise(quality.is_null()),
        )
    )
    return validate(
        frame,
        holds("tiles", "runs do not tile the episode"),
        holds("is_graded", "a quality is out of range, or stands on a failure"),
    )


def _rubric(labels: BatchLabels) -> CheckResult:
    adds_up = _near(pl.col("step_scores").list.sum(), pl.col("total"))
    return validate(
        labels.values("rubric").with_columns(key=_key("rubric"), adds_up=adds_up),
        unique("key"),
        between("total", 0, 1 + 1e-6, "a total is not from 0 to 1"),
        holds("adds_up", "the steps do not add up to the total"),
    )
