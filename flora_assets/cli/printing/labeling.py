"""Printing the results of labeling, scanning and importing, and the checks of the servers."""

from __future__ import annotations

from itertools import groupby
from typing import TYPE_CHECKING, Any

from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.cli.printing.status import (
    print_failed_checks,
    print_failures,
    print_label_counts,
    summary_json,
)
from flora_assets.core.console import say
from flora_assets.core.text import count, length, money

if TYPE_CHECKING:
    from flora_assets.api.clean import CleanResult
    from flora_assets.api.doctor import DoctorReport
    from flora_assets.api.imports import ImportResult
    from flora_assets.api.label import Estimate, LabelResult
    from flora_assets.api.scan import ScanResult

_MAX_PREVIEW_ROWS = 40
_COUNTS = ("calls", "prompt_tokens", "completion_tokens")
_MAX_ROWS = 20
_MAX_UNKNOWN = 50
_STYLES = {"ok": "green", "failed": "red", "unknown": "yellow"}


def print_label_result(
    result: LabelResult,
    lake: str,
    *,
    as_json: bool = False,
    stopped: str | None = None,
    trial: str | None = None,
) -> None:
    """Print the counts, the failures and the cost. For a single episode, print its labels too."""
    from flora_assets.core.storage import to_uri

    if as_json:
        keys = ("calls", "missing", "source_errors", "notes", "preview")
        own = {key: getattr(result, key) for key in keys}
        show_json(summary_json(result) | own | {"spent": result.cost, "stopped": stopped})
    else:
        _print_preview(result.preview)
        print_label_counts(result)
        for note in result.notes:
            show(note)
        print_failures(result.failures, trial)
        print_failed_checks(result.failed_checks)
        spent = f", costing {money(result.cost)}" if result.cost else ""
        calls = count(result.calls, "model call")
        show(f"{calls} in {result.seconds:.0f} s{spent}. The lake is {to_uri(lake)}")
    show_notices([*result.notices, stopped] if stopped else result.notices)


def print_estimate(estimate: Estimate) -> None:
    """Print the calls, tokens and cost that each step has left."""
    from flora_assets.labels.segments import TYPICAL_ACTION_S
    from flora_assets.pipeline.estimate import SAMPLE

    show_table(
        [
            "dataset",
            "label",
            "episodes",
            "video",
            "calls",
            "tokens in",
            "tokens out",
            "cost",
            "a video hour",
        ],
        [
            [row["dataset"], row["step"], row["episodes"], length(row["hours"])]
            + [row[key] for key in _COUNTS]
            + [money(row["cost"]), money(row.get("cost_per_hour"))]
            for row in [*estimate.steps, vars(estimate) | {"dataset": "total", "step": ""}]
        ],
    )
    if estimate.whole_cost is not None:
        show(f"\nThat is the pilot. The whole would cost about {money(estimate.whole_cost)}.")
    if estimate.cheaper:
        show("")
        show_table(
            ["a cheaper way", "cost"], [[way, money(c)] for way, c in estimate.cheaper.items()]
        )
        show("What each does to the labels' quality is for a trial to show: see --trial.")
    show(
        f"\nNothing was labeled or written. The estimate reads up to {SAMPLE} episodes of each "
        f"dataset, assumes an action every {TYPICAL_ACTION_S} s, and leaves out retries."
    )
    if estimate.cost is None:
        show("That model has no known price. Check its name, or set input_price under [models].")
    for note in estimate.notes:
        show(note)


def _print_preview(preview: dict[str, list[dict[str, Any]]]) -> None:
    for label, rows in preview.items():
        # The captions' table has the same intervals.
        if label == "segments" and len(preview.get("captions", ())) == len(rows):
            continue
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        show(label, "bold")
        cells = [[row[name] for name in columns] for row in rows[:_MAX_PREVIEW_ROWS]]
        show_table(columns, cells, always_wrap=True)
        more = len(rows) - _MAX_PREVIEW_ROWS
        show(f"and {more:,} more, which `flora sql` shows\n" if more > 0 else "")


