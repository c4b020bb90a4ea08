"""Keeping model calls safe between commits, in plain files of each writer's own.

A Delta table takes a few commits a second, and a fleet has hundreds of writers.
"""

import io
import math
from contextlib import suppress
from itertools import count, takewhile

import polars as pl

from flora_assets.core.storage import filesystem, write_file
from flora_assets.lake.leases import lease_if_free
from flora_assets.lake.store import Lake
from flora_assets.lake.table import Row
from flora_assets.lake.tables import MODEL_CALLS

SPOOL_FOLDER = "uncommitted_calls"
_IDENTITY = ["batch_id", "recording_id", "request_key", "attempt", "called_at"]
_CALLS_PER_FILE = 2000
"""The last file is written again with each new call, so it is kept small."""


class Spool:
    """The files of one writer, which must hold the lease of the same name."""

    def __init__(self, lake: Lake, name: str) -> None:
        self._lake, self._first_uri = lake, f"{lake.uri}/{SPOOL_FOLDER}/{name}"
        self._saved = 0

    def save(self, calls: list[Row]) -> None:
        """Save all calls since the last commit. Only the files with new ones are written."""
        for number in range(self._saved // _CALLS_PER_FILE, _file_count(len(calls))):
            own = calls[number * _CALLS_PER_FILE : (number + 1) * _CALLS_PER_FILE]
            rows = MODEL_CALLS.frame(own).select(*MODEL_CALLS.stored_schema)
            rows.write_parquet(content := io.BytesIO())
            with self._lake.storage_errors():
                write_file(self._uri(number), content.getvalue())
        self._saved = len(calls)

    def clear(self) -> None:
        """Delete the files. Their calls must have been committed."""
        self._delete([self._uri(number) for number in range(_file_count(self._saved))])
        self._saved = 0

    def recover(self) -> None:
        """Commit what a killed writer left in its files."""
        with self._lake.storage_errors():
            (files := filesystem(self._first_uri)).invalidate_cache()
            uris = list(takewhile(files.isfile, map(self._uri, count())))
            calls = _uncommitted(uris, self._lake.scan(MODEL_CALLS)) if uris else None
        if calls is not None:
            self._lake.append(MODEL_CALLS, calls)
            self._delete(uris)

    def _uri(self, number: int) -> str:
        return f"{self._first_uri}@{number}" if number else self._first_uri

    def _delete(self, uris: list[str]) -> None:
        self._lake.delete_files(reversed(uris))  # So that a kill leaves no gap in their numbers.


def _file_count(calls: int) -> int:
    return math.ceil(calls / _CALLS_PER_FILE)


def recover_calls(lake: Lake) -> None:
    """Commit what any killed writer has left."""
    for name in {uri.rpartition("/")[2].partition("@")[0] for uri in lake.files(SPOOL_FOLDER)}:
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
