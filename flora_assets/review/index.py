"""A DuckDB index of what the episode list filters by, rebuilt when the lake changes."""

import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb

from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS
from flora_assets.lake.views import connect

_SQL = Path(__file__).parent.parent / "sql" / "review" / "index.sql"
_MAX_BLOCKING_BUILD_S = 2
_IDLE_TO_BUILD_RATIO = 10
"""A large lake's index is rebuilt in the background, for at most a tenth of the time."""


@dataclass
class IndexSnapshot:
    """The index as built from one set of table versions."""

    versions: list[int]
    _tables: duckdb.DuckDBPyConnection
    _spill: TemporaryDirectory[str]
    build_s: float
    built_at: float = field(default_factory=time.monotonic)

    def rows(self, query: str, **values: Any) -> list[Row]:
        """Run a query on the index, and return its rows."""
        with self._tables.cursor() as cursor:
            return list(cursor.sql(query, params=values).pl().to_dicts())


class EpisodeIndex:
    """Keeps a snapshot of the index up to date with the lake."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._building = lake, threading.Lock()
        self._snapshot: IndexSnapshot | None = None

    def current(self) -> IndexSnapshot:
        """Return the latest snapshot. If rebuilding is slow, return the previous one meanwhile."""
        last = self._snapshot
        if last is None or last.build_s < _MAX_BLOCKING_BUILD_S:
            return self._refresh()
        is_due = time.monotonic() - last.built_at > _IDLE_TO_BUILD_RATIO * last.build_s
        if is_due and not self._building.locked():
            threading.Thread(target=self._refresh, daemon=True).start()
        return last

    def _refresh(self) -> IndexSnapshot:
        with self._building:
            deltas = map(self._lake.delta, (ARRIVALS, COMPLETIONS, CHECK_RESULTS))
            versions = [delta.version() if delta else -1 for delta in deltas]
            if self._snapshot is None or self._snapshot.versions != versions:
                started, spill = time.monotonic(), TemporaryDirectory(prefix="flora-")
                tables = connect(self._lake)
                tables.execute("SET memory_limit = '3GB'; SET temp_directory = ?", [spill.name])
                tables.execute(_SQL.read_text())
                self._snapshot = IndexSnapshot(versions, tables, spill, time.monotonic() - started)
            return self._snapshot
