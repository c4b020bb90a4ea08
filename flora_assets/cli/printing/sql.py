"""Printing a query's rows as a table, CSV or JSON."""

import csv
import json
import sys
from itertools import islice

import duckdb

from flora_assets.api.sql import query_errors
from flora_assets.cli.output import show, show_json, show_table
from flora_assets.core.console import say

_TABLE_ROWS = 1000


def print_rows(result: duckdb.DuckDBPyRelation, output: str) -> None:
    """Print the rows as they are fetched."""
    with query_errors():
        {"table": _print_table, "csv": _print_csv, "json": _print_json}[output](result)


def print_views_and_queries(result: duckdb.DuckDBPyRelation) -> None:
    """Print the views, then the named queries."""
    rows = result.fetchall()
    show_table(["view", "a row is"], [row[1:] for row in rows if row[0] == "view"])
    show("")
    show_table(["named query", "shows"], [row[1:] for row in rows if row[0] == "query"])


def _columns(result: duckdb.DuckDBPyRelation) -> list[str]:
    return [column[0] for column in result.description]


def _print_table(result: duckdb.DuckDBPyRelation) -> None:
    rows = list(islice(result.iter_rows(), _TABLE_ROWS + 1))
    show_table(_columns(result), rows[:_TABLE_ROWS])
    if len(rows) > _TABLE_ROWS:
        say(f"These are the first {_TABLE_ROWS:,} rows. --format csv or json prints them all.")


def _print_csv(result: duckdb.DuckDBPyRelation) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_csv_cell, _columns(result)))
    writer.writerows(map(_csv_cell, row) for row in result.iter_rows())


def _csv_cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    # A spreadsheet would run these as formulas.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _print_json(result: duckdb.DuckDBPyRelation) -> None:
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
            for row in result.iter_rows()
        ]
    )
