"""Keeping model calls safe between commits, in one plain file for each writer.

A Delta table takes about ten commits a second, and a fleet has hundreds of writers.
"""

import io
from contextlib import suppress

import polars as pl

from flora_assets.core.storage import filesystem, write_file
from flora_assets.lake.leases import lease_if_free
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import MODEL_CALLS

SPOOL_FOLDER = "uncommitted_calls"
_IDENTITY = ["batch_id", "recording_id", "request_key", "attempt", "called_at"]


class Spool:
    """The file of one writer, which must hold the lease of the same name."""

    def __init__(self, lake: Lake, name: str) -> None:
        self._lake, self._uri = lake, f"{lake.uri}/{SPOOL_FOLDER}/{name}"

    def save(self, calls: list[Row]) -> None:
        """Replace the file with these calls, all at once."""
        rows = MODEL_CALLS.frame(calls).select(*MODEL_CALLS.stored_schema)
        rows.write_parquet(content := io.BytesIO())
        with self._lake.storage_errors():
            write_file(self._uri, content.getvalue())

    def clear(self) -> None:
        """Delete the file. Its calls must have been committed."""
        self._lake.delete_files([self._uri])

    def recover(self) -> None:
        """Commit what a killed writer left in the file."""
        with self._lake.storage_errors():
            calls = _uncommitted([self._uri], self._lake.scan(MODEL_CALLS))
        if calls is not None:
            self._lake.append(MODEL_CALLS, calls)
            self.clear()


def recover_calls(lake: Lake) -> None:
    """Commit what any killed writer has left."""
    for name in (uri.rpartition("/")[2] for uri in lake.files(SPOOL_FOLDER)):
        with lease_if_free(lake, name) as is_held:
            if is_held:
                Spool(lake, name).recover()


def all_calls(lake: Lake) -> pl.LazyFrame:
    """Return a scan of `model_calls` with the calls that are not committed yet."""
    committed = lake.scan(MODEL_CALLS)

    def read() -> pl.DataFrame:
        calls = _uncommitted(list(lake.files(SPOOL_FOLDER)), committed)
        return pl.DataFrame(schema=MODEL_CALLS.stored_schema) if calls is None else calls

    return pl.concat([committed, pl.defer(read, schema=MODEL_CALLS.stored_schema)])


def _uncommitted(uris: list[str], committed: pl.LazyFrame) -> pl.DataFrame | None:
    """Return None if none of the files exists."""
    frames = []
    for uri in uris:
        with suppress(FileNotFoundError):
            frames.append(pl.read_parquet(filesystem(uri).cat_file(uri)))
    if not frames:
        return None
    calls = pl.concat(frames, how="diagonal")
    known = committed.filter(pl.col("batch_id").is_in(calls["batch_id"].unique().to_list()))
    return calls.join(known.select(_IDENTITY).collect(), _IDENTITY, "anti", nulls_equal=True)
