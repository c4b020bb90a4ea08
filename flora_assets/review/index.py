"""A copy of what the list filters by, which follows the lake."""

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
_WORTH_A_WAIT_S = 2
_REST_A_BUILD = 10
"""A large lake's index is rebuilt in the background, for at most a tenth of the time."""


@dataclass
class Snapshot:
    versions: list[int]
    _tables: duckdb.DuckDBPyConnection
    _spill: TemporaryDirectory[str]
    build_s: float
    built_at: float = field(default_factory=time.monotonic)

    def rows(self, query: str, **values: Any) -> list[Row]:
        with self._tables.cursor() as cursor:
            return list(cursor.sql(query, params=values).pl().to_dicts())


class Index:
    def __init__(self, lake: Lake) -> None:
        self._lake, self._building = lake, threading.Lock()
        self._snapshot: Snapshot | None = None

    def current(self) -> Snapshot:
        last = self._snapshot
        if last is None or last.build_s < _WORTH_A_WAIT_S:
            return self._refresh()
        is_rested = time.monotonic() - last.built_at > _REST_A_BUILD * last.build_s
        if is_rested and not self._building.locked():
            threading.Thread(target=self._refresh, daemon=True).start()
        return last

    def _refresh(self) -> Snapshot:
        with self._building:
            deltas = map(self._lake.delta, (ARRIVALS, COMPLETIONS, CHECK_RESULTS))
            versions = [delta.version() if delta else -1 for delta in deltas]
            if self._snapshot is None or self._snapshot.versions != versions:
                started, spill = time.monotonic(), TemporaryDirectory(prefix="flora-")
                tables = connect(self._lake)
                tables.execute("SET memory_limit = '3GB'; SET temp_directory = ?", [spill.name])
                tables.execute(_SQL.read_text())
                self._snapshot = Snapshot(versions, tables, spill, time.monotonic() - started)
            return self._snapshot
