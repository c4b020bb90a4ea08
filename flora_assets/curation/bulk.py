"""The views, set up for queries that read every clip of a large lake in bounded memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import duckdb
import polars as pl
import pyarrow as pa

from flora_assets.catalog.tables import all_tables
from flora_assets.catalog.views import connect
from flora_assets.errors import FloraError
from flora_assets.labels.clip_columns import clips_table
from flora_assets.lake.store import Lake

# DuckDB estimates every scan at one row, so it would build its join hash tables from the clips.
# With these optimizers disabled, a join keeps its right side in memory and streams its left.
_SETTINGS = """
    SET memory_limit = '1200MB';
    SET preserve_insertion_order = false;
    SET disabled_optimizers = 'join_order,build_side_probe_side'
"""
_NO_COPY = pl.CompatLevel.newest()
_READ_ONCE = """
    CREATE TEMP TABLE episodes_read AS FROM episodes;
    CREATE OR REPLACE TEMP VIEW episodes AS FROM episodes_read;
    CREATE TEMP TABLE scans_read AS FROM scans;
    CREATE OR REPLACE TEMP VIEW scans AS FROM scans_read;
    CREATE TEMP VIEW raw_clips AS FROM streamed_clips
"""


class _ClipStream:
    """The clips table as an Arrow stream.

    Given a LazyFrame instead, DuckDB would collect all of it, outside its memory limit.
    """

    def __init__(self, lake: Lake) -> None:
        self._rows, delta = lake.scan(clips_table()), lake.delta(clips_table())
        self._expected_rows = delta.count() if delta else 0
        self.read_error: object = None

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        schema = self._rows.clear().collect().to_arrow(compat_level=_NO_COPY).schema
        return pa.RecordBatchReader.from_batches(schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[pa.RecordBatch]:
        count = 0
        try:
            for frame in self._rows.collect_batches(maintain_order=False):
                count += frame.height
                yield from frame.to_arrow(compat_level=_NO_COPY).to_batches()
            if count < self._expected_rows:  # Polars ends a stream silently when its reader panics.
                raise OSError("a file of the clips table is damaged")
        except (OSError, pl.exceptions.PolarsError) as error:
            self.read_error = error
            raise


@contextmanager
def connect_for_all_clips(lake: Lake) -> Iterator[duckdb.DuckDBPyConnection]:
    """Connect to the lake's views, with the clips streamed and DuckDB's memory limited."""
    lake = lake.at(lake.versions(all_tables()))  # Count and stream the same table version.
    with TemporaryDirectory(prefix="flora-") as spill_folder, connect(lake) as views:
        views.execute(_SETTINGS)
        views.execute("SET temp_directory = ?", [spill_folder])
        views.unregister("raw_clips")
        views.register("streamed_clips", stream := _ClipStream(lake))
        views.execute(_READ_ONCE)
        try:
            yield views
        finally:
            if stream.read_error:  # DuckDB would report this as an error in the query.
                raise FloraError(f"Cannot read the clips at {lake.uri}: {stream.read_error}")
