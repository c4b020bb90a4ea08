"""Dagster's storage for a lake's own instance: its events, runs and schedules, in SQLite.

Dagster's default creates a database for each run, writes most events twice, sets up SQLAlchemy
anew for each query, and loads all its migrations whenever an instance opens. That is much of a
small batch's time. This module must keep its name, which existing dagster.yaml files refer to.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Self

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import AssetKeyTable, ConsolidatedSqliteEventLogStorage
from dagster._core.storage.event_log.polling_event_watcher import SqlPollingEventWatcher
from dagster._core.storage.runs import SqliteRunStorage
from dagster._core.storage.schedules import SqliteScheduleStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS, create_db_conn_string


@lru_cache(maxsize=8)
def _engine_for(address: str) -> sqlalchemy.Engine:
    """Instances share an engine, since it keeps the statements that it has compiled."""
    options = {"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
    engine = sqlalchemy.create_engine(address, connect_args=options, max_overflow=-1)
    # A power cut may then lose the last events, but it corrupts nothing and loses no label.
    pragma = "PRAGMA synchronous = NORMAL"
    sqlalchemy.event.listen(engine, "connect", lambda database, _: database.execute(pragma))
    return engine


class _PooledDatabase:
    """Keeps its connections open. It lies in its instance's folder, so it moves with the lake."""

    _conn_string: str

    def __init__(self, inst_data: Any = None) -> None:
        self._inst_data = inst_data

    @classmethod
    def config_type(cls) -> dict[str, Any]:
        return {}

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        return cls(inst_data)

    @cached_property
    def _engine(self) -> sqlalchemy.Engine:
        return _engine_for(self._conn_string)

    @contextmanager
    def connect(self) -> Iterator[sqlalchemy.Connection]:
        with self._engine.begin() as connection:
            yield connection

    def dispose(self) -> None:
        self._engine.dispose()


class RunStorage(_PooledDatabase, SqliteRunStorage):
    """The runs, in the file where Dagster's default keeps them."""

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        if not Path(folder := f"{instance.root_directory}/history", "runs.db").exists():
            SqliteRunStorage.from_local(folder)
        SqliteRunStorage.__init__(self, create_db_conn_string(folder, "runs"), self._inst_data)
        super().register_instance(instance)


class ScheduleStorage(_PooledDatabase, SqliteScheduleStorage):
    """The ticks of sensors and schedules, in the file where Dagster's default keeps them."""

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        if not Path(folder := f"{instance.root_directory}/schedules", "schedules.db").exists():
            SqliteScheduleStorage.from_local(folder)
        address = create_db_conn_string(folder, "schedules")
        SqliteScheduleStorage.__init__(self, address, self._inst_data)
        super().register_instance(instance)


class EventLog(_PooledDatabase, ConsolidatedSqliteEventLogStorage):
    """The events of all runs, in one database."""

    _connect = _PooledDatabase.connect

    def register_instance(self, instance: dg.DagsterInstance) -> None:
        folder = f"{instance.root_directory}/history"
        ConsolidatedSqliteEventLogStorage.__init__(self, folder, self._inst_data)
        super().register_instance(instance)

    def has_table(self, table_name: str) -> bool:
        return self._inspector.has_table(table_name)

    def _has_asset_key_col_on_connection(
        self, conn: sqlalchemy.Connection, column_name: str
    ) -> bool:
        columns = self._inspector.get_columns(AssetKeyTable.name)
        return any(column["name"] == column_name for column in columns)

    @cached_property
    def _inspector(self) -> sqlalchemy.Inspector:
        """An inspector caches the tables and columns, which Dagster looks up very often."""
        return sqlalchemy.inspect(self._engine)

    # While a connection is open, new events do not change the file that the parent class watches.
    @cached_property
    def _watcher(self) -> SqlPollingEventWatcher:
        return SqlPollingEventWatcher(self)

    def watch(self, run_id: str, cursor: str | None, callback: Any) -> None:
        self._watcher.watch_run(run_id, cursor, callback)

    def end_watch(self, run_id: str, handler: Any) -> None:
        self._watcher.unwatch_run(run_id, handler)

    def dispose(self) -> None:
        self._watcher.close()
        super().dispose()
