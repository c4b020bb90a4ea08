"""`flora status`, and the parts of it that close a run."""

from collections import Counter
from pathlib import Path
from typing import Any

from flora_assets.cli.checks import print_failed_checks
from flora_assets.cli.terminal import count, length, money, say, show, show_json, show_table
from flora_assets.config.load import load_settings
from flora_assets.config.schema import LABELS
from flora_assets.ingest.datasets import load_datasets
from flora_assets.lake.store import Lake
from flora_assets.pipeline.backlog import backlog
from flora_assets.pipeline.staleness import stale_steps, wanted_specs
from flora_assets.pipeline.summary import overview


def show_status(location: str, config: Path | None, *, as_json: bool) -> None:
    settings = load_settings(config)
    lake = Lake.open(location)
    datasets = load_datasets(lake)
    summary = overview(lake, {name: dataset.steps for name, dataset in datasets.items()})
    summary["backlog"] = [
        {"dataset": name, "batch_id": batch, "steps": steps, "paused": dataset.paused}
        for name, dataset in datasets.items()
        for batch, steps in backlog(lake, dataset, dataset.steps).items()
    ]
    summary["stale"] = [
        {"dataset": name, "step": step, "reason": reason}
        for name, dataset in datasets.items()
        for step, reason in stale_steps(dataset, wanted_specs(lake, dataset, settings)).items()
    ]
    if as_json:
        show_json(summary)
    else:
        print_labels(summary)
        _print_cost(summary)
        show(f"Models: {', '.join(sorted({row['model'] for row in summary['labels']})) or 'none'}")
        _print_backlog(summary)
        for row in summary["stale"]:
            show(f"Stale: {row['dataset']}, {row['step']}: {row['reason']}", "yellow")
        if summary["stale"]:
            show(
                "`flora label --dry-run` shows what relabeling would cost; without it, it relabels."
            )
        print_failures(summary)
        print_failed_checks(summary["failed_checks"])
    for notice in summary["notices"]:
        say(notice, "yellow")


def print_labels(summary: dict[str, Any]) -> None:
    labels = Counter[tuple[str, str]]()
    for row in summary["labels"]:
        labels[row["dataset"], row["step"].partition(":")[0]] += row["labels"]
    rows = [
        [row["dataset"], row["episodes"], length(row["hours"])]
        + [labels.get((row["dataset"], label)) for label in LABELS]
        for row in summary["datasets"]
    ]
    show_table(["dataset", "episodes", "video", *LABELS], rows)
    show("")


def print_failures(summary: dict[str, Any]) -> None:
    for row in summary["failures"]:
        where = f"{row['dataset']}, {row['step']}: {row['reason']}"
        show(f"{where} in {count(row['episodes'], 'episode')}, such as {row['example']}", "red")
    if summary["failures"]:
        show("List them with `flora sql 'FROM failures'`; try them again with --retry-failed.")


def _print_backlog(summary: dict[str, Any]) -> None:
    if not summary["backlog"]:
        show("Backlog: none")
    for name, batches in Counter(row["dataset"] for row in summary["backlog"]).items():
        steps = (s for row in summary["backlog"] if row["dataset"] == name for s in row["steps"])
        show(f"Backlog: {name}, {count(batches, 'batch')} ({', '.join(dict.fromkeys(steps))})")
    for name in {row["dataset"]: 0 for row in summary["backlog"] if row["paused"]}:
        show(f"A spending cap paused {name}; `flora label` resumes it.", "yellow")


def _print_cost(summary: dict[str, Any]) -> None:
    show_table(
        ["dataset", "calls", "tokens in", "tokens out", "cost", "a video hour"],
        [
            [*list(row.values())[:4], money(row["cost"]), money(row["cost_per_video_hour"])]
            for row in summary["cost"]
        ],
    )
    show("")
