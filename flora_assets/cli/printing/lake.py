"""Printing label versions and their differences, and what was forgotten or tidied."""

from __future__ import annotations

import textwrap
from collections import Counter
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

from flora_assets.cli.output import show, show_notices, show_table
from flora_assets.core.notices import REVIEW_PORT
from flora_assets.core.text import count, money, number

if TYPE_CHECKING:
    from flora_assets.api.ownership import ForgetResult
    from flora_assets.api.versions import UseResult
    from flora_assets.evaluation.diff import Diff
    from flora_assets.lake.table import Row
    from flora_assets.pipeline.tidying import TidyResult

_MAX_CELL_CHARACTERS = 70


def print_versions(rows: list[Row]) -> None:
    """Print a line for each version."""
    show_table(
        ["dataset", "label", "version", "state", "episodes", "model", "prompt", "settings", "made"],
        [
            [
                *(row[key] for key in ("dataset", "step", "version")),
                _state(row),
                *(row[key] for key in ("episodes", "model", "prompt_version")),
                _short(", ".join(f"{key}={value}" for key, value in row["settings"].items())),
                f"{row['made_at']:%Y-%m-%d %H:%M}",
            ]
            for row in rows
        ],
    )
    show("\n`flora lake use` takes a trial's name, or versions. --format json has the prompts.")


def print_use_result(result: UseResult) -> None:
    """Print what became current, and how to go back."""
    if not result.changes:
        reasons = "those labels are current or dropped, or their episodes have changed"
        undo = [f"To go back: flora lake use {result.undo}"] if result.undo else []
        said = "those labels are in use already" if undo else reasons
        show("\n".join([f"Nothing changed: {said}.", *result.notes, *undo]))
        return
    totals = Counter[tuple[str, ...]]()
    for row in result.changes:
        totals[row["dataset"], row["step"], row["model"], row["version"]] += row["episodes"]
    rows = [
        [dataset, step, n, model, version] for (dataset, step, model, version), n in totals.items()
    ]
    show_table(["dataset", "label", "episodes", "model", "current version"], rows)
    for note in result.notes:
        show(note)
    show("No model was called. Give later runs the same model and settings, or --keep-stale.")
    if result.undo:
        show(f"To go back: flora lake use {result.undo}")


def print_diff(diff: Diff) -> None:
    """Print each label's agreement and cost, and the episodes that differ most."""
    sides = ("current", "trial")
    show_table(
        ["label", "episodes", "agreement", "measured as"],
        [[r["label"], r["episodes"], number(r["agreement"]), r["measure"]] for r in diff.labels],
    )
    show("")
    show_table(
        ["label", "side", "model", "failed episodes", "calls", "cost"],
        [
            [row["label"], side]
            + [row[f"{side}_{key}"] for key in ("model", "failed", "calls")]
            + [money(row[f"{side}_cost"])]
            for row in diff.labels
            for side in sides
        ],
    )
    if diff.episodes:
        show("\nThe episodes that differ most", "bold")
        show_table(
            ["episode", "label", "agreement", *sides],
            [
                [row["episode_id"], row["label"], number(row["agreement"])]
                + [_short(row[side]) for side in sides]
                for row in diff.episodes
            ],
        )
        page = f"http://127.0.0.1:{REVIEW_PORT}/?trial={diff.trial}"
        page += f"&against={diff.against}" if diff.against else ""
        show(f"To watch them beside both versions, run `flora review` and open {page}")
    show(f"\nAgreement does not say which is right. To promote it: flora lake use {diff.trial}")
    show_notices(diff.notices)


def _state(row: Row) -> str:
    if row["trial"]:
        return f"trial {row['trial']}"
    if 0 < row["current_episodes"] < row["episodes"]:
        return f"current for {row['current_episodes']:,}"
    return "current" if row["current_episodes"] else "earlier"


def _short(text: str) -> str:
    return textwrap.shorten(text, _MAX_CELL_CHARACTERS, placeholder=" ...")


def print_forgetting(result: ForgetResult, *, yes: bool) -> None:
    """Print what goes."""
    verb = "removed" if result.is_done else "removes"
    show(f"Forgetting {result.target} {verb} these rows, and their earlier versions, for good:")
    show_table(["table", "rows"], result.rows.items())
    for title, clips in result.manifests.items():
        show(f"The manifest {title} loses {count(clips, 'clip')}.")
    for video in result.videos:
        show(video)
    if result.earlier_ids:
        show(f"That includes its rows under earlier ids: {', '.join(result.earlier_ids[:20])}")
    if result.copies:
        copies = ", ".join(result.copies[:20])
        show(f"These have or had the same video, and stay with their labels and reviews: {copies}")
    show("Its source files, and anything that you have exported, are not touched.")
    show(f"Forgot {result.target}." if yes else "Nothing was removed yet. To go ahead, add --yes.")


def print_tidy(result: TidyResult, keep_hours: int) -> None:
    """Print what was merged and freed."""
    if result.rows_dropped:
        show(f"Dropped {count(result.rows_dropped, 'row')} of superseded labels.")
    merged, deleted = count(result.files_merged, "file"), count(result.files_deleted, "file")
    show(f"Merged {merged}. Deleted {deleted}, which freed {decimal(result.bytes_freed)}.")
    if keep_hours and (result.files_merged or result.rows_dropped):
        show(f"The files replaced just now stay for {count(keep_hours, 'hour')}: see --keep-hours.")


def print_similar(rows: list[dict[str, Any]]) -> None:
    """Print the nearest episodes or clips."""
    if not rows:
        show("No other video in the lake has been embedded.")
        return
    columns = [n for n in ("episode_id", "start_s", "end_s", "distance", "task") if n in rows[0]]
    show_table(columns, [[row[name] for name in columns] for row in rows])
