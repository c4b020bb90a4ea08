"""Deleting what Dagster has recorded about some batches, previews included."""

import sqlite3
from collections.abc import Collection
from contextlib import closing

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable

from flora_assets.assets.reporting import BATCHES
from flora_assets.lake.store import Lake
from flora_assets.orchestration.runner import restore_instance
from flora_assets.resources.instance import UI_LOG, dagster_home, open_instance


def delete_runs(lake: Lake, batches: Collection[str], emptied_batches: Collection[str]) -> None:
    """Delete these batches' runs, and the runs over the whole lake, which preview any batch."""
    if not (home := dagster_home(lake, create=False)).exists():
        return
    with open_instance(lake) as instance:
        runs = {
            run.run_id
            for run in instance.get_runs()
            if (batch := run.tags.get("dagster/partition")) is None or batch in batches
        }
        # An asset's record holds a copy of its latest event.
        entries = [record.asset_entry for record in instance.get_asset_records(None)]
        instance.wipe_assets(
            [
                e.asset_key
                for e in entries
                if not e.last_materialization or e.last_materialization.run_id in runs
            ]
        )
        _delete_check_results(instance, runs)
        for run_id in runs:
            instance.delete_run(run_id)
        for batch in emptied_batches:
            instance.delete_dynamic_partition(str(BATCHES.name), batch)
    for path in home.rglob("*.db"):  # SQLite keeps deleted rows in its free pages.
        with closing(sqlite3.connect(path, timeout=60)) as database:
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    if (home / UI_LOG).exists():  # The daemon's runs log the messages of failed checks.
        (home / UI_LOG).write_bytes(b"")
    restore_instance(lake)


def _delete_check_results(instance: dg.DagsterInstance, runs: set[str]) -> None:
    """Dagster keeps a deleted run's check results, which name the episodes at fault.

    Those of runs that were deleted earlier go too.
    """
    storage, table = instance.event_log_storage, AssetCheckExecutionsTable
    assert isinstance(storage, SqlEventLogStorage)
    with storage.index_connection() as database:
        with_results = set(database.scalars(sqlalchemy.select(table.c.run_id).distinct()))
    for run_id in with_results - (set(instance.get_run_ids()) - runs):
        with storage.index_transaction() as database:
            database.execute(table.delete().where(table.c.run_id == run_id))
