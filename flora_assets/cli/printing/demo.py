"""Printing what the demo made, and what to try next."""

import os
import shlex
import sys
from pathlib import Path
from shutil import which

from flora_assets.cli.printing.label import print_label_result
from flora_assets.cli.printing.mix import print_manifests
from flora_assets.demo.dataset import RECIPE
from flora_assets.storage import to_uri
from flora_assets.terminal.output import show
from flora_assets.workflows.demo import DemoResult


def print_demo(result: DemoResult, lake: str) -> None:
    """Print the labels and the manifest, then some commands to try."""
    if not result.labeling:
        return
    folder = result.folder
    print_label_result(result.labeling, lake)
    if result.accepted_failures:
        show("The demo accepts those failures, as `flora accept` would, to show a manifest.")
    if result.manifest:
        show(f"\nMixed by {folder / RECIPE}", "bold")
        print_manifests([result.manifest], as_json=False)
    flora = "flora" if which("flora") else shlex.quote(sys.argv[0])
    where = "" if to_uri(lake) == to_uri("flora-lake") else f" --lake {shlex.quote(lake)}"
    truth = Path(os.path.relpath(folder / "references"))
    show(f"\nThe true labels are in {truth}. Next:", "bold")
    for command, purpose in (
        ("sql timeline", "actions and their captions"),
        ("sql rewards", "outcome, quality and rubric"),
        (f"eval segments --references {shlex.quote(str(truth / 'segments.jsonl'))}", "how good"),
        ("sql 'FROM training_manifests'", "the chosen clips"),
        ("review", "watch and correct the labels"),
        ("ui", "lineage and runs in Dagster"),
        ("label DATASET --server URL --model NAME", "your data, with a real model"),
    ):
        show(f"  {flora} {command}{where}  # {purpose}")
