"""Choosing the baseline for a batch's drift check, and the earlier batches to pool it with."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import Dataset
from flora_assets.config.checks import CheckSettings
from flora_assets.errors import UsageError
from flora_assets.labels.checks import Check, DriftMeasure
from flora_assets.lake.quality_tables import ACCEPTANCES, BASELINES, CHECK_RESULTS
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row
from flora_assets.quality.catalog import CheckResult
from flora_assets.quality.drift import Profile, Shares, compare

_BATCH_NUMBER = pl.col("batch_id").str.extract(r"(\d+)$").cast(pl.Int64)
_WORST_FIRST = ("failed", "too_little_data", "passed")
# Read further back than one embodiment needs, since a dataset may hold several.
_EMBODIMENT_HEADROOM = 4


@dataclass(frozen=True)
class _EarlierResult:
    batch_id: str
    subject: str
    is_trusted: bool
    profile: Profile


def pinned(lake: Lake, dataset: Dataset) -> list[str]:
    """Return the ids of the results in a dataset's pinned baseline. Empty means it is rolling."""
    rows = lake.collect(latest(lake.scan(BASELINES).filter(dataset_id=dataset.id), "dataset_id"))
    return [result_id for row in rows.to_dicts() for result_id in row["result_ids"]]


def pin(lake: Lake, dataset: Dataset, batches: Sequence[str] | None) -> list[str]:
    """Make these batches' labels, as last checked, the baseline. Return the batches.

    An empty list pins every batch; `None` restores the rolling baseline.
    """
    results = _drift_results(lake, dataset).sort("checked_at")
    rows = lake.collect(results.select("batch_id", "asset", "result_id"))
    rows = rows.unique(["batch_id", "asset"], keep="last", maintain_order=True)
    chosen = set() if batches is None else set(batches or rows["batch_id"])
    if batches is not None and (not chosen or chosen - set(rows["batch_id"])):
        name = min(chosen - set(rows["batch_id"]), default=dataset.name)
        raise UsageError(f"{name} has no checked labels of {dataset.name} to pin.")
    result_ids = rows.filter(pl.col("batch_id").is_in(chosen))["result_id"].to_list()

    def next_row(table: pl.LazyFrame) -> list[Row]:
        sequence = table.filter(dataset_id=dataset.id).collect().height + 1
        row = {"dataset_id": dataset.id, "sequence": sequence, "result_ids": result_ids}
        return [row | {"written_at": datetime.now(UTC)}]

    lake.append_if_unchanged(BASELINES, next_row)
    return sorted(chosen)


def drift(
    batch: Batch, check: Check, measure: DriftMeasure, subject: str, batch_profile: Profile
) -> CheckResult:
    """Compare each embodiment in the batch with its baseline, and return the worst result."""
    if not batch_profile:
        return CheckResult("failed", "there are no values")
    limits, pins = batch.dataset.checks, pinned(batch.lake, batch.dataset)
    is_earlier = _BATCH_NUMBER.le(int(batch.batch_id.rpartition("-")[2]))
    earlier = _history(batch, check, subject, is_earlier)
    if pins:
        reference = _history(batch, check, subject, pl.col("result_id").is_in(pins))
    else:
        reference = [each for each in earlier if each.is_trusted]
    results = []
    for embodiment, episodes in batch_profile.items():
        # Only labels of the same version are pooled, or a change of model would be diluted.
        same_version = [each for each in earlier if each.subject == subject]
        same_version = [each for each in same_version if not (pins and _is_among(each, reference))]
        sample, pooled = _gather(episodes, same_version, embodiment, limits.drift_min_episodes)
        others = [each for each in reference if not _is_among(each, pooled)]
        baseline, _ = _gather([], others, embodiment, limits.drift_baseline_episodes)
        result = compare(measure, sample, baseline, limits)
        results.append(_with_context(result, embodiment, len(pooled)))
    return min(results, key=lambda result: _WORST_FIRST.index(result.status))


def _with_context(result: CheckResult, embodiment: str, pooled: int) -> CheckResult:
    prefix = f"{embodiment}: " if embodiment else ""
    suffix = f"; earlier batches pooled: {pooled}" if pooled else ""
    return replace(result, message=prefix + result.message + suffix)


def _is_among(one: _EarlierResult, others: list[_EarlierResult]) -> bool:
    return any((each.batch_id, each.subject) == (one.batch_id, one.subject) for each in others)


def _gather(
    start: Sequence[Shares], history: list[_EarlierResult], embodiment: str, enough: int
) -> tuple[list[Shares], list[_EarlierResult]]:
    """Add episodes from `history`, latest first and each batch once, until there are enough."""
    episodes, used = list(start), dict[str, _EarlierResult]()
    for each in history:
        if len(episodes) < enough and each.batch_id not in used and embodiment in each.profile:
            episodes += each.profile[embodiment]
            used[each.batch_id] = each
    return episodes, list(used.values())


def _drift_results(lake: Lake, dataset: Dataset) -> pl.LazyFrame:
    return lake.scan(CHECK_RESULTS).filter(
        pl.col("status") != "not_applicable", dataset_id=dataset.id, check_name="drift"
    )


def _history(batch: Batch, check: Check, subject: str, where: pl.Expr) -> list[_EarlierResult]:
    """Return earlier drift results, latest first.

    They include this batch's earlier labels, which reveal a change of model.
    """
    lake, keys = batch.lake, ["batch_id", "asset", "check_name", "subject"]
    is_this = (pl.col("batch_id") == batch.batch_id) & (pl.col("subject") == subject)
    results = _drift_results(lake, batch.dataset).filter(where, ~is_this, asset=check.asset)
    accepted = lake.scan(ACCEPTANCES).select(*keys, is_accepted=True).unique()
    is_held = (pl.col("status") == "failed") & (pl.col("level") == "error")
    rows = lake.collect(
        results.drop("profile", "details")
        .join(accepted, keys, "left")
        .with_columns(is_trusted=~is_held | pl.col("is_accepted").is_not_null())
        .sort(_BATCH_NUMBER, "checked_at", descending=True)
        .unique(["batch_id", "subject"], keep="first", maintain_order=True)
        .filter(_is_within_lookback(batch.dataset.checks).over("is_trusted"))
    )
    is_wanted = pl.col("result_id").is_in(rows["result_id"].to_list())
    profiles = dict(lake.collect(results.filter(is_wanted).select("result_id", "profile")).rows())
    return [
        _EarlierResult(
            r["batch_id"], r["subject"], r["is_trusted"], json.loads(profiles[r["result_id"]])
        )
        for r in rows.to_dicts()
    ]


def _is_within_lookback(limits: CheckSettings) -> pl.Expr:
    lookback = _EMBODIMENT_HEADROOM * (limits.drift_baseline_episodes + limits.drift_min_episodes)
    return pl.col("episodes").cum_sum() - pl.col("episodes") < lookback
