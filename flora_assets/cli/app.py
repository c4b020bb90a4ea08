"""The `flora` command's entry point, and the two servers, which are not methods of `Flora`."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from flora_assets.api.flora import Flora
from flora_assets.cli.calls import DEFAULT_LAKE, ConfigOption, LakeOption
from flora_assets.cli.commands import app
from flora_assets.cli.output import show
from flora_assets.core.console import say
from flora_assets.core.notices import PROXY_HEADER, REVIEW_PORT
from flora_assets.errors import FloraError, UsageError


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
        show(f"Wrote {Flora(lake, config).review(html=html, port=port)}.")
    else:
        from flora_assets.cli.review import serve_review
        from flora_assets.review.access import Access

        serve_review(lake, port, reviewer, host, Access.of(tokens, proxy or (), proxy_header))


def main() -> None:
    """Run the command, and turn Flora's errors into a message and an exit status."""
    gc.set_threshold(50_000)  # At the default, much of start-up goes to rescanning Dagster.
    atexit.register(gc.freeze)  # Otherwise Python scans every object once more as it exits.
    # Flora's matrices are small, and each of NumPy's idle threads would spin for 0.1 s.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        app(prog_name="flora")
    except (FloraError, OSError) as error:
        say(f"Error: {error}", "red")
        sys.exit(2 if isinstance(error, UsageError) else 1)
