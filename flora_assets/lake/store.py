"""Reading and writing a lake's Delta tables."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from pathlib import Path
from typing import Any, Self, TypeAlias

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_delay,
    wait_random,
    wait_random_exponential,
)

from flora_assets.core.storage import is_remote
from flora_assets.errors import FloraError, UsageError
from flora_assets.lake.location import LakeFolder
from flora_assets.lake.snapshots import Snapshot, keep_snapshot, reusable_snapshot
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import DATASETS, KEPT_VERSIONS

Rows: TypeAlias = pl.DataFrame | Callable[[], Iterable[pl.DataFrame]]
"""A data frame, or a function that yields rows that are too many for memory."""

FORMAT_VERSION = 3
FORMAT_PROPERTY = "flora.formatVersion"
MAIN, TRIAL_PREFIX = "main", "trial:"
"""A ref is `main`, or a trial's name after this prefix."""
_PROPERTIES = {
    FORMAT_PROPERTY: str(FORMAT_VERSION),
    # Without frequent checkpoints, a commit on S3 takes hundreds of requests.
    "delta.checkpointInterval": "10",
    # A pinned version needs its log, however old.
    "delta.enableExpiredLogCleanup": "false",
}
# Writers of different batches lose commits at the default of 15.
_COMMIT_RETRIES = 200
_retry_conflicts = retry(
    retry=retry_if_exception_type(CommitFailedError),
    wait=wait_random_exponential(0.05, max=2),
    stop=stop_after_delay(120),
    reraise=True,
)


