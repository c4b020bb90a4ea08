"""`flora sql`."""

import csv
import json
import sys
from collections.abc import Iterator
from typing import Any

import duckdb

from flora_assets.cli.terminal import say, show, show_json, show_table
from flora_assets.errors import FloraError, UsageError
from flora_assets.lake.views import connect, named_queries, view_descriptions
from flora_assets.notices import model_notices

_TABLE_ROWS = 1000


def run_sql(lake: str, query: str | None, output: str, variables: list[str]) -> None:
    if query is None:
        _list_queries()
        return
    views = connect(lake)
    try:
        for name, is_set, value in (variable.partition("=") for variable in variables):
            if not (is_set and name.isidentifier()):
                raise UsageError("--set takes NAME=TEXT.")
            views.execute(f'SET VARIABLE "{name}" = ?', [value])
        models = views.sql("SELECT DISTINCT model FROM active_versions").fetchall()
        result = views.execute(named_queries().get(query, query))
        if result is not None and result.description:
            {"table": _print_table, "csv": _print_csv, "json": _print_json}[output](result)
    except duckdb.Error as error:
        raise FloraError(f"{error}\n`flora sql` alone lists the views and named queries.") from None
    for notice in model_notices(model for (model,) in models):
        say(notice, "yellow")


def _list_queries() -> None:
    show_table(["view", "a row is"], view_descriptions().items())
    show("")
    summaries = {name: sql.partition("\n")[0][3:] for name, sql in named_queries().items()}
    show_table(["named query", "shows"], summaries.items())


def _columns(result: duckdb.DuckDBPyConnection) -> list[str]:
    return [column[0] for column in result.description]


def _rows(result: duckdb.DuckDBPyConnection) -> Iterator[tuple[Any, ...]]:
    while rows := result.fetchmany(10_000):
        yield from rows


def _print_table(result: duckdb.DuckDBPyConnection) -> None:
    rows = result.fetchmany(_TABLE_ROWS + 1)
    show_table(_columns(result), rows[:_TABLE_ROWS])
    if len(rows) > _TABLE_ROWS:
        say(f"These are the first {_TABLE_ROWS:,} rows. --format csv or json prints them all.")


def _print_csv(result: duckdb.DuckDBPyConnection) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, _columns(result)))
    writer.writerows(map(_csv_cell, row) for row in _rows(result))


def _csv_cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    # A spreadsheet would run these as formulas.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _print_json(result: duckdb.DuckDBPyConnection) -> None:
    names = _columns(result)
    # A join may repeat a column's name, and an object may not.
    keys = [f"{n}_{names[:i].count(n)}" if n in names[:i] else n for i, n in enumerate(names)]
    holds_json = [str(column[1]) == "JSON" for column in result.description]
    show_json(
        [
            {
                key: json.loads(value) if is_json and value else value
                for key, is_json, value in zip(keys, holds_json, row, strict=True)
            }
            for row in _rows(result)
        ]
    )
