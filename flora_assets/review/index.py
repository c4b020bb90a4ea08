"""A DuckDB index of what the episode list filters by, kept up to date batch by batch."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import polars as pl

from flora_assets.catalog.completions import completions
from flora_assets.catalog.names import Names
from flora_assets.catalog.views import connect
from flora_assets.lake.curation_tables import NEAR_DUPLICATES
from flora_assets.lake.quality_tables import CHECK_RESULTS
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, DATASETS, EMBEDDINGS, EPISODES

_SQL = Path(__file__).parent.parent / "sql" / "review" / "index.sql"
_SCAN_VIEWS = _SQL.parent.parent / "views" / "45_scan.sql"
_TABLES = ("listing", "actions", "rationales", "labeled", "candidates", "motion")
_MEMORY = "400MB"
EPISODES_AT_ONCE = 10_000
"""A lake with more is indexed in the background, this many at a time."""


@dataclass
class IndexSnapshot:
    """The index, and how far behind the lake it is."""

    _database: duckdb.DuckDBPyConnection
    waiting_episodes: int = 0
    """Those whose batches are new or have changed."""
    is_behind: bool = False
    _cache: dict[str, list[Row]] = field(default_factory=dict)

    def rows(self, query: str, **values: Any) -> list[Row]:
        """Run a query on the index, and return its rows."""
        with self._database.cursor() as cursor:
            return list(cursor.sql(query, params=values).pl().to_dicts())

    def cached_rows(self, query: str) -> list[Row]:
        """Like `rows`, but run once for each state of the index."""
        if query not in self._cache:
            self._cache[query] = self.rows(query)
        return self._cache[query]


class EpisodeIndex:
    """Keeps the index up to date with the lake."""

    def __init__(self, lake: Lake) -> None:
        self._lake, self._folder = lake, TemporaryDirectory(prefix="flora-")
        self._database = duckdb.connect(
            Path(self._folder.name, "index.duckdb"), config={"memory_limit": _MEMORY}
        )
        self._database.execute("CREATE TABLE reasons (episode_id TEXT, reasons TEXT[])")
        self._snapshot, self._lock = IndexSnapshot(self._database), threading.Lock()
        self._background = threading.Thread()
        self._is_large = False
        self._versions: list[int] = []
        self._stamps: dict[str, object] = {}
        self._scan_stamp: object = None

    def current(self, *, wait: bool = False) -> IndexSnapshot:
        """Return the index. Unless told to wait, a large lake's catches up in the background."""
        with self._lock:
            if not self._background.is_alive() and (versions := self._latest()) != self._versions:
                steps = self._catch_up(versions)
                if not self._is_large:
                    next(steps)
                if self._is_large:
                    self._snapshot.is_behind = True
                    self._background = threading.Thread(target=list, args=[steps], daemon=True)
                    self._background.start()
                else:
                    list(steps)
        if wait and self._background.is_alive():
            self._background.join()
        return self._snapshot

    def _latest(self) -> list[int]:
        tables = ARRIVALS, COMPLETIONS, CHECK_RESULTS, NEAR_DUPLICATES, DATASETS, EMBEDDINGS
        return [delta.version() if delta else -1 for delta in map(self._lake.delta, tables)]

    def _catch_up(self, versions: list[int]) -> Iterator[None]:
        """Index the batches that have changed, and pause after each group."""
        batches = self._batches()
        stamps = {row[0]: row for row in batches.rows()}
        self._is_large = batches["episodes"].sum() > EPISODES_AT_ONCE
        is_changed = [self._stamps.get(id_) != stamp for id_, stamp in stamps.items()]
        changed = batches.filter(pl.Series(is_changed, dtype=pl.Boolean))
        group = (pl.col("episodes").cum_sum() - pl.col("episodes")) // EPISODES_AT_ONCE
        waiting, gone = int(changed["episodes"].sum()), list(self._stamps.keys() - stamps.keys())
        for some in changed.with_columns(group=group).partition_by("group") or [changed]:
            self._replace([*some["batch_id"], *gone])
            waiting -= int(some["episodes"].sum())
            self._snapshot = IndexSnapshot(self._database, waiting, is_behind=True)
            yield
        scanned = completions(self._lake).filter(step="motion").select(pl.len())
        stamp = self._lake.collect(scanned).item(), versions[0], *versions[3:]
        if stamp[0] and stamp != self._scan_stamp:
            self._replace_reasons()
        self._stamps, self._scan_stamp, self._versions = dict(stamps), stamp, versions
        self._snapshot = IndexSnapshot(self._database)

    def _batches(self) -> pl.DataFrame:
        """Return a row for each batch, which changes whenever its part of the index does."""
        own = self._lake.scan(ARRIVALS).filter(ref=self._lake.ref)
        counted = own.group_by("batch_id", "dataset_id").agg(episodes=pl.len())
        arrivals = Names.load(self._lake).joined(counted)
        steps = completions(self._lake).group_by("batch_id").agg(pl.len(), pl.max("sequence"))
        checks = self._lake.scan(CHECK_RESULTS).group_by("batch_id").agg(pl.max("checked_at"))
        joined = arrivals.join(steps, "batch_id", "left").join(checks, "batch_id", "left")
        return self._lake.collect(joined.sort("dataset", "batch_id"))

    def _replace(self, batches: list[str]) -> None:
        with connect(self._lake, batches=batches) as views, self._database.cursor() as index:
            views.execute(_SQL.read_text())
            index.begin()
            for name in _TABLES:
                index.register(f"new_{name}", views.sql(f"FROM index_{name}").to_arrow_table())
                index.execute(f"CREATE TABLE IF NOT EXISTS {name} AS FROM new_{name} LIMIT 0")
                in_batches = "batch_id IN (SELECT unnest(?::TEXT[]))"
                index.execute(f"DELETE FROM {name} WHERE {in_batches}", [batches])
                index.execute(f"INSERT INTO {name} FROM new_{name}")
            index.commit()

    def _replace_reasons(self) -> None:
        """What the scan found unusual depends on the other batches too.

        Its views run on the index, because reading the whole lake would pass the memory limit.
        """
        with self._database.cursor() as index:
            for name, rows in self._copies().items():
                index.register(name, rows)
            index.register("raw_embeddings", self._lake.scan(EMBEDDINGS).drop("vectors"))
            index.execute(
                "CREATE TEMP VIEW episodes AS SELECT *, NULL::JSON AS metadata FROM listing"
            )
            index.execute(_SCAN_VIEWS.read_text())
            index.execute(
                "CREATE OR REPLACE TABLE reasons AS "
                "SELECT episode_id, reasons FROM scans WHERE len(reasons) > 0"
            )

    def _copies(self) -> dict[str, pl.DataFrame]:
        """Return, by name, the rows that the view `near_duplicates` needs."""
        lake, pairs = self._lake, self._lake.read(NEAR_DUPLICATES)
        is_paired = pl.col("revision").is_in([*pairs["revision"], *pairs["other_revision"]])
        videos = lake.scan(EPISODES).filter(is_paired).select("recording_id", "revision")
        arrivals = lake.scan(ARRIVALS).filter(ref=lake.ref).join(videos, "recording_id")
        first = arrivals.group_by("revision").agg(arrived_at=pl.min("written_at"))
        return {"raw_near_duplicates": pairs, "first_arrivals": lake.collect(first)}
