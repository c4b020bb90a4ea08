"""Printing. Results go to stdout, and everything else to stderr."""

import json
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from flora_assets.core.console import plain, say

stdout = Console(highlight=False, markup=False, emoji=False)


def show(message: str, style: str = "") -> None:
    """Print a line of the result to stdout."""
    stdout.print(Text(plain(message), style), soft_wrap=True)


def show_notices(notices: Iterable[str]) -> None:
    """Print notices, such as a model's license, to stderr."""
    for notice in notices:
        say(notice, "yellow")


def show_json(value: object) -> None:
    """Print a value to stdout as JSON."""
    text = json.dumps(value, default=lambda v: float(v) if isinstance(v, Decimal) else str(v))
    # JSON has no NaN or Infinity.
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def show_table(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], *, always_wrap: bool = False
) -> None:
    """Print rows to stdout as a table. In a pipe or a file, a row is usually one line."""
    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(columns):
        is_number = any(isinstance(row[index], int | float | Decimal) for row in rows)
        table.add_column(
            Text(plain(name)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(plain(_cell(value))) for value in row))
    console = stdout if stdout.is_terminal or always_wrap else Console(width=100_000)
    console.print(table)


def _cell(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    if isinstance(value, float):
        return str(round(value, 4)) if abs(value) >= 0.01 else f"{value:.3g}"
    return "" if value is None else str(value)
