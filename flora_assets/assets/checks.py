"""The asset checks: each batch's quality, and whether the watched sources are fresh."""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
import polars as pl

from flora_assets.assets.accepting import accept_link
from flora_assets.assets.reporting import BATCHES, as_markdown, batch_spec, text_table
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import find_lake
from flora_assets.config.schema import Settings
from flora_assets.core.progress import Progress
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.table import Row
from flora_assets.pipeline.alerts import announce
from flora_assets.pipeline.checks import check_batch, current_results
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.quality.catalog import all_checks
from flora_assets.quality.holds import with_acceptances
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
            rows = with_acceptances(batch, check_batch(batch))
            metadata = _summary(batch, rows)
        if failed := [
            {key: r[key] for key in _SHOWN_COLUMNS}
            for r in rows
            if r["is_open"] and not r["acceptances"]
        ]:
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
            stored = current_results(batch)
            rows = with_acceptances(batch, stored or check_batch(batch))
            summary = None if stored else _summary(batch, rows)
        if summary:  # A threshold has changed since `check_results` ran, so its counts have too.
            event = dg.AssetMaterialization(CHECK_RESULTS.name, None, summary, batch.batch_id)
            context.op_execution_context.log_event(event)
        # A batch may have several results of one check, after a pilot. The worst is shown.
        ran = (row for row in rows if row["status"] in ("passed", "failed"))
        ordered = sorted(ran, key=lambda row: (row["is_open"], row["status"] == "failed"))
        for row in {(row["asset"], row["check_name"]): row for row in ordered}.values():
            key = dg.AssetCheckKey(dg.AssetKey(row["asset"]), row["check_name"])
            # Dagster shows a check without a result as skipped.
            if key in context.selected_asset_check_keys:
                yield _result(row)

    return checks


def _summary(batch: Batch, rows: list[Row]) -> dict[str, Any]:
    ran = [row for row in rows if row["status"] in ("passed", "failed")]
    failed = [{key: row[key] for key in _SHOWN_COLUMNS} for row in rows if row["is_open"]]
    metadata: dict[str, Any] = {"dagster/partition_row_count": len(rows), "failed": len(failed)}
    metadata["passed"] = sum(row["status"] == "passed" for row in ran)
    metadata["accepted"] = len(ran) - metadata["passed"] - len(failed)
    batches = batch.lake.scan(CHECK_RESULTS).select("batch_id", "checked_at")
    latest = batches.filter(pl.col("checked_at") == pl.max("checked_at").over("batch_id"))
    metadata["dagster/row_count"] = batch.lake.collect(latest.select(pl.len())).item()
    if ran:
        columns = ("asset", "check_name", "status", "message")
        metadata["preview"] = text_table([{key: row[key] for key in columns} for row in ran])
    return metadata | ({"failures": text_table(failed)} if failed else {})


def _result(row: Row) -> dg.AssetCheckResult:
    metadata: dict[str, Any] = {"status": row["status"], "finding": row["message"]}
    description, accepted = row["message"], row["acceptances"] if row["status"] == "failed" else []
    if details := json.loads(row["details"]):
        is_drift = row["check_name"] == "drift"
        shown = [each | _bars(each) for each in details] if is_drift else details
        metadata["distributions" if is_drift else "expectations"] = text_table(shown)
    if ids := row["episode_ids"]:
        faults = zip(ids[:50], row["episode_messages"] or [""] * 50, strict=False)
        listed = [{"episode_id": id_, "fault": fault} for id_, fault in faults]
        metadata["episodes at fault"] = text_table(listed)
    if accepted:
        columns = ("episode_id", "accepted_by", "reason", "accepted_at")
        metadata["accepted"] = text_table([{k: each[k] for k in columns} for each in accepted[:50]])
    if accepted and not row["is_open"]:
        who, why = accepted[-1]["accepted_by"], accepted[-1]["reason"] or "no reason given"
        metadata["status"], description = "accepted", f"Accepted by {who} ({why}): {description}"
    elif row["is_open"] and row["level"] == "error":
        remedies = {
            "accept": accept_link(row["batch_id"], row["check_name"]),
            "to release": f"flora accept {row['batch_id']} --check {row['check_name']}",
        }
        metadata = remedies | metadata
    return dg.AssetCheckResult(
        passed=not row["is_open"],
        asset_key=row["asset"],
        check_name=row["check_name"],
        severity=dg.AssetCheckSeverity[row["level"].upper()],
        description=as_markdown(description),
        metadata=metadata,
    )


def _bars(shares: Row) -> dict[str, str]:
    return {
        side: f"{'█' * round(shares[side] * _BAR_WIDTH)} {shares[side]:.0%}"
        for side in ("batch", "baseline")
    }


@dg.asset_check(asset="episodes")
def freshness(lake: LakeResource, settings: dg.ResourceParam[Settings]) -> dg.AssetCheckResult:
    """The watched sources deliver episodes, and labeling keeps up with them."""
    problems = freshness_problems(find_lake(lake.location), settings)
    return dg.AssetCheckResult(passed=not problems, description=describe_freshness(problems))


def describe_freshness(problems: Mapping[str, str]) -> str:
    """Return the description of the `freshness` check."""
    return as_markdown(" ".join(problems.values()) or "No watched source is quiet or behind.")
