"""Opening a lake. One that an earlier release wrote is migrated first."""

from pathlib import Path

from flora_assets.catalog.tables import all_tables
from flora_assets.errors import FloraError
from flora_assets.lake.store import FORMAT_VERSION, Lake, format_of
from flora_assets.lake.tables import DATASETS


def find_lake(location: str | Path) -> Lake:
    """Return the lake at a location. If there is none yet, it reads as empty."""
    datasets = (lake := Lake(location)).delta(DATASETS)
    if datasets and format_of(datasets) != FORMAT_VERSION:
        from flora_assets.catalog.migrations.migrate import migrate  # It is seldom needed.

        migrate(lake)
    return lake


def open_lake(location: str | Path, *, to_write: bool = False) -> Lake:
    """Open an existing lake. With `to_write`, first create any tables that it lacks."""
    if not (lake := find_lake(location)).exists():
        raise FloraError(
            f"There is no lake at {lake.uri}. Run `flora label SOURCE`, or pass --lake."
        )
    return create_lake(location) if to_write else lake


def create_lake(location: str | Path) -> Lake:
    """Open the lake, creating it and any missing tables."""
    (lake := find_lake(location)).require_writable()
    with lake.storage_errors():
        folders = lake.folders()
        for table in (table for table in all_tables() if table.name not in folders):
            lake.writable(table)
    return lake
