"""`flora lake`: the commands about the lake itself."""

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

app = typer.Typer(help="List the versions of the labels, and choose one.", no_args_is_help=True)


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
        list[str], typer.Argument(metavar="TRIAL_OR_VERSION...", help="One trial, or versions.")
    ],
    output: FormatOption = ReportFormat.TABLE,
    lake: LakeOption = DEFAULT_LAKE,
    config: ConfigOption = None,
) -> None:
    """Promote a trial's labels, or go back to earlier ones. No model is called."""
    from flora_assets.cli.printing.versions import print_use_result

    print_use_result(client(lake, config).lake_use(targets), as_json=output == "json")
