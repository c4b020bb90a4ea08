"""Printing the result of a labeling run, or its estimate."""

from dataclasses import asdict
from typing import Any

from flora_assets.api.label import Estimate, LabelResult
from flora_assets.cli.output import show, show_json, show_notices, show_table
from flora_assets.cli.printing.checks import print_failed_checks
from flora_assets.cli.printing.status import print_failures, print_label_counts, summary_json
from flora_assets.core.storage import to_uri
from flora_assets.core.text import count, length, money
from flora_assets.labels.segments import TYPICAL_ACTION_S
from flora_assets.pipeline.estimate import SAMPLE

_MAX_PREVIEW_ROWS = 40
_COUNTS = ("calls", "prompt_tokens", "completion_tokens")


def print_label_result(
    result: LabelResult,
    lake: str,
    *,
    as_json: bool = False,
    stopped: str | None = None,
    trial: str | None = None,
) -> None:
    """Print the counts, the failures and the cost. For a single episode, print its labels too."""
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


def print_estimate(estimate: Estimate, *, as_json: bool) -> None:
    """Print the calls, tokens and cost that each step has left."""
    if as_json:
        show_json(asdict(estimate))
        return
    show_table(
        ["dataset", "label", "episodes", "video", "calls", "tokens in", "tokens out", "cost"],
        [
            [row["dataset"], row["step"], row["episodes"], length(row["hours"])]
            + [row[key] for key in _COUNTS]
            + [money(row["cost"])]
            for row in [*estimate.steps, vars(estimate) | {"dataset": "total", "step": ""}]
        ],
    )
    show(
        f"\nNothing was labeled or written. The estimate reads up to {SAMPLE} episodes of each "
        f"dataset, assumes an action every {TYPICAL_ACTION_S} s, and leaves out retries."
    )
    if estimate.cost is None:
        show("For the cost, set input_price and output_price under [models] in flora.toml.")
    for note in estimate.notes:
        show(note)


def _print_preview(preview: dict[str, list[dict[str, Any]]]) -> None:
    for label, rows in preview.items():
        # The captions' table has the same intervals.
        if label == "segments" and len(preview.get("captions", ())) == len(rows):
            continue
        columns = [name for name in rows[0] if any(row[name] is not None for row in rows)]
        show(label, "bold")
        show_table(columns, [[row[name] for name in columns] for row in rows[:_MAX_PREVIEW_ROWS]])
        more = len(rows) - _MAX_PREVIEW_ROWS
        show(f"and {more:,} more, which `flora sql` shows\n" if more > 0 else "")
