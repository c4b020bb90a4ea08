"""Printing training sets and trained models."""

import shlex
from pathlib import Path

from flora_assets.cli.output import show, show_json, show_table
from flora_assets.core.console import say
from flora_assets.core.text import number
from flora_assets.training.folder import ModelCard
from flora_assets.training.samples import DatasetCard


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
        rows = [
            [
                s.step,
                number(s.loss),
                number(s.reward),
                "chosen" if s.step == card.chosen_step else "",
            ]
            for s in card.scores
        ]
        show_table(["step", "validation loss", "reward", ""], rows)
    if card.model_id:
        where = f"`name` under [models.{card.role}], or --model {shlex.quote(str(out))}"
        say(f"Wrote the {card.role} {card.model_id}. Label with it as {where}.")
    else:
        say("No checkpoint beat the start within the rules, so no model was written.", "red")
