"""The quality checks, which run after every model has finished."""

import json
import warnings
from collections.abc import Iterator
from typing import Any

import dagster as dg

from flora_assets.alerts import announce
from flora_assets.assets.reporting import BATCHES, batch_spec, text_table
from flora_assets.config.schema import Settings
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.table import Row
from flora_assets.pipeline.checks import check_batch, current_results
from flora_assets.progress import Progress
from flora_assets.quality.catalog import all_checks
from flora_assets.registry import LABELS
from flora_assets.resources.lake import LakeResource

_BAR_WIDTH = 20
_SHOWN_COLUMNS = ("asset", "check_name", "level", "message")


def check_results_asset() -> dg.AssetsDefinition:
    """Return the asset that runs every check on a batch, and stores the results."""
    inputs = ["episodes", *(label.table.name for label in LABELS.values())]

    @dg.multi_asset(specs=[batch_spec(CHECK_RESULTS, "quality", inputs)])
    def check_results(
        context: dg.AssetExecutionContext,
        lake: LakeResource,
        settings: dg.ResourceParam[Settings],
        progress: dg.ResourceParam[Progress],
    ) -> dg.MaterializeResult[None]:
        with lake.open_batch(context) as batch:
            rows = check_batch(batch)
        failed = [
            {key: row[key] for key in _SHOWN_COLUMNS} for row in rows if row["status"] == "failed"
        ]
        metadata: dict[str, Any] = {"dagster/partition_row_count": len(rows), "failed": len(failed)}
        if failed:
            metadata["failures"] = text_table(failed)
            lines = (f"\n{row['asset']}, {row['check_name']}: {row['message']}" for row in failed)
            text = f"Checks failed on {batch.batch_id}:{''.join(lines)}"
            facts = {"batch_id": batch.batch_id, "checks": failed}
            if problem := announce(settings.alerts, "checks_failed", text, **facts):
                progress.warn(problem)
        return dg.MaterializeResult(asset_key=CHECK_RESULTS.name, metadata=metadata)

    return check_results


def asset_checks() -> dg.AssetsDefinition:
    """Return the Dagster checks that show each stored result on the asset that it is about."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(
                check.name,
                asset=check.asset,
                description=check.description,
                additional_deps=[CHECK_RESULTS.name],
                partitions_def=BATCHES,
            )
            for check in all_checks()
        ]

    @dg.multi_asset_check(specs=specs, can_subset=True)
    def checks(
        context: dg.AssetCheckExecutionContext, lake: LakeResource
    ) -> Iterator[dg.AssetCheckResult]:
        with lake.open_batch(context) as batch:
            rows = current_results(batch)
        for row in rows:
            key = dg.AssetCheckKey(dg.AssetKey(row["asset"]), row["check_name"])
            if key in context.selected_asset_check_keys:
                yield _result(row)

    return checks


def _result(row: Row) -> dg.AssetCheckResult:
    # The message goes in metadata: descriptions render as Markdown, and it quotes untrusted text.
    metadata: dict[str, Any] = {"status": row["status"], "finding": row["message"]}
    if details := json.loads(row["details"]):
        is_drift = row["check_name"] == "drift"
        shown = [each | _bars(each) for each in details] if is_drift else details
        metadata["distributions" if is_drift else "expectations"] = text_table(shown)
    if row["episode_ids"]:
        metadata["episodes at fault"] = text_table(
            [{"episode_id": episode_id} for episode_id in row["episode_ids"][:50]]
        )
    if row["status"] == "failed" and row["level"] == "error":
        metadata["to release"] = f"flora accept {row['batch_id']} --check {row['check_name']}"
    return dg.AssetCheckResult(
        passed=row["status"] != "failed",
        asset_key=row["asset"],
        check_name=row["check_name"],
        severity=dg.AssetCheckSeverity[row["level"].upper()],
        metadata=metadata,
    )


def _bars(shares: Row) -> dict[str, str]:
    return {
        side: f"{'█' * round(shares[side] * _BAR_WIDTH)} {shares[side]:.0%}"
        for side in ("batch", "baseline")
    }
