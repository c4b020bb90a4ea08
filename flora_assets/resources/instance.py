"""The Dagster instance that `flora label` runs on and `flora ui` shows."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from flora_assets.catalog.migrations.dagster_home import migrate_dagster_home
from flora_assets.core.identity import digest
from flora_assets.core.notices import REVIEW_PORT
from flora_assets.core.storage import is_remote
from flora_assets.lake.store import Lake

UI_LOG = "ui.log"
"""The file in the Dagster home to which `flora ui` logs."""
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


def review_port(home: str | Path | None) -> int:
    """Return the port on which `flora ui` last served the review page for this Dagster home."""
    path = Path(home or "", "review-port")
    return int(path.read_text()) if home and path.exists() else REVIEW_PORT


def save_review_port(home: Path, port: int) -> None:
    """Remember the review page's port, for the links that runs make."""
    (home / "review-port").write_text(str(port))


def open_instance(lake: Lake) -> dg.DagsterInstance:
    """Open the lake's Dagster instance."""
    return _open(dagster_home(lake))


def open_without_log_capture(lake: Lake) -> dg.DagsterInstance:
    """Open the instance for runs in threads, where log capture would redirect the whole process."""
    return _open(dagster_home(lake), compute_logs=_SHIPPED["compute_logs"])


def _open(home: Path, **overrides: Any) -> dg.DagsterInstance:
    """Open a home without setting $DAGSTER_HOME, since one process may use several lakes."""
    events, path = _SHIPPED["event_log_storage"], home / "dagster.yaml"
    migrate_dagster_home(home, events)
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
        with _open(draft) as instance:
            instance.get_runs(limit=1)
            instance.all_asset_keys()
            instance.all_instigator_state()
        with suppress(OSError):  # Another process was first.
            draft.rename(home)
