"""The views, set up for queries that read every clip of a large lake in bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import duckdb
import polars as pl
import pyarrow as pa

from flora_assets.errors import FloraError
from flora_assets.lake.curation_tables import clips_table
from flora_assets.lake.store import Lake
from flora_assets.lake.views import connect

# DuckDB takes every scan for one row, so it would build its hash tables of the clips. Without
# these optimizers, a join holds its right side and streams its left.
_SETTINGS = """
    SET memory_limit = '1200MB';
    SET preserve_insertion_order = false;
    SET disabled_optimizers = 'join_order,build_side_probe_side'
"""
_NO_COPY = pl.CompatLevel.newest()
_READ_ONCE = """
    CREATE TEMP TABLE episodes_read AS FROM episodes;
    CREATE OR REPLACE TEMP VIEW episodes AS FROM episodes_read;
    CREATE TEMP VIEW stored_clips AS FROM streamed_clips
"""


class _Stream:
    """The clips, in pieces: DuckDB collects a LazyFrame whole, outside its memory limit."""

    def __init__(self, lake: Lake) -> None:
        self._rows, delta = lake.scan(clips_table()), lake.delta(clips_table())
        self._count = delta.count() if delta else 0
        self.fault: object = None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = self._rows.clear().collect().to_arrow(compat_level=_NO_COPY).schema
        return pa.RecordBatchReader.from_batches(schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        count = 0
        try:
            for frame in self._rows.collect_batches(maintain_order=False):
                count += frame.height
                yield from frame.to_arrow(compat_level=_NO_COPY).to_batches()
            if count < self._count:  # Polars ends a stream in silence when its reader panics.
                raise OSError("a file of the clips table is damaged")
        except (OSError, pl.exceptions.PolarsError) as error:
            self.fault = error
            raise


@contextmanager
def connect_for_all_clips(lake: Lake) -> Iterator[duckdb.DuckDBPyConnection]:
    lake = lake.at(lake.versions())  # The stream is counted against one version.
    with TemporaryDirectory(prefix="flora-") as spill, connect(lake) as views:
        views.execute(_SETTINGS)
        views.execute("SET temp_directory = ?", [spill])
        views.unregister("stored_clips")
        views.register("streamed_clips", stream := _Stream(lake))
        views.execute(_READ_ONCE)
        try:
            yield views
        finally:
            if stream.fault:  # Through DuckDB, it would look like a fault of the query.
                raise FloraError(f"Cannot read the clips at {lake.uri}: {stream.fault}")
