"""`flora demo`."""

import os
import shlex
import sys
from pathlib import Path
from shutil import which

from flora_assets.cli.flags import choose_sources, settings_with_flags
from flora_assets.cli.label import run_label
from flora_assets.cli.mix import run_mix
from flora_assets.cli.terminal import count, say, show
from flora_assets.config.schema import LABELS, Settings
from flora_assets.demo.dataset import RECIPE, RUBRIC, draw_dataset
from flora_assets.errors import InfeasibleError
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect
from flora_assets.pipeline.plan import LabelOptions
from flora_assets.quality.holds import accept
from flora_assets.storage import to_uri


def draw(folder: Path, episodes: int, seed: int) -> None:
    say(f"Drawing {count(episodes, 'episode')} of two grippers and three cameras in {folder}")
    draw_dataset(folder.absolute(), episodes, seed)


def run_demo(
    folder: Path,
    servers: list[str] | None,
    model: str | None,
    lake: str,
    config: Path | None,
) -> int:
    folder = folder.absolute()
    settings = settings_with_flags(config, servers, model, [str(folder / RUBRIC)], ",".join(LABELS))
    sources = choose_sources(settings, [str(folder)], embodiment="drawn")
    settings = settings.model_copy(update={"recipes": ()})
    status = run_label(lake, sources, settings, LabelOptions())
    if status != 1:
        _mix(folder, lake, settings)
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
    return status


def _mix(folder: Path, location: str, settings: Settings) -> None:
    lake = Lake.open(location)
    held = "SELECT 1 FROM clips WHERE by_tiny_model AND NOT passed_checks AND dataset = ?"
    if connect(lake).execute(held, [folder.name]).fetchall():
        accept(lake, [folder.name], None, "the demo's labels only prove the installation")
        show("The demo accepts those failures, as `flora accept` would, to show a manifest.")
    show(f"\nMixing by {folder / RECIPE}", "bold")
    recipes = {"recipes": (str(folder / RECIPE),)}
    try:
        run_mix(location, settings.model_copy(update=recipes), None, dry_run=False, as_json=False)
    except InfeasibleError as error:
        say(f"Warning: {error}", "yellow")
