"""Running the checks on a batch's labels, and finding the batches that need checking."""

import json
from dataclasses import asdict
from datetime import UTC, datetime

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import Dataset
from flora_assets.config.checks import CheckSettings
from flora_assets.core.identity import digest
from flora_assets.core.notices import TINY_MODEL
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import ACCEPTANCES, CHECK_RESULTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.pipeline.current_labels import current_labels, label_sequences
from flora_assets.quality.baseline import drift, pinned
from flora_assets.quality.catalog import CheckResult, all_checks
from flora_assets.quality.drift import Profile, profile


def checks_version(lake: Lake, dataset: Dataset) -> str:
    """Return a hash of a dataset's check thresholds and pinned baseline."""
    thresholds = dataset.checks.model_dump(mode="json", exclude_defaults=True)
    return digest(thresholds, pinned(lake, dataset.name), length=16)


def unchecked(lake: Lake, dataset: Dataset) -> dict[str, str]:
    """Return the batches whose labels, thresholds or acceptances changed, each with a key."""
    version = checks_version(lake, dataset)
    results = lake.scan(CHECK_RESULTS).filter(dataset=dataset.name).sort("checked_at")
    accepted = lake.scan(ACCEPTANCES).group_by("batch_id").agg(pl.max("accepted_at"))
    last = results.unique("batch_id", keep="last").join(accepted, "batch_id", "left")
    # A result that was accepted later is reported again, with who accepted it.
    last = last.filter((pl.col("checked_at") > pl.col("accepted_at")).fill_null(True))
    checked = set(lake.collect(last.select("batch_id", "labels_sequence", "checks_version")).rows())
    return {
        batch: digest(sequence, version, length=8)
        for batch, sequence in label_sequences(lake, dataset.name).items()
        if (batch, sequence, version) not in checked
    }


def current_results(batch: Batch) -> list[Row] | None:
    """Return the stored check results, or None if those are out of date."""
    if batch.batch_id in unchecked(batch.lake, batch.dataset):
        return None
    results = batch.lake.read(CHECK_RESULTS, batch_id=batch.batch_id)
    return results.filter(pl.col("checked_at") == pl.max("checked_at")).to_dicts()


def check_batch(batch: Batch) -> list[Row]:
    """Run every check, and store the results."""
    lake, now = batch.lake, datetime.now(UTC)
    current = current_labels(batch)
    labels, completions = current.labels, current.completions
    shared = {
        "dataset": batch.dataset.name,
        "batch_id": batch.batch_id,
        "episodes": labels.episodes.height,
        "labels_sequence": current.sequence,
        "checks_version": checks_version(lake, batch.dataset),
        "checked_at": now,
    }
    rows = []
    for check in all_checks():
        steps_read = [step for label in check.reads for step in completions[label]]
        subject = digest([step["label_version"] for step in steps_read], length=16)
        result, shares = _run(batch, check, labels, subject, {step["model"] for step in steps_read})
        row = {"asset": check.asset, "check_name": check.name, "subject": subject}
        row |= {
            "level": "warn"
            if check.is_warning or check.name in batch.dataset.checks.warn
            else "error",
            "details": json.dumps(result.details, default=float),
            "profile": json.dumps(shares),
            "result_id": digest(batch.batch_id, row, now.isoformat(), length=16),
        }
        rows.append(asdict(result) | shared | row)
    lake.append(CHECK_RESULTS, rows)
    return rows


def _run(
    batch: Batch, check: Check, labels: BatchLabels, subject: str, models: set[str]
) -> tuple[CheckResult, Profile]:
    limits = batch.dataset.checks
    if check.name in limits.skip:
        return CheckResult("not_applicable", "it is listed in checks.skip"), {}
    for label in check.reads[:1]:
        labels = labels.without_imports(label)
        if labels.episodes.is_empty() or not any(spec.label == label for spec in labels.specs):
            return CheckResult("not_applicable", f"the batch has no {label} to check"), {}
    if reason := nothing_to_check(check, labels):
        return CheckResult("not_applicable", reason), {}
    if check.suite:
        return run_suite(check, labels, limits), {}
    if TINY_MODEL in models:
        return CheckResult("not_applicable", "the tiny model's labels make no baseline"), {}
    measure = LABELS[check.reads[0]].drift
    assert measure is not None
    shares = profile(measure, check.reads[0], labels)
    return drift(batch, check, measure, subject, shares), shares


def run_suite(check: Check, labels: BatchLabels, limits: CheckSettings) -> CheckResult:
    """Build a check's suite for a batch, and run it."""
    assert check.suite is not None
    suite = check.suite(labels, limits)
    if isinstance(suite, str):
        return CheckResult("not_applicable", suite)
    from flora_assets.quality.validation import validate  # Great Expectations imports slowly.

    return validate(suite)


def nothing_to_check(check: Check, labels: BatchLabels) -> str | None:
    """Return the reason why a check does not apply to these labels, or None if it does."""
    if labels.episodes.is_empty() and not (check.name == "readable" and labels.unreadable):
        return "the batch has no readable episode"
    for label in check.reads:
        if label not in LABELS or not labels.has_run(label):
            return f"the batch has no {label} to check"
        is_all_held = set(labels.stored_rows(label)["status"]) == {"held"}
        if labels.rows(label).is_empty() and (is_all_held or not LABELS[label].needs_rows):
            return f"the batch has no {label} to check"
        if (
            check.name != "parse_failures"
            and not LABELS[label].is_scan
            and labels.has_only_failures(label)
        ):
            return f"every row of {label} is a failure"
    return None