def print_scan(result: ScanResult) -> None:
    """Print each dataset's totals, what was taken for its grippers, and the worst episodes."""
    show_table(
        ["dataset", "episodes", "video", "grips", "idle", "flagged", "held"],
        [
            [
                *(row["dataset"], row["episodes"], length(row["hours"]), row["grips"]),
                "" if row["idle_share"] is None else f"{row['idle_share']:.0%}",
                *(row["flagged"], row["held"]),
            ]
            for row in result.datasets
        ],
    )
    show("")
    for note in result.notes:
        show(note)
    print_failures(result.failures)
    if result.worst:
        show("\nThe worst episodes", "bold")
        rows = [
            [row["episode_id"], "yes" if row["is_held"] else "", "; ".join(row["reasons"])]
            for row in result.worst
        ]
        show_table(["episode", "held", "why"], rows)
        show("")
    for path in result.pictures:
        show(f"Wrote {path}")
    if any(row["held"] for row in result.datasets):
        show("No model is asked about a held episode until `flora accept EPISODE` releases it.")
    show(
        f"Scanned in {result.seconds:.0f} s, with no model. `flora sql 'FROM scans'` has the rest."
    )


def print_cleaning(result: CleanResult) -> None:
    """Print how the sources were read, what was left out or cut, and what was written."""
    for note in result.notes:
        show(note)
    for error in result.source_errors:
        show(error, "red")
    groups = {"Left out": result.left_out, "Cut": result.cut, "Worth a look": result.flagged}
    for title, rows in groups.items():
        if rows:
            show(f"\n{title}: {count(len(rows), 'episode')}", "bold")
            show_table(
                ["episode", "why"], [[row["episode_id"], row["why"]] for row in rows[:_MAX_ROWS]]
            )
            if more := len(rows[_MAX_ROWS:]):
                show(f"The page lists {more:,} more.")
    show("")
    for row in result.datasets:
        episodes, frames = count(row["episodes"], "episode"), count(row["frames"], "frame")
        show(f"Wrote {row['path']}: {episodes}, {frames}.")
    if result.idle_s >= 1:
        show(f"Idle starts made up {length(result.idle_s / 3600)}, and are cut off.")
    show(f"To see each episode's first and last frame, open {result.page}")


def print_import(result: ImportResult, verb: str) -> None:
    """Print the counts, and the ids that were left out."""
    values = ", ".join(f"{name} ({number:,})" for name, number in result.imported.items())
    show(f"{verb} for {count(result.episodes, 'episode')}: {values or 'nothing'}.")
    if unknown := result.unknown:
        more = ", and more that --format json lists" if unknown[_MAX_UNKNOWN:] else ""
        listed = ", ".join(unknown[:_MAX_UNKNOWN])
        show(f"Left out {count(len(unknown), 'unknown id')}: {listed}{more}", "yellow")
    for note in result.notes:
        show(note)


def print_doctor_report(report: DoctorReport, *, as_json: bool) -> None:
    """Print a line for each check, under its model."""
    statuses = {row["status"] for row in report.checks}
    if as_json:
        show_json({"ok": "failed" not in statuses, "checks": report.checks})
    else:
        by_model = groupby(report.checks, lambda row: (row["model"], row["roles"]))
        for (model, roles), group in by_model:
            show(f"{model}, as the {', '.join(roles)}", "bold")
            rows = list(group)
            has_several_urls = len({row["url"] for row in rows}) > 1
            for row in rows:
                where = f" at {row['url']}" if has_several_urls else ""
                line = f"  {row['status']:8}{row['check']}{where}: {row['detail']}"
                show(line, _STYLES[row["status"]])
    if "unknown" in statuses:
        say("Warning: the checks marked unknown could not be made. They stop no run.", "yellow")
    show_notices(report.notices)
