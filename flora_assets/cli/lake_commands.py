"""`flora lake`: the commands about the lake itself."""

from dataclasses import asdict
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

app = typer.Typer(
    help="Choose versions of the labels, and rename, forget or tidy.", no_args_is_help=True
)


@app.command()
def versions(
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """List every version of the labels, and what produced it."""
    from flora_assets.cli.printing.versions import print_versions

    print_versions(client(lake, config).lake_versions(), as_json=output == "json")


@app.command()
def use(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="TRIAL_OR_VERSION...",
            help="One trial, versions, or the before:ID that undoes a change.",
        ),
    ],
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Promote a trial's labels, or go back to earlier ones. No model is called."""
    from flora_assets.cli.printing.versions import print_use_result

    print_use_result(client(lake, config).lake_use(targets), as_json=output == "json")


@app.command()
def forget(
    target: Annotated[str, typer.Argument(metavar="DATASET_OR_EPISODE")],
    yes: Annotated[bool, typer.Option("--yes", help="Do it. It cannot be undone.")] = False,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Remove a dataset or an episode for good. Without --yes, say what would go."""
    from flora_assets.cli.output import show, show_json
    from flora_assets.cli.printing.ownership import print_forgetting

    result = client(lake, config).lake_forget(target, yes=yes)
    if output == "json":
        show_json(asdict(result))
        return
    print_forgetting(result)
    show(f"Forgot {result.target}." if yes else "Nothing was removed yet. To go ahead, add --yes.")


@app.command()
def rename(
    old: str, new: str, lake: LakeOption = DEFAULT_LAKE, config: ConfigOption = None
) -> None:
    """Rename a dataset. No model is called."""
    from flora_assets.cli.output import show

    path = client(lake, config).lake_rename(old, new).new_path
    show(f"{old} is now {new}, and is read from {path}.")


@app.command()
def tidy(
    keep_hours: Annotated[
        int, typer.Option(help="How long a replaced file stays, for queries still reading it.")
    ] = 1,
    drop_superseded: Annotated[
        bool, typer.Option("--drop-superseded", help="Delete labels that later ones replaced.")
    ] = False,
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Merge small files, and delete those that nothing needs."""
    from flora_assets.cli.output import show_json
    from flora_assets.cli.printing.ownership import print_tidy

    result = client(lake, config).lake_tidy(keep_hours=keep_hours, drop_superseded=drop_superseded)
    if output == "json":
        show_json(asdict(result))
    else:
        print_tidy(result, keep_hours)
