"""The arguments of the commands that turn labels into training sets."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli.arguments import DEFAULT_LAKE, Config, Lake, Report, ReportFormat

app = typer.Typer()


class Format(StrEnum):
    LEROBOT = "lerobot"
    GROOT = "groot"
    EPISODES = "episodes"
    PARQUET = "parquet"
    JSONL = "jsonl"
    WEBVTT = "webvtt"


@app.command()
def mix(
    recipes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RECIPE...",
            help="Files, or pretraining, success-only or recovery. By default, flora.toml's.",
        ),
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="NAME@VERSION", help="Read the lake as that manifest did.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Publish nothing.")] = False,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Choose and weight clips by a recipe, as a manifest."""
    from flora_assets.cli.mix import run_mix
    from flora_assets.config.load import load_settings

    settings = load_settings(config, {"recipes": recipes} if recipes else {})
    run_mix(lake, settings, as_of, dry_run=dry_run, as_json=output == "json")


@app.command()
def why(
    episode_id: str,
    manifest: Annotated[
        list[str] | None, typer.Option(metavar="NAME[@VERSION]", help="By default, all.")
    ] = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Say why an episode's clips are in a manifest, or out."""
    from flora_assets.cli.mix import run_why

    run_why(lake, episode_id, manifest or [], as_json=output == "json")


@app.command()
def export(
    form: Annotated[
        Format, typer.Argument(metavar="FORMAT", case_sensitive=False, help=", ".join(Format))
    ],
    out: Annotated[Path, typer.Option(help="A new folder; for parquet and jsonl, a new file.")],
    manifest: Annotated[
        str | None,
        typer.Option(metavar="NAME[@VERSION]", help="By default, all clips that passed checks."),
    ] = None,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    repo_id: Annotated[
        str | None, typer.Option(help="What LeRobot's trainer will call it. By default local/OUT.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Link to videos, not copy them.")] = False,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Write labels or a manifest in a trainer's format."""
    from flora_assets.cli.terminal import say, show
    from flora_assets.export.formats import export
    from flora_assets.export.job import gather

    job = gather(lake, manifest, dataset, repo_id or f"local/{out.name}", link=link)
    for line in export(form, job, out):
        show(line)
    for notice in job.notices:
        say(notice, "yellow")
