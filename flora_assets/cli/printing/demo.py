"""Printing what the demo made, and what to try next."""

import os
import shlex
import sys
from shutil import which

from flora_assets.api.demo import DemoResult
from flora_assets.cli.output import show
from flora_assets.cli.printing.labeling import print_label_result, print_scan
from flora_assets.cli.printing.training import print_manifests
from flora_assets.core.storage import to_uri
from flora_assets.core.text import count
from flora_assets.demo.dataset import RECIPE, RUBRIC


def print_demo(result: DemoResult, lake: str) -> None:
    """Print what each part of the demo found, then some commands to try."""
    if not (result.labeling and result.scan):
        return
    folder = result.folder
    show("\n1. The scan, from the robot's own signals. These faults were planted.", "bold")
    print_scan(result.scan)
    show(
        "\n2. Five episodes were marked, and the others are labeled from them, with no server",
        "bold",
    )
    print_label_result(result.labeling, lake)
    if truth := result.against_truth:
        outcomes = f", and {truth['right_outcomes']} of {truth['outcomes']} outcomes are right"
        show(
            f"\nAgainst the drawing's truth, in {count(truth['episodes'], 'other episode')}: "
            f"{truth['boundaries']:.0%} of the actions' boundaries are within 0.5 s"
            f"{outcomes if truth['outcomes'] else ''}.",
            "bold",
        )
    if result.manifest:
        show(f"\n3. A training set of those actions, mixed by {folder / RECIPE}", "bold")
        print_manifests([result.manifest], as_json=False)
        show(f"It is in {result.training_set}, whose README.md says how to train on it.")
    if result.by_model:
        show("\n4. The five labels, from the model. Does it agree with the robot?", "bold")
        print_label_result(result.by_model, lake)
    for row in result.agreement:
        verdict, style = ("Yes", "green") if row["status"] == "passed" else ("No", "red")
        show(f"{verdict} ({row['check_name']}): {row['message']}", style)
    flora = "flora" if which("flora") else shlex.quote(sys.argv[0])
    where = "" if to_uri(lake) == to_uri("flora-lake") else f" --lake {shlex.quote(lake)}"
    show("\nNext:", "bold")
    for command, purpose in (
        ("review", "watch and correct the labels"),
        ("sql timeline", "actions and their captions"),
        ("ui", "lineage and runs in Dagster"),
    ):
        show(f"  {flora} {command}{where}  # {purpose}")
    data, rubric = (shlex.quote(os.path.relpath(each)) for each in (folder, folder / RUBRIC))
    show("For all five labels, name a server:", "bold")
    show(f"  {flora} label {data} --rubric {rubric} --server URL --model NAME{where}")
