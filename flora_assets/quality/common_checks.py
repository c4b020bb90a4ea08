"""The checks of a batch's episodes, and those that every label gets."""

from functools import partial

import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.labels.batch_labels import NOT_FAILED, BatchLabels
from flora_assets.labels.checks import Check, Suite, between, mean_at_most, one_of, unique
from flora_assets.labels.registry import LABELS


def invariants(label: str, labels: BatchLabels, limits: CheckSettings) -> Suite:
    """Return the invariants that the label declares for its rows."""
    return LABELS[label].invariants(labels)


def few_failures(label: str, labels: BatchLabels, limits: CheckSettings) -> Suite:
    """Expect few failed rows in the batch. One failed episode among several is always allowed."""
    share = pl.when(pl.col("status").is_not_null().all()).then(LABELS[label].failed_share)
    frame = labels.rows(label).group_by("episode_id").agg(failed=share)
    limit = max(limits.max_failed_share, 1 / frame.height if frame.height > 1 else 0)
    failed = frame.select(pl.col("failed").mean().fill_null(1)).item()
    return Suite(
        frame, [mean_at_most("failed", limit + 1e-9, f"{failed:.0%} failed, over {limit:.0%}")]
    )


def _episodes_were_read(labels: BatchLabels, limits: CheckSettings) -> Suite:
    has_length = between("duration_s", 1e-6, None, "it has no length")
    return Suite(labels.episodes, [unique("episode_id"), has_length])


def _all_are_readable(labels: BatchLabels, limits: CheckSettings) -> Suite:
    ids = [*labels.episodes["episode_id"], *labels.unreadable]
    read = labels.episodes["status"].cast(pl.String).to_list()
    frame = pl.DataFrame(
        {"episode_id": ids, "error": [*read, *labels.unreadable.values()]},
        [("episode_id", pl.String), ("error", pl.String)],
    )
    return Suite(frame, [one_of("error", ["ok"], "its video cannot be read")])


def _cameras(labels: BatchLabels, limits: CheckSettings, *, is_main: bool) -> Suite | str:
    cameras = pl.col("cameras").list.head(1) if is_main else pl.col("cameras").list.slice(1)
    episodes, max_frozen = labels.episodes, limits.max_frozen_share
    if "motion" in labels.tables:
        episodes = episodes.select("episode_id").join(labels.tables["motion"], "episode_id", "left")
        # An episode that the scan could not decode has a failed row, which says so.
        episodes = episodes.filter(pl.col("cameras").is_not_null() | NOT_FAILED)
    elif episodes["cameras"].list.first().struct.field("black_share").is_null().all():
        return "the batch has not been scanned"
    else:  # Lake format 1 measured cameras, but could not tell a still scene from a frozen one.
        max_frozen = max(max_frozen, 0.5)
    lost = pl.col("lost_end_share").fill_null(0) if "motion" in labels.tables else pl.lit(0.0)
    episodes = episodes.select("episode_id", cameras, lost_end_share=lost)
    episodes = episodes.filter(pl.col("cameras").list.len().ne_missing(0))
    if episodes.is_empty():
        return "there is one camera"
    camera = "the main camera" if is_main else "a camera"
    expectations = [
        between("black_share", 0, limits.max_black_share, f"{camera} is black"),
        between("frozen_share", 0, max_frozen, f"{camera} is frozen"),
    ]
    if is_main:
        expectations.append(between("lost_end_share", 0, max_frozen, f"{camera} stops early"))
    return Suite(episodes.explode("cameras").unnest("cameras"), expectations)


EPISODE_CHECKS = (
    Check("readable", "Every episode's video can be read.", _all_are_readable, is_warning=True),
    Check("invariants", "Each readable episode is there once, with a length.", _episodes_were_read),
    Check(
        "main_camera",
        "The main camera is neither black nor frozen, and shows the end.",
        partial(_cameras, is_main=True),
    ),
    Check(
        "other_cameras",
        "The other cameras are neither black nor frozen.",
        partial(_cameras, is_main=False),
    ),
)
