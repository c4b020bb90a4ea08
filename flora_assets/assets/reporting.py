"""What the Dagster UI shows of a table: its description, columns, counts and first rows."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import urlencode

import dagster as dg
import polars as pl
from sqlalchemy.exc import IntegrityError
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from flora_assets.identity import digest
from flora_assets.ingest.batch import StepOutput
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import NOT_FAILURES
from flora_assets.notices import REVIEW_PORT, model_notices

BATCHES = dg.DynamicPartitionsDefinition(name="batches")

_NOT_PREVIEWED = (
    "clock",
    "revision",
    "batch_id",
    "label_version",
    "prompt_version",
    "raw_answer",
    "fingerprint",
    "sketch",
)


# Two processes that add one partition at once collide in Dagster's database.
@retry(retry=retry_if_exception_type(IntegrityError), stop=stop_after_attempt(20), reraise=True)
def add_batches(instance: dg.DagsterInstance, batches: list[str]) -> None:
    """Register batches as Dagster partitions."""
    instance.add_dynamic_partitions(str(BATCHES.name), batches)


def batch_spec(table: Table, group: str, deps: Sequence[str], **options: Any) -> dg.AssetSpec:
    """Return the asset spec of a table that is partitioned by batch."""
    return table_spec(table, group, deps, partitions_def=BATCHES, **options)


def table_spec(table: Table, group: str, deps: Sequence[str], **options: Any) -> dg.AssetSpec:
    """Return a table's asset spec, with its description and columns."""
    columns = [
        dg.TableColumn(name, str(dtype.base_type()), description)
        for name, (dtype, description) in table.columns.items()
    ]
    return dg.AssetSpec(
        table.name,
        description=table.description,
        group_name=group,
        deps=deps,
        kinds={"deltalake"},
        metadata={"dagster/column_schema": dg.TableSchema(columns), **_review_link()},
        **options,
    )


def materialization(table: Table, outputs: Sequence[StepOutput]) -> dg.MaterializeResult[None]:
    """Return the result to report for these outputs: row counts, models and a preview."""
    rows = pl.concat([table.frame([]), *(each.rows for each in outputs)])
    metadata: dict[str, Any] = {"dagster/partition_row_count": rows.height, "rows": rows.height}
    if "status" in rows.columns:
        metadata["failed rows"] = rows.filter(~pl.col("status").is_in(NOT_FAILURES)).height
    if "model" in rows.columns and (models := sorted(set(rows["model"].drop_nulls()))):
        metadata["model"] = ", ".join(models)
        if notices := model_notices(models):
            metadata["notice"] = " ".join(notices)
    if rows.height:
        first = rows.drop(*_NOT_PREVIEWED, "model", strict=False).head(10)
        metadata["preview"] = text_table(first.to_dicts())
        metadata |= _review_link(batch=rows["batch_id"][0])
    versions = [each.version for each in outputs]
    data_version = dg.DataVersion(digest(versions, repr(rows.rows()), length=16))
    return dg.MaterializeResult(asset_key=table.name, metadata=metadata, data_version=data_version)


def _review_link(**filters: str) -> dict[str, dg.UrlMetadataValue]:
    url = f"http://127.0.0.1:{REVIEW_PORT}/?{urlencode(filters)}".removesuffix("?")
    return {"flora review": dg.MetadataValue.url(url)}


def text_table(rows: Sequence[Row]) -> dg.TableMetadataValue:
    """Return rows as table metadata. Unlike Markdown, it shows a model's text literally."""
    return dg.MetadataValue.table(
        [dg.TableRecord({name: _cell(value) for name, value in row.items()}) for row in rows],
        dg.TableSchema([dg.TableColumn(name) for name in rows[0]]),
    )


def _cell(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_cell, value))
    if isinstance(value, dict):
        return str(value["name"])
    if isinstance(value, float):
        return f"{round(value, 3):g}"
    return "" if value is None else str(value)[:200]
