"""Compaction and vacuum."""

from contextlib import suppress

from deltalake.exceptions import CommitFailedError

from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import PINS

RETENTION_HOURS = 7 * 24
"""How long replaced files stay, for queries that are still reading them."""


def tidy(lake: Lake, table: Table, retention_hours: int = RETENTION_HOURS) -> dict[str, int]:
    """Merge a table's small files, and delete those that no reader or pinned version needs."""
    delta = lake.delta(table)
    if delta is None:
        return {}
    merged = 0
    with lake.storage_errors():
        with suppress(CommitFailedError):  # A writer won the race; compact next time.
            merged = delta.optimize.compact()["numFilesRemoved"]
        deleted = delta.vacuum(
            retention_hours,
            dry_run=False,
            enforce_retention_duration=False,
            full=True,  # Killed writers leave files that no commit names.
            keep_versions=sorted(set(lake.read(PINS, table_name=table.name)["version"])),
        )
    return {"files merged": merged, "files deleted": len(deleted)}
