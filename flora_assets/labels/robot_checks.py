"""Checks of a model's labels against the robot's grips. They only warn."""

from collections import defaultdict
from collections.abc import Mapping

import polars as pl

from flora_assets.config.checks import CheckSettings
from flora_assets.core.text import named_hand
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check, Suite, holds, mean_at_most
from flora_assets.lake.table import Row
from flora_assets.signals.agreement import Matches, boundary_matches, hand_matches, needs_a_grip

_FEWEST = 4
_FLAG_KEYS = ("success", "is_success")
_FLAGS = dict.fromkeys(("true", "1", "yes"), True) | dict.fromkeys(("false", "0", "no"), False)


def _by_episode(rows: pl.DataFrame) -> Mapping[str, list[Row]]:
    grouped = defaultdict(list)
    for row in rows.filter(status="ok").to_dicts():
        grouped[row["episode_id"]].append(row)
    return grouped


def _suite(labels: BatchLabels, matches: Matches, what: str, limits: CheckSettings) -> Suite | str:
    if matches.total < _FEWEST:
        return f"there are fewer than {_FEWEST} to compare"
    summary = f"{what}: {matches}"
    frame = labels.episodes.select("episode_id", shortfall=1 - matches.above_chance)
    rule = mean_at_most("shortfall", 1 - limits.min_grip_agreement, summary)
    return Suite(frame, [rule], summary)


def _actions_agree(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    segments = labels.stored_rows("segments")
    if "signals" in segments["origin"]:
        return "the actions were cut from the grips"
    actions, grips = _by_episode(segments), _by_episode(labels.stored_rows("grips"))
    episodes = labels.episodes.join(segments.filter(pl.col("status") != "ok"), "episode_id", "anti")
    counts = (
        boundary_matches(actions[id_], grips[id_], duration_s)
        for id_, duration_s in episodes["episode_id", "duration_s"].rows()
    )
    what = "closings and openings at which an action begins or ends"
    return _suite(labels, sum(counts, Matches()), what, limits)


def _hands_agree(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    times = labels.stored_rows("segments").select("episode_id", "segment_id", "start_s", "end_s")
    captions = _by_episode(labels.stored_rows("captions").join(times, ["episode_id", "segment_id"]))
    grips = _by_episode(labels.stored_rows("grips"))
    counts = (
        hand_matches([row | {"hand": named_hand(row["caption"])} for row in rows], grips[id_])
        for id_, rows in captions.items()
    )
    return _suite(
        labels, sum(counts, Matches()), "captions that name the hand that gripped", limits
    )


def _successes_grip(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    known = labels.stored_rows("motion").drop_nulls("grips").select("episode_id", "grips")
    rows = labels.stored_rows("outcome").filter(pl.col("score") >= limits.success_score)
    rows = rows.join(known, "episode_id").join(labels.episodes["episode_id", "task"], "episode_id")
    rows = rows.filter(pl.Series(map(needs_a_grip, rows["task"]), dtype=pl.Boolean))
    if rows.is_empty():
        return "no success of a grasping task has known grips"
    rule = holds("has_grip", "a grasping task succeeded, but no gripper closed")
    return Suite(rows.with_columns(has_grip=pl.col("grips") > 0), [rule])


def _source_agrees(labels: BatchLabels, limits: CheckSettings) -> Suite | str:
    """The view `scans` has the same rule, as `source_success`."""
    flag = pl.coalesce(pl.col("metadata").str.json_path_match(f"$.{key}") for key in _FLAG_KEYS)
    reward = pl.col("last_reward")
    # Rewards that are all 0 are a placeholder, and others than 0 and 1 are no verdict.
    is_sparse = reward.is_in([0.0, 1.0]).all() & (reward == 1).any()
    recorded = labels.stored_rows("motion").select("episode_id", "last_success", "last_reward")
    verdicts = labels.episodes.join(recorded, "episode_id", "left").select(
        "episode_id",
        success=pl.coalesce(
            flag.str.to_lowercase().replace_strict(_FLAGS, default=None),
            "last_success",
            pl.when(is_sparse).then(reward == 1),
        ),
    )
    rows = (
        labels.stored_rows("outcome").drop_nulls("score").join(verdicts.drop_nulls(), "episode_id")
    )
    if rows.is_empty():
        return "the source states no success of its own"
    agrees = (pl.col("score") >= limits.success_score) == pl.col("success")
    rule = holds("agrees", "the model disagrees with the source's own success")
    return Suite(rows.with_columns(agrees=agrees), [rule])


SOURCE_AGREES = Check(
    "outcome_against_source",
    "The model agrees with the source's own success flag or last reward.",
    _source_agrees,
    is_warning=True,
)
ACTIONS_AGREE = Check(
    "actions_against_grips",
    "Actions begin and end where grippers close and open, more often than by chance.",
    _actions_agree,
    ("grips",),
    is_warning=True,
)
HANDS_AGREE = Check(
    "hands_against_grips",
    "Captions name the hand that gripped, more often than by chance.",
    _hands_agree,
    ("segments", "grips"),
    is_warning=True,
)
SUCCESSES_GRIP = Check(
    "success_against_grips",
    "In a success of a grasping task, a gripper closed.",
    _successes_grip,
    ("motion",),
    is_warning=True,
)
