"""DuckDB over a lake."""

import re
from pathlib import Path

import duckdb

from flora_assets.lake.catalog import TABLES
from flora_assets.lake.store import Lake

_SQL = Path(__file__).parent.parent / "sql"


def connect(lake: Lake | str | Path) -> duckdb.DuckDBPyConnection:
    """The lake's views as of now, and each table's whole history as `stored_<table>`."""
    lake = lake if isinstance(lake, Lake) else Lake.open(lake)
    # No extension is fetched, so that SQL works offline.
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for table in TABLES:
        connection.register(f"stored_{table.name}", lake.scan(table))
    for path in sorted((_SQL / "views").glob("*.sql")):
        connection.execute(path.read_text())
    return connection


def view_descriptions() -> dict[str, str]:
    """Each view, with the comment above it."""
    text = "\n".join(path.read_text() for path in sorted((_SQL / "views").glob("*.sql")))
    views = re.findall(r"((?:^-- .*\n)+)CREATE TEMP VIEW (\w+)", text, re.MULTILINE)
    return {name: " ".join(comment.replace("-- ", "").split()) for comment, name in views}


def named_queries() -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted((_SQL / "queries").glob("*.sql"))}
