"""The Dagster instance that `flora label` runs on and `flora ui` shows."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import dagster as dg
import yaml

from flora_assets.catalog.migrations.dagster_home import add_run_monitoring, migrate_dagster_home
from flora_assets.core.identity import digest
from flora_assets.core.notices import REVIEW_PORT
from flora_assets.core.storage import is_remote
from flora_assets.lake.store import Lake

UI_LOG = "ui.log"
"""The file in the Dagster home to which `flora ui` logs."""
_DATABASES = ("event_log.db", "history/runs.db", "history/runs/index.db")
_SETTINGS = Path(__file__).with_name("dagster.yaml")
_SHIPPED = yaml.safe_load(_SETTINGS.read_bytes())


def dagster_home(lake: Lake, *, create: bool = True) -> Path:
    """Return $DAGSTER_HOME, or else a folder for this lake. Losing it loses no labels."""
    if configured := os.environ.get("DAGSTER_HOME"):
        Path(configured).expanduser().mkdir(parents=True, exist_ok=True)
        return Path(configured).expanduser().absolute()
    home = own_home(lake)
    if create and not home.exists():
        _create(home)
    return home


def own_home(lake: Lake) -> Path:
    """Return the folder of the instance that serves this lake alone."""
    state = Path(os.environ.get("XDG_STATE_HOME", "~/.local/state")).expanduser()
    return state / "flora" / digest(lake.uri) if is_remote(lake.uri) else Path(lake.uri, "dagster")


def prepare_for_daemon(lake: Lake) -> None:
    """Give the lake's own home what its daemon needs. Anybody else's is left as it is."""
    add_run_monitoring(own_home(lake), _SHIPPED["run_monitoring"])


def review_port(home: str | Path | None) -> int:
    """Return the port on which `flora ui` last served the review page for this Dagster home."""
    path = Path(home or "", "review-port")
    return int(path.read_text()) if home and path.exists() else REVIEW_PORT


def save_review_port(home: Path, port: int) -> None:
    """Remember the review page's port, for the links that runs make."""
    (home / "review-port").write_text(str(port))


def open_instance(lake: Lake, *, capture_logs: bool = True) -> dg.DagsterInstance:
    """Return the lake's instance. In threads, log capture would redirect the whole process."""
    migrate_dagster_home(home := dagster_home(lake), _SHIPPED["event_log_storage"])
    path = home / "dagster.yaml"
    return _open(home, path.stat().st_ctime_ns if path.exists() else None, capture_logs)


def sqlite_databases(home: Path) -> list[Path]:
    """Return the files in which an instance keeps its runs and events, if it uses SQLite."""
    return [path for name in _DATABASES if (path := home / name).exists()]


@contextmanager
def databases_kept_open(lake: Lake) -> Iterator[None]:
    """Dagster connects anew for each query, and SQLite rewrites its file when the last one closes.

    Meanwhile the UI does not stream new events, so this is for short runs.
    """
    with ExitStack() as connections:
        for path in sqlite_databases(dagster_home(lake)):
            connection = connections.enter_context(closing(sqlite3.connect(path, timeout=60)))
            connection.execute("PRAGMA schema_version").fetchall()
        yield


@lru_cache(maxsize=2)
def _open(home: Path, settings_changed_at: int | None, capture_logs: bool) -> dg.DagsterInstance:
    """Open a home without setting $DAGSTER_HOME, since one process may use several lakes.

    An instance holds no connection, and is slow to open, so a command's runs share one.
    """
    events, path = _SHIPPED["event_log_storage"], home / "dagster.yaml"
    overrides = {} if capture_logs else {"compute_logs": _SHIPPED["compute_logs"]}
    settings = yaml.safe_load(path.read_bytes()) if path.exists() else None
    if settings and settings.get("event_log_storage") == events:
        overrides["event_log_storage"] = events | {"config": {"base_dir": str(home)}}
    return dg.DagsterInstance.local_temp(str(home), overrides)


def _create(home: Path) -> None:
    """Build the home in a temporary folder, then rename it.

    Dagster's new databases survive neither a race nor a kill during their creation.
    """
    home.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=home.parent, prefix=".dagster-") as scratch:
        draft = Path(scratch, "home")
        draft.mkdir()
        shutil.copyfile(_SETTINGS, draft / "dagster.yaml")
        with _open(draft, None, capture_logs=True) as instance:
            instance.get_runs(limit=1)
            instance.all_asset_keys()
            instance.all_instigator_state()
        with suppress(OSError):  # Another process was first.
            draft.rename(home)
