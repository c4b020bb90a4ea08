"""A Delta table at one version. A local one is opened again only after its next commit."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

_MAX_SNAPSHOTS = 200


class Snapshot:
    """A table as of one commit. Readers share it, so nothing may write through its `delta`."""

    def __init__(self, delta: DeltaTable) -> None:
        self.delta, self.version = delta, delta.version()
        self.columns = [field.name for field in delta.schema().fields]

    @cached_property
    def rows(self) -> pl.LazyFrame | None:
        """A lazy scan, or None for a table that has never had a row."""
        return pl.scan_delta(self.delta) if self.version or self.delta.file_uris() else None


_LATEST: dict[Path, tuple[Snapshot, int | None]] = {}
"""By the table's folder, with the time of its commit."""


def reusable_snapshot(folder: Path) -> Snapshot | None:
    """Return this process's snapshot of a local table, if no commit has followed or replaced it."""
    snapshot, written_at = _LATEST.get(folder, (None, None))
    if snapshot and written_at and written_at == _commit_time(folder, snapshot.version):
        return None if _commit_time(folder, snapshot.version + 1) else snapshot
    return None


def keep_snapshot(folder: Path, snapshot: Snapshot) -> None:
    """Remember a local table's snapshot, for `reusable_snapshot` to find."""
    if len(_LATEST) >= _MAX_SNAPSHOTS:
        _LATEST.clear()
    _LATEST[folder] = snapshot, _commit_time(folder, snapshot.version)


def _commit_time(folder: Path, version: int) -> int | None:
    with suppress(OSError):
        return (folder / "_delta_log" / f"{version:020d}.json").stat().st_mtime_ns
    return None
