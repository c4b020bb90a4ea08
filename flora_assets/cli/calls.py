"""How commands call the Python API, and what they exit with."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import typer

from flora_assets.api.flora import Flora
from flora_assets.errors import SpendingCapError


def client(lake: str, config: Path | None) -> Flora:
    """Return the API, showing its progress on the terminal."""
    return Flora(lake, config, progress=True)


def finish(*, ok: bool) -> NoReturn:
    """Exit with 0, or with 3 if the command finished but some of its work failed."""
    raise typer.Exit(0 if ok else 3)


@contextmanager
def stop_at_spending_cap(
    lake: str, *, as_json: bool = False, trial: str | None = None
) -> Iterator[None]:
    """If labeling reaches a spending cap, print what it did so far and exit with 1."""
    try:
        yield
    except SpendingCapError as cap:
        if cap.result is None:
            raise
        from flora_assets.cli.printing.label import print_label_result

        print_label_result(cap.result, lake, as_json=as_json, stopped=str(cap), trial=trial)
        raise typer.Exit(1) from None
