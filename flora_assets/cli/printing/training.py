"""Printing manifests, training sets and trained models."""

from __future__ import annotations

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flora_assets.cli.output import show, show_json, show_table
from flora_assets.core.console import say
from flora_assets.core.text import count, length, number

if TYPE_CHECKING:
    from flora_assets.api.mix import ManifestSummary
    from flora_assets.training.folder import ModelCard
    from flora_assets.training.samples import DatasetCard

_MAX_SHARES = 25


def print_manifests(summaries: list[ManifestSummary], *, as_json: bool) -> None:
    """Print what each condition removed, and the shares before and after mixing."""
    if as_json:
        rows = list(map(asdict, summaries))
        show_json(rows if len(rows) > 1 else rows[0])
        return
    for summary in summaries:
        _print_manifest(summary)


def print_reasons(rows: list[dict[str, Any]]) -> None:
    """Print why each clip is in or out."""
    show_table(
        ["manifest", "start_s", "end_s", "caption", "", "why"],
        [[*list(row.values())[:4], "in" if row["is_in"] else "out", row["reason"]] for row in rows],
    )


def _print_manifest(result: ManifestSummary) -> None:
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


def print_dataset_card(card: DatasetCard, out: Path, *, as_json: bool) -> None:
    """Print how many samples each split has, and what was left out."""
    if as_json:
        show_json(card.model_dump(exclude={"specs"}))
    else:
        labels = list(dict.fromkeys(spec.label for spec in card.specs))
        show_table(
            ["split", "episodes", *labels],
            [
                [s, card.episodes[s], *(own.get(k, 0) for k in labels)]
                for s, own in card.samples.items()
            ],
        )
        show(f"\nWrote {out}, with frames as {card.model.name} gets them.")
    for reason, total in card.left_out.items():
        say(f"Left out {total:,} {reason}.", "yellow")


def print_model_card(card: ModelCard, out: Path, *, as_json: bool) -> None:
    """Print each checkpoint's validation scores, and how to use the chosen one."""
    if as_json:
        show_json(card.model_dump())
    else:
        rows = []
        for each in card.scores:
            chosen = "chosen" if each.step == card.chosen_step else ""
            rows.append([each.step, number(each.loss), number(each.reward), chosen])
        show_table(["step", "validation loss", "reward", ""], rows)
    if card.model_id:
        where = f"`name` under [models.{card.role}], or --model {shlex.quote(str(out))}"
        say(f"Wrote the {card.role} {card.model_id}. Label with it as {where}.")
    else:
        say("No checkpoint beat the start within the rules, so no model was written.", "red")
