"""Changing rows in a table and in all of its past, which nothing else in Flora does."""

import io
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from flora_assets.core.storage import filesystem
from flora_assets.lake.maintenance import pinned_versions
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import KEPT_VERSIONS


@dataclass(frozen=True)
class RowEdit:
    """A change to any table's rows. Applying it twice is the same as applying it once."""

    apply: Callable[[Table, pl.DataFrame], pl.DataFrame]
    batches: Collection[str]
    """In a table that is partitioned by batch, only these can change."""


def edit_with_history(lake: Lake, table: Table, edit: RowEdit) -> None:
    """Edit a table, and delete every file and log entry that holds its rows as they were.

    Nothing else may write meanwhile. After a kill, calling it again finishes the work.
    """
    if lake.delta(table) is None:
        return
    with lake.storage_errors():
        _move_pinned_versions(lake, table)
        for stored in (table, table.kept_versions()):
            if lake.delta(stored):
                _edit_current_rows(lake, stored, lambda rows: edit.apply(table, rows), edit.batches)
                _delete_history(lake, stored)


def _move_pinned_versions(lake: Lake, table: Table) -> None:
    """Copy what manifests read into a table of its own, since the history is about to go."""
    if lake.trial_name or not (versions := pinned_versions(lake, table)):
        return
    kept, versions_of = table.kept_versions(), defaultdict[str, list[int]](list)
    copied = lake.collect(lake.scan(kept).select(pl.col("versions").explode().unique()))
    for version in sorted(set(versions) - set(copied["versions"])):
        for path in _data_files(lake.at({table.name: version}), table):
            versions_of[path].append(version)

    def batches() -> Iterator[pa.RecordBatch]:
        for path, own in versions_of.items():
            rows = _read_file(lake, table, path).with_columns(versions=pl.lit(own))
            yield from rows.cast(kept.schema).to_arrow().to_batches()

    if versions_of:
        schema = kept.frame([]).to_arrow().schema
        lake.append_stream(kept, lambda: pa.RecordBatchReader.from_batches(schema, batches()))
    lake.append(KEPT_VERSIONS, [{"table_name": table.name, "version": v} for v in versions])


def _edit_current_rows(
    lake: Lake, table: Table, edit: Callable[[pl.DataFrame], pl.DataFrame], batches: Collection[str]
) -> None:
    delta = lake.delta(table)
    assert delta is not None
    if table.partition is None:
        # Not `read`, which would drop the columns of a label that is no longer installed.
        rows = pl.scan_delta(delta).collect()
        if not (edited := edit(_with_all_columns(table, rows))).equals(rows):
            lake.overwrite(table, edited)
        return
    for part in sorted(each[table.partition] for each in delta.partitions()):
        if table.partition != "batch_id" or part in batches:
            rows = pl.scan_delta(delta).filter(pl.col(table.partition) == part).collect()
            if not (edited := edit(_with_all_columns(table, rows))).equals(rows):
                lake.replace(table, edited, part)


def _delete_history(lake: Lake, table: Table) -> None:
    """The log must go too, since it holds each file's smallest and largest values."""
    delta = lake.delta(table)
    assert delta is not None
    delta.alter.set_table_properties({"flora.historyStartsAfter": str(delta.version())}, False)
    delta.create_checkpoint()
    root, current = f"{lake.uri}/{lake.folder(table)}/", _data_files(lake, table)
    first_kept = f"_delta_log/{delta.version():020d}"
    paths = sorted(uri.removeprefix(root) for uri in lake.files(lake.folder(table)))
    lake.delete_files(
        root + path
        for path in paths
        if (path < first_kept if path.startswith("_delta_log/") else path not in current)
    )


def _data_files(lake: Lake, table: Table) -> set[str]:
    delta = lake.delta(table)
    actions = pa.table(delta.get_add_actions()) if delta else None
    return set(map(unquote, actions["path"].to_pylist())) if actions else set()


def _read_file(lake: Lake, table: Table, path: str) -> pl.DataFrame:
    uri = f"{lake.uri}/{lake.folder(table)}/{path}"
    rows = pl.read_parquet(io.BytesIO(filesystem(uri).cat_file(uri)))
    if table.partition:
        value = unquote(path.partition("/")[0].partition("=")[2])
        rows = rows.with_columns(pl.lit(value).alias(table.partition))
    return _with_all_columns(table, rows).select(*table.columns)


def _with_all_columns(table: Table, rows: pl.DataFrame) -> pl.DataFrame:
    absent = (pl.lit(None, kind).alias(n) for n, kind in table.schema.items() if n not in rows)
    return rows.with_columns(absent)
