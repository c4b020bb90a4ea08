"""Printing what the demo made, and what to try next."""

import os
import shlex
import sys
from pathlib import Path
from shutil import which

from flora_assets.api.demo import DemoResult
from flora_assets.cli.output import show, show_table
from flora_assets.cli.printing.labeling import print_label_result, print_scan
from flora_assets.cli.printing.training import print_manifests
from flora_assets.core.storage import to_uri
from flora_assets.demo.dataset import RECIPE


def print_demo(result: DemoResult, lake: str) -> None:
    """Print what each part of the demo found, then some commands to try."""
    if not (result.labeling and result.scan):
        return
    folder = result.folder
    show("\n1. The scan, from the robot's own signals. These faults were planted.", "bold")
    print_scan(result.scan)
    show("\n2. The first episode's actions, cut from its grips with no model", "bold")
    show_table(["start_s", "end_s", "hand", "caption"], [list(r.values()) for r in result.actions])
    if result.manifest:
        show(f"\n3. A manifest of those actions, mixed by {folder / RECIPE}", "bold")
        print_manifests([result.manifest], as_json=False)
    show("\n4. The five labels, from the model", "bold")
    print_label_result(result.labeling, lake)
    show("\n5. Does the model agree with the robot?", "bold")
    for row in result.agreement:
        verdict, style = ("Yes", "green") if row["status"] == "passed" else ("No", "red")
        show(f"{verdict} ({row['check_name']}): {row['message']}", style)
    flora = "flora" if which("flora") else shlex.quote(sys.argv[0])
    where = "" if to_uri(lake) == to_uri("flora-lake") else f" --lake {shlex.quote(lake)}"
    truth = Path(os.path.relpath(folder / "references"))
    show(f"\nThe true labels are in {truth}. Next:", "bold")
    for command, purpose in (
        ("sql 'FROM scans'", "what the scan measured"),
        ("sql timeline", "actions and their captions"),
        ("sql rewards", "outcome, quality and rubric"),
        (f"eval segments --references {shlex.quote(str(truth / 'segments.jsonl'))}", "how good"),
        ("sql 'FROM training_manifests'", "the chosen clips"),
        ("review", "watch and correct the labels"),
        ("ui", "lineage and runs in Dagster"),
        ("label DATASET --server URL --model NAME", "your data, with a real model"),
    ):
        show(f"  {flora} {command}{where}  # {purpose}")
