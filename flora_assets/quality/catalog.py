"""Every check that a batch gets, and what a check finds."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from flora_assets.labels.checks import Check
from flora_assets.labels.registry import LABELS
from flora_assets.lake.table import Row
from flora_assets.quality import common_checks as common


@dataclass(frozen=True)
class CheckResult:
    """What one check found in one batch."""

    status: Literal["passed", "failed", "too_little_data", "not_applicable"]
    message: str
    episode_ids: list[str] | None = None
    """The episodes at fault, or None if the whole batch is at fault."""
    details: list[Row] = field(default_factory=list)
    episode_messages: list[str] | None = None
    """What is wrong with each of `episode_ids`."""


def all_checks() -> list[Check]:
    """Return the episode checks and each label's checks, whose `reads` starts with that label."""
    checks = list(common.EPISODE_CHECKS)
    for name, label in LABELS.items():
        label_checks = [
            Check("parse_failures", "Few answers failed.", partial(common.few_failures, name)),
            Check(
                "invariants",
                "Rows are there, once, and in range.",
                partial(common.invariants, name),
            ),
            *label.checks,
        ]
        if label.is_scan:  # A faulty episode is a finding of the scan, not a failure of it.
            label_checks = list(label.checks)
        if label.drift:
            label_checks.append(Check("drift", label.drift.description, None))
        checks += [replace(check, reads=(name, *check.reads)) for check in label_checks]
    return checks
