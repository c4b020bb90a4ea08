"""The `flora` command: its arguments, and its exit status."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from flora_assets.cli import (
    curation_commands,
    import_commands,
    lake_commands,
    quality_commands,
    training_commands,
)
from flora_assets.cli.arguments import (
    DEFAULT_LAKE,
    ConfigOption,
    EpisodesOption,
    FormatOption,
    FpsOption,
    LakeOption,
    LimitOption,
    ModelOption,
    NameOption,
    PresetOption,
    ReportFormat,
    RowFormat,
    ServerOption,
    SourcesArgument,
    TaskOption,
    TrialOption,
)
from flora_assets.cli.calls import client, finish, stop_at_spending_cap
from flora_assets.core.notices import PROXY_HEADER, REVIEW_PORT
from flora_assets.errors import FloraError, ServerError, UsageError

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
    episodes: Annotated[int, typer.Option(min=1, max=1000, help="How many to draw.")] = 12,
    seed: Annotated[int, typer.Option(min=0, help="Another seed draws other episodes.")] = 0,
    draw_only: Annotated[bool, typer.Option("--draw-only", help="Label nothing.")] = False,
    server: ServerOption = None,
    model: ModelOption = None,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Draw a small pick-and-place dataset with faults. Scan it, mix it, and try a model on it."""
    from flora_assets.cli.printing.demo import print_demo

    with stop_at_spending_cap(lake):
        result = client(lake, config).demo(
            folder=folder,
            episodes=episodes,
            seed=seed,
            draw_only=draw_only,
            server=server,
            model=model,
        )
    print_demo(result, lake)
    finish(ok=result.labeling is None or result.labeling.ok)


@app.command()
def scan(
    sources: SourcesArgument = None,
    task: TaskOption = None,
    name: NameOption = None,
    fps: FpsOption = None,
    limit: LimitOption = None,
    episodes: EpisodesOption = None,
    top: Annotated[int, typer.Option(help="How many of the worst episodes to list.")] = 10,
    pictures: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write a picture of each dataset, as a model gets it."),
    ] = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Find grips, idle time, faulty cameras and copies. It calls no model."""
    from flora_assets.cli.printing.scan import print_scan

    result = client(lake, config).scan(
        sources or [],
        task=task,
        name=name,
        fps=fps,
        limit=limit,
        episodes=episodes,
        top=top,
        pictures=pictures,
    )
    print_scan(result, as_json=output == "json")
    finish(ok=result.ok)


@app.command()
def label(
    sources: SourcesArgument = None,
    server: ServerOption = None,
    model: ModelOption = None,
    preset: PresetOption = None,
    task: TaskOption = None,
    name: NameOption = None,
    rubric: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="A rubric. May be repeated.")
    ] = None,
    only: Annotated[
        str | None,
        typer.Option(
            metavar="LABELS",
            help="Some of segments,captions,outcome,dense,rubric,answers, or a plugin's labels.",
        ),
    ] = None,
    retry_failed: Annotated[
        bool, typer.Option("--retry-failed", help="Ask again where answers were bad.")
    ] = False,
    label_imported: Annotated[
        bool, typer.Option("--label-imported", help="Also ask about labels that were imported.")
    ] = False,
    keep_stale: Annotated[
        bool, typer.Option("--keep-stale", help="Keep each dataset's earlier models and prompts.")
    ] = False,
    fps: FpsOption = None,
    max_cost: Annotated[float | None, typer.Option(help="Stop before spending more.")] = None,
    limit: LimitOption = None,
    episodes: EpisodesOption = None,
    trial: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep the labels apart, for `flora diff`.")
    ] = None,
    postprocess: Annotated[
        bool, typer.Option(help="Also build clips, run the checks and refresh the manifests.")
    ] = True,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only estimate calls, tokens and cost.")
    ] = False,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Label whatever in the sources is not labeled yet."""
    from flora_assets.cli.printing.label import print_estimate, print_label_result

    flora, as_json = client(lake, config), output == "json"
    keywords: dict[str, Any] = {
        "server": server,
        "model": model,
        "preset": preset,
        "task": task,
        "name": name,
        "rubric": rubric,
        "only": only,
        "retry_failed": retry_failed,
        "keep_stale": keep_stale,
        "label_imported": label_imported,
        "fps": fps,
        "max_cost": max_cost,
        "limit": limit,
        "episodes": episodes,
        "trial": trial,
    }
    if dry_run:
        estimate = flora.label(sources or [], dry_run=True, **keywords)
        print_estimate(estimate, as_json=as_json)
        finish(ok=not estimate.source_errors)
    with stop_at_spending_cap(lake, as_json=as_json, trial=trial):
        result = flora.label(sources or [], postprocess=postprocess, dry_run=False, **keywords)
    print_label_result(result, lake, as_json=as_json, trial=trial)
    finish(ok=result.ok)


