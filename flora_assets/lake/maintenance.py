"""Compaction, vacuum, and thinning out a table's checkpoints."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from deltalake.exceptions import CommitFailedError

from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import KEPT_VERSIONS, PINS

RETENTION_HOURS = 7 * 24
"""How long replaced files stay, for queries that are still reading them."""
_CHECKPOINT = re.compile(r"/(\d{20})\.checkpoint\.parquet$")
_LOADING_TIME = timedelta(seconds=20)


def compact(lake: Lake, table: Table, file_bytes: int) -> int:
    """Merge a table's small files up to this size, and return how many there were."""
    # If a writer wins the race, they are merged next time.
    with lake.storage_errors(), suppress(CommitFailedError):
        if delta := lake.open_delta(table.name):
            return int(delta.optimize.compact(target_size=file_bytes)["numFilesRemoved"])
    return 0


def vacuum(lake: Lake, table: Table, retention_hours: int) -> None:
    """Delete the files that no reader or pinned version needs."""
    if (delta := lake.open_delta(table.name)) is None:
        return
    with lake.storage_errors():
        delta.vacuum(
            retention_hours,
            dry_run=False,
            enforce_retention_duration=False,
            # Killed writers leave files that no commit names, and so do live ones for a moment.
            full=retention_hours > 0,
            keep_versions=pinned_versions(lake, table),
        )
    _thin_checkpoints(lake, table)


def pinned_versions(lake: Lake, table: Table) -> list[int]:
    """Return the versions that manifests read from a table's own history."""
    pinned, moved = (lake.read(t, table_name=table.name)["version"] for t in (PINS, KEPT_VERSIONS))
    return sorted(set(pinned) - set(moved))


def _thin_checkpoints(lake: Lake, table: Table) -> None:
    """Keep the oldest, the newest, and one for each doubling of the version.

    Each checkpoint lists the whole table, so all of them together would grow with its square. Every
    commit stays, so any version can still be rebuilt from the checkpoint before it.
    """
    files = lake.files(f"{table.name}/_delta_log")
    found = sorted((int(m[1]), uri) for uri in files if (m := _CHECKPOINT.search(uri)))
    old_before = datetime.now(UTC) - _LOADING_TIME
    spare = [
        uri
        for (before, _), (version, uri), (_, after) in zip(
            found, found[1:], found[2:], strict=False
        )
        if version.bit_length() == before.bit_length()
        if (files[after].modified or old_before) < old_before
    ]
    lake.delete_files(spare)
