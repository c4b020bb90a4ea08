"""Deleting rows from a table and from all of its past, which only forgetting does."""

import io
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import unquote

import polars as pl
import pyarrow as pa
from deltalake import DeltaTable

from flora_assets.core.storage import filesystem
from flora_assets.lake.maintenance import pinned_versions
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Table
from flora_assets.lake.tables import KEPT_VERSIONS


def purge(lake: Lake, table: Table, predicate: str) -> None:
    """Delete the rows that meet a SQL condition, and every file and log entry that held them.

    Nothing else may write meanwhile. After a kill, calling it again finishes the work.
    """
    if lake.delta(table) is None:
        return
    with lake.storage_errors():
        _keep_pinned_versions(lake, table)
        for stored in (table, table.kept_versions()):
            if lake.delta(stored):
                lake.delete(stored, predicate)
                _delete_history(lake, stored)


def overwrite_text(lake: Lake, table: Table, column: str, changes: Mapping[str, str]) -> None:
    """Change values of a column, and delete every file and log entry that held the old ones."""
    with lake.storage_errors():
        _keep_pinned_versions(lake, table)
        for stored in (table, table.kept_versions()):
            if lake.delta(stored):
                changed = pl.col(column).replace(dict(changes))
                lake.replace(stored, lake.read(stored).with_columns(changed))
                _delete_history(lake, stored)


def rows_of_versions(lake: Lake, folder: str, versions: Iterable[int]) -> Iterator[pl.DataFrame]:
    """Yield the rows of a table's files, each file once, with the `versions` that have it."""
    versions_of = defaultdict[str, list[int]](list)
    for version in versions:
        for path in _data_files(lake.open_delta(folder, version)):
            versions_of[path].append(version)
    for path, own in versions_of.items():
        content = filesystem(lake.uri).cat_file(f"{lake.uri}/{folder}/{path}")
        partition = (part.split("=", 1) for part in path.split("/")[:-1] if "=" in part)
        values = {name: unquote(value) for name, value in partition} | {"versions": own}
        rows = pl.read_parquet(io.BytesIO(content))  # Those of `kept_rows` have their `versions`.
        yield rows.with_columns(pl.lit(v).alias(n) for n, v in values.items() if n not in rows)


def _keep_pinned_versions(lake: Lake, table: Table) -> None:
    """Copy what manifests read into a table of its own, since the history is about to go."""
    if not (versions := pinned_versions(lake, table)):
        return
    kept = table.kept_versions()
    copied = lake.collect(lake.scan(kept).select(pl.col("versions").explode().unique()))
    if missing := sorted(set(versions) - set(copied["versions"])):
        lake.append(kept, lambda: rows_of_versions(lake, table.name, missing))
    lake.append(KEPT_VERSIONS, [{"table_name": table.name, "version": v} for v in versions])


def _delete_history(lake: Lake, table: Table) -> None:
    """The log must go too, since it holds each file's smallest and largest values."""
    delta = lake.writable(table)
    delta.alter.set_table_properties({"flora.historyStartsAfter": str(delta.version())}, False)
    delta.create_checkpoint()
    root, current = f"{lake.uri}/{table.name}/", _data_files(delta)
    first_kept = f"_delta_log/{delta.version():020d}"
    paths = sorted(uri.removeprefix(root) for uri in lake.files(table.name))
    lake.delete_files(
        root + path
        for path in paths
        if (path < first_kept if path.startswith("_delta_log/") else path not in current)
    )


def _data_files(delta: DeltaTable | None) -> set[str]:
    actions = pa.table(delta.get_add_actions()) if delta else None
    return set(map(unquote, actions["path"].to_pylist())) if actions else set()