class Lake(LakeFolder):
    """A folder or bucket prefix that holds Flora's Delta tables, as one ref sees them."""

    ref = MAIN
    later: "Lake | None" = None
    """For an earlier state of the lake: a later one, whose names its datasets go by."""
    _versions: Mapping[str, int] | None = None
    _kept: Collection[str] = ()
    """The tables whose version in `_versions` has moved out of their own history."""

    def exists(self) -> bool:
        """Return whether there is a lake at this location."""
        return self.delta(DATASETS) is not None

    @property
    def id(self) -> str:
        """A random id, which a move or a copy of the lake keeps."""
        datasets = self.delta(DATASETS)
        assert datasets is not None
        return str(datasets.metadata().id)

    def versions(self, tables: Iterable[Table]) -> dict[str, int]:
        """Return the Delta version of each of these tables that exists, by name."""
        if self._versions is not None:
            return dict(self._versions)
        return {table.name: delta.version() for table in tables if (delta := self.delta(table))}

    def at(self, versions: Mapping[str, int], *, later: "Lake | None" = None) -> Self:
        """Return the lake as of these table versions. A table that is not named is empty."""
        past = copy(self)
        past._versions, past._kept, past.later = None, (), later
        kept = past.read(KEPT_VERSIONS).rows()
        past._versions, past._kept = versions, {n for n, v in kept if versions.get(n) == v}
        return past

    @property
    def trial_name(self) -> str | None:
        """The trial whose labels are read and written. None for the current labels."""
        return None if self.ref == MAIN else self.ref.removeprefix(TRIAL_PREFIX)

    def trial(self, name: str | None) -> Self:
        """Return the lake as a trial sees it, or for None with its current labels."""
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name.lower()):
            raise UsageError(f"A trial's name is up to 40 letters, digits, - and _, not {name!r}.")
        trial = copy(self)
        trial.ref = TRIAL_PREFIX + name.lower() if name else MAIN
        return trial

    def open_trial(self, name: str | None) -> Self:
        """Like `trial`, for one that must exist."""
        if name is not None and name.lower() not in (names := self.trials()):
            known = f"only {', '.join(names)}" if names else "nor any other"
            raise UsageError(
                f"The lake has no trial {name}, {known}. `flora label --trial` makes one."
            )
        return self.trial(name)

    def trials(self) -> list[str]:
        """Return the names of the lake's trials."""
        refs = set(self.collect(self.scan(DATASETS).select("ref"))["ref"]) - {MAIN}
        return sorted(ref.removeprefix(TRIAL_PREFIX) for ref in refs)

    def delta(self, table: Table) -> DeltaTable | None:
        """Return the Delta table to read from, or None if it has not been created yet."""
        return snapshot.delta if (snapshot := self._snapshot(table)) else None

    def _snapshot(self, table: Table) -> Snapshot | None:
        if self._versions is not None:
            is_there = table.name in self._versions and table.name not in self._kept
            delta = self.open_delta(table.name, self._versions[table.name]) if is_there else None
            return Snapshot(delta) if delta else None
        if snapshot := reusable_snapshot(Path(self.uri, table.name)):
            return snapshot
        return self._remember(table, delta) if (delta := self.open_delta(table.name)) else None

    def open_delta(self, folder: str, version: int | None = None) -> DeltaTable | None:
        """Return the Delta table in one of the lake's folders, if there is one."""
        if self.lacks_folder(folder):
            return None
        with self.storage_errors():
            try:
                uri = self.location(folder)
                delta = DeltaTable(uri, version, storage_options=self.storage_options)
            except TableNotFoundError:
                return None
        if (found := format_of(delta)) is None:
            raise FloraError(f"{self.uri}/{folder} is a Delta table that Flora did not write.")
        if found > FORMAT_VERSION:
            raise FloraError(
                f"The lake at {self.uri} has format {found}, and this Flora reads up to "
                f"{FORMAT_VERSION}. Upgrade Flora."
            )
        return delta

    def scan(self, table: Table) -> pl.LazyFrame:
        """Return a lazy scan of a table. A missing table is empty, and a missing column is null."""
        if self._versions and table.name in self._kept:
            kept = Lake(self.uri).scan(table.kept_versions())
            is_wanted = pl.col("versions").list.contains(self._versions[table.name])
            return kept.filter(is_wanted).drop("versions")
        return _scan(table, self._snapshot(table))

    def read(self, table: Table, *predicates: pl.Expr, **equal_to: str) -> pl.DataFrame:
        """Return the rows of a table that match these predicates and column values."""
        return self.collect(self.scan(table).filter(pl.lit(True), *predicates, **equal_to))

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """Run a lazy query, reporting storage errors as `FloraError`."""
        with self.storage_errors():
            return query.collect()

    def append(self, table: Table, rows: list[Row] | Rows) -> None:
        """Append rows to a table, in one commit."""
        rows = table.frame(rows) if isinstance(rows, list) else rows
        if callable(rows) or rows.height:
            self._write(table, rows, mode="append")

    def delete(self, table: Table, predicate: str) -> None:
        """Delete the rows that meet a SQL condition."""
        with self.storage_errors():
            _retry_conflicts(lambda: self.writable(table).delete(predicate))()

    def replace(self, table: Table, rows: Rows, **equal_to: str) -> None:
        """Overwrite the rows that have these values, or with none given, all rows."""
        predicate = " AND ".join(sql_in(name, [value]) for name, value in equal_to.items())
        self._write(table, rows, mode="overwrite", predicate=predicate or None)

    def append_if_unchanged(
        self,
        table: Table,
        make_rows: Callable[[pl.LazyFrame], list[Row]],
        scope: Collection[str] = (),
    ) -> list[Row]:
        """Append the rows that `make_rows` derives from the table, and return them.

        If another writer commits in between, `make_rows` is called again on the new table. With
        `scope`, only a writer that gives one of the same names counts.
        """

        @_retry_conflicts
        def attempt() -> list[Row]:
            delta = self.writable(table)
            if rows := make_rows(_scan(table, Snapshot(delta))):
                properties = CommitProperties(
                    max_commit_retries=_COMMIT_RETRIES if scope else 0,
                    # Delta fails a commit if one with the same app id came in between.
                    app_transactions=[Transaction(name, delta.version()) for name in scope],
                )
                self._commit(table, delta, table.frame(rows), properties, mode="append")
            return rows

        with self.storage_errors():
            return attempt()

    def writable(self, table: Table) -> DeltaTable:
        """Return the Delta table to write through, creating it if need be."""
        return self.open_delta(table.name) or self._create_table(table)

    def _write(self, table: Table, rows: Rows, **options: Any) -> None:
        properties = CommitProperties(max_commit_retries=_COMMIT_RETRIES)

        @_retry_conflicts  # Another writer may have rewritten the files that are to be replaced.
        def attempt() -> None:
            self._commit(table, self.writable(table), rows, properties, **options)

        self.require_writable()
        with self.storage_errors():
            attempt()

    def _commit(
        self, table: Table, delta: DeltaTable, rows: Rows, how: CommitProperties, **options: Any
    ) -> None:
        # Merging adds new columns, and keeps those of a label that is no longer installed.
        if set(Snapshot(delta).columns) != set(table.stored_schema):
            options["schema_mode"] = "merge"
        write_deltalake(delta, as_arrow(table, rows), commit_properties=how, **options)
        self._remember(table, delta)

    def _remember(self, table: Table, delta: DeltaTable) -> Snapshot:
        snapshot = Snapshot(delta)
        if not is_remote(self.uri):
            keep_snapshot(Path(self.uri, table.name), snapshot)
        return snapshot

    # Concurrent first creations fail, even with mode="ignore".
    @retry(
        retry=retry_if_exception_type(DeltaError),
        wait=wait_random(0, 0.3),
        stop=stop_after_delay(3),
        reraise=True,
    )
    def _create_table(self, table: Table) -> DeltaTable:
        return DeltaTable.create(
            self.location(table.name),
            table.stored_schema.to_arrow(compat_level=pl.CompatLevel.oldest()),
            mode="ignore",
            partition_by=table.partition,
            description=table.description,
            configuration=_PROPERTIES,
            storage_options=self.storage_options,
            raise_if_key_not_exists=False,
        )


