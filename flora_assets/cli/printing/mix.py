"""Printing manifests, and why clips are in them or not."""

from dataclasses import asdict
from typing import Any

from flora_assets.api.mix import ManifestSummary
from flora_assets.cli.output import show, show_json, show_table
from flora_assets.core.text import count, length

_MAX_SHARES = 25


def print_manifests(summaries: list[ManifestSummary], *, as_json: bool) -> None:
    """Print what each condition removed, and the shares before and after mixing."""
    if as_json:
        rows = list(map(asdict, summaries))
        show_json(rows if len(rows) > 1 else rows[0])
        return
    for summary in summaries:
        _print(summary)


def print_reasons(rows: list[dict[str, Any]], *, as_json: bool) -> None:
    """Print why each clip is in or out."""
    if as_json:
        show_json(rows)
        return
    show_table(
        ["manifest", "start_s", "end_s", "caption", "", "why"],
        [[*list(row.values())[:4], "in" if row["is_in"] else "out", row["reason"]] for row in rows],
    )


def _print(result: ManifestSummary) -> None:
    summary = vars(result)
    clips, hours = (
        summary[key] + sum(s[key] for s in summary["funnel"]) for key in ("clips", "hours")
    )
    rows = [["(before any filter)", None, "", clips, length(hours)]]
    for stage in summary["funnel"]:
        clips, hours = clips - stage["clips"], hours - stage["hours"]
        if stage["clips"] or stage["reason"].startswith("not "):
            rows.append(
                [stage["reason"], stage["clips"], length(stage["hours"]), clips, length(hours)]
            )
    show_table(["out because", "clips", "video", "clips left", "video left"], rows)
    balance = summary["recipe"]["balance"]
    for by in ["skill"] if balance in ([], ["skill"]) else ["skill", "cell"]:
        shares = summary["shares"][by]
        show("")
        show_table(
            [by if by == "skill" else "/".join(balance), "before", "after"],
            [[s[by], f"{s['before']:6.1%}", f"{s['after']:6.1%}"] for s in shares[:_MAX_SHARES]],
        )
        if more := len(shares[_MAX_SHARES:]):
            show(f"and {more:,} more, which --format json lists")
    size = f"{count(summary['clips'], 'clip')}, {length(summary['hours'])}"
    title = f"{summary['manifest']}@{summary['version']}" if summary["version"] else "A dry run"
    show(f"\n{title}: {size}, with the id {summary['manifest_id']}", "bold")
