"""Printing what `flora label --dry-run` found."""

from typing import Any

from flora_assets.cli.terminal import length, money, show, show_table
from flora_assets.pipeline.estimate import ACTION_S, SAMPLE

_COUNTS = ("calls", "prompt_tokens", "completion_tokens")


def estimate_total(rows: list[dict[str, Any]]) -> dict[str, Any]:
    datasets = [[r for r in rows if r["dataset"] == name] for name in {r["dataset"] for r in rows}]
    costs = [row["cost"] for row in rows]
    return {
        **{
            key: sum(max(r[key] for r in steps) for steps in datasets)
            for key in ("episodes", "hours")
        },
        **{key: sum(row[key] for row in rows) for key in _COUNTS},
        "cost": None if None in costs else sum(costs),
    }


def print_estimate(rows: list[dict[str, Any]]) -> None:
    total = estimate_total(rows)
    show_table(
        ["dataset", "label", "episodes", "video", "calls", "tokens in", "tokens out", "cost"],
        [
            [row["dataset"], row["step"], row["episodes"], length(row["hours"])]
            + [row[key] for key in _COUNTS]
            + [money(row["cost"])]
            for row in [*rows, total | {"dataset": "total", "step": ""}]
        ],
    )
    show(
        f"\nNothing was asked or written. The estimate reads at most {SAMPLE} episodes a dataset, "
        f"takes an unsegmented action to last {ACTION_S} s, and leaves out retries and seams."
    )
    if total["cost"] is None:
        show("For the cost, set input_price and output_price under [models] in flora.toml.")
