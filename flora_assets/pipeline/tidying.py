"""Tidying a whole lake."""

from dataclasses import dataclass

import polars as pl

from flora_assets.catalog.completions import CHANGE_LEASE, completions, groups, histories
from flora_assets.catalog.tables import all_tables
from flora_assets.labels.registry import LABELS
from flora_assets.lake.leases import lease, lease_if_free
from flora_assets.lake.maintenance import RETENTION_HOURS, compact, vacuum
from flora_assets.lake.spool import recover_calls
from flora_assets.lake.store import Lake, sql_in
from flora_assets.lake.table import Table
from flora_assets.lake.tables import ARRIVALS, COMPLETIONS, WINDOWS

_LEASE = "tidy"
_UNTIDY_FILES, _VACUUM_EVERY = 20, 200
_FILE_BYTES = 2**23
"""Reading or replacing one batch's rows takes a whole file, so files are kept small."""
_SMALL_FILE_BYTES = 2**18
"""A frequent tidy merges only up to this size, or it would write whole tables again each time."""


@dataclass(frozen=True)
class TidyResult:
    """What a tidy did."""

    files_merged: int
    files_deleted: int
    bytes_freed: int
    rows_dropped: int
    """Superseded labels."""


def tidy_lake(
    lake: Lake, keep_hours: int = RETENTION_HOURS, *, drop_superseded: bool = False
) -> TidyResult:
    """Merge small files, and delete those that were replaced at least this long ago."""
    with lease(lake, _LEASE):
        before = lake.files("")
        dropped = _drop_superseded(lake) if drop_superseded else 0
        lake.require_not_forgetting()
        recover_calls(lake)
        merged = 0
        for table in all_tables():
            merged += compact(lake, table, _FILE_BYTES)
            vacuum(lake, table, keep_hours)
        gone = [before[uri].size for uri in before.keys() - lake.files("").keys()]
    return TidyResult(merged, len(gone), sum(gone), dropped)


def tidy_if_due(lake: Lake) -> bool:
    """Merge the files of each table that has many small ones. Return whether any had.

    Every read pays for each file, so this keeps a batch's cost from growing with the lake.
    """
    untidy = [table for table in all_tables() if _small_files(lake, table) >= _UNTIDY_FILES]
    if not untidy:
        return False
    with lease_if_free(lake, _LEASE) as is_held:
        if is_held:
            lake.require_not_forgetting()
            recover_calls(lake)
            for table in untidy:
                merged = compact(lake, table, _SMALL_FILE_BYTES)
                # Vacuuming lists all of a table's files, so it is done about once in many commits.
                if lake.versions([table])[table.name] % _VACUUM_EVERY < merged:
                    vacuum(lake, table, RETENTION_HOURS)
        return is_held


def _small_files(lake: Lake, table: Table) -> int:
    delta = lake.delta(table)
    if delta is None or table.partition or len(delta.file_uris()) < _UNTIDY_FILES:
        return 0
    return int((pl.DataFrame(delta.get_add_actions())["size_bytes"] < _SMALL_FILE_BYTES / 4).sum())


def _drop_superseded(lake: Lake) -> int:
    """Delete the rows that are current for no recording under any ref. Their answers stay."""
    lake.require_not_forgetting()
    with lease(lake, CHANGE_LEASE):
        used, current = set[str](), set[str]()
        for ref in (lake, *map(lake.trial, lake.trials())):
            by_batch = histories(lake, completions(ref).drop("settings"))
            ever = lake.scan(ARRIVALS).filter(ref=ref.ref).group_by("batch_id").agg("recording_id")
            for batch_id, recordings in lake.collect(ever).iter_rows():
                used |= {row["result_id"] for row in by_batch.get(batch_id, ())}
                for group in groups(recordings, by_batch.get(batch_id, [])):
                    current |= {row["result_id"] for row in group.done.values()}
        if not (superseded := sorted(filter(None, used - current))):
            return 0
        # First, so that nobody can go back to a version whose rows are gone.
        lake.delete(COMPLETIONS, predicate := sql_in("result_id", superseded))
        dropped = 0
        for table in (WINDOWS, *(label.table for label in LABELS.values())):
            rows = lake.scan(table).filter(pl.col("result_id").is_in(superseded))
            if count := lake.collect(rows.select(pl.len())).item():
                dropped += count
                lake.delete(table, predicate)
        return dropped
