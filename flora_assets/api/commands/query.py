"""The commands that only read the lake."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from flora_assets.api.commands.base import Commands

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

    from flora_assets.api.status import Status


class QueryCommands(Commands):
    """`sql`, `connect`, `status` and `review`."""

    def sql(
        self,
        query: str | None = None,
        *,
        set: Mapping[str, object] | None = None,
        trial: str | None = None,
        lazy: bool = False,
    ) -> DuckDBPyRelation:
        """Query the lake with DuckDB.

        Call `.pl()`, `.df()` or `.fetchall()` on the result.

        Args:
            query: SQL, or a query's name. Leave it out to list the views and the named queries.
            set (NAME=TEXT): Values that the query reads with `getvariable('name')`.
            trial (NAME): Use this trial's labels, not the current ones.
            lazy: Run the query only as its rows are read, so that they need not fit in memory.
                Errors that occur then are DuckDB's own.
        """
        from flora_assets.api.sql import list_views_and_queries, run_query

        with self._working() as progress:
            if query is None:
                return list_views_and_queries()
            return run_query(self._open().open_trial(trial), query, set or {}, progress, lazy=lazy)

    def connect(self) -> DuckDBPyConnection:
        """Return a DuckDB connection with the lake's views, as of now, for many queries."""
        from flora_assets.catalog.views import connect

        return connect(self.lake)

    def status(self) -> Status:
        """Show what is labeled, left, stale and failed, and what it cost."""
        from flora_assets.api.status import status

        with self._working():
            settings = self._settings()
            return status(self._open(), settings)

    def review(self, *, html: str | Path) -> Path:
        """Write the review page's overview as one HTML file, and return its path."""
        from flora_assets.review.pages import Pages

        with self._working():
            Path(html).write_text(Pages(self._open()).overview(standalone=True), "utf-8")
            return Path(html)
