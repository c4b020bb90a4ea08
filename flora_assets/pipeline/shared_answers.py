"""Keeping the answers that a copy of a forgotten episode also relies on."""

import polars as pl

from flora_assets.lake.store import Lake
from flora_assets.lake.tables import MODEL_CALLS
from flora_assets.pipeline.forgetting import Forgetting
from flora_assets.pipeline.video_history import video_history

_IDS = ["episode_id", "batch_id"]
_SAME_CALL = ["request_key", "attempt", "called_at"]


def give_answers_to_copies(lake: Lake, forgetting: Forgetting) -> None:
    """Store each call again under an episode that stays, if one has the same video and task.

    A copy has no calls of its own, so it would otherwise have to pay for them again.
    """
    for (batch_id,), copies in _copies(lake, forgetting).group_by("batch_id"):
        calls = lake.read(MODEL_CALLS, batch_id=str(batch_id)).join(copies, _IDS)
        given = calls.with_columns(episode_id="copy_id", batch_id="copy_batch_id")
        # An attempt that was killed may have stored some already.
        stored = lake.scan(MODEL_CALLS).filter(pl.col("batch_id").is_in(set(given["batch_id"])))
        new = given.lazy().join(stored, [*_IDS, *_SAME_CALL], "anti")
        lake.append(MODEL_CALLS, lake.collect(new.select(*MODEL_CALLS.columns)).to_dicts())


def _copies(lake: Lake, forgetting: Forgetting) -> pl.DataFrame:
    """Return a copy of each forgotten episode that has one."""
    history, is_own = video_history(lake), forgetting.owns(_IDS)
    staying = history.filter("is_present", ~is_own).select(
        "revision", "task", copy_id="episode_id", copy_batch_id="batch_id"
    )
    # After a kill, an episode's arrival may be gone already, and its task with it.
    own = history.filter(is_own).drop_nulls("written_at")
    pairs = own.join(staying, ["revision", "task"], nulls_equal=True)
    return lake.collect(pairs.sort("copy_id").unique(_IDS, keep="first").select(*_IDS, "^copy_.*$"))
