"""The views, set up for queries that read every clip of a large lake in bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from flora_assets.lake.curation_tables import CLIPS
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect

# DuckDB takes every scan for one row, so it would build its hash tables of the clips. Without
# these optimizers, a join holds its right side and streams its left.
_SETTINGS = """
    SET memory_limit = '1200MB';
    SET preserve_insertion_order = false;
    SET disabled_optimizers = 'join_order,build_side_probe_side'
"""
_READ_ONCE = """
    CREATE TEMP TABLE episodes_read AS FROM episodes;
    CREATE OR REPLACE TEMP VIEW episodes AS FROM episodes_read;
    CREATE TEMP VIEW stored_clips AS FROM streamed_clips
"""


@dataclass(frozen=True)
class _Stream:
    """DuckDB collects a LazyFrame whole, outside its memory limit."""

    rows: pl.LazyFrame

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.rows.collect_batches(maintain_order=False, lazy=True).__arrow_c_stream__()


@contextmanager
def connect_for_all_clips(lake: Lake) -> Iterator[duckdb.DuckDBPyConnection]:
    with TemporaryDirectory(prefix="flora-") as spill, connect(lake) as views:
        views.execute(_SETTINGS)
        views.execute("SET temp_directory = ?", [spill])
        views.unregister("stored_clips")
        views.register("streamed_clips", _Stream(lake.scan(CLIPS)))
        views.execute(_READ_ONCE)
        yield views
