"""Deleting what Dagster has recorded about some batches, previews included.

The instance may be a team's own. Only the runs that Flora made for this lake are touched.
"""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from typing import Any

import dagster as dg
import sqlalchemy

from flora_assets.definitions.runner import restore_instance
from flora_assets.lake.store import Lake
from flora_assets.resources.instance import (
    UI_LOG,
    dagster_home,
    open_instance,
    own_home,
    sqlite_databases,
)
from flora_assets.resources.namespace import LAKE_TAG, PARTITION_TAG, PREFIX_TAG, Namespace

_DELETE_CHECK_RESULTS = sqlalchemy.text("DELETE FROM asset_check_executions WHERE run_id = :id")


def delete_runs(lake: Lake, batches: Collection[str], emptied_batches: Collection[str]) -> None:
    """Delete these batches' runs, and the runs over the whole lake, which preview any batch."""
    if not (home := dagster_home(lake, create=False)).exists():
        return
    instance = open_instance(lake)
    partitions = str(Namespace.on(instance, lake).partitions.name)
    runs = {
        run.run_id: batch
        for run in _own_runs(instance, lake)
        if (batch := run.tags.get(PARTITION_TAG)) is None or batch in batches
    }
    _replace_latest_events(instance, runs)
    storage: Any = instance.event_log_storage
    for run_id in runs:
        # Dagster keeps a deleted run's check results, which name the episodes at fault.
        with storage.index_transaction() as database:
            database.execute(_DELETE_CHECK_RESULTS, {"id": run_id})
        instance.delete_run(run_id)
    for batch in emptied_batches:
        if not instance.get_run_ids(dg.RunsFilter(tags={PARTITION_TAG: batch}), limit=1):
            instance.delete_dynamic_partition(partitions, batch)
    for path in sqlite_databases(home):
        with closing(sqlite3.connect(path, timeout=60)) as database:
            # SQLite keeps deleted rows in its free pages.
            database.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    if (home / UI_LOG).exists():  # The daemon's runs log the messages of failed checks.
        (home / UI_LOG).write_bytes(b"")
    restore_instance(lake)


def _own_runs(instance: dg.DagsterInstance, lake: Lake) -> list[dg.DagsterRun]:
    """Return the runs that used this lake, and ran nothing but Flora's jobs and assets."""
    # In the lake's own instance, runs that never started have no tag and are Flora's all the same.
    tags = {} if dagster_home(lake) == own_home(lake) else {LAKE_TAG: lake.id}
    runs = instance.get_runs(dg.RunsFilter(tags=tags))
    return [run for run in runs if Namespace(run.tags.get(PREFIX_TAG)).owns(run)]


def _replace_latest_events(instance: dg.DagsterInstance, runs: Collection[str]) -> None:
    """An asset's record holds a copy of its latest event, which only a later event removes."""
    for record in instance.get_asset_records(None):
        latest = record.asset_entry.last_materialization
        if latest and latest.run_id in runs:
            note = "The preview was deleted by `flora lake forget`."
            event = dg.AssetMaterialization(record.asset_entry.asset_key, note)
            instance.report_runless_asset_event(event)
