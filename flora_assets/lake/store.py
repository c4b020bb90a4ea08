"""Reading and writing a lake's Delta tables."""

import re
from collections.abc import Callable, Mapping
from copy import copy
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import polars as pl
import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_delay,
    wait_random,
    wait_random_exponential,
)

from flora_assets.catalog.tables import SHARED_WITH_TRIALS, all_tables
from flora_assets.core.storage import is_remote
from flora_assets.errors import FloraError, UsageError
from flora_assets.lake.location import LakeFolder
from flora_assets.lake.snapshots import (
    LocalSnapshot,
    Snapshot,
    claim_for_writing,
    keep_snapshot,
    reusable_snapshot,
    stored_columns,
)
from flora_assets.lake.table import Row, Table
from flora_assets.lake.tables import DATASETS, KEPT_VERSIONS, TRIALS

Rows: TypeAlias = pl.DataFrame | Callable[[], pa.RecordBatchReader]
"""A data frame, or a function that opens a stream of rows too large for memory."""

FORMAT_VERSION = 2
_FORMAT_PROPERTY = "flora.formatVersion"
_PROPERTIES = {
    _FORMAT_PROPERTY: str(FORMAT_VERSION),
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
    """A folder or bucket prefix that holds Flora's Delta tables."""

    def __init__(self, location: str | Path) -> None:
        super().__init__(location)
        self.trial_name: str | None = None
        self._versions: Mapping[str, int] | None = None
        self._kept: set[str] = set()
        """The tables whose version in `_versions` has moved out of their own history."""

    @classmethod
    def open(cls, location: str | Path, *, to_write: bool = False) -> Self:
        """Open an existing lake. With `to_write`, first create any tables that it lacks."""
        lake = cls(location)
        if not lake.exists():
            raise FloraError(
                f"There is no lake at {lake.uri}. Run `flora label SOURCE`, or pass --lake."
            )
        return cls.create(location) if to_write else lake

    @classmethod
    def create(cls, location: str | Path) -> Self:
        """Open the lake, creating it and any missing tables."""
        (lake := cls(location)).require_writable()
        with lake.storage_errors():
            for table in [table for table in all_tables() if lake._snapshot(table) is None]:
                lake._create_table(table)
        return lake

    def exists(self) -> bool:
        """Return whether there is a lake at this location."""
        return self._snapshot(DATASETS) is not None

    @property
    def id(self) -> str:
        """A random id, which a move or a copy of the lake keeps."""
        datasets = self.delta(DATASETS)
        assert datasets is not None
        return str(datasets.metadata().id)

    def versions(self) -> dict[str, int]:
        """Return each existing table's Delta version, by name."""
        if self._versions is not None:
            return dict(self._versions)
        return {
            table.name: snapshot.version
            for table in all_tables()
            if (snapshot := self._snapshot(table))
        }

    def is_intact(self) -> bool:
        """Return whether no file of a local lake's current rows is lost or cut off."""
        snapshots = (self._snapshot(table) for table in all_tables())
        return all(each.is_intact() for each in snapshots if isinstance(each, LocalSnapshot))

    def at(self, versions: Mapping[str, int]) -> Self:
        """Return the lake as of these table versions. A table that is not named is empty."""
        past = copy(self)
        past._versions = None
        kept = past.read(KEPT_VERSIONS).rows()
        past._versions, past._kept = versions, {n for n, v in kept if versions.get(n) == v}
        return past

    def trial(self, name: str | None) -> Self:
        """Return the lake as a trial sees it, or for None the lake itself."""
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name.lower()):
            raise UsageError(f"A trial's name is up to 40 letters, digits, - and _, not {name!r}.")
        trial = copy(self)
        trial.trial_name = name and name.lower()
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
        return sorted(set(self.read(TRIALS)["name"]))

    @property
    def batch_prefix(self) -> str:
        """What a trial's batch ids begin with. The lake's own ids hold no dot."""
        return f"{self.trial_name}." if self.trial_name else ""

    def delta(self, table: Table) -> DeltaTable | None:
        """Return the Delta table, or None if it has not been created yet."""
        at = None if self._versions is None else self._versions.get(table.name)
        if (at is None and self._versions is not None) or table.name in self._kept:
            return None
        if not is_remote(self.uri) and not Path(self.uri, self.folder(table)).is_dir():
            return None
        with self.storage_errors():
            try:
                delta = DeltaTable(
                    self.location(self.folder(table)), at, storage_options=self.storage_options
                )
            except TableNotFoundError:
                return None
        version = delta.metadata().configuration.get(_FORMAT_PROPERTY)
        if version is None:
            raise FloraError(f"{self.uri}/{table.name} is a Delta table that Flora did not write.")
        if int(version) > FORMAT_VERSION:
            raise FloraError(
                f"The lake at {self.uri} has format {version}, and this Flora reads up to "
                f"{FORMAT_VERSION}. Upgrade Flora."
            )
        return delta

    def scan(self, table: Table) -> pl.LazyFrame:
        """Return a lazy scan of a table. A missing table is empty, and a missing column is null."""
        if self._versions and table.name in self._kept:
            kept = Lake(self.uri).scan(table.kept_versions())
            is_wanted = pl.col("versions").list.contains(self._versions[table.name])
            return kept.filter(is_wanted).drop("versions")
        return snapshot.rows if (snapshot := self._snapshot(table)) else table.no_rows

    def read(self, table: Table, *predicates: pl.Expr, **equal_to: str) -> pl.DataFrame:
        """Return the rows of a table that match these predicates and column values."""
        return self.collect(self.scan(table).filter(pl.lit(True), *predicates, **equal_to))

    def collect(self, query: pl.LazyFrame) -> pl.DataFrame:
        """Run a lazy query, reporting storage errors as `FloraError`."""
        with self.storage_errors():
            return query.collect()

    def append(self, table: Table, rows: list[Row]) -> None:
        """Append rows to a table."""
        if rows:
            with self.storage_errors():
                self._write(table, table.frame(rows))

    def append_stream(self, table: Table, rows: Rows) -> None:
        """Append any number of rows, in one commit."""
        with self.storage_errors():
            self._write(table, rows)

    def delete(self, table: Table, predicate: str) -> None:
        """Delete the rows that meet a SQL condition."""
        with self.storage_errors():
            _retry_conflicts(lambda: self._upgraded(table).delete(predicate))()

    def replace(self, table: Table, frame: Rows, part: str, **equal_to: str) -> None:
        """Overwrite the rows of one partition that have these values, and no others."""
        with self.storage_errors():
            self._write(table, frame, replacing={str(table.partition): part, **equal_to})

    def overwrite(self, table: Table, frame: pl.DataFrame) -> None:
        """Replace all rows of an unpartitioned table."""
        assert table.partition is None, "other writers' partitions would be lost"
        with self.storage_errors():
            self._write(table, frame, replacing={})

    def append_if_unchanged(
        self, table: Table, make_rows: Callable[[pl.LazyFrame], list[Row]]
    ) -> list[Row]:
        """Append the rows that `make_rows` derives from the table, and return them.

        If another writer commits in between, `make_rows` is called again on the new table.
        """

        @_retry_conflicts
        def attempt() -> list[Row]:
            snapshot = self._snapshot(table)
            if rows := make_rows(snapshot.rows if snapshot else table.no_rows):
                version = snapshot.version if snapshot else 0
                self._commit(table, table.frame(rows), only_after=version)
            return rows

        with self.storage_errors():
            return attempt()

    def _snapshot(self, table: Table) -> Snapshot | None:
        """Like `delta`, for reading only. A local table is loaded again only after a commit."""
        if is_remote(self.uri) or self._versions is not None:
            return Snapshot(table, delta) if (delta := self.delta(table)) else None
        folder = Path(self.uri, self.folder(table))
        if snapshot := reusable_snapshot(folder, table):
            return snapshot
        return keep_snapshot(folder, table, delta) if (delta := self.delta(table)) else None

    def _upgraded(self, table: Table, opened: DeltaTable | None = None) -> DeltaTable:
        """Return the table ready to write: created if need be, and in the current format."""
        self.require_writable()
        if (delta := opened or self.delta(table)) is None:
            self._create_table(table)
            delta = DeltaTable(
                self.location(self.folder(table)), storage_options=self.storage_options
            )
        if _is_older(delta):
            delta.alter.set_table_properties({_FORMAT_PROPERTY: str(FORMAT_VERSION)}, False)
        return delta

    # Compaction may have rewritten the files that an overwrite set out to replace.
    @_retry_conflicts
    def _write(self, table: Table, frame: Rows, replacing: Mapping[str, str] | None = None) -> None:
        self._commit(table, frame, replacing)

    def _commit(
        self,
        table: Table,
        frame: Rows,
        replacing: Mapping[str, str] | None = None,
        only_after: int | None = None,
    ) -> None:
        """Write rows in place of those with the values in `replacing`. If it is None, append.

        With `only_after`, fail unless the table is still at that version.
        """
        folder = Path(self.uri, self.folder(table))
        before = claim_for_writing(folder, table)
        delta = self._upgraded(table, before.delta if before else None)
        if only_after not in (None, delta.version()):
            raise CommitFailedError("the table changed after it was read")
        options: dict[str, Any] = {"mode": "append" if replacing is None else "overwrite"}
        write_deltalake(
            delta,
            frame if isinstance(frame, pl.DataFrame) else frame(),
            predicate=where_equal(**replacing) if replacing else None,
            schema_mode=_schema_mode(table, delta),
            commit_properties=CommitProperties(
                max_commit_retries=_COMMIT_RETRIES if only_after is None else 0
            ),
            **options,
        )
        if not is_remote(self.uri):  # The write has brought `delta` up to date.
            rows = None
            if before and isinstance(frame, pl.DataFrame):
                rows = before.rows_after(frame, replacing)
            keep_snapshot(folder, table, delta, rows)

    # Concurrent first creations fail, even with mode="ignore".
    @retry(
        retry=retry_if_exception_type(DeltaError),
        wait=wait_random(0, 0.3),
        stop=stop_after_delay(3),
        reraise=True,
    )
    def _create_table(self, table: Table) -> None:
        DeltaTable.create(
            self.location(self.folder(table)),
            table.frame([]).to_arrow().schema,
            mode="ignore",
            partition_by=table.partition,
            description=table.description,
            configuration=_PROPERTIES,
            storage_options=self.storage_options,
            raise_if_key_not_exists=False,
        )

    def folder(self, table: Table) -> str:
        """Return where in the lake a table is."""
        is_trials_own = self.trial_name and table not in SHARED_WITH_TRIALS
        return f"trial_tables/{self.trial_name}/{table.name}" if is_trials_own else table.name


def where_equal(**values: str) -> str:
    """Return a Delta predicate for the rows that have these values."""
    quoted = {name: value.replace("'", "''") for name, value in values.items()}
    return " AND ".join(f"{name} = '{value}'" for name, value in quoted.items())


def _is_older(delta: DeltaTable) -> bool:
    return int(delta.metadata().configuration[_FORMAT_PROPERTY]) < FORMAT_VERSION


def _schema_mode(table: Table, delta: DeltaTable) -> Literal["merge"] | None:
    """Merging adds new columns, and keeps those of a label that is no longer installed."""
    return None if stored_columns(delta) == set(table.columns) else "merge"


def latest(rows: pl.LazyFrame, *keys: str) -> pl.LazyFrame:
    """Return the current row for each key of an append-only table."""
    return rows.sort("sequence", "written_at").unique(keys, keep="last", maintain_order=True)
