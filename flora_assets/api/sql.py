"""Running SQL on a lake's views."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import duckdb
import polars as pl

from flora_assets.catalog.views import connect, named_queries, query_descriptions, view_descriptions
from flora_assets.core.notices import model_notices
from flora_assets.core.progress import Progress
from flora_assets.curation.metadata_numbers import with_metadata_numbers
from flora_assets.errors import FloraError, UsageError
from flora_assets.lake.store import Lake


def run_query(
    lake: Lake, query: str, variables: Mapping[str, object], progress: Progress, *, lazy: bool
) -> duckdb.DuckDBPyRelation:
    """Run SQL or a named query. A statement that returns nothing gives an empty relation."""
    views = connect(lake)
    with query_errors():
        for name, value in variables.items():
            if not name.isidentifier():
                raise UsageError(f"--set takes NAME=TEXT, and {name!r} is not a name.")
            views.execute(f'SET VARIABLE "{name}" = ?', [value])
        models = views.sql("SELECT DISTINCT model FROM active_versions").fetchall()
        text = with_metadata_numbers(views, named_queries().get(query, query))
        relation: duckdb.DuckDBPyRelation | None = views.sql(text)
        if relation is None:
            relation = views.sql("SELECT true AS done LIMIT 0")
        if not lazy:
            relation = relation.materialize()
    for notice in model_notices(model for (model,) in models):
        progress.warn(notice)
    return relation


def list_views_and_queries() -> duckdb.DuckDBPyRelation:
    """Return the kind, name and description of each view and named query."""
    described = {"view": view_descriptions(), "query": query_descriptions()}
    rows = [(kind, *item) for kind, items in described.items() for item in items.items()]
    frame = pl.DataFrame(rows, ["kind", "name", "description"], orient="row")
    return duckdb.connect().from_arrow(frame.to_arrow())


@contextmanager
def query_errors() -> Iterator[None]:
    """Turn DuckDB's errors into `FloraError`."""
    try:
        yield
    except duckdb.Error as error:
        raise FloraError(f"{error}\n`flora sql` alone lists the views and named queries.") from None
