"""Printing a lake's status and checks, parts of which also end a labeling run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.core.text import count, length, money

if TYPE_CHECKING:
    from flora_assets.api.checks import CheckReport
    from flora_assets.api.status import LakeSummary, Status


def print_status(status: Status, *, as_json: bool) -> None:
    """Print what is labeled, what it cost, and what is left, stale or failed."""
    if as_json:
        show_json(summary_json(status) | {"backlog": status.backlog, "stale": status.stale})
    else:
        print_label_counts(status)
        _print_cost(status)
        models = sorted({row["model"] for row in status.labels if row["model"]})
        show(f"Models: {', '.join(models) or 'none'}")
        for row in (row for row in status.labels if row["unsure"]):
            show(f"Unsure: {row['dataset']}, {row['step']}: {count(row['unsure'], 'episode')}")
        _print_backlog(status)
        for row in status.stale:
            show(f"Stale: {row['dataset']}, {row['step']}: {row['reason']}", "yellow")
        if status.stale:
            show("`flora label` relabels them, and `flora label --dry-run` shows what that costs.")
        print_failures(status.failures)
        print_failed_checks(status.failed_checks)
    show_notices(status.notices)


def summary_json(summary: LakeSummary) -> dict[str, Any]:
    """Return a summary with the keys of `--format json`."""
    keys = ("datasets", "labels", "failures", "failed_checks", "notices")
    return {key: getattr(summary, key) for key in keys} | {"cost": summary.usage}


def print_label_counts(summary: LakeSummary) -> None:
    """Print how many rows of each label each dataset has."""
    from flora_assets.labels.registry import LABELS
    from flora_assets.labels.spec import label_of

    labels = Counter[tuple[str, str]]()
    for row in summary.labels:
        labels[row["dataset"], label_of(row["step"])] += row["labels"]
    used = {label for _, label in labels}
    names = [n for n, each in LABELS.items() if n in used or not (each.is_scan or each.is_optional)]
    rows = [
        [row["dataset"], row["episodes"], length(row["hours"])]
        + [labels.get((row["dataset"], label)) for label in names]
        for row in summary.datasets
    ]
    show_table(["dataset", "episodes", "video", *names], rows)
    show("")


def print_failures(failures: list[dict[str, Any]], trial: str | None = None) -> None:
    """Print a line for each kind of failure."""
    for row in failures:
        where = f"{row['dataset']}, {row['step']}: {row['reason']}"
        show(f"{where} in {count(row['episodes'], 'episode')}, such as {row['example']}", "red")
    if failures:
        command = "flora sql 'FROM failures'" + (f" --trial {trial}" if trial else "")
        may_succeed = any(row["reason"] != "forgotten" for row in failures)
        advice = "; try them again with --retry-failed" if may_succeed else ""
        show(f"List them with `{command}`{advice}.")


def _print_backlog(summary: Status) -> None:
    if not summary.backlog:
        show("Backlog: none")
    for name, batches in Counter(row["dataset"] for row in summary.backlog).items():
        steps = (s for row in summary.backlog if row["dataset"] == name for s in row["steps"])
        show(f"Backlog: {name}, {count(batches, 'batch')} ({', '.join(dict.fromkeys(steps))})")
    for name in {row["dataset"]: 0 for row in summary.backlog if row["paused"]}:
        show(f"A spending cap paused {name}; `flora label` resumes it.", "yellow")
    if cancelled := [row["batch_id"] for row in summary.backlog if row["cancelled"]]:
        others = f" and {len(cancelled) - 1} more" if cancelled[1:] else ""
        show(
            f"Someone cancelled the labeling of {cancelled[0]}{others}, and the daemon will not "
            "resume it. `flora label` does, and so does launching it in the Dagster UI.",
            "yellow",
        )


def _print_cost(summary: LakeSummary) -> None:
    rows = [
        [*list(row.values())[:4], money(row["cost"]), money(row["cost_per_video_hour"])]
        for row in summary.usage
    ]
    show_table(["dataset", "calls", "tokens in", "tokens out", "cost", "a video hour"], rows)
    show("")


def print_check_report(report: CheckReport) -> None:
    """Print each check's totals, then the failures."""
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
