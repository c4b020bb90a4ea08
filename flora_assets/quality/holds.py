"""Releasing data that failed checks are holding back."""

import getpass
from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.views import connect
from flora_assets.errors import UsageError
from flora_assets.lake.quality_tables import ACCEPTANCES
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

_HOLDS = """
    SELECT DISTINCT batch_id, asset, check_name, subject,
           if(scope = 'episode', recording_id, NULL) AS recording_id
    FROM holds
    WHERE ($target IN (dataset, batch_id) OR (scope = 'episode' AND episode_id = $target))
      AND coalesce(check_name = $check, true)
"""


def accept(
    lake: Lake,
    targets: Sequence[str],
    check: str | None,
    reason: str | None,
    accepted_by: str | None = None,
) -> list[Row]:
    """Release every hold on these datasets, batches or episodes, and return the holds.

    Naming an episode releases only the holds on that episode, not those on its whole batch.
    """
    views, rows = connect(lake), []
    for target in targets:
        found = views.sql(_HOLDS, params={"target": target, "check": check}).pl().to_dicts()
        if not found:
            batches = views.execute(
                "SELECT batch_id FROM holds WHERE episode_id = ? AND scope = 'batch'", [target]
            ).fetchall()
            hint = f"Its whole batch is held: accept {batches[0][0]}." if batches else ""
            raise UsageError(
                f"No {check or 'failed'} check holds {target} itself. "
                + (hint or "`flora check` lists what is held.")
            )
        rows += found
    signature = {"reason": reason, "accepted_by": accepted_by or getpass.getuser()}
    lake.append(ACCEPTANCES, [row | signature | {"accepted_at": datetime.now(UTC)} for row in rows])
    return rows


def with_acceptances(batch: Batch, results: list[Row]) -> list[Row]:
    """Give each result its `acceptances`, and `is_open`: whether it failed and is not accepted."""
    accepted = batch.lake.read(ACCEPTANCES, batch_id=batch.batch_id).sort("accepted_at")
    accepted = accepted.with_columns(episode_id=pl.col("recording_id").replace(batch.episode_ids))
    by_check = accepted.rows_by_key(["asset", "check_name", "subject"], named=True)
    described = []
    for row in results:
        own = by_check.get((row["asset"], row["check_name"], row["subject"]), [])
        released = {each["episode_id"] for each in own}
        is_released = None in released or released.issuperset(row["episode_ids"] or [None])
        is_open = row["status"] == "failed" and not is_released
        described.append(row | {"acceptances": own, "is_open": is_open})
    return described
