"""Upgrading the Dagster home that an earlier release made."""

import shutil
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from flora_assets.errors import FloraError

_REMOVED_MODULE = "flora_assets.resources.event_log"


def migrate_dagster_home(home: Path, event_log_storage: Mapping[str, Any]) -> None:
    """Migrate a home if its dagster.yaml names the removed module, and otherwise write nothing.

    Runs and schedules are already where Dagster's default storage looks for them. The events move
    to the top of the home. dagster.yaml is replaced last, so the next call finishes after a kill.
    """
    path = (home / "dagster.yaml").resolve()
    if not _outdated_keys(path):
        return
    with FileLock(home / "migration.lock"):
        if not (outdated := _outdated_keys(path)):  # Another process was first.
            return
        settings = yaml.safe_load(path.read_bytes())
        settings = {key: value for key, value in settings.items() if key not in outdated}
        if "event_log_storage" in outdated:
            _move_database(home / "history" / "event_log.db", home / "event_log.db")
            settings["event_log_storage"] = dict(event_log_storage)
        _replace(path, yaml.safe_dump(settings, sort_keys=False))


def add_run_monitoring(home: Path, run_monitoring: Mapping[str, Any]) -> None:
    """Turn run monitoring on in a lake's own home, unless its dagster.yaml says otherwise."""
    path = (home / "dagster.yaml").resolve()
    if path.exists() and b"run_monitoring" not in (text := path.read_bytes()):
        added = yaml.safe_dump({"run_monitoring": dict(run_monitoring)}, sort_keys=False)
        _replace(path, f"{text.decode()}\n{added}")


def _replace(path: Path, text: str) -> None:
    draft = path.with_name("dagster.yaml.new")
    shutil.copy(path, draft)  # For its permissions: the file may hold a password.
    draft.write_text(text)
    draft.replace(path)


def _outdated_keys(path: Path) -> list[str]:
    settings = yaml.safe_load(path.read_bytes()) if path.exists() else None
    return [
        key
        for key, value in (settings or {}).items()
        if isinstance(value, dict) and value.get("module") == _REMOVED_MODULE
    ]


def _move_database(source: Path, target: Path) -> None:
    if target.exists() or not source.exists():
        return
    # The last connection to close merges the write-ahead log into the database, and deletes it.
    with closing(sqlite3.connect(source, timeout=60)) as database:
        database.execute("PRAGMA wal_checkpoint")
    if Path(f"{source}-wal").exists():
        raise FloraError(
            f"Cannot upgrade {target.parent} while an earlier release of Flora is using it. "
            "Stop that `flora ui` or `flora label`, and run again."
        )
    source.rename(target)
