"""DuckDB views over a lake."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from flora_assets.catalog.label_views import (
    LABEL_ROWS_DESCRIPTION,
    label_views_sql,
    outdated_labels_sql,
    with_variant_columns,
)
from flora_assets.catalog.tables import all_tables
from flora_assets.labels.registry import LABELS
from flora_assets.lake.import_tables import IMPORTED_LABELS
from flora_assets.lake.spool import all_calls
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import DATASETS, MODEL_CALLS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SQL = Path(__file__).parent.parent / "sql"
_COMMENT_LINE = re.compile(r"^ *-- .*", re.MULTILINE)
_DEFINITION = re.compile(r'(CREATE TEMP (?:VIEW|MACRO) "?(\w+).*?)(?=CREATE TEMP |\Z)', re.DOTALL)
_CREATE_VIEW = re.compile(r"CREATE TEMP VIEW \S+")


def connect(
    lake: Lake | str | Path,
    *,
    with_imports: bool = True,
    batches: Sequence[str] | None = None,
    only_for: Sequence[str] | None = None,
) -> "DuckDBPyConnection":
    """Open the lake's views as of now. `stored_<table>` has each table's whole history.

    Without imports, the labels' views show what the models said, even where an import comes first.
    With `batches`, the tables that are partitioned by batch show only those. With `only_for`,
    just what those queries read is opened, which is quicker.
    """
    import duckdb  # Some commands import this module and run no query.

    lake = lake if isinstance(lake, Lake) else Lake.open(lake)
    lake.require_no_edit()
    # No extension is fetched, so that SQL works offline.
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    statements = view_definitions(lake, with_imports=with_imports)
    tables = {f"stored_{table.name}": table for table in all_tables()}
    names = {*statements, *tables} if only_for is None else _names_read_by(only_for, statements)
    for name, table in tables.items():
        if name in names:
            rows = all_calls(lake) if table is MODEL_CALLS else lake.scan(table)
            if batches is not None and table.partition == "batch_id":
                rows = rows.filter(pl.col("batch_id").is_in(batches))
            connection.register(name, rows)
    sql = "".join(statement for name, statement in statements.items() if name in names)
    # Planning a view when it is first used, instead of now, saves most of a small query's time.
    connection.execute(_CREATE_VIEW.sub(r"\g<0> WITH (defer_binding)", sql))
    return connection


def view_definitions(lake: Lake, *, with_imports: bool = True) -> dict[str, str]:
    """Return the statement that creates each view and macro, by name."""
    episodes, *later = _view_files()
    has_imports = not lake.collect(lake.scan(IMPORTED_LABELS).select("label").head(1)).is_empty()
    labels = label_views_sql(with_imports=with_imports, has_imports=has_imports)
    settings = lake.collect(latest(lake.scan(DATASETS), "dataset"))["settings"]
    parts = outdated_labels_sql(), episodes, labels, with_variant_columns("".join(later), settings)
    sql = _COMMENT_LINE.sub("", ";".join(parts))
    return {name: statement for statement, name in _DEFINITION.findall(sql)}


def _names_read_by(queries: Sequence[str], statements: Mapping[str, str]) -> set[str]:
    """Return the words in the queries, and in each view that they read at any depth."""
    names, unread = set[str](), list(queries)
    while unread:
        found = set(re.findall(r"\w+", unread.pop())) - names
        names |= found
        unread += [statements[name] for name in found if name in statements]
    return names


def view_descriptions() -> dict[str, str]:
    """Return each view's description, by name."""
    episodes, *later = map(_described_views, _view_files())
    labels = {label.table.name: label.table.description for label in LABELS.values()}
    described = episodes | labels | {"label_rows": LABEL_ROWS_DESCRIPTION}
    return described | {name: text for views in later for name, text in views.items()}


def named_queries() -> dict[str, str]:
    """Return the SQL of each query that `flora sql NAME` runs."""
    return {path.stem: path.read_text() for path in sorted((_SQL / "queries").glob("*.sql"))}


def query_descriptions() -> dict[str, str]:
    """Return what each named query shows, from the comment on its first line."""
    return {name: sql.partition("\n")[0][3:] for name, sql in named_queries().items()}


def _view_files() -> list[str]:
    return [path.read_text() for path in sorted((_SQL / "views").glob("*.sql"))]


def _described_views(sql: str) -> dict[str, str]:
    views = re.findall(r"((?:^-- .*\n)+)CREATE TEMP VIEW (\w+)", sql, re.MULTILINE)
    return {name: " ".join(comment.replace("-- ", "").split()) for comment, name in views}
