"""Printing a comparison of groups."""

from dataclasses import asdict

from flora_assets.cli.output import show, show_json, show_table
from flora_assets.evaluation.compare import Comparison

_MAX_MODES = 4


def print_comparison(comparison: Comparison, *, as_json: bool) -> None:
    """Print each group's success rate and failure modes, and what can be concluded."""
    if as_json:
        show_json(asdict(comparison))
        return
    columns = ["episodes", "success", "95% interval", "judged by people", "label failed"]
    show_table(
        [comparison.by, *columns, "no label", "how it fails (episodes)"],
        [
            [
                group["name"],
                group["episodes"],
                f"{group['rate']:.0%}" if group["episodes"] else "",
                f"{group['low']:.0%} to {group['high']:.0%}" if group["episodes"] else "",
                *(group[key] for key in ("judged", "failed", "missing")),
                ", ".join(
                    f"{m['mode']} {m['episodes']}" for m in group["failure_modes"][:_MAX_MODES]
                ),
            ]
            for group in comparison.groups
        ],
    )
    show(f"\n{comparison.conclusion}", "bold")
    for note in comparison.notes:
        show(note)
