"""Printing what a scan found."""

from dataclasses import asdict

from flora_assets.api.scan import ScanResult
from flora_assets.cli.output import show, show_json, show_table
from flora_assets.cli.printing.status import print_failures
from flora_assets.core.text import length


def print_scan(result: ScanResult, *, as_json: bool = False) -> None:
    """Print each dataset's totals, what was taken for its grippers, and the worst episodes."""
    if as_json:
        show_json(asdict(result))
        return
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
        show_table(
            ["episode", "held", "why"],
            [
                [row["episode_id"], "yes" if row["is_held"] else "", "; ".join(row["reasons"])]
                for row in result.worst
            ],
        )
        show("")
    for path in result.pictures:
        show(f"Wrote {path}")
    if any(row["held"] for row in result.datasets):
        show("No model is asked about a held episode until `flora accept EPISODE` releases it.")
    show(
        f"Scanned in {result.seconds:.0f} s, with no model. `flora sql 'FROM scans'` has the rest."
    )
