"""What the Dagster UI shows of a table: its description, columns, counts and first rows."""

import os
import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import urlencode

import dagster as dg
import polars as pl

from flora_assets.assets.declaring import BATCHES
from flora_assets.catalog.arrivals import present
from flora_assets.catalog.batch import Batch, StepResult
from flora_assets.catalog.completions import completions
from flora_assets.core.identity import digest
from flora_assets.core.notices import model_notices
from flora_assets.labels.registry import LABELS
from flora_assets.lake.curation_tables import WHOLE_EPISODE
from flora_assets.lake.store import Lake, latest
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import ARRIVALS, NOT_FAILURES
from flora_assets.pipeline.label_summary import label_cost, label_picture
from flora_assets.resources.instance import dagster_home, review_port

_MAX_COUNTED_ARRIVALS = 100_000
_NOT_PREVIEWED = (
    "clock",
    "revision",
    "batch_id",
    "recording_id",
    "result_id",
    "sample_seed",
    "label_version",
    "prompt_version",
    "raw_answer",
    "fingerprint",
    "sketch",
)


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
        metadata={
            "dagster/column_schema": dg.TableSchema(columns),
            **_review_link(review_port(os.environ.get("DAGSTER_HOME"))),
        },
        **options,
    )


def materialization(
    batch: Batch,
    table: Table,
    rows: pl.DataFrame,
    label: str | None = None,
    *,
    has_run: bool = True,
) -> dg.MaterializeResult[None]:
    """Return the result to report for these rows. Dagster plots each number over time."""
    metadata: dict[str, Any] = {"dagster/partition_row_count": rows.height}
    if trial := batch.lake.trial_name:
        metadata["trial"] = trial
    elif (total := _current_rows(batch.lake, table)) is not None:
        metadata["dagster/row_count"] = total
    if "status" in rows.columns and rows.height:
        # The scan makes do without signals.
        fine = (*NOT_FAILURES, "no_signals") if label and LABELS[label].is_scan else NOT_FAILURES
        failed = rows.filter(~pl.col("status").is_in(fine))
        episodes = rows["episode_id"].n_unique()
        metadata |= {"episodes": episodes, "failed rows": failed.height}
        metadata["failure rate"] = failed["episode_id"].n_unique() / episodes
    if "model" in rows.columns and (models := sorted(set(rows["model"].drop_nulls()))):
        metadata["model"] = ", ".join(models)
        if notices := model_notices(models):
            metadata["notice"] = " ".join(notices)
    if label and not has_run:
        metadata["message"] = f"Nothing was labeled: {label} {LABELS[label].variants_hint}."
    if label and rows.height and not LABELS[label].is_scan:
        if (cost := label_cost(batch, label)) is not None:
            metadata["cost"] = round(cost, 9)
        if jpeg := label_picture(batch, label, rows):
            metadata["a labeled episode"] = picture(jpeg, "jpeg")
    if rows.height:
        first = rows.drop(*_NOT_PREVIEWED, "model", strict=False).head(10)
        metadata["preview"] = text_table(first.to_dicts())
        port = review_port(dagster_home(batch.lake, create=False))
        metadata |= _review_link(port, batch=batch.batch_id)
    data_version = dg.DataVersion(digest(repr(rows.rows()), length=16))
    return dg.MaterializeResult(asset_key=table.name, metadata=metadata, data_version=data_version)


def step_rows(batch: Batch, table: Table, results: Iterable[StepResult]) -> pl.DataFrame:
    """Return the rows that these steps made for a table."""
    own = (each for each in results if each.table is table)
    return batch.frame(table, (r | {"label_version": e.version} for e in own for r in e.rows))


def _current_rows(lake: Lake, table: Table) -> int | None:
    """Count a table's current rows in all batches, unless that would take too long."""
    if "recording_id" not in table.columns:
        return None
    if not (arrivals := lake.delta(ARRIVALS)) or arrivals.count() > _MAX_COUNTED_ARRIVALS:
        return None
    keys, current = ["recording_id"], present(lake).select("recording_id", "batch_id")
    if "label_version" in table.columns:
        covers = pl.col("recordings").list.contains(pl.col("recording_id")).fill_null(True)
        done = current.join(completions(lake).drop("settings"), "batch_id").filter(covers)
        keys, current = [*keys, "result_id"], latest(done, "recording_id", "step")
    rows = lake.scan(table).join(current, keys, "semi")
    if table.name == "clips":
        rows = rows.filter(pl.col("status") != WHOLE_EPISODE)
    return int(lake.collect(rows.select(pl.len())).item())


def _review_link(port: int, **filters: str) -> dict[str, dg.UrlMetadataValue]:
    url = f"http://127.0.0.1:{port}/?{urlencode(filters)}".removesuffix("?")
    return {"flora review": dg.MetadataValue.url(url)}


def picture(encoded: bytes, kind: str) -> dg.MarkdownMetadataValue:
    """Return a PNG or JPEG as metadata."""
    return dg.MetadataValue.md(
        f"![A picture](data:image/{kind};base64,{b64encode(encoded).decode()})"
    )


def as_markdown(text: str) -> str:
    """Escape text for a description, which Dagster renders as Markdown."""
    return re.sub(r"([\\`*\[\]<>|&~#]|\b_|_\b|:(?=//))", r"\\\1", text)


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
        return str(value.get("name", value))
    if isinstance(value, float):
        return f"{round(value, 3):g}"
    return "" if value is None else str(value)[:200]
