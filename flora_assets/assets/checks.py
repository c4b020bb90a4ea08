"""The asset checks: each batch's quality, and whether the watched sources are fresh."""

import json
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg
import polars as pl

from flora_assets.assets.accepting import accept_link
from flora_assets.assets.declaring import AssetOp, Materializations, flora_of
from flora_assets.assets.reporting import as_markdown, batch_spec, text_table
from flora_assets.catalog.batch import Batch
from flora_assets.catalog.opening import find_lake
from flora_assets.catalog.views import connect
from flora_assets.core.text import count
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.table import Row
from flora_assets.pipeline.alerts import announce
from flora_assets.pipeline.checks import check_batch, current_results
from flora_assets.pipeline.freshness import freshness_problems
from flora_assets.quality.catalog import all_checks
from flora_assets.quality.holds import with_acceptances
from flora_assets.resources.flora import FloraResource, explained
from flora_assets.resources.namespace import Namespace

_BAR_WIDTH = 20
_SHOWN_COLUMNS = ("asset", "check_name", "level", "message")
_HELD_ELSEWHERE = """
    SELECT asset, check_name, max(batch_id), count(DISTINCT episode_id), count(DISTINCT batch_id)
    FROM holds WHERE batch_id != ? GROUP BY ALL
"""


def check_results_op() -> AssetOp:
    """Return the op that runs every check on a batch."""
    inputs = ["episodes", *(label.table.name for label in LABELS.values())]
    return AssetOp(CHECK_RESULTS.name, [batch_spec(CHECK_RESULTS, "quality", inputs)], _check)


def _check(context: dg.AssetExecutionContext, flora: FloraResource) -> Materializations:
    """Run every check on a batch, and store the results."""
    with flora.open_batch(context) as (batch, run):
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
        if problem := announce(flora.settings().alerts, "checks_failed", text, **facts):
            run.progress.warn(problem)
    yield dg.MaterializeResult(asset_key=CHECK_RESULTS.name, metadata=metadata)


def asset_checks(names: Namespace) -> dg.AssetsDefinition:
    """Return the Dagster checks that show each stored result on the asset that it is about."""
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        specs = [
            dg.AssetCheckSpec(
                check.name,
                asset=names.key(check.asset),
                description=check.description,
                additional_deps=[names.key(CHECK_RESULTS.name)],
                partitions_def=names.partitions,
            )
            for check in all_checks()
        ]

    @dg.multi_asset_check(
        name=names.name("checks"),
        specs=specs,
        can_subset=True,
        required_resource_keys={names.resource_key},
    )
    def checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        with explained(), flora_of(context, names).open_batch(context) as (batch, _):
            stored = current_results(batch)
            rows = with_acceptances(batch, stored or check_batch(batch))
            summary = None if stored else _summary(batch, rows)
            held_elsewhere = _held_elsewhere(batch, names)
        if summary:  # A threshold has changed since `check_results` ran, so its counts have too.
            key = names.key(CHECK_RESULTS.name)
            event = dg.AssetMaterialization(key, None, summary, batch.batch_id)
            context.op_execution_context.log_event(event)
        # A batch may have several results of one check, after a pilot. The worst is shown.
        rows.sort(key=lambda r: (r["is_open"], r["status"] == "failed", r["status"] == "passed"))
        worst = {dg.AssetCheckKey(names.key(r["asset"]), r["check_name"]): r for r in rows}
        selected = {key: worst[key] for key in worst if key in context.selected_asset_check_keys}
        yield from (_result(row, names) for row in selected.values())
        # An asset's overview shows only a check's latest result, which must not hide a hold.
        for each in held_elsewhere:
            if (row := selected.get(each.asset_check_key)) and not row["is_open"]:
                context.instance.report_runless_asset_event(each)

    return checks


def _held_elsewhere(batch: Batch, names: Namespace) -> list[dg.AssetCheckEvaluation]:
    """Return a failure for each check that holds episodes of other batches.

    It has no partition, so that the held batch keeps its own result. It names no episode,
    since forgetting deletes only the runs of the episode's own batch.
    """
    failed = batch.lake.scan(CHECK_RESULTS).filter(status="failed", level="error")
    others = failed.filter(pl.col("batch_id") != batch.batch_id).select("batch_id")
    if batch.lake.collect(others.head(1)).is_empty():
        return []
    held = connect(batch.lake).execute(_HELD_ELSEWHERE, [batch.batch_id]).fetchall()
    return [
        dg.AssetCheckEvaluation(
            names.key(asset),
            check,
            passed=False,
            severity=dg.AssetCheckSeverity.ERROR,
            description=f"It still holds {count(episodes, 'episode')} in "
            f"{count(batches, 'batch')}, the latest being {as_markdown(latest)}. "
            f"`flora sql 'FROM holds'` lists them. {accept_link(names, latest, check)}",
        )
        for asset, check, latest, episodes, batches in held
    ]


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


def _result(row: Row, names: Namespace) -> dg.AssetCheckResult:
    metadata: dict[str, Any] = {"status": row["status"], "finding": row["message"]}
    description, accepted = row["message"], row["acceptances"] if row["status"] == "failed" else []
    link = ""
    if row["status"] not in ("passed", "failed"):  # Dagster counts no result as "not passed".
        description = f"Nothing to judge: {description}"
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
        link = f" {accept_link(names, row['batch_id'], row['check_name'])}"
        command = f"flora accept {row['batch_id']} --check {row['check_name']}"
        metadata = {"to release": command} | metadata
    return dg.AssetCheckResult(
        passed=not row["is_open"],
        asset_key=names.key(row["asset"]),
        check_name=row["check_name"],
        severity=dg.AssetCheckSeverity[row["level"].upper()],
        description=as_markdown(description) + link,
        metadata=metadata,
    )


def _bars(shares: Row) -> dict[str, str]:
    return {
        side: f"{'█' * round(shares[side] * _BAR_WIDTH)} {shares[side]:.0%}"
        for side in ("batch", "baseline")
    }


def freshness_check(names: Namespace) -> dg.AssetsDefinition:
    """Return the check of the sources. On `episodes`, each new batch would hide its result."""

    @dg.multi_asset_check(
        name=names.name("freshness"),
        specs=[
            dg.AssetCheckSpec(
                "freshness",
                asset=names.key("sources"),
                description="The watched sources deliver episodes, and labeling keeps up.",
            )
        ],
        required_resource_keys={names.resource_key},
    )
    def freshness(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        flora = flora_of(context, names)
        problems = freshness_problems(find_lake(flora.location), flora.settings())
        yield dg.AssetCheckResult(passed=not problems, description=describe_freshness(problems))

    return freshness


def describe_freshness(problems: Mapping[str, str]) -> str:
    """Return the description of the `freshness` check."""
    return as_markdown(" ".join(problems.values()) or "No watched source is quiet or behind.")