def format_of(delta: DeltaTable) -> int | None:
    """Return the lake format in which a table was written, or None if it is not Flora's."""
    version = delta.metadata().configuration.get(FORMAT_PROPERTY)
    return None if version is None else int(version)


def sql_in(column: str, values: Iterable[str]) -> str:
    """Return a Delta predicate for the rows that have one of these values."""
    quoted = ", ".join("'" + value.replace("'", "''") + "'" for value in values)
    return f"{column} IN ({quoted})" if quoted else "false"


def latest(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """Return the current row for each key of an append-only table."""
    return rows.sort("sequence", "written_at").unique(keys, keep="last", maintain_order=True)


def as_arrow(table: Table, rows: Rows) -> pa.RecordBatchReader:
    """Return a stream of the columns that the table stores."""
    schema = table.stored_schema.to_arrow(compat_level=pl.CompatLevel.oldest())
    frames = (
        table.as_stored(frame.lazy(), frame.columns).cast(table.stored_schema).collect()
        for frame in (_in_own_thread(rows) if callable(rows) else [rows])
    )
    batches = (batch for frame in frames for batch in frame.to_arrow().to_batches())
    return pa.RecordBatchReader.from_batches(schema, batches)


def _in_own_thread(frames: Callable[[], Iterable[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """Delta reads a stream within its own runtime, where opening another table would panic."""
    with ThreadPoolExecutor(1) as thread:
        left = thread.submit(lambda: iter(frames())).result()
        while (frame := thread.submit(next, left, None).result()) is not None:
            yield frame


def _scan(table: Table, snapshot: Snapshot | None) -> pl.LazyFrame:
    if snapshot is None or snapshot.rows is None:
        return pl.LazyFrame(schema=table.stored_schema)
    return table.as_stored(snapshot.rows, snapshot.columns)
