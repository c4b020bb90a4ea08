"""Keeping plain Delta tables of the current rows, for engines that cannot use Flora's views."""

import duckdb
import polars as pl
from deltalake import DeltaTable, write_deltalake
from deltalake.exceptions import TableNotFoundError

from flora_assets.catalog.datasets import load_datasets
from flora_assets.catalog.views import connect
from flora_assets.core.storage import is_within
from flora_assets.curation.grouping import sql_text
from flora_assets.errors import UsageError
from flora_assets.labels.registry import LABELS
from flora_assets.lake.leases import lease
from flora_assets.lake.location import LakeFolder
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row

_OTHER_VIEWS = ("episodes", "outcomes", "skills", "failure_modes", "clips")
_DESCRIPTION = "The current rows of a Flora lake, kept by `flora export delta`."
_CHECKSUMS = "SELECT batch_id, (count(*), sum(hash(t::TEXT))) FROM {rows} AS t GROUP BY 1"


def export_delta(lake: Lake, out: str) -> list[Row]:
    """Bring the tables under `out` up to date. Return each one's rows and rewritten batches."""
    target = LakeFolder(out)
    for taken in (lake.uri, *(each.source.path for each in load_datasets(lake).values())):
        if is_within(target.uri, taken):
            raise UsageError(f"{out} is inside {taken}: choose another place.")
    names = [*_OTHER_VIEWS, *(label.table.name for label in LABELS.values())]
    with lease(target, "export"), target.storage_errors():
        description = f"{_DESCRIPTION} Lake: {lake.id}"
        tables = {name: _open(target, name, description) for name in names}
        views = connect(lake)
        return [_update(views, name, target, tables[name], description) for name in names]


def _open(target: LakeFolder, name: str, description: str) -> DeltaTable | None:
    try:
        table = DeltaTable(target.location(name), storage_options=target.storage_options)
    except TableNotFoundError:
        return None
    if not (table.metadata().description or "").startswith(_DESCRIPTION):
        raise UsageError(f"{target.uri}/{name} is a table that this export did not write.")
    if table.metadata().description != description:
        raise UsageError(
            f"{target.uri} was written from another lake, whose rows this export would replace. "
            "Export to another folder, or delete that one first."
        )
    return table


def _update(
    views: duckdb.DuckDBPyConnection,
    name: str,
    target: LakeFolder,
    table: DeltaTable | None,
    description: str,
) -> Row:
    """Compare the two sides themselves, so that no kill can leave a wrong record of either."""
    view = views.table(name)
    columns = ", ".join(
        f'"{column}"::{"TEXT" if str(kind) == "JSON" else kind} AS "{column}"'
        for column, kind in zip(view.columns, view.types, strict=True)
    )
    # The lake lists a forgotten video that came back under another name, with its task.
    source = "episodes WHERE status != 'forgotten'" if name == "episodes" else f'"{name}"'
    views.execute(f"CREATE OR REPLACE TEMP TABLE wanted AS SELECT {columns} FROM {source}")
    wanted = dict(views.sql(_CHECKSUMS.format(rows="wanted")).fetchall())
    changed, predicate = sorted(wanted), None
    if table and pl.scan_delta(table).collect_schema() == _empty(views).schema:
        views.register("written", pl.scan_delta(table))
        written = dict(views.sql(_CHECKSUMS.format(rows="written")).fetchall())
        changed = sorted(b for b in {*wanted, *written} if wanted.get(b) != written.get(b))
        predicate = f"batch_id IN ({', '.join(map(sql_text, changed))})"
    if changed or not predicate:
        rows = views.sql(f"FROM wanted WHERE {predicate or 'true'}")
        write_deltalake(
            table or target.location(name),
            rows.to_arrow_reader(50_000),
            mode="overwrite",
            partition_by="batch_id",
            predicate=predicate,
            schema_mode=None if predicate else "overwrite",
            description=description,
            storage_options=target.storage_options,
        )
        if table:
            table.vacuum(dry_run=False)
    return {"table": name, "rows": sum(n for n, _ in wanted.values()), "changed": len(changed)}


def _empty(views: duckdb.DuckDBPyConnection) -> pl.DataFrame:
    return pl.DataFrame(views.sql("FROM wanted LIMIT 0").pl())
