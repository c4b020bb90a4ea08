"""The commands that look into the lake."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flora_assets.api.arguments import require_range
from flora_assets.api.commands.base import Commands
from flora_assets.core.notices import REVIEW_PORT

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection, DuckDBPyRelation

    from flora_assets.api.status import Status


class QueryCommands(Commands):
    """`sql`, `connect`, `status`, `similar` and `review`."""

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

    def similar(
        self, episode: str, *, start: float | None = None, end: float | None = None, top: int = 10
    ) -> list[dict[str, Any]]:
        """List the episodes that look most like one, or the clips most like a stretch of it.

        Each has its `episode_id`, `task`, `revision` and `distance`. A clip also has `start_s` and
        `end_s`. If the episode has no embedding yet, its dataset is embedded first.

        Args:
            episode: Its id, DATASET/KEY.
            start (S): Where the stretch starts, in seconds.
            end (S): Where it ends.
            top: How many to list.
        """
        from flora_assets.api.similar import similar

        with self._working() as progress:
            require_range("--top", top, 1, 10_000)
            return similar(self._open(), episode, (start, end), top, self._settings, progress)

    def review(self, *, html: str | Path, port: int = REVIEW_PORT) -> Path:
        """Write the overview as one HTML file, which links to the review page on `port`."""
        from flora_assets.review.pages import Pages

        with self._working():
            page = Pages(self._open()).overview(page_url=f"http://127.0.0.1:{port}")
            Path(html).write_text(page, "utf-8")
            return Path(html)
