"""Running the checks on a batch's labels, and finding the batches that need checking."""

import json
import re
from collections import defaultdict
from datetime import UTC, datetime
from functools import cache

import polars as pl

from flora_assets.catalog.batch import Batch
from flora_assets.catalog.datasets import Dataset
from flora_assets.config.checks import CheckSettings
from flora_assets.core.identity import digest
from flora_assets.core.notices import TINY_MODEL
from flora_assets.labels.batch_labels import BatchLabels
from flora_assets.labels.checks import Check
from flora_assets.labels.registry import LABELS
from flora_assets.lake.quality_tables import ACCEPTANCES, CHECK_FAULTS, CHECK_RESULTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ABSTENTIONS
from flora_assets.pipeline.current_labels import (
    current_completions,
    current_labels,
    label_sequences,
    ready_groups,
)
from flora_assets.quality.baseline import drift, pinned
from flora_assets.quality.catalog import CheckResult, all_checks
from flora_assets.quality.drift import Profile, profile


def checks_version(lake: Lake, dataset: Dataset) -> str:
    """Return a hash of a dataset's check thresholds and pinned baseline."""
    thresholds = dataset.checks.model_dump(mode="json", exclude_defaults=True)
    return digest(thresholds, pinned(lake, dataset), length=16)


def unchecked(lake: Lake, dataset: Dataset) -> dict[str, str]:
    """Return the batches whose labels, thresholds or acceptances changed, each with a key."""
    version = checks_version(lake, dataset)
    results = lake.scan(CHECK_RESULTS).filter(dataset_id=dataset.id).sort("checked_at")
    accepted = lake.scan(ACCEPTANCES).group_by("batch_id").agg(pl.max("accepted_at"))
    last = results.unique("batch_id", keep="last").join(accepted, "batch_id", "left")
    # A result that was accepted later is reported again, with who accepted it.
    last = last.filter((pl.col("checked_at") > pl.col("accepted_at")).fill_null(True))
    checked = set(lake.collect(last.select("batch_id", "labels_sequence", "checks_version")).rows())
    return {
        batch: digest(sequence, version, length=8)
        for batch, sequence in label_sequences(lake, dataset).items()
        if (batch, sequence, version) not in checked
    }


def current_results(batch: Batch) -> list[Row] | None:
    """Return the stored check results, or None if those are out of date."""
    results = last_results(batch)
    now = batch.labels_sequence, checks_version(batch.lake, batch.dataset)
    if {(row["labels_sequence"], row["checks_version"]) for row in results} != {now}:
        return None
    is_later = pl.col("accepted_at") >= results[0]["checked_at"]
    accepted = batch.lake.read(ACCEPTANCES, is_later, batch_id=batch.batch_id)
    return results if accepted.is_empty() else None


def last_results(batch: Batch) -> list[Row]:
    """Return a batch's latest results, with the `episode_ids` at fault and their messages."""
    results = batch.lake.read(CHECK_RESULTS, batch_id=batch.batch_id)
    rows = results.filter(pl.col("checked_at") == pl.max("checked_at")).to_dicts()
    faults: dict[str, dict[str, str]] = defaultdict(dict)
    if any(row["scope"] == "episode" for row in rows):
        for each in batch.lake.read(CHECK_FAULTS, batch_id=batch.batch_id).to_dicts():
            if episode_id := batch.episode_ids.get(each["recording_id"]):
                faults[each["result_id"]][episode_id] = each["message"]
    return [_with_faults(row, faults[row["result_id"]]) for row in rows]


def _with_faults(result: Row, faults: dict[str, str]) -> Row:
    ids = sorted(faults)
    messages = [faults[id_] for id_ in ids]
    result = result | {"episode_ids": ids or None, "episode_messages": messages or None}
    if result["scope"] == "episode" and not ids:  # Those at fault have left.
        return result | {"status": "passed"}
    if not ids:
        return result
    # As in the view `check_results`. The stored message names no episode.
    fault = re.sub(r" in \d+ of \d+ episodes$", "", result["message"])
    example = f": {faults[ids[0]] or fault}".removeprefix(f": {fault}")
    return result | {"message": f"{result['message']} ({ids[0]}{example})"}


def check_batch(batch: Batch) -> list[Row]:
    """Run every check, and store the results.

    After a pilot a batch has several versions of a label, and each is checked by itself.
    """
    lake, now, groups = batch.lake, datetime.now(UTC), ready_groups(batch)
    shared = {
        "dataset_id": batch.dataset.id,
        "batch_id": batch.batch_id,
        "labels_sequence": batch.labels_sequence,
        "checks_version": checks_version(lake, batch.dataset),
        "checked_at": now,
    }
    done = [current_completions(group) for group in groups]
    labels_of = cache(lambda *numbers: current_labels([groups[n] for n in numbers]))
    results, fault_rows = [], list[Row]()
    for check in all_checks():
        by_subject: dict[str, list[int]] = defaultdict(list)
        for number, own in enumerate(done):
            versions = [step["label_version"] for label in check.reads for step in own[label]]
            by_subject[digest(versions, length=16)].append(number)
        for subject, numbers in by_subject.items():
            labels = labels_of(*numbers)
            models = {step["model"] for label in check.reads for step in done[numbers[0]][label]}
            result, shares = _run(batch, check, labels, subject, models)
            faults = dict(zip(result.episode_ids or (), result.episode_messages or (), strict=True))
            if result.status == "failed" and not faults and len(by_subject) > 1:
                faults = dict.fromkeys(labels.episodes["episode_id"], result.message)
            is_warning = check.is_warning or check.name in batch.dataset.checks.warn
            row = {"asset": check.asset, "check_name": check.name, "subject": subject}
            row["result_id"] = digest(batch.batch_id, row, now.isoformat(), length=16)
            described = {
                "status": result.status,
                "level": "warn" if is_warning else "error",
                "message": result.message,
                "scope": "episode" if faults else "batch",
                "details": json.dumps(result.details, default=float),
                "profile": json.dumps(shares),
                "episodes": labels.episodes.height,
            }
            results.append((shared | row | described, faults))
            fault_rows += [
                {"episode_id": id_, "message": message, "result_id": row["result_id"]}
                for id_, message in faults.items()
            ]
    lake.append(CHECK_FAULTS, batch.frame(CHECK_FAULTS, fault_rows))
    lake.append(CHECK_RESULTS, [row for row, _ in results])
    return [_with_faults(*result) for result in results]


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
        statuses = set(labels.stored_rows(label)["status"])
        all_abstain = bool(statuses) and statuses <= set(ABSTENTIONS)
        if labels.rows(label).is_empty() and (all_abstain or not LABELS[label].needs_rows):
            return f"the batch has no {label} to check"
        needs_values = check.name != "parse_failures" and not LABELS[label].is_scan
        if needs_values and labels.has_only_failures(label):
            return f"every row of {label} is a failure"
    return None
