"""The arguments of the commands that turn labels into training sets."""

from enum import StrEnum
from typing import Annotated

import typer

from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    ConfigOption,
    FormatOption,
    LakeOption,
    ReportFormat,
)
from flora_assets.cli.calls import client

app = typer.Typer()


class ExportFormat(StrEnum):
    """The formats of `flora export`."""

    TRAINSET = "trainset"
    LEROBOT = "lerobot"
    GROOT = "groot"
    EPISODES = "episodes"
    PARQUET = "parquet"
    JSONL = "jsonl"
    WEBVTT = "webvtt"
    DELTA = "delta"


@app.command()
def mix(
    recipes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="RECIPE...",
            help="Files, or pretraining, success-only, successes or recovery.",
        ),
    ] = None,
    as_of: Annotated[
        str | None, typer.Option(metavar="NAME@VERSION", help="Read the lake as that manifest did.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Publish nothing.")] = False,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Choose and weight clips by a recipe, as a manifest."""
    from flora_assets.cli.printing.mix import print_manifests

    summaries = client(lake, config).mix(recipes or [], as_of=as_of, dry_run=dry_run)
    print_manifests(summaries, as_json=output == "json")


@app.command()
def why(
    episode_id: str,
    manifest: Annotated[
        list[str] | None, typer.Option(metavar="NAME[@VERSION]", help="By default, all.")
    ] = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Say why an episode's clips are in a manifest, or out."""
    from flora_assets.cli.printing.mix import print_reasons

    print_reasons(client(lake, config).why(episode_id, manifest=manifest), as_json=output == "json")


@app.command()
def export(
    form: Annotated[
        ExportFormat,
        typer.Argument(metavar="FORMAT", case_sensitive=False, help=", ".join(ExportFormat)),
    ],
    out: Annotated[
        str,
        typer.Option(
            metavar="PATH",
            help="A new folder; for parquet and jsonl, a new file; for delta, any folder or URL.",
        ),
    ],
    manifest: Annotated[
        str | None,
        typer.Option(metavar="NAME[@VERSION]", help="By default, all clips that passed checks."),
    ] = None,
    dataset: Annotated[str | None, typer.Option(metavar="NAME", help="Only this one.")] = None,
    repo_id: Annotated[
        str | None, typer.Option(help="What LeRobot's trainer will call it. By default local/OUT.")
    ] = None,
    link: Annotated[bool, typer.Option("--link", help="Link to videos, not copy them.")] = False,
    layout: Annotated[
        str, typer.Option(metavar="v3|v2", help="For trainset. v2 serves GR00T and openpi.")
    ] = "v3",
    trim_idle: Annotated[
        bool, typer.Option("--trim-idle", help="For trainset: cut off idle starts and ends.")
    ] = False,
    discount: Annotated[float, typer.Option(help="For trainset's returns, per second.")] = 0.95,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Write labels or a manifest in a trainer's format."""
    from flora_assets.cli.output import show, show_notices

    result = client(lake, config).export(
        form,
        out=out,
        manifest=manifest,
        dataset=dataset,
        repo_id=repo_id,
        link=link,
        layout=layout,
        trim_idle=trim_idle,
        discount=discount,
    )
    show(f"Wrote {out}. Clips: {result.clips:,}; episodes: {result.episodes:,}.")
    for note in result.notes:
        show(note)
    show_notices(result.notices)
