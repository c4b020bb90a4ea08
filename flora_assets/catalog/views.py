"""DuckDB views over a lake."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from flora_assets.catalog.label_views import (
    LABEL_ROWS_DESCRIPTION,
    current_steps_sql,
    label_views_sql,
    stored_view_sql,
    with_variant_columns,
)
from flora_assets.catalog.names import Names
from flora_assets.catalog.opening import open_lake
from flora_assets.catalog.tables import all_tables
from flora_assets.labels.registry import LABELS
from flora_assets.lake.import_tables import IMPORTED_LABELS
from flora_assets.lake.review_tables import REVIEWS
from flora_assets.lake.spool import all_calls
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import DATASETS, MODEL_CALLS

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SQL = Path(__file__).parent.parent / "sql"
_CREATE_VIEW = re.compile(r"CREATE TEMP VIEW \S+")


def connect(
    lake: Lake | str | Path,
    *,
    with_imports: bool = True,
    batches: Sequence[str] | None = None,
) -> "DuckDBPyConnection":
    """Open the lake's views as of now. `stored_<table>` has each table's whole history.

    Without imports, the labels' views show what the models said, even where an import comes first.
    With `batches`, the views show only those.
    """
    import duckdb  # Some commands import this module and run no query.

    lake = lake if isinstance(lake, Lake) else open_lake(lake)
    lake.require_not_forgetting()
    # No extension is fetched, so that SQL works offline.
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    scans = {t: all_calls(lake) if t is MODEL_CALLS else lake.scan(t) for t in all_tables()}
    names = Names.load(lake)
    for table, rows in scans.items():
        if batches is not None and "batch_id" in table.columns and table is not REVIEWS:
            rows = rows.filter(pl.col("batch_id").is_in(batches))
        if "dataset_id" in table.columns and "dataset" in table.columns:
            rows = names.joined(rows).select(*table.columns)
        connection.register(f"raw_{table.name}", rows)
    has_imports = not lake.collect(scans[IMPORTED_LABELS].select("label").head(1)).is_empty()
    settings = lake.collect(latest(scans[DATASETS].filter(ref=lake.ref), "dataset_id"))["settings"]
    statements = (
        f"CREATE TEMP MACRO current_ref() AS '{lake.ref}'",
        current_steps_sql(),
        label_views_sql(with_imports=with_imports, has_imports=has_imports),
        with_variant_columns("".join(_view_files()), settings),
        *map(stored_view_sql, scans),
    )
    # Planning a view when it is first used, instead of now, saves most of a small query's time.
    connection.execute(_CREATE_VIEW.sub(r"\g<0> WITH (defer_binding)", ";".join(statements)))
    return connection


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
