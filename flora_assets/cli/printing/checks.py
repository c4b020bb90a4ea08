"""Printing the results of the quality checks."""

from collections.abc import Sequence
from dataclasses import asdict
from itertools import groupby
from operator import itemgetter
from typing import Any

from flora_assets.api.checks import CheckReport
from flora_assets.cli.output import show, show_json, show_table
from flora_assets.core.text import count


def print_check_report(report: CheckReport, *, as_json: bool) -> None:
    """Print each check's totals, then the failures."""
    if as_json:
        show_json(asdict(report))
        return
    rows = [list(row.values()) for row in report.checks]
    show_table(["dataset", "check", "passed", "failed", "too little data"], rows)
    show("")
    print_failed_checks(report.failed_checks)


def print_failed_checks(rows: Sequence[dict[str, Any]]) -> None:
    """Print a line for each check that holds episodes of a dataset, or warns about it."""
    key = itemgetter("dataset", "asset", "check_name")
    unresolved = [row for row in rows if row["held"] or row["level"] == "warn"]
    for (dataset, asset, check), group in groupby(sorted(unresolved, key=key), key):
        first, *others = failed = list(group)
        where = first["batch_id"] + (f" and {len(others)} more" if others else "")
        held = sum(row["held"] for row in failed)
        effect = f"holds {count(held, 'episode')}" if held else "warns"
        message = f"{dataset}, {asset}: the check {check} {effect} ({where}): {first['message']}"
        show(message, "red" if held else "yellow")
    if any(row["held"] for row in rows):
        show("`flora sql 'FROM holds'` lists them; `flora accept BATCH_OR_EPISODE` releases them.")
