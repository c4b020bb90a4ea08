"""Keeping the answers that a copy of a forgotten episode also relies on."""

import polars as pl

from flora_assets.lake.store import Lake
from flora_assets.lake.tables import ARRIVALS, EPISODES, MODEL_CALLS
from flora_assets.pipeline.forgetting import Forgetting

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
    """Return the latest copy of each forgotten episode that has one."""

    def recordings(each: Lake) -> pl.LazyFrame:
        arrivals = each.scan(ARRIVALS).select(*_IDS, "task", "written_at")
        return arrivals.join(lake.scan(EPISODES).select(*_IDS, "revision").drop_nulls(), _IDS)

    forgotten = pl.concat(map(recordings, (lake, *map(lake.trial, lake.trials()))))
    staying = (
        recordings(lake)
        .filter(~forgetting.is_own)
        .select("revision", "task", "written_at", copy_id="episode_id", copy_batch_id="batch_id")
    )
    pairs = (
        forgotten.filter(forgetting.is_own)
        .drop("written_at")
        .join(staying, ["revision", "task"], nulls_equal=True)
        .sort("written_at", "copy_id")
    )
    return lake.collect(pairs.group_by(_IDS).agg(pl.last("copy_id", "copy_batch_id")))
