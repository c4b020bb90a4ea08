"""`flora demo`."""

import shlex
import sys
from pathlib import Path
from shutil import which

from flora_assets.cli.flags import choose_sources, settings_with_flags
from flora_assets.cli.label import run_label
from flora_assets.cli.terminal import count, say, show
from flora_assets.config.schema import LABELS
from flora_assets.demo.dataset import RUBRIC, draw_dataset
from flora_assets.pipeline.order import Terms
from flora_assets.storage import to_uri


def run_demo(
    folder: Path,
    episodes: int,
    servers: list[str] | None,
    model: str | None,
    lake: str,
    config: Path | None,
) -> int:
    folder = folder.absolute()
    settings = settings_with_flags(config, servers, model, [str(folder / RUBRIC)], ",".join(LABELS))
    say(f"Drawing {count(episodes, 'episode')} of two grippers and three cameras in {folder}")
    draw_dataset(folder, episodes)
    sources = choose_sources(settings, [str(folder)], embodiment="drawn")
    status = run_label(lake, sources, settings, Terms())
    flora = "flora" if which("flora") else shlex.quote(sys.argv[0])
    where = "" if to_uri(lake) == to_uri("flora-lake") else f" --lake {shlex.quote(lake)}"
    show(f"\nThe true labels are in {folder / 'references'}. Next:", "bold")
    for command, purpose in (
        ("sql timeline", "actions and their captions"),
        ("sql rewards", "outcome, quality and rubric"),
        ("ui", "lineage and runs in Dagster"),
        ("label DATASET --server URL --model NAME", "your data, with a real model"),
    ):
        show(f"  {flora} {command}{where}  # {purpose}")
    return status