@app.command()
def sql(
    query: Annotated[
        str | None, typer.Argument(help="SQL, or a query's name. Leave it out to list both.")
    ] = None,
    variables: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=TEXT", help="For getvariable().")
    ] = None,
    trial: TrialOption = None,
    output: Annotated[RowFormat, typer.Option("--format", case_sensitive=False)] = RowFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Query the lake with DuckDB."""
    from flora_assets.cli.printing.sql import print_rows, print_views_and_queries

    pairs = [variable.partition("=") for variable in variables or []]
    if not all(equals for _, equals, _ in pairs):
        raise UsageError("--set takes NAME=TEXT.")
    result = client(lake, config).sql(
        query, set={name: text for name, _, text in pairs}, trial=trial, lazy=True
    )
    if query is None:
        print_views_and_queries(result)
    else:
        print_rows(result, output)


@app.command()
def status(
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Show what is labeled, what is left, and what failed."""
    from flora_assets.cli.printing.status import print_status

    print_status(client(lake, config).status(), as_json=output == "json")


@app.command()
def doctor(
    server: ServerOption = None,
    model: ModelOption = None,
    preset: PresetOption = None,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Find out what the model servers take, and check that they get every frame."""
    from flora_assets.cli.printing.doctor import print_doctor_report

    try:
        report = client(lake, config).doctor(server=server, model=model, preset=preset)
    except ServerError as error:
        if error.result is None:
            raise
        print_doctor_report(error.result, as_json=output == "json")
        raise typer.Exit(1) from None
    print_doctor_report(report, as_json=output == "json")


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=1, max=65535)] = 3000,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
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
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any other needs --tokens or --proxy.")
    ] = "127.0.0.1",
    tokens: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A token for each reviewer to sign in with.")
    ] = None,
    proxy: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="Trust this proxy or network to name the reviewer."),
    ] = None,
    proxy_header: Annotated[
        str, typer.Option(metavar="NAME", help="The header in which it does that.")
    ] = PROXY_HEADER,
) -> None:
    """Serve a page to watch episodes and correct their labels."""
    if html:
        from flora_assets.cli.output import show

        show(f"Wrote {client(lake, config).review(html=html)}.")
    else:
        from flora_assets.cli.review import serve_review
        from flora_assets.review.access import Access

        serve_review(lake, port, reviewer, host, Access.of(tokens, proxy or (), proxy_header))


app.add_typer(quality_commands.app)
app.add_typer(curation_commands.app)
app.add_typer(import_commands.app, name="import")
app.add_typer(lake_commands.app, name="lake")
app.add_typer(training_commands.app, name="train")


def main() -> None:
    """Run the command, and turn Flora's errors into a message and an exit status."""
    gc.set_threshold(50_000)  # At the default, much of start-up goes to rescanning Dagster.
    atexit.register(gc.freeze)  # Otherwise Python scans every object once more as it exits.
    # Flora's matrices are small, and each of NumPy's idle threads would spin for 0.1 s.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="flora")
    except (FloraError, OSError) as error:
        from flora_assets.core.console import say

        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
