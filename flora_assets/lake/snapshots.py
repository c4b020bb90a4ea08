"""Reading a Delta table at one version, and reusing that until the next commit.

A batch reads the same small tables hundreds of times, and opening their files is most of the cost.
"""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable

from flora_assets.lake.table import Table

_MAX_SNAPSHOTS = 100
_SMALL_TABLE_FILES, _SMALL_TABLE_BYTES = 150, 2**20


class Snapshot:
    """A table as of one commit. `delta` must not change while `rows` depends on it."""

    def __init__(self, table: Table, delta: DeltaTable) -> None:
        self._table, self.delta, self.version = table, delta, delta.version()

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """A lazy scan. A declared column that the table lacks is null."""
        return self._scan()

    def _scan(self) -> pl.LazyFrame:
        if self.version == 0 and not self.delta.file_uris():
            return self._table.no_rows
        stored = stored_columns(self.delta)
        return pl.scan_delta(self.delta).select(
            pl.col(name) if name in stored else pl.lit(None, dtype).alias(name)
            for name, dtype in self._table.schema.items()
        )


class LocalSnapshot(Snapshot):
    """A snapshot of a table on disk, where it is cheap to tell whether it is still the latest."""

    def __init__(
        self, table: Table, delta: DeltaTable, folder: Path, known_rows: pl.DataFrame | None = None
    ) -> None:
        super().__init__(table, delta)
        self._folder, self._log = folder, folder / "_delta_log"
        self._written_at = self._commit_time(self.version)
        self.in_memory = known_rows if known_rows is not None and _is_small(delta) else None
        """A small table's rows, once they are loaded. From then on, `rows` needs no `delta`."""
        self._loading = threading.Lock()

    def is_latest(self) -> bool:
        """Return whether no commit has followed, and no forgetting has rewritten the history."""
        return (
            self._written_at is not None
            and self._commit_time(self.version) == self._written_at
            and self._commit_time(self.version + 1) is None
        )

    def is_intact(self) -> bool:
        """Return whether each of its data files has the size that the log states."""
        files = self.delta.get_add_actions()
        stated = zip(files["path"].to_pylist(), files["size_bytes"].to_pylist(), strict=True)
        with suppress(OSError):
            return all(
                (self._folder / unquote(name)).stat().st_size == size for name, size in stated
            )
        return False

    @cached_property
    def rows(self) -> pl.LazyFrame:
        """A lazy scan, or if the table is small, its rows in memory."""
        # A damaged file should fail only the queries that need it.
        unreadable = OSError, pl.exceptions.PolarsError, pl.exceptions.PanicException
        with self._loading, suppress(*unreadable):
            if self.in_memory is None and _is_small(self.delta):
                self.in_memory = self._scan().collect().rechunk()
        return self._scan() if self.in_memory is None else self.in_memory.lazy()

    def rows_after(
        self, added: pl.DataFrame, replacing: Mapping[str, str] | None
    ) -> pl.DataFrame | None:
        """Return the table's rows after a write through `delta`, or None if they must be read."""
        # A write of no rows may make no commit, and then the next commit is another writer's.
        is_only_change = self.delta.version() == self.version + 1 and not added.is_empty()
        if self.in_memory is None or not is_only_change or added.schema != self.in_memory.schema:
            return None
        kept = self.in_memory
        if replacing is not None:
            kept = kept.remove(pl.lit(True), **replacing)
        return pl.concat([added, kept], rechunk=True)

    def _commit_time(self, version: int) -> int | None:
        with suppress(OSError):
            return (self._log / f"{version:020d}.json").stat().st_mtime_ns
        return None


_LATEST: dict[tuple[Path, tuple[str, ...]], LocalSnapshot] = {}
"""By folder and declared columns. Those of `clips` depend on the registered labels."""


def reusable_snapshot(folder: Path, table: Table) -> LocalSnapshot | None:
    """Return this process's snapshot of a local table, if it is still the latest."""
    snapshot = _LATEST.get((folder, tuple(table.columns)))
    return snapshot if snapshot and snapshot.is_latest() else None


def claim_for_writing(folder: Path, table: Table) -> LocalSnapshot | None:
    """Hand the latest snapshot to one writer, if its readers no longer need its `delta`."""
    snapshot = _LATEST.pop((folder, tuple(table.columns)), None)
    is_free = snapshot is not None and snapshot.in_memory is not None and snapshot.is_latest()
    return snapshot if is_free else None


def keep_snapshot(
    folder: Path, table: Table, delta: DeltaTable, known_rows: pl.DataFrame | None = None
) -> LocalSnapshot:
    """Take a snapshot of a local table, for `reusable_snapshot` to find."""
    if len(_LATEST) >= _MAX_SNAPSHOTS:
        _LATEST.clear()
    snapshot = LocalSnapshot(table, delta, folder, known_rows)
    _LATEST[folder, tuple(table.columns)] = snapshot
    return snapshot


def _is_small(delta: DeltaTable) -> bool:
    if not 0 < len(delta.file_uris()) <= _SMALL_TABLE_FILES:
        return False
    return bool(sum(delta.get_add_actions()["size_bytes"].to_pylist()) <= _SMALL_TABLE_BYTES)


def stored_columns(delta: DeltaTable) -> set[str]:
    """Return the names of the columns that a Delta table has."""
    return {field.name for field in delta.schema().fields}
