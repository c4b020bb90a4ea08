"""The `flora` command: its arguments, and its exit status."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.cli import curation_commands, quality_commands, training_commands
from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    Config,
    Lake,
    Model,
    Preset,
    Report,
    ReportFormat,
    Rows,
    Server,
)
from flora_assets.errors import FloraError, UsageError
from flora_assets.notices import REVIEW_PORT

app = typer.Typer(
    help="Label robot video with vision-language models, and query the labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    folder: Annotated[Path, typer.Option(help="Where to draw the dataset.")] = Path("flora-demo"),
    episodes: Annotated[int, typer.Option(min=1, max=1000, help="How many to draw.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Another draws other episodes.")] = 0,
    draw_only: Annotated[bool, typer.Option("--draw-only", help="Label nothing.")] = False,
    server: Server = None,
    model: Model = None,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Draw a small pick-and-place dataset, and label it end to end."""
    from flora_assets.cli.demo import draw, run_demo

    draw(folder, episodes, seed)
    if not draw_only:
        raise typer.Exit(run_demo(folder, server, model, lake, config))


@app.command()
def label(
    sources: Annotated[
        list[str] | None,
        typer.Argument(metavar="SOURCE...", help="Datasets. By default, those in flora.toml."),
    ] = None,
    server: Server = None,
    model: Model = None,
    preset: Preset = None,
    task: Annotated[str | None, typer.Option(help="The instruction, where there is none.")] = None,
    name: Annotated[str | None, typer.Option(help="The dataset's name in the lake.")] = None,
    rubric: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A rubric. May be repeated.")
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(metavar="LABELS", help="Of segments,captions,outcome,dense,rubric."),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again where answers were bad.")
    ] = False,
    keep_stale: Annotated[
        bool, typer.Option("--keep-stale", help="Keep each dataset's earlier models and prompts.")
    ] = False,
    fps: Annotated[float | None, typer.Option(help="The frame rate of RLDS or HDF5 files.")] = None,
    max_cost: Annotated[float | None, typer.Option(help="Stop before spending more.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate calls, tokens and cost.")
    ] = False,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Label whatever in the sources is not labeled yet."""
    from flora_assets.cli.flags import choose_sources, settings_with_flags
    from flora_assets.cli.label import run_dry, run_label
    from flora_assets.pipeline.plan import LabelOptions

    spending = None if max_cost is None else {"max_cost": max_cost}
    settings = settings_with_flags(
        config, server, model, rubric, only, preset=preset, spending=spending
    )
    chosen = choose_sources(settings, sources, task=task, name=name, fps=fps)
    run, terms = (
        run_dry if dry_run else run_label,
        LabelOptions(retry_failed, relabel=not keep_stale),
    )
    raise typer.Exit(run(lake, chosen, settings, terms, as_json=output == "json"))


@app.command()
def sql(
    query: Annotated[
        str | None, typer.Argument(help="SQL, or a query's name. Leave it out to list both.")
    ] = None,
    variables: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=TEXT", help="For getvariable().")
    ] = None,
    output: Annotated[Rows, typer.Option("--format", case_sensitive=False)] = Rows.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Query the lake with DuckDB."""
    from flora_assets.cli.sql import run_sql

    run_sql(lake, query, output, variables or [])


@app.command()
def status(
    output: ReportFormat = Report.TABLE, lake: Lake = DEFAULT_LAKE, config: Config = None
) -> None:
    """Show what is labeled, what is left, and what failed."""
    from flora_assets.cli.status import show_status

    show_status(lake, config, as_json=output == "json")


@app.command()
def doctor(
    server: Server = None,
    model: Model = None,
    preset: Preset = None,
    output: ReportFormat = Report.TABLE,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Check that the model servers take Flora's requests as they are meant."""
    from flora_assets.cli.doctor import run_doctor
    from flora_assets.cli.flags import settings_with_flags

    settings = settings_with_flags(config, server, model, preset=preset)
    raise typer.Exit(run_doctor(settings, as_json=output == "json"))


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Serve the Dagster UI on this machine, with its daemon."""
    from flora_assets.cli.ui import serve_ui

    raise typer.Exit(serve_ui(lake, config, port))


@app.command()
def review(
    port: Annotated[int, typer.Option(min=1, max=65535)] = REVIEW_PORT,
    reviewer: Annotated[
        str | None, typer.Option(metavar="NAME", help="Signs corrections. By default, your login.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Only write the overview, as one file.")
    ] = None,
    lake: Lake = DEFAULT_LAKE,
    config: Config = None,
) -> None:
    """Serve a page on this machine to watch episodes and correct their labels."""
    from flora_assets.cli.review import serve_review, write_overview

    if html:
        write_overview(lake, html)
    else:
        serve_review(lake, port, reviewer)


app.add_typer(quality_commands.app)
app.add_typer(curation_commands.app)
app.add_typer(training_commands.app, name="train")


def main() -> None:
    gc.set_threshold(50_000)  # At the default, much of start-up goes to rescanning Dagster.
    try:
        app(prog_name="flora")
    except (FloraError, OSError) as error:
        from flora_assets.cli.terminal import say

        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
