"""DuckDB views over a lake."""

import re
from collections.abc import Sequence
from pathlib import Path

import duckdb
import polars as pl

from flora_assets.lake.catalog import all_tables
from flora_assets.lake.import_tables import IMPORTED_LABELS
from flora_assets.lake.label_views import (
    LABEL_ROWS_DESCRIPTION,
    label_views_sql,
    outdated_labels_sql,
    with_variant_columns,
)
from flora_assets.lake.spool import all_calls
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.tables import DATASETS, MODEL_CALLS
from flora_assets.registry import LABELS

_SQL = Path(__file__).parent.parent / "sql"
_CREATE_VIEW = re.compile(r"CREATE TEMP VIEW \S+")


def connect(
    lake: Lake | str | Path, *, with_imports: bool = True, batches: Sequence[str] | None = None
) -> duckdb.DuckDBPyConnection:
    """Open the lake's views as of now. `stored_<table>` has each table's whole history.

    Without imports, the labels' views show what the models said, even where an import comes first.
    With `batches`, the tables that are partitioned by batch show only those.
    """
    lake = lake if isinstance(lake, Lake) else Lake.open(lake)
    lake.require_no_edit()
    # No extension is fetched, so that SQL works offline.
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "python_enable_replacements": False}
    )
    connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    for table in all_tables():
        rows = all_calls(lake) if table is MODEL_CALLS else lake.scan(table)
        if batches is not None and table.partition == "batch_id":
            rows = rows.filter(pl.col("batch_id").is_in(batches))
        connection.register(f"stored_{table.name}", rows)
    episodes, *later = _view_files()
    has_imports = not lake.collect(lake.scan(IMPORTED_LABELS).select("label").head(1)).is_empty()
    labels = label_views_sql(with_imports=with_imports, has_imports=has_imports)
    settings = lake.collect(latest(lake.scan(DATASETS), "dataset"))["settings"]
    parts = outdated_labels_sql(), episodes, labels, with_variant_columns("".join(later), settings)
    # Planning a view when it is first used, instead of now, saves most of a small query's time.
    connection.execute(_CREATE_VIEW.sub(r"\g<0> WITH (defer_binding)", ";".join(parts)))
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
