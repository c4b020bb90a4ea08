"""Printing label versions, a change of version, and a trial's differences."""

import textwrap
from collections import Counter
from dataclasses import asdict

from flora_assets.api.versions import UseResult
from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.core.notices import REVIEW_PORT
from flora_assets.core.text import money, number
from flora_assets.evaluation.diff import Diff
from flora_assets.lake.table import Row

_MAX_CELL_CHARACTERS = 70


def print_versions(rows: list[Row], *, as_json: bool) -> None:
    """Print a line for each version."""
    if as_json:
        show_json(rows)
        return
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


def print_use_result(result: UseResult, *, as_json: bool) -> None:
    """Print what became current, and how to go back."""
    if as_json:
        show_json(asdict(result))
        return
    if not result.changes:
        reasons = "those labels are current or dropped, or their episodes have changed"
        undo = [f"To go back: flora lake use {result.undo}"] if result.undo else []
        said = "those labels are in use already" if undo else reasons
        show("\n".join([f"Nothing changed: {said}.", *result.notes, *undo]))
        return
    totals = Counter[tuple[str, ...]]()
    for row in result.changes:
        totals[row["dataset"], row["step"], row["model"], row["version"]] += row["episodes"]
    show_table(
        ["dataset", "label", "episodes", "model", "current version"],
        [
            [dataset, step, n, model, version]
            for (dataset, step, model, version), n in totals.items()
        ],
    )
    for note in result.notes:
        show(note)
    show("No model was called. Give later runs the same model and settings, or --keep-stale.")
    if result.undo:
        show(f"To go back: flora lake use {result.undo}")


def print_diff(diff: Diff, *, as_json: bool) -> None:
    """Print each label's agreement and cost, and the episodes that differ most."""
    if as_json:
        show_json(asdict(diff))
        return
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
